"""A traced graph as an ONNX model. So any formula that can be compiled can be exported."""

from typing import Any

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.backend import to_numpy
from xpmlp.compiler.graph import Node, Size, Untraceable, in_order
from xpmlp.extras import extra

OPSET, IR_VERSION = 18, 8
OPERATORS = {
    **{name: name.title() for name in ("abs", "floor", "ceil", "round", "sqrt", "exp", "log")},
    **{name: name.title() for name in ("tanh", "sin", "cos", "pow", "equal", "less", "where")},
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg"},
    **{"maximum": "Max", "minimum": "Min", "less_equal": "LessOrEqual", "transpose": "Transpose"},
}
ON_MASKS = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "bitwise_invert": "Not"}
REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin"}


def to_onnx(result: Node, parameters: Arrays) -> bytes:
    """`result` depends on `parameters` and on the batch of one input, which is named "x"."""
    onnx = extra("onnx", "onnx")
    writer = _Writer(onnx, parameters)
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
    def __init__(self, onnx: Any, parameters: Arrays) -> None:
        self._onnx, self._parameters = onnx, parameters
        self.names: dict[Node, str] = {}
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def translate(self, node: Node) -> str:
        args, op = [self.names[arg] for arg in node.args], node.op
        match op:
            case "data" | "positions":
                return "x"
            case "take" if node.args[0].op == "data":
                return "x"
            case "state":
                return self.constant(
                    to_numpy(self._parameters[node.attr]).reshape(node.shape), node.attr
                )
            case "constant":
                return self.constant(np.array(node.attr, node.dtype))
            case "arange":
                return self.constant(np.arange(node.cols, dtype=node.dtype)[None])
            case "cast":
                return self.apply("Cast", *args, to=self.code(node.dtype))
            case "copy":
                rows = (
                    self.constant(np.array([node.rows]))
                    if node.rows is not Size.BATCH
                    else self.apply("Shape", "x", end=1)
                )
                return self.apply(
                    "Expand",
                    *args,
                    self.apply("Concat", rows, self.constant(np.array([node.cols])), axis=0),
                )
            case "product":
                flipped = zip(args, node.attr, strict=True)
                return self.apply(
                    "MatMul", *(self.apply("Transpose", x) if t else x for x, t in flipped)
                )
            case "expm1":
                return self.apply(
                    "Sub", self.apply("Exp", *args), self.constant(np.ones((), node.dtype))
                )
            case "log1p":
                return self.apply(
                    "Log", self.apply("Add", *args, self.constant(np.ones((), node.dtype)))
                )
            case "not_equal":
                return self.apply("Not", self.apply("Equal", *args))
        if op in REDUCTIONS:
            return self.apply(REDUCTIONS[op], *args, self.constant(np.array([1])))
        if not (
            operator := (ON_MASKS if node.dtype == "bool" and op in ON_MASKS else OPERATORS).get(op)
        ):
            raise Untraceable(f"{op} cannot be exported")
        return self.apply(operator, *args)

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, array: Any, name: str | None = None) -> str:
        name = name or f"constant{len(self.constants)}"
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def code(self, dtype: str) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
