"""Writes perceptrons at one and ten times the weights, and the nodes: large_models.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def perceptron(layers: int, width: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for layer in range(layers):
        for name, shape in [(f"w{layer}", [width, width]), (f"b{layer}", [width])]:
            weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / width, name))
        nodes.append(helper.make_node("Gemm", [f"x{layer}", f"w{layer}", f"b{layer}"], [f"y{layer}"], transB=1))
        nodes.append(helper.make_node("Elu", [f"y{layer}"], [f"x{layer + 1}"]))
    first, last = (helper.make_tensor_value_info(f"x{at}", TensorProto.FLOAT, [1, width]) for at in (0, layers))
    return helper.make_model(helper.make_graph(nodes, "perceptron", [first], [last], weights))


folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for scale in (1, 10):
    onnx.save(perceptron(4, round(800 * scale**0.5)), folder / f"weights_{scale}.onnx")
    onnx.save(perceptron(500 * scale, 16), folder / f"nodes_{scale}.onnx")
