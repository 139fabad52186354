"""A traced graph as an ONNX model. So any formula that can be compiled can be exported."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import to_numpy
from xpmlp.compiler.graph import Node, Size, Untraceable, in_order
from xpmlp.compiler.trace import Traced
from xpmlp.extras import extra

OPSET, IR_VERSION = 18, 8
SAME_NAME = "abs floor ceil round sqrt exp log tanh sin cos pow equal less greater where transpose"
OPERATORS = {
    **{name: name.title() for name in SAME_NAME.split()},
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg"},
    **{"maximum": "Max", "minimum": "Min"},
    **{"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"},
}
ON_MASKS = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "bitwise_invert": "Not"}
ON_INTEGERS = {op: f"Bitwise{name}" for op, name in ON_MASKS.items()} | {"remainder": "Mod"}
REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin"}

Apply: TypeAlias = Callable[..., str]
Number: TypeAlias = Callable[[float], str]


def to_onnx(traced: Traced, constants: Array, parameters: Arrays) -> bytes:
    """A graph's first result, which depends on `parameters` and on the batch of the input "x"."""
    onnx = extra("onnx", "onnx")
    (result,) = traced.stores[0].args
    writer = _Writer(onnx, {**parameters, **traced.arrays}, constants)
    for node in in_order([result]):
        writer.names[node] = writer.translate(node)
    writer.nodes.append(onnx.helper.make_node("Identity", [writer.names[result]], ["a"]))
    (x,) = (node for node in writer.names if node.op == "data")
    ends = [
        [onnx.helper.make_tensor_value_info(name, writer.code(node.dtype), ["rows", node.cols])]
        for name, node in (("x", x), ("a", result))
    ]
    graph = onnx.helper.make_graph(writer.nodes, "xpmlp", *ends, writer.constants)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="xpmlp"
    )
    return bytes(model.SerializeToString())


class _Writer:
    def __init__(self, onnx: Any, parameters: Arrays, slots: Array) -> None:
        self._onnx, self._parameters, self._slots = onnx, parameters, slots
        self.names: dict[Node, str] = {}
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def translate(self, node: Node) -> str:
        args, op = [self.names[arg] for arg in node.args], node.op
        match op:
            case "data" | "positions":
                return "x"
            case "take" if node.args[0].op == "data":  # The batch is all of the rows.
                return "x"
            case "state":
                array = to_numpy(self._parameters[node.attr])
                return self.constant(
                    array.reshape(node.shape), node.attr.removeprefix("parameters.")
                )
            case "constant":
                return self.constant(self._slots[node.attr, None, None].view(node.dtype)[:, :1])
            case "arange":
                return self.constant(np.arange(node.cols, dtype=node.dtype)[None])
            case "cast":
                return self.apply("Cast", *args, to=self.code(node.dtype))
            case "copy":
                return self.apply("Expand", *args, self.shape(node))
            case "product":
                flipped = zip(args, node.attr[:2], strict=True)
                factors = [self.apply("Transpose", x) if flip else x for x, flip in flipped]
                return self.apply("MatMul", *factors)
            case "columns":
                views = zip(args, node.attr, strict=True)
                return self.apply(
                    "Concat", *(self.gather(x, v.columns()) for x, v in views), axis=1
                )
            case "groups":
                reduction, view, length, stride = node.attr
                terms = self.gather(
                    args[0], np.add.outer(view.columns(), stride * np.arange(length))
                )
                return self.apply(REDUCTIONS[reduction], terms, self.integers([2]), keepdims=0)
            case "fold" if node.args[0].rows is not Size.BATCH:
                return self.apply(REDUCTIONS[node.attr], *args, self.integers([0]))
            case "ranked":
                k = node.args[0].cols - node.attr
                return self.gather(
                    self.apply("TopK", *args, self.integers([k]), n_outputs=2), [k - 1]
                )
            case "reshape":
                return self.apply("Reshape", *args, self.shape(node))
            case "take" | "lookup":
                rows = self.apply(
                    "Gather", args[0], self.apply("Cast", args[1], to=self.code("int64"))
                )
                return self.apply("Reshape", rows, self.shape(node))
            case "pick":
                source = self.apply("Expand", args[0], self.shape(node, node.args[0].cols))
                ids = self.apply("Cast", args[1], to=self.code("int64"))
                return self.apply("GatherElements", source, ids, axis=1)
        if op in DERIVED:
            return DERIVED[op](self.apply, lambda x: self.constant(np.array(x, node.dtype)), *args)
        if op in REDUCTIONS:
            return self.apply(REDUCTIONS[op], *args, self.integers([1]))
        operators = OPERATORS | (ON_MASKS if node.dtype == "bool" else ON_INTEGERS)
        if op in ("fold", "batch_size") or (
            op == "segment_sum" and node.args[0].rows is Size.BATCH
        ):
            raise Untraceable("a row's result depends on the other rows of its batch")
        if op not in operators:
            raise Untraceable(f"it uses {op}, which has no translation to ONNX")
        return self.apply(operators[op], *args)

    def shape(self, node: Node, cols: int = 0) -> str:
        """The shape of `node`, or its rows with other `cols`."""
        is_batch = node.rows is Size.BATCH
        rows = self.apply("Shape", "x", end=1) if is_batch else self.integers([node.rows])
        return self.apply("Concat", rows, self.integers([cols or node.cols]), axis=0)

    def gather(self, x: str, columns: Any) -> str:
        return self.apply("Gather", x, self.integers(columns), axis=1)

    def apply(self, operator: str, *inputs: str, n_outputs: int = 1, **attributes: Any) -> str:
        """Add an operator, and return the name of its first output."""
        names = [f"value{len(self.nodes)}" + "_" * i for i in range(n_outputs)]
        self.nodes.append(self._onnx.helper.make_node(operator, inputs, names, **attributes))
        return names[0]

    def integers(self, numbers: Any) -> str:
        return self.constant(np.array(numbers, np.int64))

    def constant(self, array: Any, name: str | None = None) -> str:
        name = name or f"constant{len(self.constants)}"
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def code(self, dtype: str) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _expm1(do: Apply, number: Number, x: str) -> str:
    """tanh(x / 2) (exp(x) + 1). As exp(x) - 1, it would lose every digit of a tiny x."""
    return do("Mul", do("Tanh", do("Mul", x, number(0.5))), do("Add", do("Exp", x), number(1)))


def _log1p(do: Apply, number: Number, x: str) -> str:
    """log(u) for u = 1 + x, less (u - 1 - x) / u near zero, which is what rounding u added."""
    u = do("Add", x, number(1))
    added = do("Div", do("Sub", do("Sub", u, number(1)), x), u)
    near_zero = do("Less", do("Abs", x), number(0.5))
    return do("Sub", do("Log", u), do("Where", near_zero, added, number(0)))


def _copysign(do: Apply, number: Number, x: str, y: str) -> str:
    """`x` with the sign of `y`. Only its reciprocal shows that -0.0 is negative."""
    negative = do("Less", do("Min", y, do("Div", number(1), y)), number(0))
    return do("Mul", do("Abs", x), do("Where", negative, number(-1), number(1)))


DERIVED: dict[str, Callable[..., str]] = {
    "copysign": _copysign,
    "expm1": _expm1,
    "floor_divide": lambda do, number, x, y: do("Div", do("Sub", x, do("Mod", x, y)), y),
    "log1p": _log1p,
    "not_equal": lambda do, number, x, y: do("Not", do("Equal", x, y)),
    "trunc": lambda do, number, x: do("Mul", do("Sign", x), do("Floor", do("Abs", x))),
}
"""Operations that ONNX lacks."""
