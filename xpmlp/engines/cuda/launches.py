"""Launching steps: of many runs at once, or of one by the graphs that are kept with its arena."""

import gc
import os
import threading
from functools import partial
from typing import Any

import numpy as np

from xpmlp.backend import Backend
from xpmlp.compiler.graph import Node, count
from xpmlp.engines.cuda import cublaslt
from xpmlp.engines.cuda.blocks import Launch
from xpmlp.engines.cuda.build import Build
from xpmlp.engines.cuda.queue import Queue, Upload, Work
from xpmlp.engines.cuda.tiling import THREADS
from xpmlp.engines.interface import Job
from xpmlp.engines.spares import SPARES

OPTIONS = ("--std=c++17",)
FEW_LAUNCHES, MOST_LAUNCHES_A_GRAPH, MOST_GRAPHS = 2, 256, 32


class Workspace:
    """An arena, and the graphs that were captured on it, with all else whose address they hold."""

    def __init__(self, kernels: "Kernels", queue: Queue) -> None:
        built, empty = kernels.built, queue.backend.xp.ndarray
        self.key = self.key_for(kernels, queue)
        self._stream = queue.stream  # While it lives, no other gets its address.
        self.arena = empty(built.layout.arena_bytes, dtype="uint8")
        self.for_library = empty(cublaslt.WORKSPACE_BYTES * kernels.uses_library, dtype="uint8")
        self.size = self.arena.size + self.for_library.size
        self.call: Any = None
        """The one row of the table of calls that the graphs read."""
        self.graphs: dict[tuple[int, int], Any] = {}

    @staticmethod
    def key_for(kernels: "Kernels", queue: Queue) -> tuple[Any, ...]:
        """A workspace stays with its stream, whose order keeps one run from another's work."""
        stream = queue.stream.ptr
        is_threads_own = stream == queue.backend.xp.cuda.Stream.ptds.ptr
        return Workspace, kernels, stream, is_threads_own and threading.get_ident()


def _give_up_workspaces(process: int, phase: str, info: dict[str, int]) -> None:
    """A `gc` callback that frees kept workspaces. CuPy collects before it says a card is full."""
    if phase == "stop" and info["generation"] == 2 and os.getpid() == process:
        SPARES.drop(Workspace)  # Not in a forked child, which cannot use the card.


gc.callbacks.append(partial(_give_up_workspaces, os.getpid()))


class Steps(Work):
    """Steps `start` to `stop` of a job. Its reply has each log in turn, with 8 bytes for a step.

    `call` is its row of the table of calls, but for the logs' addresses and the steps.
    """

    def __init__(
        self, kind: "Kernels", job: Job, space: Workspace, call: list[int], steps: range, owner: Any
    ) -> None:
        self.kind, self.job, self.space, self.call, self.steps = kind, job, space, call, steps
        self.reply_bytes, self._owner = 8 * len(steps) * len(kind.logs), owner


