"""Arrays that record what is done to them, in place of doing it."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from xpmlp.backend import to_numpy
from xpmlp.compiler import axes, gathers
from xpmlp.compiler.counts import Count, shown
from xpmlp.compiler.graph import BATCH, ROWS_MUST_STAY, Batches, Graph, Node, Product, Untraceable
from xpmlp.compiler.numbers import Number, plain
from xpmlp.compiler.promotion import DTYPES, kind_of, name_of, signature
from xpmlp.compiler.shapes import Extents, as_matrix, broadcast, checked, misfit
from xpmlp.compiler.unknown import DEVICE, Unknown
from xpmlp.exactness import IS_EXACT

Method = Callable[..., "Symbol"]


def _operator(op: str) -> tuple[Method, Method, Method]:
    """An operator's method, its reflection, and its form in place."""
    return (
        lambda x, y: elementwise(x.graph, op, x, y),
        lambda x, y: elementwise(x.graph, op, y, x),
        lambda x, y: x._become(elementwise(x.graph, op, x, y)),
    )


class Symbol(Unknown):
    """A symbolic array. It behaves as NumPy's does, or else raises `Untraceable`."""

    __slots__ = "extents", "graph", "is_array", "node", "shares_memory"
    _why = (
        "an array's value is not known until the program runs. "
        "To choose by it, write xp.where, xp.maximum or xp.minimum"
    )
    device = DEVICE

    def __init__(self, graph: Graph, node: Node, extents: Extents, is_array: bool = False) -> None:
        self.graph, self.node, self.extents = graph, node, extents
        self.is_array = is_array or extents != ()
        """False for what NumPy would give as a scalar, which `+=` never edits."""
        self.shares_memory = False
        """Whether NumPy's would be a view, or have one."""

    def holding(self, node: Node, extents: Extents) -> "Symbol":
        """Another symbol of this graph, with the numbers of `node` in their order."""
        return Symbol(self.graph, self.graph.reshape(node, as_matrix(extents)), extents)

    def view(self, result: "Symbol") -> "Symbol":
        """Mark `result`, which NumPy would give as a view of this array."""
        self.shares_memory = result.shares_memory = True
        return result

    @property
    def shape(self) -> tuple[Any, ...]:
        """The batch's size stands in it as a `Count`."""
        return tuple(map(shown, self.extents))

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.node.dtype]

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> "Symbol":
        return self.view(axes.permute(self, range(self.ndim)[::-1]))

    @property
    def mT(self) -> "Symbol":
        return self.view(axes.permute(self, (*range(self.ndim - 2), -1, -2)))

    __add__, __radd__, __iadd__ = _operator("add")
    __sub__, __rsub__, __isub__ = _operator("subtract")
    __mul__, __rmul__, __imul__ = _operator("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator("floor_divide")
    __mod__, __rmod__, __imod__ = _operator("remainder")
    __pow__, __rpow__, __ipow__ = _operator("pow")
    __and__, __rand__, __iand__ = _operator("bitwise_and")
    __or__, __ror__, __ior__ = _operator("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operator("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operator("bitwise_right_shift")
    __lt__, __gt__ = _operator("less")[:2]  # type: ignore[assignment]
    __le__, __ge__ = _operator("less_equal")[:2]  # type: ignore[assignment]
    __eq__ = _operator("equal")[0]
    __ne__ = _operator("not_equal")[0]  # type: ignore[assignment]
    __hash__ = __contains__ = Unknown._refuse

    def __neg__(self) -> "Symbol":
        return elementwise(self.graph, "negative", self)

    def __pos__(self) -> "Symbol":
        return elementwise(self.graph, "positive", self)

    def __abs__(self) -> "Symbol":
        return elementwise(self.graph, "abs", self)

    def __invert__(self) -> "Symbol":
        return elementwise(self.graph, "bitwise_invert", self)

    def __matmul__(self, other: Any) -> "Symbol":
        return matmul(self, symbol(self.graph, other))

    def __rmatmul__(self, other: Any) -> "Symbol":
        return matmul(symbol(self.graph, other), self)

    def __imatmul__(self, other: Any) -> "Symbol":
        return self._become(self @ other)

    def __getitem__(self, key: Any) -> "Symbol":
        parts = key if isinstance(key, tuple) else (key,)
        arrays = [i for i, part in enumerate(parts) if not _is_basic_index(part)]
        if not arrays:
            result = axes.index(self, parts)
            result.is_array |= any(part is ... for part in parts)
            return self.view(result) if result.is_array else result
        if len(parts) - sum(map(axes.is_whole, parts)) > 1 or len(parts) > self.ndim:
            raise Untraceable(
                "an index may hold one array, with only `:` beside it. For an entry of each row, "
                "write xp.take_along_axis(x, columns[:, None], axis=1)"
            )
        return gathers.take(self, symbol(self.graph, parts[arrays[0]]), arrays[0])

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise Untraceable("part of an array cannot be assigned to. Write xp.where or xp.concat")

    def __len__(self) -> int:
        if not self.extents or type(self.extents[0]) is not int:
            raise Untraceable("len() of the batch is not known until it runs. Write x.shape[0]")
        return self.extents[0]

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __copy__(self, memo: Any = None) -> "Symbol":
        """The graph's nodes never change, so a copy costs nothing when the program runs."""
        return Symbol(self.graph, self.node, self.extents, self.is_array)

    __deepcopy__ = __copy__

    def _become(self, result: "Symbol") -> "Symbol":
        if not self.is_array:
            return result
        if self.shares_memory:
            raise Untraceable(
                "an array that shares its memory is changed in place. Write x = x + y for x += y"
            )
        if result.extents != self.extents:
            raise misfit([self.extents, result.extents], "differ, so one cannot hold the other")
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise Untraceable(
                f"{self.dtype} cannot hold {result.dtype}. Write x = x + y for x += y"
            )
        self.node = self.graph.cast(result.node, self.node.dtype)
        return self

    def _real_type(self) -> type:
        return np.ndarray if self.is_array else self.dtype.type

    def _describe(self) -> str:
        return f"Symbol(shape={tuple(map(format, self.shape))}, dtype={self.dtype})"


def leaf(graph: Graph, op: str, extents: Extents, dtype: Any, attr: Any = None) -> Symbol:
    node = graph.node(op, (), as_matrix(extents), name_of(dtype), attr)
    return Symbol(graph, node, extents, is_array=True)


def captured(graph: Graph, value: Any) -> Any:
    """A real array or list that a formula holds, as an input. Anything else is left as it is."""
    if type(value) in (Symbol, int, float, Number, Count) or isinstance(value, np.generic):
        return value
    if not isinstance(value, list | tuple) and not hasattr(value, "__dlpack__"):
        return value
    if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
        raise Untraceable(f"a {type(value).__name__} has rules of its own. Use a plain array")
    array = np.array(to_numpy(value), order="C")
    extents = checked(array.shape)
    array = array.astype(name_of(array.dtype), copy=False)
    array = array.reshape(len(array), -1) if array.ndim > 2 else array
    alike = (k for k, x in graph.arrays.items() if (x.shape, x.dtype) == (array.shape, array.dtype))
    same = (name for name in alike if graph.arrays[name].tobytes() == array.tobytes())
    name = next(same, f"array {len(graph.arrays)}")
    graph.arrays[name] = array
    result = leaf(graph, "state", extents, array.dtype, name)
    result.shares_memory = not isinstance(value, list | tuple)
    return result


def symbol(graph: Graph, value: Any, dtype: Any = None) -> Symbol:
    """Any array or number as a symbol: the same object, if it is already one of that `dtype`."""
    value = captured(graph, value)
    if type(value) is Symbol and dtype is None:
        return value
    name = name_of(kind_of(value) if dtype is None else dtype)
    node = _node(graph, value, name)
    if type(value) is not Symbol:
        return Symbol(graph, node, ())
    return value if node is value.node else Symbol(graph, node, value.extents, value.is_array)


def elementwise(graph: Graph, op: str, *operands: Any) -> Symbol:
    """Broadcasting and promotion are NumPy's."""
    operands = tuple([x if type(x) is Symbol else captured(graph, x) for x in operands])
    kinds = tuple([x.node.dtype if type(x) is Symbol else kind_of(x) for x in operands])
    if op == "pow" and _is_short_power(*operands) and kinds[0] != "bool":
        return _short_power(
            symbol(graph, operands[0], signature("multiply", kinds)[2]), operands[1]
        )
    op, dtypes, result = signature(op, kinds)
    extents = broadcast([x.extents for x in operands if type(x) is Symbol])
    shape = as_matrix(extents)
    if shape[1] is BATCH:
        raise Untraceable(ROWS_MUST_STAY)
    nodes = [_node(graph, x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
    if len(extents) > 2 or (extents and type(extents[0]) is Batches):
        shapes = (x.extents if type(x) is Symbol else () for x in operands)
        pairs = zip(nodes, shapes, strict=True)
        nodes = [axes.spread(Symbol(graph, *pair), extents) for pair in pairs]
    return Symbol(graph, graph.elementwise(op, tuple(nodes), shape, result), extents)


def matmul(a: Symbol, b: Symbol) -> Symbol:
    graph = a.graph
    if not {a.ndim, b.ndim} <= {1, 2} or Batches in map(type, (*a.extents, *b.extents)):
        raise Untraceable(
            "only vectors, and matrices with one row for each of the batch, can be multiplied. "
            "Multiply slices such as x[:, i, :], or write xp.sum(x * y, axis=...)"
        )
    if (depth := a.extents[-1]) != b.extents[0]:
        raise misfit([a.extents, b.extents], "cannot be multiplied")
    if (dtype := name_of(np.promote_types(a.dtype, b.dtype))) not in ("float32", "float64"):
        raise Untraceable(f"a product does not take {dtype}. Convert it with xp.astype")
    left = graph.reshape(graph.cast(a.node, dtype), (1 if a.ndim == 1 else a.extents[0], depth))
    right = graph.reshape(graph.cast(b.node, dtype), (depth, 1 if b.ndim == 1 else b.extents[1]))
    how = Product(left.op == "transpose", right.op == "transpose", IS_EXACT.get())
    args = tuple(x.args[0] if x.op == "transpose" else graph.in_memory(x) for x in (left, right))
    whole = (0, 1) if how.a_flipped else (1,)
    node = graph.node("product", args, (left.rows, right.cols), dtype, how, whole)
    return a.holding(node, (*a.extents[:-1], *b.extents[1:]))


def _is_basic_index(part: Any) -> bool:
    is_integer = isinstance(part, int | np.integer) and not isinstance(part, bool)
    return is_integer or part is None or part is ... or type(part) is slice


def _node(graph: Graph, value: Any, dtype: str) -> Node:
    """A symbol, a number or a `Count`, as a node of `dtype`."""
    if type(value) is Symbol:
        return graph.cast(value.node, dtype)
    if type(value) is Count:
        roomy = ("int64", "int32", "uint32", "uint64") if value.times else ("int64",)
        if "int" in dtype and dtype not in roomy:
            raise Untraceable(f"a number from the batch's size may not fit in {dtype}. Use int64")
        return graph.cast(_counted(graph, value).node, dtype)
    kind_of(value)  # It refuses whatever is not a number.
    try:
        with np.errstate(over="ignore"):
            rounded = DTYPES[dtype].type(plain(value)).item()
    except (OverflowError, ValueError) as error:
        raise Untraceable(f"{plain(value)} does not fit in {dtype}. Use a wider dtype") from error
    return graph.constant(value if type(value) is Number else rounded, dtype)


def _counted(graph: Graph, n: Count) -> Symbol:
    if n.times:
        rows = leaf(graph, "batch_size", (), "int64")
        return rows if n.times == 1 else rows * n.times
    # Python's integers never wrap, and float64 holds them exactly up to 2^53.
    dtype = "int64" if n.op in ("floor_divide", "remainder") and n.kind is int else "float64"
    return elementwise(graph, n.op, *(symbol(graph, x, dtype) for x in n.operands))


def _is_short_power(x: Any, power: Any) -> bool:
    return isinstance(power, int | float) and power in (0.5, 2, 3, 4)


def _short_power(x: Symbol, power: Any) -> Symbol:
    """A square root or a few products, which take a fraction of the time of `pow`."""
    if power == 0.5:
        return elementwise(x.graph, "sqrt", x)
    return x * (x if power == 2 else x ** (power - 1))
