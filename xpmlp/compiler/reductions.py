"""Reductions of symbolic arrays, over any of their axes. Each means what NumPy's does."""

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xpmlp.compiler import axes
from xpmlp.compiler.graph import Groups, Untraceable, View
from xpmlp.compiler.shapes import is_fixed, split_rows, strided
from xpmlp.compiler.symbolic import Symbol, elementwise, leaf, symbol


def reduce(op: str, x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    """The "sum", "max" or "min" of `x`."""
    graph, along, kind = x.graph, _axes(x, axis), x.dtype.kind
    result = x.node.dtype if op != "sum" or kind == "f" else "uint64" if kind == "u" else "int64"
    # Kernels reduce only numbers of 32 bits or more.
    node = graph.cast(x.node, "int32" if op != "sum" and x.dtype.itemsize < 4 else result)
    inner = list(split_rows(x.extents)[1])
    if node.cols != 1 and math.prod(inner[i] for i in along) == node.cols:
        node = graph.node(op, (node,), (node.rows, 1), node.dtype)
    for i in (i for i in along if inner[i] > 1 and node.cols > 1):
        others = strided(inner)
        length, stride = others.pop(i)
        groups, inner[i] = Groups(op, View.of(0, others), length, stride), 1
        shape = node.rows, groups.view.size
        node = graph.node("groups", (graph.in_memory(node),), shape, node.dtype, groups)
    if 0 in along and node.rows != 1:
        node = graph.node("fold", (graph.in_memory(node),), (1, node.cols), node.dtype, op, (0,))
    kept = (1 if i in along else n for i, n in enumerate(x.extents) if keepdims or i not in along)
    return x.holding(graph.cast(node, result), tuple(kept))


def mean(x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    total = reduce("sum", _floating(x), axis, keepdims=keepdims)
    for i in _axes(x, axis):
        total = total / x.shape[i]
    return total


def var(x: Symbol, axis: Any = None, *, correction: Any = 0, keepdims: bool = False) -> Symbol:
    squares = (x - mean(x, axis, keepdims=True)) ** 2
    n = symbol(x.graph, math.prod(x.shape[i] for i in _axes(x, axis)) - correction, squares.dtype)
    return reduce("sum", squares, axis, keepdims=keepdims) / elementwise(x.graph, "maximum", n, 0)


def std(x: Symbol, axis: Any = None, **options: Any) -> Symbol:
    return var(x, axis, **options) ** 0.5


def vector_norm(x: Symbol, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Symbol:
    x = _floating(x)
    if ord in (math.inf, -math.inf):
        return reduce("max" if ord > 0 else "min", abs(x), axis, keepdims=keepdims)
    if ord in (0, 1):
        terms = abs(x) if ord else symbol(x.graph, x != 0, x.dtype)
        return reduce("sum", terms, axis, keepdims=keepdims)
    terms = symbol(x.graph, x * x if ord == 2 else abs(x) ** ord, x.dtype)
    return symbol(x.graph, reduce("sum", terms, axis, keepdims=keepdims) ** (1 / ord), x.dtype)


def of_truths(op: str, x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    """A reduction of whether each entry is other than zero."""
    return reduce(op, symbol(x.graph, x, "bool"), axis, keepdims=keepdims)


def place_of(op: str, x: Symbol, axis: int | None = None, *, keepdims: bool = False) -> Symbol:
    """The first place of the "max" or the "min", or of a NaN."""
    lengths = tuple(n if i in _axes(x, axis) else 1 for i, n in enumerate(x.extents))
    if not is_fixed(lengths) or isinstance(axis, tuple):
        raise Untraceable(f"xp.arg{op} runs along one axis of a row. Pass axis=1")
    size = math.prod(lengths)
    places = axes.reshape(leaf(x.graph, "arange", (size,), "int32"), lengths)
    found = (x == reduce(op, x, axis, keepdims=True)) | (x != x)
    places = elementwise(x.graph, "where", found, places, size)
    return symbol(x.graph, reduce("min", places, axis, keepdims=keepdims), "int64")


def sort(x: Symbol, axis: int = -1, *, stable: bool | None = None) -> Symbol:
    """No engine sorts. Taking one column of this gives a "ranked" node, which they do compute."""
    length = split_rows(x.extents)[1][normalize_axis_index(axis, x.ndim)]
    if length != x.node.cols or (x.node.rows != 1 and axis in (0, -x.ndim)):
        raise Untraceable("xp.sort runs along the rows of a matrix. Pass axis=1")
    if x.dtype.kind != "f":
        raise Untraceable(f"xp.sort does not take {x.dtype}. Convert it with xp.astype")
    node = x.graph.node("sort", (x.graph.in_memory(x.node),), x.node.shape, x.node.dtype)
    return x.holding(node if length > 1 else x.node, x.extents)


def _axes(x: Symbol, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _floating(x: Symbol) -> Symbol:
    return x if x.dtype.kind == "f" else symbol(x.graph, x, "float64")
