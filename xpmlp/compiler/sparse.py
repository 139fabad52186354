"""The symbolic form of a sparse matrix."""

from dataclasses import dataclass, replace
from typing import Any

from xpmlp.compiler.graph import BATCH, Graph, Size, Untraceable
from xpmlp.compiler.shapes import misfit
from xpmlp.compiler.symbolic import Symbol, leaf
from xpmlp.sparse import PARTS, Sparse


@dataclass(frozen=True, eq=False)
class SparseSymbol(Sparse):
    """Taking rows takes only their starts and stops."""

    xp: Any
    start: Symbol
    stop: Symbol
    column: Symbol
    value: Symbol
    cols: int
    flipped: bool = False

    @classmethod
    def of_data(cls, xp: Any, graph: Graph, name: str, cols: int, dtype: str) -> "SparseSymbol":
        start, stop, column, value = (
            leaf(graph, "data", (Size.DATA, 1), kind or dtype, f"{name}.{part}")
            for part, kind in PARTS.items()
        )
        return cls(xp, start, stop, column, value, cols)

    def take(self, rows: Symbol) -> "SparseSymbol":
        start, stop = (self.xp.take(edge, rows, axis=0) for edge in (self.start, self.stop))
        return replace(self, start=start, stop=stop)

    @property
    def T(self) -> "SparseSymbol":
        return replace(self, flipped=not self.flipped)

    def __matmul__(self, dense: Symbol) -> Symbol:
        rows, inner = (self.cols, BATCH) if self.flipped else (BATCH, self.cols)
        if self.start.extents[0] is not BATCH or dense.dtype != self.value.dtype:
            raise Untraceable("a sparse product needs a batch of rows, and one dtype")
        if dense.ndim != 2 or dense.extents[0] != inner:
            raise misfit([(rows, inner), dense.extents], "cannot be multiplied")
        graph, shape = dense.graph, (rows, dense.extents[1])
        parts = (part.node for part in (self.start, self.stop, self.column, self.value))
        args = *parts, graph.in_memory(dense.node)
        whole = tuple(range(0 if self.flipped else 2, 5))
        node = graph.node("sparse", args, shape, dense.node.dtype, self.flipped, whole)
        return Symbol(graph, node, shape)
