"""Where each value lives in memory.

State, and values that outlive their phase, are in the arena. The rest are in scratch memory,
which each thread has to itself and which holds one block of rows. The data is left where it is.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from xpmlp.compiler.graph import Node
from xpmlp.compiler.plan import Plan, Stage
from xpmlp.compiler.symbolic import as_matrix
from xpmlp.compiler.trace import Input
from xpmlp.engines.cpu.schedule import Scheduler
from xpmlp.engines.cpu.tape import Slot, Varying

LINE = 64
SLACK = 128
"""Bytes after each buffer, which a vector may be read from but nothing is written to."""


class Buffer(NamedTuple):
    origin: int
    offset: int
    stride: int
    """Elements from one row to the next."""
    itemsize: int
    size: int = 0
    """In bytes, for one chunk."""
    counter: int = Slot.FIRST_ROW
    """The slot that tells a block's first row."""

    def all(self, col: int = 0) -> tuple[Varying, int]:
        """A kernel's arguments for the whole matrix, from column `col` on."""
        return self.moving(Slot.ZERO, 0, col)

    def block(self, col: int = 0) -> tuple[Varying, int]:
        return self.moving(self.counter, self.stride * self.itemsize, col)

    def block_of_columns(self) -> tuple[Varying, int]:
        return self.moving(Slot.FIRST_ROW, self.itemsize, 0)

    def chunk(self, col: int = 0) -> tuple[Varying, int]:
        return self.moving(Slot.CHUNK, self.size, col)

    def moving(self, counter: int, scale: int, col: int) -> tuple[Varying, int]:
        return Varying(self.offset + col * self.itemsize, self.origin, scale, counter), self.stride


class Layout:
    def __init__(
        self,
        plan: Plan,
        inputs: tuple[Input, ...],
        sizes: Scheduler,
        blocks: dict[Stage, int],
        lanes: int,
    ) -> None:
        self.arena_bytes = self.scratch_bytes = 0
        self.named: dict[str, Buffer] = {}
        self.outside: list[str] = []
        """The names whose addresses a run puts in its frames, from `Slot.OUTSIDE` on."""
        self._lanes = lanes
        self._buffers: dict[Node, Buffer] = {}
        for given in inputs:
            rows, cols = as_matrix(given.shape)
            if given.kind == "data":
                self._place_outside(given.name, cols, given.dtype, Slot.ZERO)
            else:
                self.named[given.name] = self._in_arena(sizes.count(rows), cols, given.dtype)
        for stage, block in blocks.items():
            self._place_in_scratch(stage, block, plan.local)
            for node in (node for kernel in stage.kernels for node in kernel):
                if node in plan.shared:
                    copies = sizes.n_chunks if node.partial else 1
                    rows = sizes.count(node.rows)
                    self._buffers[node] = self._in_arena(rows, node.cols, node.dtype, copies)
                elif node.op == "store" and node.attr.kind != "state":
                    counter = Slot.STEP if node.attr.kind == "log" else Slot.POSITION
                    self._place_outside(node.attr.name, node.cols, node.dtype, counter)

    def __getitem__(self, node: Node) -> Buffer:
        if node.op == "store":
            return self.named[node.attr.name]
        return self.named[node.attr] if node.op in ("state", "data") else self._buffers[node]

    def _place_outside(self, name: str, cols: int, dtype: str, counter: int) -> None:
        origin = Slot.OUTSIDE + len(self.outside)
        self.named[name] = Buffer(origin, 0, cols, np.dtype(dtype).itemsize, counter=counter)
        self.outside.append(name)

    def _in_arena(self, rows: int, cols: int, dtype: str, copies: int = 1) -> Buffer:
        buffer = self._padded(rows, cols, dtype)
        buffer = buffer._replace(origin=Slot.ARENA, offset=self.arena_bytes, counter=Slot.FIRST_ROW)
        self.arena_bytes += copies * buffer.size
        return buffer

    def _place_in_scratch(self, stage: Stage, block: int, local: frozenset[Node]) -> None:
        """A buffer is used again once its last reader has run, while it is still in the cache."""
        last_read = {arg: kernel for kernel in stage.kernels for n in kernel for arg in n.args}
        free: dict[int, list[int]] = defaultdict(list)
        top = 0
        for kernel in stage.kernels:
            for node in (node for node in kernel if node in local):
                buffer = self._padded(block, node.cols, node.dtype)
                if not free[buffer.size]:
                    free[buffer.size].append(top)
                    top += buffer.size
                self._buffers[node] = buffer._replace(offset=free[buffer.size].pop())
            for arg in dict.fromkeys(arg for node in kernel for arg in node.args):
                if arg in local and last_read[arg] is kernel:
                    free[self._buffers[arg].size].append(self._buffers[arg].offset)
        self.scratch_bytes = max(self.scratch_bytes, top)

    def _padded(self, rows: int, cols: int, dtype: str) -> Buffer:
        """A column is contiguous. Other rows are padded to whole vectors."""
        itemsize = np.dtype(dtype).itemsize
        unit = math.lcm(self._lanes, LINE // max(itemsize, 4))
        stride = 1 if cols == 1 else -(-cols // unit) * unit
        # Rows an even number of lines apart would crowd into a few of the cache's sets.
        if stride * itemsize % (4 * LINE) == 0:
            stride += unit
        size = -(-rows * stride * itemsize // LINE) * LINE + SLACK
        return Buffer(Slot.SCRATCH, 0, stride, itemsize, size, Slot.ZERO)
