"""From each kernel of a plan to calls of compiled kernels, with their arguments."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xpmlp.compiler.formula import Term, formula_of
from xpmlp.compiler.graph import REDUCTIONS, Extent, Node, View, count
from xpmlp.compiler.plan import Kernel, Stage, loop_shape
from xpmlp.engines.cpu.columns import Columns, Reshape
from xpmlp.engines.cpu.costs import ELEMENTARY, depth_of, is_in_pairs, row_bytes
from xpmlp.engines.cpu.indexed import Lookup, SegmentSum
from xpmlp.engines.cpu.layout import Layout
from xpmlp.engines.cpu.loops import Fold, Transpose
from xpmlp.engines.cpu.maps import Map
from xpmlp.engines.cpu.pairs import PairColumns, PairRows
from xpmlp.engines.cpu.products import Dot, Far, Outer
from xpmlp.engines.cpu.ranks import KthLargest
from xpmlp.engines.cpu.sparse import SparseProduct
from xpmlp.engines.cpu.tape import Argument, Call, Constant, Slot, Varying
from xpmlp.engines.cpu.target import Target

FAR_BYTES = 2**18
"""A matrix this large is seldom in the L2 cache, which it shares with the other layers."""
ROWS, BATCH_SIZE = Varying(origin=Slot.ROWS), Varying(origin=Slot.BATCH_SIZE)
FIRST_ROW = Varying(origin=Slot.FIRST_ROW)
COUNTERS = {"batch_size": Slot.BATCH_SIZE, "sweep": Slot.SWEEP, "positions": Slot.POSITION}


@dataclass(frozen=True)
class Caller:
    target: Target
    layout: Layout
    written: frozenset[Node]
    lanes: int
    batch_size: int

    def calls(self, stage: Stage) -> list[Call]:
        return [call for kernel in stage.kernels for call in self._calls(kernel)]

    def _calls(self, kernel: Kernel) -> Iterator[Call]:
        node = kernel[0]
        if shape := loop_shape(node):
            yield self._map(kernel, shape)
        elif node.op == "outer":
            yield from self._outer(node)
        elif node.op == "columns":
            yield from self._columns(node)
        else:
            others = {"dot": self._dot, "fold": self._fold, "combine": self._combine}
            others |= {"groups": self._groups, "reshape": self._reshape, "ranked": self._ranked}
            others |= {"lookup": self._lookup, "pick": self._lookup, "segment_sum": self._segments}
            others |= {"transpose": self._transpose, "sparse": self._sparse, "pairs": self._pairs}
            yield others[node.op](node)

    def _map(self, kernel: Kernel, shape: tuple[Extent, int]) -> Call:
        terms, nodes = formula_of(kernel, self.written, lambda node: self.layout[node].unpadded)
        arguments = (x for pair in zip(terms, nodes, strict=True) for x in self._needs(*pair))
        if shape in self.layout.tables and all(map(_runs_on, terms)):
            terms = tuple(term._replace(by_col=False) for term in terms)
            cells = Varying(scale=shape[1], counter=Slot.ROWS)
            return Call(Map(terms, self.lanes, down=True), (cells, 1, *arguments))
        down, is_long = shape[1] == 1, any(t.op in ELEMENTARY or t.op in REDUCTIONS for t in terms)
        abreast = 4 if is_long and not down and count(shape[0], self.batch_size) >= 8 else 1
        return Call(Map(terms, self.lanes, down, abreast), (ROWS, shape[1], *arguments))

    def _needs(self, term: Term, node: Node) -> tuple[Argument, ...]:
        if term.op == "load" and not term.by_row:
            return self.layout[node].all()
        if term.op in ("load", "write", *REDUCTIONS):
            return self.layout[node].block()
        if term.op == "take":
            return self._table(node.args[0])
        if term.op == "constant":
            return (Constant(node.attr),)
        return (Varying(origin=COUNTERS[term.op]),) if term.op in COUNTERS else ()

    def _outer(self, node: Node) -> Iterator[Call]:
        """One call for the whole panels of columns, and one for the narrower panel that is left."""
        (a, b, *extra), (flipped, in_place, _) = node.args, node.attr
        lanes, widest = self.target.lanes(node.dtype), self.target.registers // 8
        n_rows = count(node.rows, self.batch_size)
        if n_rows == 1:  # Nothing is used twice, so long runs of b matter most.
            widest = self.target.registers // 2
        source = self.layout[a]
        if flipped:
            start, step = source.block() if node.chunks else source.block_of_columns()
            left: Any = start, 1, step
        else:
            left = *_by_lanes(a, source.block_of_columns() if node.chunks else source.block()), 1
        rows = _extent(node.rows) if node.chunks else ROWS
        depth = ROWS if node.chunks else _extent(depth_of(node))
        rest: int = node.cols % (widest * lanes)
        for col, cols in (0, node.cols - rest), (node.cols - rest, rest):
            if cols:
                vectors = min(-(-cols // lanes), widest)
                height = min((self.target.registers * 3 // 4) // vectors, 8)
                height = n_rows if n_rows <= 4 else height
                ragged = cols % lanes > 0 and (node.cols == 1 or self.layout[b].outside)
                right = self._operand(b, extra, by_block=node.chunks > 0, col=col)
                matrices = *left, *right, *self._result(node, col)
                kernel = Outer(_operands(node), height, vectors, ragged, in_place, self._far(node))
                yield Call(kernel, (*matrices, rows, depth, cols, _begun(node)))

    def _far(self, node: Node) -> Far | None:
        a, b = node.args[:2]
        if b.op == "data":
            return Far.LONG_ROWS_OF_B if row_bytes(b) >= 2**16 else None
        is_large = count(b.rows, self.batch_size) * row_bytes(b) >= FAR_BYTES
        if is_large and count(node.rows, self.batch_size) >= 32:
            return Far.PANELS_OF_B
        return Far.ROWS_OF_A if a.op == "data" else None

    def _dot(self, node: Node) -> Call:
        a, b, *extra = node.args
        n_rows, (_, in_place, interleaved) = count(node.rows, self.batch_size), node.attr
        cols = min(node.cols, 8 if n_rows == 1 else 4)
        rows = n_rows if n_rows <= 2 else 4 if 5 * cols < self.target.registers else 2
        depth: Any = depth_of(node)
        if node.across:  # The block is of the rows of b, which are the result's columns.
            left, right = self.layout[a].all(), self.layout[b].block()
            matrices: Any = *_by_lanes(a, left), *_by_lanes(b, right)
            rest = *self.layout[node].block_of_columns(), _extent(node.rows), depth, ROWS
        else:
            matrices = *self._operand(a, extra, by_block=True), *self.layout[b].all()
            rest = *self._result(node), ROWS, depth, Varying(node.cols)
        return Call(Dot(_operands(node), rows, cols, in_place, interleaved), (*matrices, *rest))

    def _sparse(self, node: Node) -> Call:
        flipped, (start, stop, *rest) = node.attr, node.args
        edges = (x for edge in (start, stop) for x in self._operand(edge, [], by_block=not flipped))
        matrices = *edges, *(x for arg in rest for x in self.layout[arg].all()), *self._result(node)
        sizes = BATCH_SIZE if flipped else ROWS, FIRST_ROW, ROWS, node.cols
        return Call(SparseProduct(node.dtype, flipped, down=node.cols == 1), (*matrices, *sizes))

    def _fold(self, node: Node) -> Call:
        (source,) = node.args
        rows = self.layout[source].block() if node.chunks else self.layout[source].all()
        n_rows = ROWS if node.chunks else _extent(source.rows)
        arguments = *rows, *self._result(node), n_rows, 1, Varying(node.cols), _begun(node)
        return Call(self._folder(node), arguments)

    def _combine(self, node: Node) -> Call:
        """A fold in which each chunk's block, padding and all, counts as one row."""
        (part,) = node.args
        source, every = self.layout[part], part.chunk_rows(self.batch_size)
        chunks = source.block()[0], source.size // source.itemsize
        cols = Varying(scale=source.stride, counter=Slot.ROWS)
        arguments = *chunks, *self._result(node), _extent(part.span), every, cols, Varying(0)
        return Call(self._folder(node), arguments)

    def _folder(self, node: Node) -> Fold:
        wide = node.op == "combine" or node.cols > self.target.lanes(node.dtype)
        return Fold(node.attr, node.dtype, 4 if wide else 1, self.layout[node.args[0]].outside)

    def _transpose(self, node: Node) -> Call:
        arguments = *self.layout[node.args[0]].block_of_columns(), *self._result(node)
        kernel = Transpose(
            node.dtype, self.lanes, node.cols == 1, self.layout[node.args[0]].outside
        )
        return Call(kernel, (*arguments, ROWS, node.cols))

    def _pairs(self, node: Node) -> Call:
        (source,), result = node.args, self.layout[node]
        read, sizes = self.layout[source], (ROWS, source.cols)
        if node.across:
            return Call(
                PairColumns(source.dtype), (*read.block(), *result.block_of_columns(), *sizes)
            )
        return Call(PairRows(source.dtype, read.unpadded), (*read.block(), *result.block(), *sizes))

    def _columns(self, node: Node) -> Iterator[Call]:
        col = 0
        for source, view in zip(node.args, node.attr, strict=True):
            yield self._view(source, view, node, col)
            col += view.size

    def _groups(self, node: Node) -> Call:
        reduction, view, *sizes = node.attr
        kernel, arguments = self._view(node.args[0], view, node, 0, reduction)
        return Call(kernel, (*arguments, *sizes))

    def _view(self, source: Node, view: View, node: Node, col: int, reduction: Any = None) -> Call:
        buffer = self.layout[source]
        kernel = Columns(node.dtype, view.axes, self._lanes_for(node), buffer.outside, reduction)
        return Call(kernel, (*buffer.block(view.start), *self._result(node, col), ROWS))

    def _reshape(self, node: Node) -> Call:
        (source,) = node.args
        arguments = *self.layout[source].all(), source.cols, *self._result(node), FIRST_ROW, ROWS
        return Call(Reshape(node.dtype, self._lanes_for(node)), (*arguments, node.cols))

    def _ranked(self, node: Node) -> Call:
        (source,) = node.args
        matrices = *self.layout[source].block(), *self._result(node)
        return Call(KthLargest(node.dtype), (*matrices, ROWS, source.cols, source.cols - node.attr))

    def _lookup(self, node: Node) -> Call:
        source, ids = node.args
        if node.op == "lookup":
            table, width = (*self._table(source), 0), source.cols
        else:  # Each row is a table of single numbers.
            start, stride = (
                (self.layout[source].all()[0], 0) if node.whole else self.layout[source].block()
            )
            table, width = (start, 1, Varying(source.cols - 1), stride), 1
        kernel = Lookup(node.dtype, ids.dtype, width, self._lanes_for(node))
        return Call(
            kernel, (*table, *self.layout[ids].block(), *self._result(node), ROWS, ids.cols)
        )

    def _segments(self, node: Node) -> Call:
        values, ids = (self.layout[arg] for arg in node.args)
        rows, cols, step = _extent(node.args[1].rows), Varying(node.args[1].cols), node.cols
        if node.args[1].cols == 1:  # A column is contiguous, so it is read as one row.
            rows, cols, step = cols, rows, values.stride
        kernel = SegmentSum(node.dtype, node.args[1].dtype, node.cols, self._lanes_for(node))
        arguments = *values.all(), step, *ids.all(), rows, cols, *self._result(node)
        return Call(kernel, (*arguments, FIRST_ROW, ROWS))

    def _lanes_for(self, node: Node) -> int:
        return min(self.target.lanes(node.dtype), self.target.lanes("float32"))

    def _operand(self, node: Node, extra: list[Node], *, by_block: bool, col: int = 0) -> Any:
        """The arguments of a `products._Operand`."""
        if not extra:
            return self.layout[node].block(col) if by_block else self.layout[node].all(col)
        indices, *scale = extra
        rows = self._operand(indices, [], by_block=by_block)
        return *self._table(node, col), *rows, *(Constant(x.attr) for x in scale)

    def _table(self, node: Node, col: int = 0) -> tuple[Argument, ...]:
        last = Varying(origin=Slot.LAST_DATA_ROW) if node.op == "data" else Varying(node.rows - 1)  # type: ignore[operator]
        return *self.layout[node].all(col), last

    def _result(self, node: Node, col: int = 0) -> tuple[Varying, int]:
        return self.layout[node].chunk(col) if node.chunks else self.layout[node].block(col)


def _runs_on(term: Term) -> bool:
    """Whether a term can go from the end of one unpadded row into the next, as if they were one."""
    return term.by_row == term.by_col and term.op != "take" and term.op not in REDUCTIONS


def _operands(product: Node) -> str:
    return "bfloat16" if is_in_pairs(product) else product.dtype


def _by_lanes(operand: Node, matrix: tuple[Varying, int]) -> tuple[Varying, int]:
    """A plain matrix as a product counts its stride: in bfloat16, two numbers fill one lane."""
    return matrix[0], matrix[1] // (2 if operand.dtype == "bfloat16" else 1)


def _extent(extent: Extent) -> Varying:
    return Varying(extent) if isinstance(extent, int) else BATCH_SIZE


def _begun(node: Node) -> Varying:
    """Whether an earlier block of this chunk has left a result to add to."""
    return Varying(origin=Slot.CHUNK_BEGUN if node.chunks else Slot.ZERO)
