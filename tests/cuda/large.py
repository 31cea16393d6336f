"""Writes a model in which every kind of step, and each side of the tick, is too large for one block."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROWS, WIDTH = 97, 131
random = np.random.default_rng(0)
constants = {
    "weights": random.normal(0, 0.1, (2 * WIDTH, WIDTH)).astype(np.float32),
    "bias": random.normal(0, 0.1, WIDTH).astype(np.float32),
    "axis": np.int64(1),
}
nodes = [
    helper.make_node("Concat", ["x", "state"], ["joined"], axis=1),
    helper.make_node("Gemm", ["joined", "weights", "bias"], ["linear"]),
    helper.make_node("Tanh", ["linear"], ["next"]),
    helper.make_node("Transpose", ["next"], ["turned"]),
    helper.make_node("MatMul", ["x", "turned"], ["scores"]),
    helper.make_node("Softmax", ["scores"], ["shares"]),
    helper.make_node("CumSum", ["shares", "axis"], ["running"]),
    helper.make_node("ArgMax", ["x"], ["best"], axis=1, keepdims=0),
    helper.make_node("Gather", ["x", "best"], ["picked"], axis=1),
    helper.make_node("Add", ["running", "picked"], ["y"]),
]


def values(**shapes):
    return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]


inputs, outputs = values(x=[ROWS, WIDTH], state=[ROWS, WIDTH]), values(y=[ROWS, ROWS], next=[ROWS, WIDTH])
stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
graph = helper.make_graph(nodes, "large", inputs, outputs, stored)
Path(sys.argv[1]).mkdir()
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), f"{sys.argv[1]}/large.onnx")
