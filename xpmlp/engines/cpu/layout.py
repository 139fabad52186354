"""Where each value lives in memory.

State, and values that outlive their phase, are in the arena. The rest are in scratch memory,
which each thread has to itself and which holds one block of rows. The data is left where it is.
"""

import math
from typing import NamedTuple

from xpmlp.compiler.graph import Extent, Node, count
from xpmlp.compiler.plan import Stage, loop_shape
from xpmlp.compiler.precision import itemsize
from xpmlp.compiler.shapes import as_matrix
from xpmlp.compiler.storage import pack_locals, round_up
from xpmlp.compiler.trace import Input
from xpmlp.engines.cpu.pairs import WORD
from xpmlp.engines.cpu.partition import Partition
from xpmlp.engines.cpu.tape import Slot, Varying
from xpmlp.engines.signature import data_leaves

LINE = 64
LONG_TABLE = 256
SLACK = 256
"""Bytes after each buffer, which vectors may be read from but nothing is written to."""
COUNTERS = {"log": Slot.STEP, "rows": Slot.POSITION, "array": Slot.FIRST_ROW}
"""What says where in each kind of result a block belongs."""


class Buffer(NamedTuple):
    origin: int
    offset: int
    stride: int
    """Elements from one row to the next."""
    itemsize: int
    size: int = 0
    """The buffer's bytes, for one chunk."""
    counter: int = Slot.FIRST_ROW
    """The slot that tells a block's first row."""
    of_table: bool = False
    """Whether it has the shape of one of `Layout.tables`."""
    merged: int = 1
    """How many of its node's rows share one of its own: two, in a "pairs" node."""

    @property
    def outside(self) -> bool:
        """Whether it is the caller's, and so has no padding."""
        return self.origin >= Slot.OUTSIDE

    @property
    def unpadded(self) -> bool:
        return self.outside or self.of_table

    def all(self, col: int = 0) -> tuple[Varying, int]:
        """A kernel's arguments for the whole matrix, from column `col` on."""
        return self.moving(Slot.ZERO, 0, col)

    def block(self, col: int = 0) -> tuple[Varying, int]:
        return self.moving(self.counter, self.stride * self.itemsize // self.merged, col)

    def block_of_columns(self) -> tuple[Varying, int]:
        return self.moving(Slot.FIRST_ROW, self.itemsize, 0)

    def chunk(self, col: int = 0) -> tuple[Varying, int]:
        return self.moving(Slot.CHUNK, self.size, col)

    def moving(self, counter: int, scale: int, col: int) -> tuple[Varying, int]:
        return Varying(self.offset + col * self.itemsize, self.origin, scale, counter), self.stride


class Layout:
    def __init__(self, partition: Partition, inputs: tuple[Input, ...], lanes: int) -> None:
        self.arena_bytes = self.scratch_bytes = 0
        self.named: dict[str, Buffer] = {}
        self.outside: list[str] = []
        """The names whose addresses a run puts in its frames, from `Slot.OUTSIDE` on."""
        self._partition, self._lanes = partition, lanes
        self._buffers: dict[Node, Buffer] = {}
        self.tables = _table_shapes([node for stage in partition.costs for node in stage.nodes])
        """Shapes whose rows lie end to end. A table of two columns would be 7/8 padding."""

        for name, cols, dtype in data_leaves(inputs):
            self._place_outside(name, cols, dtype, Slot.POSITION)
        for kind, name, shape, dtype in inputs:
            if kind == "state":
                self.named[name] = self._in_arena(self._padded(*as_matrix(shape), dtype))
            elif kind == "borrowed":
                self._place_outside(name, as_matrix(shape)[1], dtype, Slot.FIRST_ROW)
        for node in (node for stage in partition.private for node in stage.nodes):
            buffer = self._room_for(node)
            self._buffers[node] = buffer._replace(offset=self.scratch_bytes, counter=Slot.FIRST_ROW)
            self.scratch_bytes += buffer.size
        stages, start = (
            [s for s in partition.costs if s not in partition.private],
            self.scratch_bytes,
        )
        for stage in stages:
            self._place_results(stage)
            self.scratch_bytes = max(self.scratch_bytes, self._place_locals(stage, start))

    def __getitem__(self, node: Node) -> Buffer:
        if node.op == "store":
            return self.named[node.attr.name]
        return self.named[node.attr] if node.op in ("state", "data") else self._buffers[node]

    def _place_results(self, stage: Stage) -> None:
        for node in stage.nodes:
            if node in self._partition.plan.shared:
                self._buffers[node] = self._in_arena(self._room_for(node), max(node.chunks, 1))
            elif node.op == "store" and node.attr.kind != "state":
                self._place_outside(node.attr.name, node.cols, node.dtype, COUNTERS[node.attr.kind])

    def _place_locals(self, stage: Stage, start: int) -> int:
        def padded(node: Node) -> Buffer:
            return self._room_for(node, self._partition.blocks[stage])

        # A product that writes straight to the arena hides the wait for those lines.
        packing = pack_locals(stage, self._partition.plan, lambda n: padded(n).size, alias=True)
        for node, offset in packing.offsets.items():
            self._buffers[node] = padded(node)._replace(offset=start + offset)
        self._buffers |= {node: self._buffers[host] for node, host in packing.aliases.items()}
        return start + packing.size

    def _place_outside(self, name: str, cols: int, dtype: str, counter: int) -> None:
        origin = Slot.OUTSIDE + len(self.outside)
        self.named[name] = Buffer(origin, 0, cols, itemsize(dtype), counter=counter)
        self.outside.append(name)

    def _in_arena(self, buffer: Buffer, copies: int = 1) -> Buffer:
        offset = self.arena_bytes
        self.arena_bytes += copies * buffer.size
        return buffer._replace(origin=Slot.ARENA, offset=offset, counter=Slot.FIRST_ROW)

    def _room_for(self, node: Node, block: int = 0) -> Buffer:
        if node.op != "pairs":
            return self._padded(node.rows, node.cols, node.dtype, block)
        pairs = -(-(block or self._partition.count(node.rows)) // 2)
        return self._padded(node.rows, node.cols, WORD, pairs)._replace(merged=2)

    def _padded(self, rows: Extent, cols: int, dtype: str, block: int = 0) -> Buffer:
        """Room for a matrix, or a `block` of it. But for a column's, rows fill whole vectors."""
        width = itemsize(dtype)
        unit = math.lcm(self._lanes, LINE // (width if dtype == "bfloat16" else max(width, 4)))
        stride = 1 if cols == 1 else round_up(cols, unit)
        # Rows a multiple of four lines apart would crowd into a few of the cache's sets.
        if stride * width % (4 * LINE) == 0:
            stride += unit
        if of_table := (rows, cols) in self.tables:
            stride = cols
        size = round_up((block or self._partition.count(rows)) * stride * width, LINE) + SLACK
        return Buffer(Slot.SCRATCH, 0, stride, width, size, Slot.ZERO, of_table)


def _table_shapes(nodes: list[Node]) -> set[tuple[Extent, int]]:
    """The shapes of long tables that are read or added to by ids, and that no product writes."""
    tables = {node.args[0] for node in nodes if node.op in ("take", "lookup")}
    tables |= {node for node in nodes if node.op == "segment_sum"}
    shapes = {x.shape for x in tables if x.op != "data" and count(x.rows, 0) >= LONG_TABLE}
    loops = {x for x in nodes if loop_shape(x) or x.op == "segment_sum"}
    return shapes - {x.shape for x in nodes if x not in loops or x.dtype == "bfloat16"}
