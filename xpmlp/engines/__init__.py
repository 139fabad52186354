"""Engines run programs: the reference engine calls them, and the compiled ones trace them."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from xpmlp.backend import Backend
from xpmlp.compiler.graph import Untraceable
from xpmlp.engines.interface import Engine
from xpmlp.forks import forks_held
from xpmlp.interrupts import signals_held
from xpmlp.machine import default_threads
from xpmlp.system import runs_generated_code
from xpmlp.validation import count, one_of

if TYPE_CHECKING:
    from xpmlp.engines.cpu.engine import CpuEngine

T = TypeVar("T")

ENGINES = ("auto", "reference", "compiled")
PRECISIONS = ("tf32", "bfloat16")
OLDEST_LLVMLITE = 0, 50


class EngineError(RuntimeError):
    """`engine="compiled"` was asked for and cannot be had, or `check_backend` failed."""


class EngineWarning(UserWarning):
    """`engine="auto"` could not compile, and runs the slower reference engine."""


@dataclass(frozen=True)
class Launcher:
    """Where a step runs: the user's choice of backend and engine, and the engine's settings."""

    backend: Backend
    engine: str = "auto"
    n_threads: int | None = None
    precision: str | None = None

    def compile(self, attempt: Callable[[Engine], T]) -> T | None:
        """`attempt` with the compiled engine; or None, if the reference engine is to run instead.

        This is the only way to fall back, so that never happens in silence.
        """
        if self.engine == "reference":
            return None
        try:
            return attempt(self._compiled())
        except (EngineError, Untraceable) as error:
            if self.engine == "compiled":
                cure = 'Pass engine="auto" or "reference" to run without compiling.'
                raise EngineError(f"xpmlp cannot compile: {error}. {cure}") from error
            _say_once(str(error))
        return None

    def _compiled(self) -> Engine:
        if self.backend.on_gpu:
            make, failure_of = _cuda_engine()
            if self.engine == "auto" and (failure := failure_of(self.backend)):
                raise EngineError(failure)
            return make(self.backend, self.precision)
        if self.backend.xp is not np:
            raise EngineError(f"there is no compiled engine for the {self.backend.name} backend")
        return _cpu_engine()(self.n_threads or default_threads(), self.precision)


def check_launcher(
    backend: Backend, engine: str, n_threads: int | None, precision: str | None, dtype: str
) -> Launcher:
    """A launcher from a user's settings, for a model of `dtype`."""
    one_of("engine", engine, ENGINES)
    if precision is not None:
        one_of("precision", precision, PRECISIONS)
        if dtype != "float32":
            raise ValueError(f'precision={precision!r} needs dtype="float32". Drop one.')
    threads = None if n_threads is None else count("n_threads", n_threads)
    return Launcher(backend, engine, threads, precision)


@cache
def _cuda_engine() -> tuple[
    Callable[[Backend, str | None], Engine], Callable[[Backend], str | None]
]:
    """What makes the engine, and what checks a card. Holding signals takes longer than a launch."""
    with signals_held(), forks_held():
        from xpmlp.engines.check import failure_of
        from xpmlp.engines.cuda.engine import CudaEngine
    return CudaEngine, failure_of


@cache
def _cpu_engine() -> Callable[[int, str | None], "CpuEngine"]:
    if not runs_generated_code():
        raise EngineError("the CPU engine needs a Python for x86-64, or for ARM64 Linux or macOS")
    with signals_held(), forks_held():  # A handler or a child would find the modules half made.
        try:
            _check_llvmlite(import_module("llvmlite").__version__)
            from xpmlp.engines.cpu import jit, target
            from xpmlp.engines.cpu.engine import CpuEngine
        except (ImportError, OSError) as error:
            reason = f"the CPU engine needs `pip install llvmlite`, which did not load ({error})"
            raise EngineError(reason) from error
        jit.check_code_can_run()
        target.host_target()
    return lambda n_threads, precision: CpuEngine(target.host_target(), n_threads, precision)


def _check_llvmlite(version: str) -> None:
    numbers = re.match(r"(\d+)\.(\d+)", version)  # A build from source may have none.
    if numbers and (int(numbers[1]), int(numbers[2])) < OLDEST_LLVMLITE:
        oldest = ".".join(map(str, OLDEST_LLVMLITE))
        raise EngineError(
            f"llvmlite {version} is too old for the CPU engine, "
            f'which needs `pip install "llvmlite>={oldest}"`'
        )


@cache
def _say_once(reason: str) -> None:
    message = (
        f'xpmlp is using its slower reference engine: {reason}. engine="reference" hides this.'
    )
    warnings.warn(message, EngineWarning, stacklevel=2)