class Kernels:
    """A build, loaded on the current card. CuPy keeps the compiled code on disk, by its source."""

    def __init__(self, backend: Backend, built: Build, log_length: int) -> None:
        self.built, self._backend, self._log_length = built, backend, log_length
        launches = [x for x in built.source.sequence if isinstance(x, Launch)]
        self.uses_library = len(launches) < len(built.source.sequence)
        self.writes_state = any(x.attr.kind == "state" for x in built.stores)
        self.logs = {x.attr.name: np.dtype(x.dtype) for x in built.stores if x.attr.kind == "log"}
        self._log_places = [1 + built.layout.outside.index(name) for name in self.logs]

        module = backend.xp.RawModule(code=built.source.text, options=OPTIONS)
        self._count_steps = module.get_function("count_steps")
        self._functions = {launch.name: module.get_function(launch.name) for launch in launches}
        for launch in launches:
            self._functions[launch.name].max_dynamic_shared_size_bytes = launch.shared_bytes

    def table(self, works: list[Steps], upload: Upload) -> list[int]:
        """The calls of `works`, which are left with the longest first."""
        works.sort(key=lambda work: -len(work.steps))
        return [word for work in works for word in self._call(work)]

    def launch(self, works: list[Steps], uploaded: Any, table: int) -> None:
        address, longest = uploaded.ptr + table, len(works[0].steps)
        if self.built.resident:
            self._step(works[0], address, len(works), 0)
        elif len(works) > 1 and not self.uses_library:
            going = len(works)
            for step in range(longest):
                while len(works[going - 1].steps) <= step:
                    going -= 1
                self._step(works[0], address, going, step)
        else:
            for i, work in enumerate(works):
                self._alone(work, uploaded + (table + i * 8 * (len(work.call) + 1)))

    def _call(self, work: Steps) -> list[int]:
        """Kernels write a log as a ring, so it is placed where these steps fall in the reply."""
        steps, call = work.steps, work.call.copy()
        for i, (place, dtype) in enumerate(zip(self._log_places, self.logs.values(), strict=True)):
            assert work.replies is not None
            first = work.replies.address + work.reply_offset + 8 * len(steps) * i
            call[place] = first - steps.start % self._log_length * dtype.itemsize
        # The resident kernel counts its own steps, in the first word of the arena.
        return [*call, len(steps) if self.built.resident else steps.start]

    def _alone(self, work: Steps, call: Any) -> None:
        space, each = work.space, len(self.built.source.sequence)
        start, stop, most = work.steps.start, work.steps.stop, max(MOST_LAUNCHES_A_GRAPH // each, 1)
        if each * (stop - start) <= FEW_LAUNCHES:
            for step in work.steps:
                self._step(work, call.ptr, 1, step - start, work.job.batches_like(step)[0])
            return
        if space.call is None:
            space.call = self._backend.xp.empty(len(work.call) + 1, dtype="int64")
        space.call.data.copy_from_device_async(call, space.call.nbytes)
        while start < stop:
            # cuBLASLt is told a batch's size by the host, so its graphs are for one size. Powers
            # of two of steps keep the graphs few.
            size, alike = work.job.batches_like(start) if self.uses_library else (0, most)
            steps = 1 << (int(min(alike, stop - start, most)).bit_length() - 1)
            self._replay(work, steps, size)
            start += steps

    def _replay(self, work: Steps, steps: int, size: int) -> None:
        """Launch directly the first time, which also readies cuBLASLt, and by graph after that."""
        graphs, key, cuda = work.space.graphs, (steps, size), self._backend.xp.cuda
        if key not in graphs:
            if len(graphs) >= MOST_GRAPHS:
                del graphs[next(iter(graphs))]
            self._steps(work, steps, size)
            graphs[key] = None
            return
        graphs[key] = graph = graphs.pop(key)  # The latest last.
        if graph is None:
            with cuda.Stream(non_blocking=True) as stream:
                stream.begin_capture()
                try:
                    self._steps(work, steps, size)
                finally:
                    graph = stream.end_capture()
            graphs[key] = graph
        graph.launch(cuda.get_current_stream())

    def _steps(self, work: Steps, steps: int, size: int) -> None:
        call = work.space.call
        for step in range(steps):
            self._step(work, call.data.ptr, 1, step, size)
        self._count_steps((1,), (1,), (call[-1:], np.int64(steps)))

    def _step(self, work: Steps, table: int, n_calls: int, more_steps: int, size: int = 0) -> None:
        arguments = np.uint64(table), np.int64(more_steps)
        for item in self.built.source.sequence:
            if isinstance(item, Launch):
                grid, function = (item.n_blocks, 1, n_calls), self._functions[item.name]
                function(grid, (THREADS,), arguments, shared_mem=item.shared_bytes)
            else:
                self._multiply(work.space, item, size)

    def _multiply(self, space: Workspace, node: Node, size: int) -> None:
        nodes, flips = (*node.args, node), (node.attr.a_flipped, node.attr.b_flipped, False)
        matrices = (
            cublaslt.Matrix(count(x.rows, size), x.cols, x.dtype, flip)
            for x, flip in zip(nodes, flips, strict=True)
        )
        a, b, c = (space.arena.data.ptr + self.built.layout[x].offset for x in nodes)
        product = cublaslt.product(self._backend.device.id, *matrices, node.attr.tf32)
        product(a, b, c, space.for_library.data.ptr, self._backend.xp.cuda.get_current_stream().ptr)
