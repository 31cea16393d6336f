"""Writes the pipelines beside this file, whose every value a test can work out for itself.

`plain` and `doubled`:

target = position * gain * (1 in `plain`, 2 in `doubled`)
total  = the sum of the positions of all earlier ticks, which is the feedback
picked = position[index], which fails the tick if the index is out of range
chunk  = position + k in row k, with 10 ms between rows

`relay` hands its inputs on, for guards to work on:

echo, blended, limited, coarse, half = goal, the last two as int32 and float16
chunk                                = goal + k * slope in row k, with 10 ms between rows
seen_joints, seen_pose, seen_gravity = joints, pose, gravity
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


def save(folder_name, name, inputs, outputs, nodes, constants, feedback):
    """The last input and output are the feedback, if there is any."""
    constants = [numpy_helper.from_array(np.float32(value), key) for key, value in constants.items()]
    graph = helper.make_graph(nodes, folder_name, values(inputs), values(outputs), constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    folder = Path(__file__).parent / folder_name
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    fed, read = (", ".join(port[0] for port in ports[: -1 if feedback else None]) for ports in (inputs, outputs))
    (folder / f"{name}.yaml").write_text(f"""models:
  {name}:
    inputs:
{describe(inputs)}
    outputs:
{describe(outputs)}
    parameters:
      model_path: {name}.onnx
      sha256sum: {hashlib.sha256(model.SerializeToString()).hexdigest()}
      backend: onnx
pipeline:
  configs: {{frequency: 50}}
  data_flow: {{}}
  feedback_flow:{feedback or " {}"}
  inputs:
    {name}: [{fed}]
  outputs:
    {name}: [{read}]
""")


for name, factor in [("plain", 1), ("doubled", 2)]:
    nodes = [
        helper.make_node("Mul", ["gain", "factor"], ["scale"]),
        helper.make_node("Mul", ["position", "scale"], ["target"]),
        helper.make_node("Identity", ["state"], ["total"]),
        helper.make_node("Gather", ["position", "index"], ["picked"], axis=1),
        helper.make_node("Add", ["position", "rows"], ["chunk"]),
        helper.make_node("Add", ["state", "position"], ["next_state"]),
    ]
    constants = {"factor": [factor], "rows": [[0], [1], [2], [3]]}
    save(name, "probe", INPUTS, OUTPUTS, nodes, constants, "\n    probe/next_state: [probe/state]")

PAIR = "[hip, knee]"
SENSORS = [
    ("joints", "float32", [1, 3], ", kind: state/joint/position, element_names: [null, [knee, neck, hip]]"),
    ("pose", "float32", [2, 7], ", element_names: [null, [x, y, z, qw, qx, qy, qz]]"),
    ("gravity", "float32", [3], ""),
]
TARGETS = {"echo": "float32", "blended": "float32", "limited": "float32", "coarse": "int32", "half": "float16"}
inputs = [("goal", "float32", [2], ""), ("slope", "float32", [1], ""), *SENSORS]
outputs = [
    *((name, dtype, [2], f", kind: target/joint/position, element_names: [{PAIR}]") for name, dtype in TARGETS.items()),
    ("chunk", "float32", [8, 2], f", element_names: [__temporal_axis__, {PAIR}], temporal_period_ms: 10"),
    *((f"seen_{name}", dtype, shape, "") for name, dtype, shape, _ in SENSORS),
]
nodes = [
    *(
        helper.make_node("Cast", ["goal"], [name], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        for name, dtype in TARGETS.items()
    ),
    helper.make_node("Mul", ["rows", "slope"], ["ramp"]),
    helper.make_node("Add", ["goal", "ramp"], ["chunk"]),
    *(helper.make_node("Identity", [name], [f"seen_{name}"]) for name, *_ in SENSORS),
]
save("relay", "relay", inputs, outputs, nodes, {"rows": [[row] for row in range(8)]}, "")
