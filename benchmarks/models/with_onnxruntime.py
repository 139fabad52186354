"""onnxruntime, on the graph that it fuses best: Gemm, Relu and Softmax."""

import os

import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.models import Predictor


class Model(Predictor):
    def __init__(self, problem, shuffle, block):
        super().__init__(problem, shuffle, block)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
        self.session = onnxruntime.InferenceSession(
            _serialised(self.layers), options, ["CPUExecutionProvider"]
        )
        self.outputs = [f"a{len(self.layers)}"]

    def predict_block(self, x):
        return self.session.run(self.outputs, {"a0": x})[0]


def _serialised(layers):
    nodes, constants, n = [], [], len(layers)
    for i, (w, b) in enumerate(layers, 1):
        constants += numpy_helper.from_array(w, f"w{i}"), numpy_helper.from_array(b, f"b{i}")
        nodes.append(helper.make_node("Gemm", [f"a{i - 1}", f"w{i}", f"b{i}"], [f"z{i}"]))
        nodes.append(helper.make_node("Relu" if i < n else "Softmax", [f"z{i}"], [f"a{i}"]))
    x, a = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])
        for name, width in (("a0", len(layers[0][0])), (f"a{n}", len(layers[-1][1])))
    )
    graph = helper.make_graph(nodes, "mlp", [x], [a], constants)
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
