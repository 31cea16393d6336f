"""Writes a parkour policy's kind of depth encoder, which gives a velocity command: depth_encoder.py FILE"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = {
    "first": (32, 1, 5, 5),
    "second": (64, 32, 3, 3),
    "wide": (64 * 25 * 39, 128),
    "narrow": (128, 32),
    "gates": (1, 3 * 512, 32),
    "recurrence": (1, 3 * 512, 512),
    "head": (512, 3),
}

random = np.random.default_rng(0)
weights = [numpy_helper.from_array(random.standard_normal(s, np.float32) / 50, name) for name, s in WEIGHTS.items()]
weights.append(numpy_helper.from_array(np.array([1, 1, -1]), "row"))
nodes = [
    helper.make_node("Conv", ["depth", "first"], ["a"]),
    helper.make_node("MaxPool", ["a"], ["b"], kernel_shape=[2, 2], strides=[2, 2]),
    helper.make_node("Elu", ["b"], ["c"]),
    helper.make_node("Conv", ["c", "second"], ["d"]),
    helper.make_node("Elu", ["d"], ["e"]),
    helper.make_node("Reshape", ["e", "row"], ["f"]),
    helper.make_node("MatMul", ["f", "wide"], ["g"]),
    helper.make_node("Elu", ["g"], ["h"]),
    helper.make_node("MatMul", ["h", "narrow"], ["i"]),
    helper.make_node("GRU", ["i", "gates", "recurrence", "", "", "hidden"], ["", "next"], hidden_size=512),
    helper.make_node("MatMul", ["next", "head"], ["velocity_command"]),
]
shapes = {"depth": [1, 1, 58, 87], "hidden": [1, 1, 512], "velocity_command": [1, 1, 3], "next": [1, 1, 512]}
ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
onnx.save(helper.make_model(helper.make_graph(nodes, "encoder", ports[:2], ports[2:], weights)), sys.argv[1])
