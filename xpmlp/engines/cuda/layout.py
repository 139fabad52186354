"""Where each value lives in a GPU's memory, and the C that refers to it.

The arena is one allocation: the count of steps, the constants, the state, and values that outlive
their phase, all unpadded. Locals are in shared memory. The data is left where it is.
"""

from copy import copy
from typing import NamedTuple

from xpmlp.compiler.graph import Extent, Node, count, in_order
from xpmlp.compiler.precision import itemsize
from xpmlp.compiler.shapes import as_matrix
from xpmlp.compiler.storage import round_up
from xpmlp.compiler.trace import Input
from xpmlp.engines.cuda.partition import Cut, Partition
from xpmlp.engines.cuda.schemes import ALIGNMENT, shared_stride
from xpmlp.engines.interface import LOG_LENGTH
from xpmlp.engines.signature import data_leaves

FIRST_ROWS = {"log": f"step.index % {LOG_LENGTH}", "rows": "step.start + first", "array": "first"}
"""The C for where a block begins in each kind of output. A log is a ring."""

C_TYPES = {"bool": "bool", "float32": "float", "float64": "double", "bfloat16": "unsigned short"}
for _bits, _name in {8: "char", 16: "short", 32: "int", 64: "long long"}.items():
    C_TYPES |= {f"int{_bits}": f"signed {_name}", f"uint{_bits}": f"unsigned {_name}"}


class Buffer(NamedTuple):
    origin: str
    """The `char*` of the kernel that it is reached through."""
    offset: int
    dtype: str
    stride: int
    size: int = 0
    """The buffer's elements, for one chunk."""
    first: str = "first"
    """The C for the row of the buffer at which the current block begins."""
    huge: bool = False
    """Whether its offsets may need 64 bits, which take twice the registers."""

    @property
    def is_aligned(self) -> bool:
        """Whether it begins where a run of numbers can. The caller's arrays may lie anywhere."""
        return self.origin in ("arena", "shared")

    def at(self, row: str, col: str) -> str:
        # A row's address stands apart, so that a loop along the row computes it once.
        start = f"({C_TYPES[self.dtype]}*)({self.origin} + {self.offset})"
        return f"({start} + {'i64' * self.huge}({row}) * {self.stride})[{col}]"

    def in_block(self, row: str, col: str) -> str:
        return self.at(f"{self.first} + {row}", col)

    def in_chunk(self, chunk: str, row: str, col: str) -> str:
        return self.at(f"{'i64' * self.huge}({chunk}) * {self.size // self.stride} + {row}", col)


class Layout:
    def __init__(
        self, partition: Partition, inputs: tuple[Input, ...], stores: list[Node], is_picked: bool
    ) -> None:
        self.is_picked = is_picked
        """Whether the run has only some rows of its data, which it reads through their numbers."""
        self._partition = partition
        self._buffers: dict[Node, Buffer] = {}
        self.named: dict[str, Buffer] = {}
        self.outside: list[str] = []
        """The names of the arrays that kernels take as parameters, after the arena."""

        # Kernels read constants from here, so that new values need no new source.
        constants = [node for node in in_order(stores) if node.op == "constant"]
        for node in constants:
            self._buffers[node] = Buffer("arena", 8 + 8 * node.attr, node.dtype, 1)
        self.n_constants = max((node.attr + 1 for node in constants), default=0)
        self.arena_bytes = self._aligned(8 + 8 * self.n_constants)

        for name, cols, dtype in data_leaves(inputs):
            self._place_outside(name, cols, dtype, "0")
        for given in (given for given in inputs if given.kind in ("state", "borrowed")):
            self.named[given.name] = self._in_arena(*as_matrix(given.shape), given.dtype)
        for store in (store for store in stores if store.attr.kind != "state"):
            self._place_outside(
                store.attr.name, store.cols, store.dtype, FIRST_ROWS[store.attr.kind]
            )

        offsets = {n: at for cut in partition.cuts.values() for n, at in cut.offsets.items()}
        shared = {node: at for node, at in offsets.items() if node not in partition.plan.shared}
        shared |= partition.private_offsets
        for node in in_order(stores):
            if node in shared:
                self._buffers[node] = _in_shared(node, shared[node])
            elif node in partition.plan.shared or node in partition.plan.local:
                self._buffers[node] = self._in_arena(node.rows, node.cols, node.dtype, node.chunks)

    def __getitem__(self, node: Node) -> Buffer:
        if node.op == "store":
            return self.named[node.attr.name]
        return self.named[node.attr] if node.op in ("state", "data") else self._buffers[node]

    def within(self, cut: Cut) -> "Layout":
        """The layout for a stage's own kernels, which find its repeated nodes in shared memory."""
        inner = copy(self)
        inner._buffers = self._buffers | {n: _in_shared(n, at) for n, at in cut.offsets.items()}
        return inner

    def row_of(self, table: Node, index: str, col: str) -> str:
        """The C for a number in the row of `table` that `index` names."""
        n_rows = "n_rows" if table.op == "data" else table.rows
        return self[table].at(f"clamped({index}, {n_rows})", col)

    def _place_outside(self, name: str, cols: int, dtype: str, first: str) -> None:
        # Parameters are numbered: no name from a program goes into the source.
        self.named[name] = Buffer(f"outside{len(self.outside)}", 0, dtype, cols, 0, first, True)
        self.outside.append(name)

    def _in_arena(self, rows: Extent, cols: int, dtype: str, chunks: int = 0) -> Buffer:
        size = count(rows, self._partition.batch_size) * cols
        total = max(chunks, 1) * size
        buffer = Buffer("arena", self.arena_bytes, dtype, cols, size, huge=total >= 2**31)
        self.arena_bytes += self._aligned(total * itemsize(dtype))
        return buffer

    def _aligned(self, size: int) -> int:
        """cuBLASLt's heuristic assumes 256 bytes."""
        return round_up(size, ALIGNMENT if self._partition.resident else 256)


def _in_shared(node: Node, offset: int) -> Buffer:
    return Buffer("shared", offset, node.dtype, shared_stride(node), first="0")
