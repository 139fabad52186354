"""Running a compiled program on a card. The host waits for it only to read logs, or a verdict."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend
from xpmlp.compiler.describe import describe
from xpmlp.compiler.trace import Traced
from xpmlp.engines.cuda.arena import Fetch, Place, arrays_on_card, copy_in, places_in, room_for
from xpmlp.engines.cuda.build import Build, build
from xpmlp.engines.cuda.copies import Copies, Copy, are_surely_finite, copier
from xpmlp.engines.cuda.function import CudaFunction
from xpmlp.engines.cuda.launches import Kernels, Steps, Workspace
from xpmlp.engines.cuda.queue import Lane, Queue, Work
from xpmlp.engines.interface import FINITE_PROOFS, LOG_LENGTH, Job, Pace, Run, check_log_has_room
from xpmlp.engines.signature import outputs
from xpmlp.engines.spares import SPARES

TENSOR_CORES = 80
"""The compute capability from which there are TF32 and bfloat16. Older cards stay in float32."""


@dataclass(frozen=True)
class CudaEngine:
    backend: Backend
    precision: str | None

    def start(self, job: Job, traced: Traced, lane: Lane | None = None) -> "CudaRun":
        """With a `lane`, the run leaves it to that lane's queue to launch its work."""
        return CudaRun(self.backend, job, self._build(job, traced), traced.arrays, lane)

    def function(self, job: Job, traced: Traced) -> CudaFunction:
        built = self._build(job, traced)
        return CudaFunction(self.backend, job, built, lambda job: self.start(job, traced))

    def _build(self, job: Job, traced: Traced) -> Build:
        capability, limit = _opened(self.backend)
        precision = self.precision if capability >= TENSOR_CORES else None
        return build(traced, job.batch_size, precision, limit, job.picked_rows is not None)


