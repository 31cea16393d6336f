"""Writes the two pipelines beside this file, whose every value a test can work out for itself.

target = position * gain * (1 in `plain`, 2 in `doubled`)
total  = the sum of the positions of all earlier ticks, which is the feedback
picked = position[index], which fails the tick if the index is out of range
chunk  = position + k in row k, with 10 ms between rows
"""

import hashlib
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

JOINTS = "[hip, knee, ankle]"
INPUTS = [
    ("position", "float32", [1, 3], f", element_names: [null, {JOINTS}]"),
    ("gain", "float32", [1], ""),
    ("index", "int64", [1], ""),
    ("state", "float32", [1, 3], ""),
]
OUTPUTS = [
    ("target", "float32", [1, 3], f", element_names: [null, {JOINTS}]"),
    ("total", "float32", [1, 3], ""),
    ("picked", "float32", [1, 1], ""),
    ("chunk", "float32", [4, 3], f", element_names: [__temporal_axis__, {JOINTS}], temporal_period_ms: 10"),
    ("next_state", "float32", [1, 3], ""),
]


def values(ports):
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, dtype, shape, _ in ports
    ]


def describe(ports):
    return "\n".join(f"    - {{name: {n}, dtype: {d}, shape: {s}, type: tensor{labels}}}" for n, d, s, labels in ports)


for name, factor in [("plain", 1), ("doubled", 2)]:
    nodes = [
        helper.make_node("Mul", ["gain", "factor"], ["scale"]),
        helper.make_node("Mul", ["position", "scale"], ["target"]),
        helper.make_node("Identity", ["state"], ["total"]),
        helper.make_node("Gather", ["position", "index"], ["picked"], axis=1),
        helper.make_node("Add", ["position", "rows"], ["chunk"]),
        helper.make_node("Add", ["state", "position"], ["next_state"]),
    ]
    constants = [
        numpy_helper.from_array(np.float32([factor]), "factor"),
        numpy_helper.from_array(np.float32([[0], [1], [2], [3]]), "rows"),
    ]
    graph = helper.make_graph(nodes, name, values(INPUTS), values(OUTPUTS), constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    folder = Path(__file__).parent / name
    folder.mkdir(exist_ok=True)
    (folder / "probe.onnx").write_bytes(model.SerializeToString())
    (folder / "probe.yaml").write_text(f"""models:
  probe:
    inputs:
{describe(INPUTS)}
    outputs:
{describe(OUTPUTS)}
    parameters:
      model_path: probe.onnx
      sha256sum: {hashlib.sha256(model.SerializeToString()).hexdigest()}
      backend: onnx
pipeline:
  configs: {{frequency: 50}}
  data_flow: {{}}
  feedback_flow:
    probe/next_state: [probe/state]
  inputs:
    probe: [position, gain, index]
  outputs:
    probe: [target, total, picked, chunk]
""")
