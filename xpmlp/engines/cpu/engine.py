"""Running a compiled program: its arrays on the way in and out."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.compiler.describe import describe
from xpmlp.compiler.trace import Traced
from xpmlp.engines.cpu.build import Build, build
from xpmlp.engines.cpu.costs import SLOW_STEP
from xpmlp.engines.cpu.driver import Control
from xpmlp.engines.cpu.function import CpuFunction
from xpmlp.engines.cpu.tape import Slot
from xpmlp.engines.cpu.target import Target
from xpmlp.engines.cpu.threads import Team
from xpmlp.engines.cpu.workspace import Workspace, address
from xpmlp.engines.interface import LOG_LENGTH, Job, Run, check_log_has_room
from xpmlp.engines.signature import arrays_of, outputs, readable
from xpmlp.engines.spares import SPARES

STEPS_DONE, FIRST_STEP = int(Control.STEPS_DONE), int(Control.FIRST_STEP)


@dataclass(frozen=True)
class CpuEngine:
    target: Target
    n_threads: int
    precision: str | None = None

    def start(self, job: Job, traced: Traced) -> "CpuRun":
        built = build(traced, job.batch_size, self.n_threads, self.target, self.precision)
        return CpuRun(job, built, traced.arrays)

    def function(self, job: Job, traced: Traced) -> CpuFunction | None:
        """None for a step so long that Ctrl-C should be able to end it."""
        built = build(traced, job.batch_size, self.n_threads, self.target, self.precision)
        if built.cost >= SLOW_STEP:
            return None
        return SPARES.take((built, CpuFunction)) or CpuFunction(built, job.batch_size)


class CpuRun:
    _host: "CpuRun | None" = None
    """The run whose arena this one has joined."""

    def __init__(self, job: Job, built: Build, captured: Arrays) -> None:
        space = SPARES.take(built) or Workspace(built)
        self._built, self._space, self.precision = built, space, built.precision
        self._team = Team(built, space)
        self._arrays: dict[str, Array] = {}  # Those whose addresses the frames hold.
        space.control[Control.BATCH_SIZE] = job.batch_size
        if not space.logs:
            space.logs = outputs(built.stores, ("log",), LOG_LENGTH, np.empty)
            self._point_at(space.logs)
        self._read_from(job)
        self.assign({**job.state, **captured})

    def __del__(self) -> None:
        if hasattr(self, "_space") and not self._host:
            SPARES.leave(self._built, self._space)

    @property
    def steps(self) -> int:
        return int(self._space.control[STEPS_DONE])

    def advance(self, steps: int) -> None:
        if self._space.logs:
            control = self._space.control
            check_log_has_room(control[STEPS_DONE] + steps - control[FIRST_STEP])
        self._team.advance(steps)

    def logs(self) -> Arrays:
        control = self._space.control
        count, control[FIRST_STEP] = control[STEPS_DONE] - control[FIRST_STEP], control[STEPS_DONE]
        return {name: log[:count].copy() for name, log in self._space.logs.items()}

    def set_constants(self, constants: Array) -> None:
        if constants is not self._space.constants:
            self._space.set_constants(constants)

    def load(self, job: Job) -> None:
        self._job.check_can_load(job)
        self._read_from(job)

    def assign(self, state: Arrays) -> None:
        packed = self._space.state
        for name, array in state.items():
            if name in packed:
                packed[name][...] = array
            else:  # It is borrowed.
                self._point_at({name: readable(array)})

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
        self._results = outputs(self._built.stores, ("rows", "array"), job.n_rows, np.empty)
        self._point_at(self._results)
        self._point_at({name: readable(array) for name, array in arrays_of(job).items()})
        space.frames[:, Slot.LAST_DATA_ROW] = job.n_rows - 1
        space.control[Control.N_ROWS] = job.n_rows
        space.control[STEPS_DONE] = space.control[FIRST_STEP] = 0

    def _point_at(self, arrays: Arrays) -> None:
        self._arrays |= arrays
        for name, array in arrays.items():
            self._space.addresses[name][:] = address(array)
