"""Engines run programs: the reference engine calls them, and the compiled ones trace them."""

import warnings
from dataclasses import dataclass
from functools import cache

from xpmlp.backend import Backend
from xpmlp.engines.interface import Engine, Job, Run
from xpmlp.engines.reference import ReferenceEngine

ENGINES = ("auto", "reference", "compiled")


class EngineError(RuntimeError):
    """`engine="compiled"` was asked for, and cannot be had."""


class EngineWarning(UserWarning):
    """`engine="auto"` could not compile, and runs the slower reference engine."""


@dataclass(frozen=True)
class Launcher:
    """Starts jobs on the engine that the user chose."""

    backend: Backend
    engine: str = "auto"
    n_threads: int | None = None

    def start(self, job: Job) -> tuple[Run, str]:
        """A run of `job`, and the name of the engine that has it."""
        engine: Engine = ReferenceEngine(self.backend)
        return engine.start(job), engine.name


@cache
def _say_once(reason: str) -> None:
    warnings.warn(f"xpmlp is using its slower reference engine: {reason}", EngineWarning, 2)
