"""Slices, reshapes and joins of symbolic arrays, as moves of columns within each row."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xpmlp.compiler.graph import ROWS_MUST_STAY, Batches, Node, Untraceable, View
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
