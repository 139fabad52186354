"""The `xp` of symbolic arrays: the part of the Array API that can be compiled.

Each function gives what NumPy's does, or raises `Untraceable`.
"""

import math
import operator
from collections.abc import Callable
from copy import copy as copied
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xpmlp.compiler import axes, gathers, reductions
from xpmlp.compiler.counts import Count, extents_of
from xpmlp.compiler.graph import ELEMENTWISE, REDUCTIONS, Graph, Untraceable
from xpmlp.compiler.numbers import Number
from xpmlp.compiler.promotion import DTYPES, common_dtype, kind_of, signature
from xpmlp.compiler.shapes import checked, misfit
from xpmlp.compiler.symbolic import Symbol, captured, elementwise, leaf, matmul, symbol


class SymbolicNamespace:
    """Has the functions in `FUNCTIONS`, the dtypes, and `linalg`."""

    e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None
    finfo, iinfo, isdtype = np.finfo, np.iinfo, staticmethod(np.isdtype)

    def __init__(self, graph: Graph, prefix: str = "") -> None:
        self._graph, self._prefix = graph, prefix

    def __getattr__(self, name: str) -> Any:
        path = self._prefix + name
        if path in FUNCTIONS:
            found: Any = partial(_call, path, self._graph)
        elif path in DTYPES:
            found = DTYPES[path].type
        elif path == "linalg":
            found = SymbolicNamespace(self._graph, "linalg.")
        else:
            cure = (
                f"Write {INSTEAD[path]}" if path in INSTEAD else "See docs/research.md for what can"
            )
            raise Untraceable(f"xp.{path} cannot be compiled. {cure}")
        vars(self)[name] = found
        return found


def _call(name: str, graph: Graph, /, *args: Any, **options: Any) -> Any:
    try:
        return FUNCTIONS[name](graph, *args, **options)
    except (ArithmeticError, np.exceptions.AxisError) as error:
        raise Untraceable(f"xp.{name} raised {error!r}") from error
    except TypeError as error:
        given = ", ".join(["..."] * len(args) + [f"{option}=..." for option in options])
        raise Untraceable(
            f"xp.{name}({given}) cannot be compiled with those arguments. Pass the Array API's, "
            "and convert dtypes with xp.astype"
        ) from error


def _asarray(
    graph: Graph, x: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None
) -> Symbol:
    value = x
    if isinstance(x, list | tuple):
        value = _stack(graph, x) if Symbol in map(type, x) else np.array(x, dtype)
    result = symbol(graph, value := captured(graph, value), dtype)
    is_fresh = copy or result is not value or isinstance(x, list | tuple)
    if result.is_array and not is_fresh:
        return result
    if copy is False:
        raise Untraceable("xp.asarray needs a copy here. Leave out copy=False")
    return Symbol(graph, result.node, result.extents, is_array=True)


