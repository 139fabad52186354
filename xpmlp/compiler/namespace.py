"""The `xp` of symbolic arrays: the part of the Array API that can be compiled."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xpmlp.compiler.graph import BATCH, ELEMENTWISE, REDUCTIONS, Extent, Graph, Untraceable
from xpmlp.compiler.numbers import plain
from xpmlp.compiler.symbolic import (
    Symbol,
    as_matrix,
    broadcast,
    captured,
    elementwise,
    leaf,
    symbol,
)

DTYPES = frozenset(
    ["bool", "float32", "float64"] + [f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)]
)


class SymbolicNamespace:
    e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None
    finfo, iinfo, isdtype = np.finfo, np.iinfo, staticmethod(np.isdtype)

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __getattr__(self, name: str) -> Any:
        if name in DTYPES:
            return np.dtype(name)
        if name in ELEMENTWISE:
            return partial(elementwise, name)
        if name in REDUCTIONS:
            return partial(self._reduce, name)
        if name in DERIVED:
            return partial(DERIVED[name], self)
        raise Untraceable(f"xp.{name} cannot be compiled")

    def astype(self, x: Symbol, dtype: Any, *, copy: bool = True) -> Symbol:
        return symbol(self._graph, x, dtype)

    def asarray(self, x: Any, *, dtype: Any = None, device: Any = None) -> Symbol:
        x = captured(self._graph, np.asarray(x) if isinstance(x, list | tuple) else x)
        if dtype is None:
            dtype = x.dtype if isinstance(x, Symbol) else np.result_type(plain(x))
        return symbol(self._graph, x, dtype)

    def arange(self, stop: Extent, *, dtype: Any = "int64", device: Any = None) -> Symbol:
        if stop is BATCH:
            raise Untraceable("xp.arange cannot run over the batch")
        return self.astype(leaf(self._graph, "arange", (stop,), "int32"), dtype)

    def broadcast_to(self, x: Symbol, shape: tuple[Extent, ...]) -> Symbol:
        shape = broadcast([x.shape, shape])
        node = self._graph.elementwise("copy", (x.node,), as_matrix(shape), x.node.dtype)
        return Symbol(self._graph, node, shape)

    def full(
        self, shape: tuple[Extent, ...], fill_value: float, *, dtype: Any, device: Any = None
    ) -> Symbol:
        return self.broadcast_to(symbol(self._graph, fill_value, dtype), shape)

    def full_like(self, x: Symbol, fill_value: float, *, dtype: Any = None) -> Symbol:
        return self.full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype)

    def reshape(self, x: Symbol, shape: tuple[Extent, ...]) -> Symbol:
        rest = [n for n in x.shape if n != 1 and n not in shape] or [1]
        return x.reshaped(tuple(rest[0] if n == -1 else n for n in shape))

    def take(self, x: Symbol, indices: Symbol, *, axis: int | None = None) -> Symbol:
        """Rows of `x`. An index out of range gives the last row, never other memory."""
        if (
            indices.ndim != 1
            or indices.dtype.kind not in "iu"
            or axis not in (0, None)[: 3 - x.ndim]
        ):
            raise Untraceable("xp.take needs a vector of integers, and axis=0")
        if x.shape[0] is BATCH:
            raise Untraceable("xp.take cannot choose among the rows of the batch")
        table = (x if x.ndim == 2 else x[:, None]).node
        table = table if table.op == "data" else self._graph.in_memory(table)
        index = self.astype(indices, "int64")[:, None].node
        shape = index.rows, table.cols
        node = self._graph.node("take", (table, index), shape, table.dtype, whole=(0,))
        return Symbol(self._graph, node, shape).reshaped((index.rows, *x.shape[1:]))

    def mean(self, x: Symbol, *, axis: int | None = None, keepdims: bool = False) -> Symbol:
        total = self._reduce("sum", x, axis=axis, keepdims=keepdims)
        for extent in x.shape if axis is None else [x.shape[axis]]:
            total = total / extent
        return total

    def _reduce(
        self, op: str, x: Symbol, *, axis: int | None = None, keepdims: bool = False
    ) -> Symbol:
        if x.dtype.kind != "f":
            raise Untraceable(f"xp.{op} does not take {x.dtype.name}")
        axes = range(x.ndim) if axis is None else [range(x.ndim)[axis]]
        along = [1 if x.ndim == 2 and i == 1 else 0 for i in axes]
        if x.ndim == 1 and x.shape != (BATCH,):
            along = [1]
        graph, node = self._graph, x.node
        if 1 in along and node.cols != 1:
            node = graph.node(op, (node,), (node.rows, 1), node.dtype)
        if 0 in along and node.rows != 1:
            node = graph.node(
                "fold", (graph.in_memory(node),), (1, node.cols), node.dtype, op, (0,)
            )
        kept = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
        return Symbol(graph, node, node.shape).reshaped(tuple(kept))


def _clip(xp: Any, x: Symbol, min: Any = None, max: Any = None) -> Symbol:
    x = x if min is None else xp.maximum(x, min)
    return x if max is None else elementwise("minimum", x, max)


def _logaddexp(xp: Any, x: Any, y: Any) -> Any:
    gap = xp.where(x == y, 0.0, xp.abs(x - y))  # Two equal infinities have no difference.
    return xp.maximum(x, y) + xp.log1p(xp.exp(-gap))


DERIVED: dict[str, Callable[..., Any]] = {
    "clip": _clip,
    "expand_dims": lambda xp, x, axis=0: x[(slice(None),) * (axis % (x.ndim + 1)) + (None,)],
    "isfinite": lambda xp, x: xp.abs(x) < math.inf,
    "isinf": lambda xp, x: xp.abs(x) == math.inf,
    "isnan": lambda xp, x: x != x,
    "logaddexp": _logaddexp,
    "logical_and": lambda xp, x, y: x & y,
    "logical_not": lambda xp, x: ~x,
    "logical_or": lambda xp, x, y: x | y,
    "matmul": lambda xp, x, y: x @ y,
    "matrix_transpose": lambda xp, x: x.T,
    "ones_like": lambda xp, x, dtype=None: xp.full_like(x, 1, dtype=dtype),
    "reciprocal": lambda xp, x: 1 / x,
    "sign": lambda xp, x: xp.where(x > 0, 1, xp.where(x < 0, -1, x)),
    "square": lambda xp, x: x * x,
    "zeros_like": lambda xp, x, dtype=None: xp.full_like(x, 0, dtype=dtype),
}
"""Functions that are short enough to say in terms of the others."""
