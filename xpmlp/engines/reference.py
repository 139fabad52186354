"""The reference engine: call the program on real arrays, once a batch."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend, to_numpy
from xpmlp.compiler.trace import is_result
from xpmlp.engines.interface import Job, Run
from xpmlp.engines.wide_sums import for_rows
from xpmlp.sparse import Sparse

STEPS_BETWEEN_FLUSHES = 64
ROWS_ORDERED_AT_ONCE = 2**16


@dataclass(frozen=True)
class RealBatch:
    backend: Backend
    start: int
    stop: int
    n_sweeps: int = 0
    n_rows: int = 0
    orders: dict[int, tuple[int, Array]] = field(default_factory=dict)
    """For the latest sweep, a position and the order of the rows from there on."""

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

    def order(self, function: Callable[[Array, Array], Array]) -> Array:
        """Computed for many batches at once: shuffling one takes as many operations as a step."""
        first, rows = self.orders.get(self.n_sweeps, (0, None))
        if rows is None or self.stop > first + rows.shape[0]:
            stop = max(min(self.start + ROWS_ORDERED_AT_ONCE, self.n_rows), self.stop)
            first, rows = self.start, function(replace(self, stop=stop).positions, self.sweep)
            self.orders.clear()
            self.orders[self.n_sweeps] = first, rows
        return rows[self.start - first : self.stop - first]


class ReferenceRun:
    def __init__(self, job: Job, backend: Backend) -> None:
        self._job, self._backend = job, backend
        # One attribute, so that Ctrl-C cannot fall between the count and the state.
        self._progress = 0, job.state
        self._logs: dict[int, Arrays] = {}
        self._results: dict[str, dict[int, Array]] = defaultdict(dict)
        self._orders: dict[int, tuple[int, Array]] = {}

    @property
    def steps(self) -> int:
        return self._progress[0]

    def advance(self, steps: int) -> None:
        # Overflow is for the caller to notice in the results, as it is on every other engine.
        with self._backend.active(), np.errstate(all="ignore"):
            for _ in range(steps):
                self._step()

    def logs(self) -> Arrays:
        logs, self._logs = [log for step, log in self._logs.items() if step < self.steps], {}
        if not (logs and logs[0]):
            return {}
        with self._backend.active():
            stack = self._backend.xp.stack
            table = to_numpy(stack([stack([log[name] for log in logs]) for name in logs[0]]))
        return dict(zip(logs[0], table, strict=True))

    def load(self, job: Job) -> None:
        self._job.check_can_load(job)
        self._job, self._progress = job, (0, self._progress[1])
        self._results.clear()
        self._orders.clear()

    def assign(self, state: Arrays) -> None:
        with self._backend.active():
            copies = {name: self._backend.xp.asarray(x, copy=True) for name, x in state.items()}
        self._progress = self.steps, {**self._progress[1], **copies}
        self._orders.clear()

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
            parts = {name: [*steps.values()] for name, steps in self._results.items()}
            return {name: concat(x) if len(x) > 1 else x[0] for name, x in parts.items()}

    def explain(self) -> list[str]:
        return ["The reference engine runs the equations as they are written, with no plan."]

    def _step(self) -> None:
        job, (steps, state) = self._job, self._progress
        sweeps, index = divmod(steps, job.steps_per_sweep)
        start, stop = index * job.batch_size, min((index + 1) * job.batch_size, job.n_rows)
        batch = RealBatch(self._backend, start, stop, sweeps, job.n_rows, self._orders)
        xp = for_rows(self._backend.xp, stop - start)
        outputs = dict(job.program({**job.data, **state}, batch, xp=xp))
        self._logs[steps] = log = {}
        for name, value in outputs.items():
            if name in state:
                outputs[name] = value if steps % STEPS_BETWEEN_FLUSHES else self._flushed(value)
            elif value.ndim or is_result(name):
                self._results[name][index] = value
            else:
                log[name] = value
        self._progress = steps + 1, {name: outputs.get(name, old) for name, old in state.items()}

    def _flushed(self, x: Array) -> Array:
        """A decaying average would end on a denormal, and stay there, slowing every step."""
        xp = self._backend.xp
        if not xp.isdtype(x.dtype, "real floating"):
            return x
        return xp.where(xp.abs(x) < xp.finfo(x.dtype).smallest_normal, 0.0, x)
