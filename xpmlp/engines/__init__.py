"""Engines run programs: the reference engine calls them, and the compiled ones trace them."""

import os
import platform
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from xpmlp.backend import Backend
from xpmlp.compiler.graph import Untraceable
from xpmlp.engines.interface import Engine, Function, Job, Run
from xpmlp.engines.reference import ReferenceEngine
from xpmlp.forks import forks_held
from xpmlp.interrupts import signals_held
from xpmlp.machine import default_threads

if TYPE_CHECKING:
    from xpmlp.engines.cpu.engine import CpuEngine

ENGINES = ("auto", "reference", "compiled")
PRECISIONS = ("tf32", "bfloat16")
OLDEST_LLVMLITE = 0, 50


class EngineError(RuntimeError):
    """`engine="compiled"` was asked for and cannot be had, or `check_backend` failed."""


class EngineWarning(UserWarning):
    """`engine="auto"` could not compile, and runs the slower reference engine."""


@dataclass(frozen=True)
class Launcher:
    """Starts jobs on the engine that the user chose."""

    backend: Backend
    engine: str = "auto"
    n_threads: int | None = None
    precision: str | None = None

    def start(self, job: Job) -> tuple[Run, str]:
        """A run of `job`, and the name of the engine that has it."""
        if self.engine != "reference":
            try:
                return self._compiled().start(job), "compiled"
            except (EngineError, Untraceable) as error:
                if self.engine == "compiled":
                    cure = 'Pass engine="auto" or "reference" to run without compiling.'
                    raise EngineError(f"xpmlp cannot compile: {error}. {cure}") from error
                _say_once(str(error))
        return ReferenceEngine(self.backend).start(job), "reference"

    @property
    def has_functions(self) -> bool:
        return self.engine != "reference" and self.backend.xp is np

    def function(self, job: Job) -> Function | None:
        """A job of one short step as a function, if it can be compiled."""
        try:
            return _cpu_engine()(self.n_threads or default_threads()).function(job)
        except (EngineError, Untraceable):
            return None

    def _compiled(self) -> Engine:
        if self.backend.on_gpu:
            with signals_held(), forks_held():
                import cupy

                from xpmlp.engines.check import failure_of
                from xpmlp.engines.cuda.engine import CudaEngine

            if self.engine == "auto" and (failure := failure_of(self.backend)):
                raise EngineError(failure)
            return CudaEngine(cupy, self.backend, self.precision)
        if self.backend.xp is not np:
            raise EngineError(f"there is no compiled engine for the {self.backend.name} backend")
        return _cpu_engine()(self.n_threads or default_threads())


@cache
def _cpu_engine() -> Callable[[int], "CpuEngine"]:
    if os.name != "posix" or platform.machine() not in ("x86_64", "aarch64", "arm64"):
        raise EngineError("the CPU engine needs Linux or macOS, on x86-64 or ARM64")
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
    return lambda n_threads: CpuEngine(target.host_target(), n_threads)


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
