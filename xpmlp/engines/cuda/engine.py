"""Running a compiled program on a card: its memory, its launches, and graphs of many steps.

All work goes to CuPy's current stream, and the host waits for it only to read the logs.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend
from xpmlp.compiler.describe import describe
from xpmlp.compiler.graph import Node, count
from xpmlp.compiler.trace import Traced
from xpmlp.engines.cuda import cublaslt
from xpmlp.engines.cuda.blocks import Launch
from xpmlp.engines.cuda.build import Build, build
from xpmlp.engines.cuda.tiling import THREADS
from xpmlp.engines.interface import LOG_LENGTH, Job, Run, check_log_has_room
from xpmlp.engines.signature import arrays_of, dtype_for_kernels, outputs

OPTIONS = ("--std=c++17",)
MOST_LAUNCHES_A_GRAPH = 256
TENSOR_CORES = 80
"""The compute capability from which there are TF32 and bfloat16. Older cards stay in float32."""


@dataclass(frozen=True)
class CudaEngine:
    cupy: Any
    backend: Backend
    precision: str | None

    def start(self, job: Job, traced: Traced) -> "CudaRun":
        cupy = self.cupy
        with self.backend.active():
            card = cupy.cuda.Device()
            limit = _shared_limit(cupy, card.id)
            precision = self.precision if int(card.compute_capability) >= TENSOR_CORES else None
            built = build(traced, job.batch_size, precision, limit)
            return CudaRun(self, job, built, traced.arrays)

    def function(self, job: Job, traced: Traced) -> None:
        return None


class CudaRun:
    _queued: int | None
    _first_unread: int

    def __init__(self, engine: CudaEngine, job: Job, built: Build, captured: Arrays) -> None:
        cupy = self._cupy = engine.cupy
        self._backend, self._active = engine.backend, engine.backend.active
        self._built, self._card = built, cupy.cuda.Device().id
        launches = tuple(x for x in built.source.sequence if isinstance(x, Launch))
        self._kernels = _kernels(cupy, self._card, built.source.text, launches)

        # A graph keeps only addresses, so all that it touches is allocated now and held here.
        self._arena = cupy.empty(built.layout.arena_bytes, "uint8")
        logs = {x.attr.name: np.dtype(x.dtype) for x in built.stores if x.attr.kind == "log"}
        width = LOG_LENGTH * max((dtype.itemsize for dtype in logs.values()), default=0)
        self._log_dtypes, self._logs = logs, cupy.empty((len(logs), width), "uint8")
        needs_library = len(launches) < len(built.source.sequence)
        self._workspace = cupy.empty(cublaslt.WORKSPACE_BYTES * needs_library, "uint8")
        self._read_from(job)
        self._like = {**job.state, **{k: self._backend.asarray(x) for k, x in captured.items()}}
        self.assign(self._like)

    @property
    def steps(self) -> int:
        if self._queued is None:  # Ctrl-C fell between launches, so only the card knows.
            with self._active():
                self._queued = int(self._arena[:8].view("int64").get()[0])
        return self._queued

    def advance(self, steps: int) -> None:
        done = self.steps
        if self._log_dtypes:
            check_log_has_room(done + steps - self._first_unread)
        with self._active():
            self._queued = None
            self._enqueue(done, done + steps)
            self._queued = done + steps

    def logs(self) -> Arrays:
        places, self._first_unread = np.arange(self._first_unread, self.steps), self.steps
        with self._active():
            if not self._log_dtypes:
                self._cupy.cuda.get_current_stream().synchronize()
                return {}
            rings = zip(self._log_dtypes.items(), self._logs.get(), strict=True)
        return {name: ring.view(dtype)[places % LOG_LENGTH] for (name, dtype), ring in rings}

    def set_constants(self, constants: Array) -> None:
        used = constants[: self._built.layout.n_constants].view(np.uint8)
        with self._active():
            self._arena[8 : 8 + used.size] = self._backend.asarray(used)

    def load(self, job: Job) -> None:
        self._job.check_can_load(job)
        with self._active():
            self._read_from(job)

    def assign(self, state: Arrays) -> None:
        with self._active():
            for name, array in state.items():
                self._packed(name)[...] = array

    def peek(self, name: str) -> Array:
        with self._active():
            return self._packed(name)

    def join(self, other: Run) -> None:
        pass

    def span(self, names: Collection[str]) -> None:
        return None

    def state(self, names: Iterable[str] | None = None) -> Arrays:
        names = self._job.state if names is None else names
        with self._active():
            return {name: self._packed(name).copy() for name in names}

    def results(self) -> Arrays:
        return self._results

    def explain(self) -> list[str]:
        return [describe(self._built.plan), self._built.source.text]

    def _read_from(self, job: Job) -> None:
        """Graphs hold the addresses of the data before, so they go with it."""
        cupy, built = self._cupy, self._built
        data = {name: self._backend.asarray(x) for name, x in arrays_of(job).items()}
        data = {k: cupy.ascontiguousarray(x, dtype_for_kernels(x.dtype)) for k, x in data.items()}
        self._arena[:8].fill(0)
        self._job, self._first_unread = job, 0
        self._queued = 0
        self._results = outputs(built.stores, ("rows", "array"), job.n_rows, cupy.empty)
        arrays = {**data, **dict(zip(self._log_dtypes, self._logs, strict=True)), **self._results}
        sizes = np.int64(job.n_rows), np.int64(job.batch_size)
        self._arguments = self._arena, *(arrays[name] for name in built.layout.outside), *sizes
        self._graphs: dict[tuple[int, int], Any] = {}

    def _enqueue(self, start: int, stop: int) -> None:
        if self._built.resident:
            self._step(stop - start, self._job.batch_size)
            return
        most = max(MOST_LAUNCHES_A_GRAPH // len(self._built.source.sequence), 1)
        while start < stop:
            # cuBLASLt is told a batch's size by the host, so a graph is for one size. Powers of
            # two of steps keep the graphs few.
            size, alike = self._job.batches_like(start)
            steps = 1 << (int(min(alike, stop - start, most)).bit_length() - 1)
            self._replay(steps, size)
            start += steps

    def _replay(self, steps: int, size: int) -> None:
        """Launch directly the first time, which also readies cuBLASLt, and by graph after that."""
        key = steps, size
        if key not in self._graphs:
            self._graphs[key] = None
            self._steps(steps, size)
            return
        if self._graphs[key] is None:
            with self._cupy.cuda.Stream(non_blocking=True) as stream:
                stream.begin_capture()
                try:
                    self._steps(steps, size)
                finally:
                    graph = stream.end_capture()
            self._graphs[key] = graph
        self._graphs[key].launch(self._cupy.cuda.get_current_stream())

    def _steps(self, steps: int, size: int) -> None:
        taken = 0
        try:
            for taken in range(steps):
                self._step(taken, size)
            taken = steps
        finally:
            self._kernels["count_steps"]((1,), (1,), (self._arena, np.int64(taken)))

    def _step(self, number: int, size: int) -> None:
        for item in self._built.source.sequence:
            if isinstance(item, Launch):
                arguments = *self._arguments, np.int64(number)
                kernel = self._kernels[item.name]
                kernel((item.n_blocks,), (THREADS,), arguments, shared_mem=item.shared_bytes)
            else:
                self._multiply(item, size)

    def _multiply(self, node: Node, size: int) -> None:
        nodes, flips = (*node.args, node), (node.attr.a_flipped, node.attr.b_flipped, False)
        matrices = (
            cublaslt.Matrix(count(x.rows, size), x.cols, x.dtype, flip)
            for x, flip in zip(nodes, flips, strict=True)
        )
        a, b, c = (self._arena.data.ptr + self._built.layout[x].offset for x in nodes)
        product = cublaslt.product(self._card, *matrices, node.attr.tf32)
        product(a, b, c, self._workspace.data.ptr, self._cupy.cuda.get_current_stream().ptr)

    def _packed(self, name: str) -> Array:
        like, offset = self._like[name], self._built.layout.named[name].offset
        return self._arena[offset : offset + like.nbytes].view(like.dtype).reshape(like.shape)


@lru_cache(maxsize=128)
def _kernels(cupy: Any, card: int, source: str, launches: tuple[Launch, ...]) -> dict[str, Any]:
    """CuPy keeps the compiled code on disk, under its source."""
    module = cupy.RawModule(code=source, options=OPTIONS)
    kernels = {"count_steps": module.get_function("count_steps")}
    for launch in launches:
        kernels[launch.name] = module.get_function(launch.name)
        kernels[launch.name].max_dynamic_shared_size_bytes = launch.shared_bytes
    return kernels


@lru_cache
def _shared_limit(cupy: Any, card: int) -> int:
    return int(cupy.cuda.Device(card).attributes["MaxSharedMemoryPerBlockOptin"])
