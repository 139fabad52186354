"""The reference engine: call the program on real arrays, once a batch."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend, to_numpy
from xpmlp.engines.interface import Job, Run
from xpmlp.sparse import Sparse

STEPS_BETWEEN_FLUSHES = 64


@dataclass(frozen=True)
class ReferenceEngine:
    backend: Backend

    def start(self, job: Job) -> "ReferenceRun":
        return ReferenceRun(job, self.backend)


@dataclass(frozen=True)
class RealBatch:
    backend: Backend
    start: int
    stop: int
    n_sweeps: int

    @property
    def positions(self) -> Array:
        xp = self.backend.xp
        return xp.arange(self.start, self.stop, dtype=xp.int64, device=self.backend.device)

    @property
    def sweep(self) -> Array:
        xp = self.backend.xp
        return xp.full((), self.n_sweeps, dtype=xp.int64, device=self.backend.device)

    def rows_of(self, data: Array) -> Array:
        if isinstance(data, Sparse):
            return data.take(np.arange(self.start, self.stop))
        return data[self.start : self.stop, :]


class ReferenceRun:
    def __init__(self, job: Job, backend: Backend) -> None:
        self._job, self._backend = job, backend
        # One attribute, so that Ctrl-C cannot fall between the count and the state.
        self._progress = 0, job.state
        self._results: dict[str, dict[int, Array]] = defaultdict(dict)

    @property
    def steps(self) -> int:
        return self._progress[0]

    def advance(self, steps: int) -> Arrays:
        # Overflow is for the caller to notice in the results, as it is on every other engine.
        with self._backend.active(), np.errstate(all="ignore"):
            logs = [self._step() for _ in range(steps)]
            stack = self._backend.xp.stack
            return {name: to_numpy(stack([log[name] for log in logs])) for name in logs[0]}

    def load(self, job: Job) -> None:
        self._job.check_can_load(job)
        self._job, self._progress = job, (0, self._progress[1])
        self._results.clear()

    def assign(self, state: Arrays) -> None:
        with self._backend.active():
            copies = {name: self._backend.xp.asarray(x, copy=True) for name, x in state.items()}
        self._progress = self.steps, {**self._progress[1], **copies}

    def peek(self, name: str) -> Array:
        return self._progress[1][name]

    def join(self, other: Run) -> None:
        pass

    def span(self, names: Collection[str]) -> None:
        return None

    def state(self, names: Iterable[str] | None = None) -> Arrays:
        state, copy = self._progress[1], self._backend.xp.asarray
        with self._backend.active():
            return {
                name: copy(state[name], copy=True) for name in (state if names is None else names)
            }

    def results(self) -> Arrays:
        with self._backend.active():
            concat = self._backend.xp.concat
            return {name: concat(list(rows.values())) for name, rows in self._results.items()}

    def explain(self) -> list[str]:
        return ["The reference engine runs the equations as they are written, with no plan."]

    def _step(self) -> Arrays:
        job, (steps, state) = self._job, self._progress
        sweeps, index = divmod(steps, job.steps_per_sweep)
        start = index * job.batch_size
        batch = RealBatch(self._backend, start, min(start + job.batch_size, job.n_rows), sweeps)
        outputs = dict(job.program({**job.data, **state}, batch, xp=self._backend.xp))
        others = {name: value for name, value in outputs.items() if name not in state}
        for name, value in others.items():
            if value.ndim:
                self._results[name][index] = value
        if steps % STEPS_BETWEEN_FLUSHES == 0:
            outputs |= {name: self._flushed(outputs[name]) for name in state if name in outputs}
        self._progress = steps + 1, {name: outputs.get(name, old) for name, old in state.items()}
        return {name: value for name, value in others.items() if not value.ndim}

    def _flushed(self, x: Array) -> Array:
        """A decaying average would end on a denormal, and stay there, slowing every step."""
        xp = self._backend.xp
        if not xp.isdtype(x.dtype, "real floating"):
            return x
        return xp.where(xp.abs(x) < xp.finfo(x.dtype).smallest_normal, 0.0, x)