class CudaRun:
    """A run whose work goes to a queue. Writes to its arena are gathered until it is next used."""

    _call: list[int]
    _arguments: list[Array]
    _unread: list[Steps]

    def __init__(
        self, backend: Backend, job: Job, built: Build, captured: Arrays, lane: Lane | None
    ) -> None:
        self._backend, self._built, self._copier = backend, built, copier(backend)
        self.precision = built.precision
        self._kernels, self._places, self.pace = _loaded(backend, built)
        self._shared = shared = None if lane is None else lane.queue
        self._queue = queue = shared or Queue(backend)
        self._lane: list[Work] = [] if lane is None else lane
        queue.holds_signals |= self._kernels.writes_state
        self._writes: dict[int, Copy] = {}
        self._views: dict[str, Array] = {}
        self._fetch: Fetch | None = None
        with queue.active():
            kept = SPARES.take(Workspace.key_for(self._kernels, queue))
            self._space: Workspace = kept or Workspace(self._kernels, queue)
            self._arena, self._address = self._space.arena, self._space.arena.data.ptr
            if lane is None:
                queue.lanes.append(self._lane)
            else:
                self._share(lane)
            self._read_from(job)
        self.assign({**captured, **job.state})  # A function's call has its own captured arrays.

    def __del__(self) -> None:
        """Without graphs there is nothing to keep that CuPy's pool does not."""
        if hasattr(self, "_space") and self._space.graphs and not self._lane:
            SPARES.leave(self._space.key, self._space)

    @property
    def steps(self) -> int:
        return self._steps

    def advance(self, steps: int) -> None:
        start, stop = self._steps, self._steps + steps
        if self._kernels.logs:
            check_log_has_room(stop - (self._unread[0].steps.start if self._unread else start))
        self._enqueue(start, stop)
        self._flush_if_alone()

    def logs(self) -> Arrays:
        if not (dtypes := self._kernels.logs):
            self._queue.wait()
            return {}
        works, self._unread = self._unread, []
        replies = [self._queue.reply_to(work).reshape(len(dtypes), -1) for work in works]
        logs = {}
        for i, (name, dtype) in enumerate(dtypes.items()):
            parts = [x[i].view(dtype)[: x.shape[1] // 8] for x in replies] or [np.empty(0, dtype)]
            logs[name] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return logs

    def set_constants(self, constants: Array) -> None:
        if used := constants[: self._built.layout.n_constants].tobytes():
            self._write([(self._address + 8, used, len(used), 0, None)])

    def load(self, job: Job) -> None:
        self._job.check_can_load(job)
        with self._queue.active():
            self._read_from(job)

    def assign(self, state: Arrays) -> None:
        start, backend, places = self._address, self._backend, map(self._places.__getitem__, state)
        pairs = zip(state.values(), places, strict=True)
        self._write([copy_in(start + place.offset, x, place, backend) for x, place in pairs])

    def peek(self, name: str) -> Array:
        if self._writes:
            self._queue_writes()
            self._flush_if_alone()
        if name not in self._views:
            place = self._places[name]
            self._views[name] = place.view(self._arena.data, place.offset, self._backend)
        return self._views[name]

    def join(self, other: Run) -> None:
        pass

    def span(self, names: Collection[str]) -> None:
        return None

    def prefetch(self, names: Collection[str]) -> None:
        places = {name: self._places[name] for name in names}
        with self._queue.lock, self._queue.active():
            self._queue_writes()
            self._lane.append(fetch := Fetch(self._copier, self._arena, places, self._backend))
            self._fetch = fetch
        self._flush_if_alone()

    def state(self, names: Iterable[str] | None = None) -> Arrays:
        return self._fetched([*(self._job.state if names is None else names)])[0]

    def checked_state(self, names: Collection[str]) -> tuple[Arrays, bool]:
        arrays, fetch = self._fetched(names)
        return arrays, fetch is None or fetch.are_finite(self._queue)

    def results(self) -> Arrays:
        return self._results

    def explain(self) -> list[str]:
        return [describe(self._built.plan), self._built.source.text]

    def _share(self, lane: Lane) -> None:
        queue = lane.queue
        self.pace = Pace(clocks=(lambda: queue.now, lambda: queue.seconds_waited))
        # Beside the arena, there are the best state so far, the latest, and the last.
        queue.size += self._space.size + 3 * sum(place.size for place in self._places.values())
        if lane.is_shared is None:
            lane.is_shared = not self._kernels.uses_library

    def _enqueue(self, start: int, stop: int) -> None:
        turn = start - start % LOG_LENGTH + LOG_LENGTH  # Where the kernels' ring of logs ends.
        spans = filter(None, [range(start, min(turn, stop)), range(turn, stop)])
        given = self._kernels, self._job, self._space, self._call
        works = [Steps(*given, span, self._arguments) for span in spans]
        with self._queue.lock:
            self._queue_writes()
            # There is no call in between, so no signal handler finds these at odds.
            self._steps, self._fetch = stop, None
            self._lane += works
            self._unread += works if self._kernels.logs else ()

    def _fetched(self, names: Collection[str]) -> tuple[Arrays, Fetch | None]:
        if not names:
            return {}, None
        with self._queue.lock:
            if self._fetch is None or not self._fetch.has(names):
                self.prefetch(names)
            fetch = self._fetch
            assert fetch is not None
            if any(work is fetch for work in self._lane):
                self._queue.flush()
            return fetch.claim(names), fetch

    def _read_from(self, job: Job) -> None:
        empty = self._backend.xp.ndarray
        results = outputs(self._built.stores, ("rows", "array"), job.n_rows, empty)
        given = arrays_on_card(job, self._backend, self._shared) | results
        outside = [*map(given.get, self._built.layout.outside), job.picked_rows]
        writes: list[Copy] = [(self._address, 0, 8, 0, None)]
        for i, x in enumerate(outside):
            if isinstance(x, np.ndarray):  # It goes up with the run's other writes.
                outside[i], write = room_for(x, self._backend)
                writes.append(write)
        if self._shared:  # Results are gathered into one array, so they count twice.
            self._shared.size += sum(x[2] for x in writes) + sum(
                2 * x.nbytes for x in results.values()
            )
        self._write(writes)
        self._job, self._results, self._steps = job, results, 0
        self._arguments = [x for x in outside if x is not None]
        addresses = (0 if x is None else x.data.ptr for x in outside)
        self._call = [self._address, *addresses, job.n_rows, job.batch_size]
        self._unread = []

    def _write(self, copies: list[Copy]) -> None:
        with self._queue.lock:
            self._writes, self._fetch = self._writes | {x[0]: x for x in copies}, None

    def _queue_writes(self) -> None:
        with self._queue.lock:
            if self._writes:
                self._lane.append(Copies(self._copier, self._writes.values(), self._arena))
                self._writes = {}

    def _flush_if_alone(self) -> None:
        if not self._shared:
            self._queue.flush()


@cache
def _opened(backend: Backend) -> tuple[int, int]:
    """A card's compute capability, and the most shared memory that it lets a thread block have."""
    FINITE_PROOFS[backend.name] = partial(are_surely_finite, backend=backend)
    card = backend.device
    return int(card.compute_capability), int(card.attributes["MaxSharedMemoryPerBlockOptin"])


@lru_cache(maxsize=128)
def _loaded(backend: Backend, built: Build) -> tuple[Kernels, dict[str, Place], Pace]:
    with backend.active():
        return Kernels(backend, built, LOG_LENGTH), places_in(built), Pace()
