"""Arrays that record what is done to them, in place of doing it."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from xpmlp.backend import to_numpy
from xpmlp.compiler.graph import BATCH, Extent, Graph, Node, Untraceable
from xpmlp.compiler.numbers import Number, plain

COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
FLOAT_ONLY = {"divide", "pow", "copysign", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin"}
FLOAT_ONLY |= {"cos", "floor", "ceil", "trunc", "round"}


def _operator(op: str) -> tuple[Callable[..., "Symbol"], Callable[..., "Symbol"]]:
    """An operator's method, and its reflection."""
    return lambda x, y: elementwise(op, x, y), lambda x, y: elementwise(op, y, x)


class Symbol:
    """A symbolic array of up to two dimensions, one of which may be `BATCH`."""

    device = None
    __array_ufunc__ = None  # So that `numpy_scalar * symbol` is left to us.

    def __init__(self, graph: Graph, node: Node, shape: tuple[Extent, ...]) -> None:
        self.graph, self.node, self.shape = graph, node, shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.node.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Symbol":
        if self.ndim != 2:
            raise ValueError(f"An array of shape {self.shape} has no transpose.")
        return Symbol(self.graph, self.graph.transpose(self.node), self.shape[::-1])

    mT = T

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide")
    __mod__, __rmod__ = _operator("remainder")
    __pow__, __rpow__ = _operator("pow")
    __and__, __rand__ = _operator("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("bitwise_left_shift")
    __rshift__, __rrshift__ = _operator("bitwise_right_shift")
    __lt__, __gt__ = _operator("less")
    __le__, __ge__ = _operator("less_equal")
    __eq__ = _operator("equal")[0]  # type: ignore[assignment]
    __ne__ = _operator("not_equal")[0]  # type: ignore[assignment]

    def __neg__(self) -> "Symbol":
        return elementwise("negative", self)

    def __abs__(self) -> "Symbol":
        return elementwise("abs", self)

    def __invert__(self) -> "Symbol":
        return elementwise("bitwise_invert", self)

    def __matmul__(self, other: "Symbol") -> "Symbol":
        other = captured(self.graph, other)
        if not isinstance(other, Symbol) or (self.ndim, other.ndim) != (2, 2):
            raise Untraceable("only two matrices can be multiplied")
        if self.shape[1] != other.shape[0]:
            raise ValueError(f"Shapes {self.shape} and {other.shape} cannot be multiplied.")
        if self.dtype != other.dtype or self.dtype.kind != "f":
            raise Untraceable("a product needs two matrices of one floating-point dtype")
        flipped = self.node.op == "transpose", other.node.op == "transpose"
        args = tuple(
            x.node.args[0] if flip else self.graph.in_memory(x.node)
            for x, flip in zip((self, other), flipped, strict=True)
        )
        shape, whole = (self.shape[0], other.shape[1]), (0, 1) if flipped[0] else (1,)
        node = self.graph.node("product", args, shape, self.node.dtype, flipped, whole)
        return Symbol(self.graph, node, shape)

    def __getitem__(self, key: Any) -> "Symbol":
        """Only `:`, and None to add an axis."""
        parts, extents = key if isinstance(key, tuple) else (key,), list(self.shape)
        if not all(
            part is None or (isinstance(part, slice) and part == slice(None)) for part in parts
        ):
            raise Untraceable(f"the index {key!r} is more than `:` and None")
        return self.reshaped((*(1 if part is None else extents.pop(0) for part in parts), *extents))

    def reshaped(self, shape: tuple[Extent, ...]) -> "Symbol":
        """The same numbers, with axes of length 1 added or dropped."""
        if len(shape) > 2 or [n for n in shape if n != 1] != [n for n in self.shape if n != 1]:
            raise Untraceable(f"shape {self.shape} cannot become {shape}")
        same = as_matrix(shape) == self.node.shape
        return Symbol(self.graph, self.node if same else self.graph.transpose(self.node), shape)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Untraceable("an array's value is not known until the program runs")

    __bool__ = __float__ = __int__ = __index__ = __array__ = _refuse


def as_matrix(shape: tuple[Extent, ...]) -> tuple[Extent, Any]:
    """A vector lies along a row, as in broadcasting, unless it runs over the batch."""
    if len(shape) > 2:
        raise Untraceable(f"an array of shape {shape} has more than two dimensions")
    *_, rows, cols = (BATCH, 1) if shape == (BATCH,) else (1, 1, *shape)
    return rows, cols


def leaf(graph: Graph, op: str, shape: tuple[Extent, ...], dtype: Any, attr: Any = None) -> Symbol:
    return Symbol(graph, graph.node(op, (), as_matrix(shape), np.dtype(dtype).name, attr), shape)


def captured(graph: Graph, value: Any) -> Any:
    """A real array that a formula holds or makes, as an input. Anything else is left as it is."""
    if isinstance(value, Symbol | int | float | np.generic) or not hasattr(value, "__dlpack__"):
        return value
    array = np.array(to_numpy(value), order="C")
    alike = (k for k, x in graph.arrays.items() if (x.shape, x.dtype) == (array.shape, array.dtype))
    same = (name for name in alike if graph.arrays[name].tobytes() == array.tobytes())
    name = next(same, f"array {len(graph.arrays)}")
    graph.arrays[name] = array
    return leaf(graph, "state", array.shape, array.dtype, name)


def symbol(graph: Graph, value: Any, dtype: Any) -> Symbol:
    """A symbol, a number or the batch's size, as a symbol of `dtype`."""
    if value is BATCH:
        value = leaf(graph, "batch_size", (), "int64")
    if not isinstance(value := captured(graph, value), Symbol):
        with np.errstate(over="ignore"):
            rounded = np.dtype(dtype).type(_number(value)).item()
        constant = value if type(value) is Number else rounded
        return Symbol(graph, graph.constant(constant, np.dtype(dtype).name), ())
    if value.dtype == dtype:
        return value
    node = graph.elementwise("cast", (value.node,), value.node.shape, np.dtype(dtype).name)
    return Symbol(graph, node, value.shape)


def elementwise(op: str, *operands: Any) -> Symbol:
    """Broadcasting and promotion are NumPy's."""
    symbols = [x for x in operands if isinstance(x, Symbol)]
    if not symbols:
        raise Untraceable(f"{op} was given no array")
    operands = tuple(captured(symbols[0].graph, x) for x in operands)
    symbols = [x for x in operands if isinstance(x, Symbol)]
    if op == "pow" and isinstance(power := operands[1], int | float) and power in (2, 3, 4):
        x = symbol(symbols[0].graph, symbols[0], _promoted("multiply", operands))
        return x * (x if power == 2 else x ** (power - 1))
    graph, n_masks = symbols[0].graph, int(op == "where")
    dtype = _promoted(op, operands[n_masks:])
    args = [symbol(graph, x, "bool" if i < n_masks else dtype) for i, x in enumerate(operands)]
    shape = broadcast([x.shape for x in symbols])
    nodes, result = tuple(x.node for x in args), "bool" if op in COMPARISONS else dtype.name
    return Symbol(graph, graph.elementwise(op, nodes, as_matrix(shape), result), shape)


def broadcast(shapes: list[tuple[Extent, ...]]) -> tuple[Extent, ...]:
    ndim = max(map(len, shapes))
    padded = [(1,) * (ndim - len(shape)) + shape for shape in shapes]
    axes = [set(extents) - {1} for extents in zip(*padded, strict=True)]
    if any(len(extents) > 1 for extents in axes):
        raise ValueError(f"Shapes {shapes} do not broadcast together.")
    return tuple(extents.pop() if extents else 1 for extents in axes)


def _number(value: Any) -> Any:
    if not isinstance(value, int | float | np.generic):
        raise Untraceable(f"a {type(value).__name__} is neither a number nor an input")
    return plain(value)


def _promoted(op: str, operands: tuple[Any, ...]) -> np.dtype[Any]:
    kinds = [
        0 if x is BATCH else x.dtype if isinstance(x, Symbol) else _number(x) for x in operands
    ]
    dtype = np.result_type(*kinds)
    if op in FLOAT_ONLY:
        allowed = "f"
    elif op in ("floor_divide", "remainder") or op.endswith("shift"):
        allowed = "iu"
    elif op.startswith("bitwise"):
        allowed = "biu"
    else:
        allowed = "biuf" if op in ("where", "equal", "not_equal", "copy") else "iuf"
    if dtype.kind not in allowed:
        raise Untraceable(f"{op} does not take {dtype.name}")
    return dtype
