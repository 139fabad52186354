"""Slices, reshapes, joins and gathers of symbolic arrays, as moves of columns within each row."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xpmlp.compiler.graph import BATCH, ROWS_MUST_STAY, Batches, Node, Untraceable, View
from xpmlp.compiler.shapes import (
    Extents,
    as_matrix,
    broadcast,
    checked,
    is_fixed,
    misfit,
    split_rows,
    strided,
)

if TYPE_CHECKING:
    from xpmlp.compiler.symbolic import Symbol


def in_rows(x: Symbol, *, keep_rows: bool) -> tuple[Node, tuple[int, ...]]:
    """A node for `x`, and the length of each axis within a row of that.

    For an operation that cannot `keep_rows`, the whole array is laid along one row.
    """
    if keep_rows:
        return x.node, split_rows(x.extents)[1]
    if not is_fixed(x.extents):
        raise Untraceable(ROWS_MUST_STAY)
    return x.graph.reshape(x.node, (1, math.prod(x.extents))), x.extents


def index(x: Symbol, key: tuple[Any, ...]) -> Symbol:
    """`x[key]`, for ints, slices, None and an ellipsis."""
    n_missing = x.ndim - sum(part is not None and part is not ... for part in key)
    dots = [i for i, part in enumerate(key) if part is ...] or [len(key)]
    if n_missing < 0 or len(dots) > 1:
        raise IndexError(f"Too many indices for an array of shape {x.shape}.")
    key = (*key[: dots[0]], *[slice(None)] * n_missing, *key[dots[0] + 1 :])
    parts = [part for part in key if part is not None]
    if all(map(is_whole, parts)):
        lengths = iter(x.extents)
        return x.holding(x.node, tuple(1 if part is None else next(lengths) for part in key))

    node, inner = in_rows(x, keep_rows=is_whole(parts[0]))
    old = iter(zip(x.extents, strided(inner), strict=True))
    start, axes, extents = 0, [], []
    for part in key:
        if part is None:
            extents.append(1)
            continue
        extent, (length, stride) = next(old)
        chosen = range(length)[part if type(part) is slice else operator.index(part)]
        if isinstance(chosen, range):
            axes.append((len(chosen), chosen.step * stride))
            extents.append(extent if is_whole(part) else len(chosen))
        start += stride * (chosen.start if isinstance(chosen, range) else chosen)
    shape = checked(tuple(extents))
    return x.holding(x.graph.columns([(node, View.of(start, axes))]), shape)


def is_whole(part: Any) -> bool:
    return type(part) is slice and part.start is None and part.stop is None and part.step is None


def reshape(x: Symbol, extents: Extents) -> Symbol:
    (batches, size), (new_batches, known) = _size(x.extents), _size([n for n in extents if n != -1])
    if (
        extents.count(-1) == 1
        and known > 0
        and not size % known
        and batches - new_batches in (0, 1)
    ):
        rest = Batches.of(size // known) if batches > new_batches else size // known
        extents = tuple(rest if n == -1 else n for n in extents)
    if _size(extents) != (batches, size):
        raise misfit([x.extents, extents], "hold different numbers of entries")
    return x.holding(x.node, checked(extents))


def _size(extents: Sequence[Any]) -> tuple[int, int]:
    """An array's size, as a power of the batch's and a factor."""
    factors = (n if type(n) is int else getattr(n, "times", 1) for n in extents)
    return sum(type(n) is not int for n in extents), math.prod(factors)


def permute(x: Symbol, order: Sequence[int]) -> Symbol:
    order = normalize_axis_tuple(order, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"The axes {order} do not match an array of shape {x.shape}.")
    extents = tuple(x.extents[i] for i in order)
    if order == (1, 0):
        if as_matrix(extents) != x.node.shape[::-1]:
            raise Untraceable(ROWS_MUST_STAY)
        return x.holding(x.graph.transpose(x.node), extents)
    node, inner = in_rows(x, keep_rows=not order or order[0] == 0)
    view = View.of(0, [strided(inner)[i] for i in order])
    return x.holding(x.graph.columns([(node, view)]), extents)


def spread(x: Symbol, extents: Extents) -> Node:
    """`x` for an elementwise operation of shape `extents`, which repeats only a row or a column."""
    padded = (1,) * (len(extents) - x.ndim) + x.extents
    node, wanted = x.graph.reshape(x.node, as_matrix(padded)), split_rows(extents)[1]
    if node.cols in (1, math.prod(wanted)):
        return node
    pairs = zip(wanted, strided(split_rows(padded)[1]), strict=True)
    view = View.of(0, [(n, stride if n == length else 0) for n, (length, stride) in pairs])
    return x.graph.columns([(node, view)])


def broadcast_to(x: Symbol, extents: Extents) -> Symbol:
    if broadcast([x.extents, checked(extents)]) != extents:
        raise misfit([x.extents, extents], "do not broadcast to the second")
    node = spread(x, extents) if x.ndim else x.node
    if node.shape != as_matrix(extents):
        node = x.graph.elementwise("copy", (node,), as_matrix(extents), node.dtype)
    return x.holding(node, extents)


def concat(arrays: list[Symbol], axis: int) -> Symbol:
    """Join arrays of one dtype."""
    first, graph = arrays[0], arrays[0].graph
    axis = normalize_axis_index(axis, first.ndim)
    if len({(x.ndim, *x.extents[:axis], *x.extents[axis + 1 :]) for x in arrays}) > 1:
        raise misfit([x.extents for x in arrays], f"cannot be joined along axis {axis}")
    laid = [in_rows(x, keep_rows=axis > 0) for x in arrays]
    before, after = math.prod(laid[0][1][:axis]), math.prod(laid[0][1][axis + 1 :])
    lengths = [inner[axis] for _, inner in laid]

    def swapped(outer: int, middle: int) -> View:
        return View.of(0, [(middle, after), (outer, middle * after), (after, 1)])

    # With `axis` outermost the arrays lie side by side. Then it goes back to its place.
    node = graph.columns([(x, swapped(before, inner[axis])) for x, inner in laid])
    node = graph.columns([(node, swapped(sum(lengths), before))])
    return first.holding(node, (*first.extents[:axis], sum(lengths), *first.extents[axis + 1 :]))


def take(x: Symbol, indices: Symbol, axis: int) -> Symbol:
    """Symbolic `take`. An index out of range gives another entry of `x`, never other memory."""
    axis, graph = normalize_axis_index(axis, x.ndim), x.graph
    extents = (*x.extents[:axis], *indices.extents, *x.extents[axis + 1 :])
    if axis > 0:
        if not is_fixed(indices.extents):
            raise Untraceable("xp.take cannot choose by the batch there. Use xp.take_along_axis")
        lengths = (math.prod(indices.extents) if i == axis else 1 for i in range(x.ndim))
        chosen = take_along_axis(x, reshape(indices, tuple(lengths)), axis)
        return x.holding(chosen.node, extents)
    if x.extents[0] is BATCH or type(x.extents[0]) is Batches:
        raise Untraceable(ROWS_MUST_STAY)
    if x.ndim == 1:
        return x.holding(_pick(x, x.node, _by_rows(indices)), extents)
    table, ids = x.node if x.node.op == "data" else graph.in_memory(x.node), _by_rows(indices)
    if ids.cols == 1:
        op, ids = "take", graph.cast(ids, "int64")
    else:
        op, ids = "lookup", graph.in_memory(ids)
    shape = ids.rows, ids.cols * table.cols
    return x.holding(graph.node(op, (table, ids), shape, table.dtype, whole=(0,)), extents)


def take_along_axis(x: Symbol, indices: Symbol, axis: int) -> Symbol:
    """Symbolic `take_along_axis`. An index out of range gives another entry of its row."""
    axis = normalize_axis_index(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(f"Indices of shape {indices.shape} do not suit an array of {x.shape}.")
    _check_integers(indices)
    extents = broadcast([(*x.extents[:axis], 1, *x.extents[axis + 1 :]), indices.extents])
    node, inner = in_rows(x, keep_rows=axis > 0)
    length, stride = strided(inner)[axis]
    if length < node.cols:  # Each index becomes a column of the whole row.
        numbers = x.graph.node("arange", (), (1, node.cols), "int32")
        starts = index(x.holding(numbers, inner), (*[slice(None)] * axis, slice(1)))
        if inner[0] > 1 and axis > 0:
            starts = reshape(starts, (1, *starts.extents))
            starts = broadcast_to(starts, (node.rows, *starts.extents[1:]))
            starts = reshape(starts, (x.extents[0], *starts.extents[2:]))
        wide = x.holding(x.graph.cast(indices.node, "int64"), indices.extents)
        indices = starts + (wide + (wide < 0) * length) * stride
    ids, _ = in_rows(broadcast_to(indices, extents), keep_rows=axis > 0 or not is_fixed(extents))
    return x.holding(_pick(x, node, ids), extents)


def segment_sum(values: Symbol, ids: Symbol, n_segments: int) -> Symbol:
    graph, node = values.graph, _by_rows(ids)
    rest = values.extents[ids.ndim :]
    parts = graph.reshape(values.node, (node.rows, node.cols * math.prod(rest)))
    args, shape = (graph.in_memory(parts), graph.in_memory(node)), (n_segments, math.prod(rest))
    total = graph.node("segment_sum", args, shape, parts.dtype, whole=(0, 1))
    return values.holding(total, (n_segments, *rest))


def _pick(x: Symbol, node: Node, ids: Node) -> Node:
    args = x.graph.in_memory(node), x.graph.in_memory(ids)
    whole = (0,) if node.rows != ids.rows else ()
    return x.graph.node("pick", args, ids.shape, node.dtype, whole=whole)


def _by_rows(indices: Symbol) -> Node:
    """Indices with a row for each row of the batch, or else in one column."""
    _check_integers(indices)
    if is_fixed(indices.extents):
        return indices.graph.reshape(indices.node, (math.prod(indices.extents), 1))
    return in_rows(indices, keep_rows=True)[0]


def _check_integers(indices: Symbol) -> None:
    if indices.dtype.kind not in "iu":
        raise Untraceable(
            f"indices must be integers, not {indices.dtype}. Convert them with xp.astype, or for a "
            "mask write xp.where(mask, x, 0.0)"
        )
