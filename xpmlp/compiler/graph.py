"""The graph of one step. Every value in it is a matrix: a vector is one row or one column."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpmlp.compiler.numbers import Number

_refusals: ContextVar[list["Untraceable"] | None] = ContextVar("refusals", default=None)


class Untraceable(Exception):
    """The function does something that the compiler has no operation for."""

    def __init__(self, *reason: str) -> None:
        super().__init__(*reason)
        if (refusals := _refusals.get()) is not None:
            refusals.append(self)


@contextmanager
def tracing() -> Iterator[None]:
    """The block ends in the first `Untraceable` made in it, even if a formula caught that."""
    refusals: list[Untraceable] = []
    token = _refusals.set(refusals)
    try:
        yield
    except Exception:
        if not refusals:
            raise
    finally:
        _refusals.reset(token)
    if refusals:
        raise refusals[0]


def is_tracing() -> bool:
    return _refusals.get() is not None


class Size(Enum):
    """Numbers of rows that are known only at run time."""

    BATCH = "batch"
    DATA = "data"

    __hash__ = object.__hash__  # An Enum's own is written in Python, and every call uses it.


BATCH = Size.BATCH
Extent: TypeAlias = int | Size


@dataclass(frozen=True)
class Batches:
    """The first extent of an array that has `times` rows for each row of the batch.

    Its node has the batch's rows, with those that belong to each laid end to end.
    """

    times: int

    @staticmethod
    def of(times: int) -> "Size | Batches":
        return BATCH if times == 1 else Batches(times)


class View(NamedTuple):
    """Some columns of a matrix: from `start`, along nested `axes`, each a length and a stride."""

    start: int
    axes: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, start: int, axes: Iterable[tuple[int, int]]) -> "View":
        """A view with as few axes as give the same columns."""
        fewer: list[tuple[int, int]] = []
        for length, stride in axes:
            if fewer and fewer[-1][1] == length * stride:
                fewer[-1] = fewer[-1][0] * length, stride
            elif length > 1:
                fewer.append((length, stride))
        return cls(start, tuple(fewer))

    @property
    def size(self) -> int:
        return math.prod(length for length, _ in self.axes)

    def columns(self) -> list[int]:
        found = [self.start]
        for length, stride in self.axes:
            found = [column + i * stride for column in found for i in range(length)]
        return found


class Product(NamedTuple):
    """Which operands of a product are transposed first, and whether they may never be rounded."""

    a_flipped: bool
    b_flipped: bool
    exact: bool


class Groups(NamedTuple):
    """A reduction of `length` columns, `stride` apart, from each of the columns in `view`."""

    reduction: str
    view: View
    length: int
    stride: int


def count(extent: Extent, batch_size: int) -> int:
    """The most rows that a computed value can have."""
    return extent if isinstance(extent, int) else batch_size


ROWS_MUST_STAY = (
    "it moves, drops or mixes rows of the batch. Keep the batch as the first axis, whole, as in "
    "x[:, :k] or xp.reshape(x, (x.shape[0], k, -1))"
)

LEAVES = frozenset({"state", "data", "constant", "batch_size", "sweep", "positions", "arange"})
"""Values that no kernel computes: whoever needs one reads it."""

REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}
"""Each with the elementwise operation that it repeats."""


def neutral(reduction: str, dtype: str) -> float:
    """The number that a reduction starts from, which changes no result."""
    if reduction == "sum":
        return 0
    least, most = (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if "int" in dtype else (-math.inf, math.inf)
    )
    return least if reduction == "max" else most


ELEMENTWISE = frozenset(
    """
    add subtract multiply divide floor_divide remainder pow negative abs maximum minimum copysign
    floor ceil trunc round sqrt exp expm1 log log1p tanh sin cos
    equal not_equal less less_equal greater greater_equal where cast copy
    bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift bitwise_right_shift
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """A value, and the operation that gives it.

    Beside the sets above, `op` may be:

    constant    a number that kernels are given at run time; `attr` is its slot
    take        rows of `args[0]`, chosen by the column `args[1]`
    lookup      rows of `args[0]`, chosen by a row of `args[1]`, and laid side by side
    pick        entries of a row of `args[0]`, chosen by the same row of `args[1]`
    segment_sum the transpose of a lookup: parts of `args[0]`, added to the rows `args[1]` names
    columns     a `View` of each of `args`, side by side; `attr` has the views
    groups      a reduction over part of a row, as the `Groups` in `attr`
    ranked      the entry that would be in column `attr` if the row were sorted
    reshape     the same numbers in rows of another length; never of the batch
    product     `args[0] @ args[1]`, as the `Product` in `attr` says
    sparse      the four parts of a sparse matrix, transposed if `attr`, times `args[4]`
    transpose
    fold        a reduction down the rows, named by `attr`; those in REDUCTIONS run along a row
    combine     the same, over the results of a node with `chunks`
    store       `args[0]` leaves the step, as the `Output` in `attr`

    An engine may rewrite these into operations of its own.
    """

    op: str
    args: tuple["Node", ...]
    rows: Extent
    cols: Any
    """An int, except in the transpose of a batch, which only a product can take."""
    dtype: str
    attr: Any = None
    whole: tuple[int, ...] = ()
    """Which `args` it needs all the rows of. Of the others, each row needs only its own."""
    across: Extent | None = None
    """The rows of an argument, if workers share out those and not the node's own."""
    chunks: int = 0
    """For a reduction `across` rows that stops short: it gives a result for each of this many."""

    @property
    def shape(self) -> tuple[Extent, int]:
        return self.rows, self.cols

    @property
    def span(self) -> Extent:
        """The rows that workers share out to compute it."""
        return self.across or self.rows

    def chunk_rows(self, batch_size: int) -> int:
        """The rows in each of its `chunks`, for those who fill them and those who combine them.

        They are even, since products in bfloat16 take rows two at a time.
        """
        return 2 * -(-count(self.span, batch_size) // (2 * self.chunks))

    @property
    def itemwise(self) -> bool:
        """Whether each of its numbers can be had alone, in the middle of another's loop."""
        return self.op in ELEMENTWISE or self.op == "take"


class Graph:
    """Makes nodes, and only one for each distinct computation."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Node] = {}
        self.constants: list[tuple[Any, str]] = []
        """The value, or the `Number`, and the dtype in each slot."""
        self.arrays: dict[str, Any] = {}
        """Real arrays that the function brought along, by the names of their "state" leaves."""

    def constant(self, value: Any, dtype: str) -> Node:
        """A number as a node. Its value is no part of the graph, so another needs no new plan."""
        key = value.place if type(value) is Number else repr(value), dtype  # 0.0 == -0.0
        if key not in self._known:
            self._known[key] = self.node("constant", (), (1, 1), dtype, len(self.constants))
            self.constants.append((value, dtype))
        return self._known[key]

    def node(
        self,
        op: str,
        args: tuple[Node, ...],
        shape: tuple[Extent, Any],
        dtype: str,
        attr: Hashable = None,
        whole: tuple[int, ...] = (),
        across: Extent | None = None,
        chunks: int = 0,
    ) -> Node:
        sharing = whole, across, chunks
        key = op, args, shape, dtype, attr, sharing
        if key not in self._known:
            self._known[key] = Node(op, args, shape[0], shape[1], dtype, attr, *sharing)
        return self._known[key]

    def elementwise(self, op: str, args: tuple[Node, ...], shape: Any, dtype: str) -> Node:
        whole = tuple(i for i, arg in enumerate(args) if arg.rows != shape[0])
        return self.node(op, args, shape, dtype, whole=whole)

    def cast(self, node: Node, dtype: str) -> Node:
        return node if node.dtype == dtype else self.elementwise("cast", (node,), node.shape, dtype)

    def copy(self, node: Node) -> Node:
        return self.elementwise("copy", (node,), node.shape, node.dtype)

    def in_memory(self, node: Node) -> Node:
        """`node` for an operation that reads it from memory, which most leaves are not in."""
        return self.copy(node) if node.op in LEAVES and node.op != "state" else node

    def transpose(self, node: Node) -> Node:
        if node.op == "transpose":
            return node.args[0]
        if node.shape == (1, 1):
            return node
        args = (self.in_memory(node),)
        return self.node("transpose", args, (node.cols, node.rows), node.dtype, whole=(0,))

    def reshape(self, node: Node, shape: tuple[Extent, Any]) -> Node:
        """`node`'s numbers, in the same order, as a matrix of `shape`, which must hold as many."""
        if node.op == "reshape" and node.shape != shape:
            node = node.args[0]
        if node.shape == shape:
            return node
        if 1 in shape and node.shape == shape[::-1]:
            return self.transpose(node)
        if not all(type(n) is int for n in (*node.shape, *shape)):
            raise Untraceable(ROWS_MUST_STAY)
        return self.node("reshape", (self.in_memory(node),), shape, node.dtype, whole=(0,))

    def columns(self, parts: list[tuple[Node, View]]) -> Node:
        """Views of matrices that have the same rows and dtype, side by side."""
        (node, view), cols = parts[0], sum(view.size for _, view in parts)
        if len(parts) == 1 and view == View.of(0, [(node.cols, 1)]):
            return node
        if cols == 1 and node.op == "columns" and len(node.args) == 1:
            start = node.attr[0].columns()[view.start]
            return self.columns([(node.args[0], View(start, ()))])
        if cols == 1 and node.op == "sort":
            return self.node("ranked", node.args, (node.rows, 1), node.dtype, view.start)
        args, views = zip(*((self.in_memory(x), view) for x, view in parts), strict=True)
        return self.node("columns", args, (node.rows, cols), node.dtype, views)


def in_order(results: Iterable[Node]) -> list[Node]:
    """The nodes that `results` depend on, each after its arguments."""
    ordered: dict[Node, None] = {}
    pending = list(results)[::-1]
    while pending:  # Not by recursion, which would limit a network's depth.
        if waiting := [arg for arg in pending[-1].args if arg not in ordered]:
            pending += waiting[::-1]
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def rewrite(results: Iterable[Node], rule: Callable[[Graph, Node], Node]) -> list[Node]:
    """Rebuild a graph from its leaves up, with `rule`'s answer in place of each node."""
    graph, results = Graph(), list(results)
    new: dict[Node, Node] = {}
    for old in in_order(results):
        args = tuple(new[arg] for arg in old.args)
        sharing = old.whole, old.across, old.chunks
        new[old] = rule(graph, graph.node(old.op, args, old.shape, old.dtype, old.attr, *sharing))
    return [new[result] for result in results]


def reduces_batch(node: Node) -> bool:
    """Sparse products and segment sums do not count: a chunk's result would be nearly all zeros."""
    over_batch = node.rows is not BATCH and any(arg.rows is BATCH for arg in node.args)
    return over_batch and node.op not in ("sparse", "segment_sum")


def in_chunks(graph: Graph, node: Node, local: tuple[int, ...], chunks: int) -> Node:
    """A reduction over the rows of its `local` arguments, done a chunk of those at a time."""
    whole = tuple(i for i in range(len(node.args)) if i not in local)
    sharing = whole, node.args[local[0]].rows, chunks
    part = graph.node(node.op, node.args, node.shape, node.dtype, node.attr, *sharing)
    reduction = node.attr if node.op == "fold" else "sum"
    return graph.node("combine", (part,), node.shape, node.dtype, reduction, whole=(0,))


def batch_in_chunks(results: list[Node], chunks: int) -> list[Node]:
    """Split each reduction over the batch into `chunks`, so that its operands need not be kept."""

    def rule(graph: Graph, node: Node) -> Node:
        local = tuple(i for i, arg in enumerate(node.args) if arg.rows is BATCH)
        return in_chunks(graph, node, local, chunks) if reduces_batch(node) else node

    return rewrite(results, rule)


def readers(nodes: Iterable[Node]) -> Mapping[Node, list[Node]]:
    """For each of `nodes`, which are in order, those that take it as an argument."""
    found: dict[Node, list[Node]] = {}
    for node in nodes:
        found[node] = []
        for arg in dict.fromkeys(node.args):
            found[arg].append(node)
    return found
