"""Gathers of symbolic arrays, and the segment sum that is their transpose.

A kernel cannot raise. For an index out of range it reads within the array, and the result is then
replaced by NaN, or by an integer that is out of range in its turn.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xpmlp.compiler.axes import broadcast_to, in_rows, index, reshape
from xpmlp.compiler.graph import BATCH, ROWS_MUST_STAY, Batches, Graph, Node, Untraceable, count
from xpmlp.compiler.shapes import broadcast, is_fixed, strided

if TYPE_CHECKING:
    from xpmlp.compiler.symbolic import Symbol


def take(x: Symbol, indices: Symbol, axis: int) -> Symbol:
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
    rows = graph.node(op, (table, ids), shape, table.dtype, whole=(0,))
    if table.op != "data":  # Only xpmlp's own steps choose rows of the data.
        rows = _voided(graph, rows, ids, count(table.rows, 0))
    return x.holding(rows, extents)


def take_along_axis(x: Symbol, indices: Symbol, axis: int) -> Symbol:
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
        is_within = (wide >= -length) & (wide < length)
        indices = (
            starts + is_within * (wide + (wide < 0) * length) * stride + ~is_within * node.cols
        )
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
    picked = x.graph.node("pick", args, ids.shape, node.dtype, whole=whole)
    return _voided(x.graph, picked, args[1], node.cols)


def _voided(graph: Graph, gathered: Node, ids: Node, length: int) -> Node:
    """`gathered`, but for where an id is out of range: that entry, or else its whole row."""
    ids, dtype = ids if ids.dtype == "int32" else graph.cast(ids, "int64"), gathered.dtype
    ends = []
    for reduction, beyond, limit in ("max", "greater_equal", length), ("min", "less", -length):
        is_alone = ids.cols in (1, gathered.cols)
        end = ids if is_alone else graph.node(reduction, (ids,), (ids.rows, 1), ids.dtype)
        compared = end, graph.constant(limit, ids.dtype)
        ends.append(graph.elementwise(beyond, compared, end.shape, "bool"))
    is_out = graph.elementwise("bitwise_or", tuple(ends), ends[0].shape, "bool")
    void = graph.constant(np.iinfo(dtype).max if "int" in dtype else math.nan, dtype)
    return graph.elementwise("where", (is_out, void, gathered), gathered.shape, dtype)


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
