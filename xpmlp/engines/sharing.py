"""The launcher of a network that shares a card's launches with others."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xpmlp.compiler.trace import Traced
from xpmlp.engines import Launcher
from xpmlp.engines.interface import CompiledRun, Engine, Job
from xpmlp.engines.pacing import Waiting


@dataclass(frozen=True)
class SharingLauncher(Launcher):
    """Its compiled runs leave their work in a `lane` of the CUDA engine's shared queue."""

    lane: Any = None
    unfinished: list[Waiting] = field(default_factory=list)
    """What is left to do of the calls that were made with it."""

    def _compiled(self) -> Engine:
        key = Engine, self.engine, self.precision
        return _InLane(self.lane.queue.once(key, super()._compiled), self.lane)


class _InLane(NamedTuple):
    engine: Any
    lane: Any

    def start(self, job: Job, traced: Traced) -> CompiledRun:
        return self.engine.start(job, traced, self.lane)  # type: ignore[no-any-return]

    def function(self, job: Job, traced: Traced) -> None:
        return None