def _astype(x: Symbol, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Symbol:
    result = symbol(x.graph, x, np.dtype(dtype))
    return copied(result) if copy else result


def _arange(
    graph: Graph,
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Symbol:
    ends = (0, start) if stop is None else (start, stop)
    if Count in map(type, ends):
        raise Untraceable(
            "xp.arange cannot run over the batch. For an entry of each row, write "
            "xp.take_along_axis(x, columns[:, None], axis=1)"
        )
    if {*map(type, (*ends, step))} != {int} or (ends[0], step) != (0, 1) or np.dtype(dtype) == bool:
        numbers = (float(n) if type(n) is Number else n for n in (*ends, step))
        return _asarray(graph, np.arange(*numbers, dtype=dtype), copy=True)
    counted = leaf(graph, "arange", checked((ends[1],)), "int32")
    return symbol(graph, counted, "int64" if dtype is None else dtype)


def _full(
    graph: Graph, shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None
) -> Symbol:
    result = axes.broadcast_to(symbol(graph, fill_value, dtype), extents_of(shape))
    return Symbol(graph, result.node, result.extents, is_array=True)


def _filled(value: int, graph: Graph, shape: Any, dtype: Any = None, *, device: Any = None) -> Any:
    return _full(graph, shape, value, "float64" if dtype is None else dtype)


def _full_like(x: Symbol, /, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Symbol:
    return _full(x.graph, x.shape, fill_value, x.dtype if dtype is None else dtype)


def _reshape(x: Symbol, /, shape: Any, *, copy: bool | None = None) -> Symbol:
    result = axes.reshape(x, extents_of(shape))
    result.is_array |= x.is_array
    return result if copy else x.view(result)


def _expand_dims(x: Symbol, /, axis: Any = 0) -> Symbol:
    ndim = x.ndim + (len(axis) if isinstance(axis, tuple) else 1)
    new, old = normalize_axis_tuple(axis, ndim), iter(x.extents)
    return x.holding(x.node, tuple(1 if i in new else next(old) for i in range(ndim)))


def _squeeze(x: Symbol, /, axis: Any) -> Symbol:
    dropped = normalize_axis_tuple(axis, x.ndim)
    return _reshape(x, [n for i, n in enumerate(x.shape) if i not in dropped])


def _repeat(x: Symbol, repeats: int, /, axis: int) -> Symbol:
    axis, shape = normalize_axis_index(axis, x.ndim), x.shape
    before, after, repeats = shape[:axis], shape[axis + 1 :], operator.index(repeats)
    wide = (*before, shape[axis], repeats, *after)
    repeated = axes.broadcast_to(_expand_dims(x, axis + 1), extents_of(wide))
    return axes.reshape(repeated, extents_of((*before, shape[axis] * repeats, *after)))


def _concat(graph: Graph, arrays: Any, /, axis: int = 0) -> Symbol:
    return axes.concat(_alike(graph, arrays), axis)


def _stack(graph: Graph, arrays: Any, /, axis: int = 0) -> Symbol:
    symbols = _alike(graph, arrays)
    if len({x.extents for x in symbols}) > 1:
        raise misfit([x.extents for x in symbols], "differ, so they cannot be stacked")
    return axes.concat([_expand_dims(x, operator.index(axis)) for x in symbols], axis)


def _alike(graph: Graph, arrays: Any) -> list[Symbol]:
    symbols = [symbol(graph, x) for x in arrays]
    dtype = common_dtype([x.dtype for x in symbols])
    return [symbol(graph, x, dtype) for x in symbols]


def _take(x: Symbol, indices: Any, /, axis: int | None = None) -> Symbol:
    if axis is None and x.ndim != 1:
        raise Untraceable("xp.take needs an axis. For rows, pass axis=0")
    return gathers.take(x, symbol(x.graph, indices), axis or 0)


def _clip(x: Symbol, /, min: Any = None, max: Any = None) -> Symbol:
    graph = x.graph
    limits = {op: captured(graph, n) for op, n in {"maximum": min, "minimum": max}.items()}
    limits = {op: n for op, n in limits.items() if n is not None}
    for limit in limits.values():
        if kind_of(limit) is int and x.dtype.kind in "iu":
            symbol(graph, limit, x.dtype)  # Refuses one that x cannot hold, which NumPy ignores.
    x = symbol(graph, x, common_dtype(map(kind_of, (x, *limits.values()))))
    for op, limit in limits.items():
        x = elementwise(graph, op, x, limit)
    return x if limits else +x


def _logaddexp(graph: Graph, first: Any, second: Any, /) -> Symbol:
    do, operands = partial(elementwise, graph), [captured(graph, x) for x in (first, second)]
    dtype = signature("copysign", tuple(map(kind_of, operands)))[2]  # It has the same dtypes.
    x, y = (symbol(graph, operand, dtype) for operand in operands)
    gap = do("where", x == y, 0.0, abs(x - y))  # Two equal infinities have no difference.
    return do("maximum", x, y) + do("log1p", do("exp", -gap))


def _sign(x: Symbol, /) -> Symbol:
    if x.dtype.kind in "bu":
        return elementwise(x.graph, "minimum", +x, 1)
    return elementwise(x.graph, "where", x > 0, 1, elementwise(x.graph, "where", x < 0, -1, x))


def _reciprocal(x: Symbol, /) -> Symbol:
    if x.dtype.kind != "f":
        raise Untraceable(f"reciprocal does not take {x.dtype}. Write 1 / x")
    return elementwise(x.graph, "divide", 1, x)


def _elementwise(op: str) -> Callable[..., Symbol]:
    return lambda graph, /, *operands: elementwise(graph, op, *operands)


def _logical(op: str) -> Callable[..., Symbol]:
    return lambda graph, /, *xs: elementwise(graph, op, *(symbol(graph, x, "bool") for x in xs))


def _of_array(function: Callable[..., Symbol]) -> Callable[..., Symbol]:
    return lambda graph, x, /, *args, **options: function(symbol(graph, x), *args, **options)


ON_AN_ARRAY: dict[str, Callable[..., Symbol]] = {
    **{op: partial(reductions.reduce, op) for op in REDUCTIONS},
    "all": partial(reductions.of_truths, "min"),
    "any": partial(reductions.of_truths, "max"),
    "argmax": partial(reductions.place_of, "max"),
    "argmin": partial(reductions.place_of, "min"),
    "astype": _astype,
    "broadcast_to": lambda x, shape: x.view(axes.broadcast_to(x, extents_of(shape))),
    "clip": _clip,
    "count_nonzero": partial(reductions.of_truths, "sum"),
    "expand_dims": lambda x, axis=0: x.view(_expand_dims(x, axis)),
    "full_like": _full_like,
    "isfinite": lambda x: abs(x) < math.inf,
    "isinf": lambda x: abs(x) == math.inf,
    "isnan": lambda x: x != x,
    "linalg.vector_norm": reductions.vector_norm,
    "matmul": lambda x, y: matmul(x, symbol(x.graph, y)),
    "matrix_transpose": lambda x: x.mT,
    "mean": reductions.mean,
    "ones_like": lambda x, dtype=None, *, device=None: _full_like(x, 1, dtype),
    "permute_dims": lambda x, order: x.view(axes.permute(x, order)),
    "reciprocal": _reciprocal,
    "repeat": _repeat,
    "reshape": _reshape,
    "sign": _sign,
    "sort": reductions.sort,
    "square": lambda x: x**2,
    "squeeze": _squeeze,
    "std": reductions.std,
    "take": _take,
    "take_along_axis": lambda x, ids, axis=-1: gathers.take_along_axis(
        x, symbol(x.graph, ids), axis
    ),
    "var": reductions.var,
    "xpmlp_segment_sum": lambda x, ids, n: gathers.segment_sum(x, symbol(x.graph, ids), n),
    "zeros_like": lambda x, dtype=None, *, device=None: _full_like(x, 0, dtype),
}
"""Functions whose first argument is an array."""

FUNCTIONS: dict[str, Callable[..., Symbol]] = {
    **{op: _elementwise(op) for op in ELEMENTWISE - {"cast", "copy"} | {"positive"}},
    **{f"logical_{op}": _logical(f"bitwise_{op}") for op in ("and", "or", "xor")},
    **{name: _of_array(function) for name, function in ON_AN_ARRAY.items()},
    "arange": _arange,
    "asarray": _asarray,
    "concat": _concat,
    "full": _full,
    "logaddexp": _logaddexp,
    "logical_not": _logical("bitwise_invert"),
    "ones": partial(_filled, 1),
    "stack": _stack,
    "zeros": partial(_filled, 0),
}
"""Every function of the namespace. Each takes the graph first."""

INSTEAD = {
    **dict.fromkeys(["argsort", "partition", "top_k"], "xp.sort(x, axis=1)[:, -k] for one rank"),
    **dict.fromkeys(["concatenate", "hstack", "column_stack"], "xp.concat(arrays, axis=1)"),
    **dict.fromkeys(["split", "unstack", "flip"], "slices, as in x[:, :k] or x[:, ::-1]"),
    **dict.fromkeys(["dot", "einsum", "tensordot", "vecdot"], "x @ y, or xp.sum(x * y, axis=-1)"),
    **dict.fromkeys(["cumsum", "cumulative_sum"], "a product with a triangular matrix of ones"),
    **dict.fromkeys(["log2", "log10"], "xp.log(x) / math.log(base)"),
    **dict.fromkeys(["sinh", "cosh"], "it with xp.exp or xp.expm1"),
    **dict.fromkeys(["eye", "linspace"], "it with NumPy, and pass that to xp.asarray"),
    **dict.fromkeys(["transpose", "moveaxis", "swapaxes"], "xp.permute_dims"),
    "array": "xp.asarray",
    "bincount": "xpmlp.segment_sum(values, ids, n, xp=xp)",
    "linalg.norm": "xp.linalg.vector_norm",
    "power": "x ** y",
    "prod": "a product of slices, as in x[:, 0] * x[:, 1]",
    "tan": "xp.sin(x) / xp.cos(x)",
    "tile": "xp.concat([x] * n, axis=1)",
}
"""What to write in place of functions that cannot be compiled."""
