"""Running a compiled program: its arrays on the way in and out."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.compiler.describe import describe
from xpmlp.engines.cpu.build import Build, build
from xpmlp.engines.cpu.costs import SLOW_STEP
from xpmlp.engines.cpu.driver import Control
from xpmlp.engines.cpu.function import CpuFunction
from xpmlp.engines.cpu.tape import Slot
from xpmlp.engines.cpu.target import Target
from xpmlp.engines.cpu.threads import Team
from xpmlp.engines.cpu.workspace import SPARES, address
from xpmlp.engines.interface import Job, Run
from xpmlp.engines.signature import arrays_of, graph_of, outputs, readable


@dataclass(frozen=True)
class CpuEngine:
    target: Target
    n_threads: int

    def start(self, job: Job) -> "CpuRun":
        built = build(traced := graph_of(job), job.batch_size, self.n_threads, self.target)
        run = CpuRun(job, built)
        run._space.set_constants(traced.constants)
        run.assign(traced.arrays)
        return run

    def function(self, job: Job) -> CpuFunction | None:
        """None for a step so long that Ctrl-C should be able to end it."""
        traced = graph_of(job, "borrowed")
        built = build(traced, job.batch_size, self.n_threads, self.target)
        return CpuFunction(job, built, traced) if built.cost < SLOW_STEP else None


class CpuRun:
    _host: "CpuRun | None" = None
    """The run whose arena this one has joined."""

    def __init__(self, job: Job, built: Build) -> None:
        space = SPARES.take(built)
        self._built, self._space = built, space
        self._team = Team(built, space)
        self._arrays: dict[str, Array] = {}  # Those whose addresses the frames hold.
        space.control[Control.BATCH_SIZE] = job.batch_size
        self._read_from(job)
        self.assign(job.state)

    def __del__(self) -> None:
        if hasattr(self, "_space") and not self._host:
            SPARES.leave(self._built, self._space)

    @property
    def steps(self) -> int:
        return int(self._space.control[Control.STEPS_DONE])

    def advance(self, steps: int) -> Arrays:
        logs = outputs(self._built.stores, "log", steps, np.empty)
        self._point_at(logs)
        self._team.advance(steps)
        return logs

    def load(self, job: Job) -> None:
        self._job.check_can_load(job)
        self._read_from(job)

    def assign(self, state: Arrays) -> None:
        for name, array in state.items():
            self._space.state[name][...] = array

    def peek(self, name: str) -> Array:
        return self._space.state[name]

    def join(self, other: Run) -> None:
        """The rest of the arena matters only within a step, so two runs can take turns in it."""
        if not isinstance(other, CpuRun) or other._host is not None:
            return
        mine, theirs, space = self._built.layout, other._built.layout, self._space
        alike = all(mine.named[name] == theirs.named.get(name) for name in space.state)
        if alike and mine.arena_bytes <= theirs.arena_bytes:
            self._host = other
            space.frames[:, Slot.ARENA] = other._space.frames[0, Slot.ARENA]
            space.state = {name: other._space.state[name] for name in space.state}

    def span(self, names: Collection[str]) -> Array | None:
        state, memory = self._space.state, (self._host or self)._space.memory
        bounds = {name: np.lib.array_utils.byte_bounds(x) for name, x in state.items()}
        low, high = min(bounds[name][0] for name in names), max(bounds[name][1] for name in names)
        if any(low <= start < high for name, (start, _) in bounds.items() if name not in names):
            return None
        [dtype] = {state[name].dtype for name in names}
        return memory[low - address(memory) : high - address(memory)].view(dtype)

    def state(self, names: Iterable[str] | None = None) -> Arrays:
        packed = self._space.state
        return {name: packed[name].copy() for name in (packed if names is None else names)}

    def results(self) -> Arrays:
        return self._results

    def explain(self) -> list[str]:
        built = self._built
        sources = (f"; {type(k).__name__}\n{k.write(built.target).source()}" for k in built.kernels)
        return [describe(built.plan), "\n\n".join(sources)]

    def _read_from(self, job: Job) -> None:
        self._job, space = job, self._space
        self._results = outputs(self._built.stores, "rows", job.n_rows, np.empty)
        self._point_at(self._results)
        self._point_at({name: readable(array) for name, array in arrays_of(job).items()})
        space.frames[:, Slot.LAST_DATA_ROW] = job.n_rows - 1
        space.control[Control.N_ROWS] = job.n_rows
        space.control[Control.STEPS_DONE] = 0

    def _point_at(self, arrays: Arrays) -> None:
        self._arrays |= arrays
        for name, array in arrays.items():
            self._space.addresses[name][:] = address(array)
