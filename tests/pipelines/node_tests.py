"""Rewrites ONNX's own node tests as traces: node_tests.py FOLDER

A test gives even its shapes and axes as inputs, where a real model has constants. So each is written in
several forms, named for the number of leading inputs that stay inputs; the others become weights.
"""

import sys
from pathlib import Path

import cases
import numpy as np
import onnx

SUPPORTED = {"bool", "float16", "bfloat16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
# Their outputs are one draw of random numbers; or NaN for a norm of zero, where ONNX has since defined zeros; or
# int8 that wraps, where the specification saturates.
NOT_BINDING = (
    "test_bernoulli",
    "test_l2normalization_axis_0",
    "test_qlinearmatmul_2D_int8",
    "test_qlinearmatmul_3D_int8",
)


def read(data: Path, side: str, declared) -> dict[str, np.ndarray] | None:
    if not all(value.type.HasField("tensor_type") for value in declared):
        return None
    tensors = {
        value.name: onnx.numpy_helper.to_array(onnx.load_tensor(data / f"{side}_{position}.pb"))
        for position, value in enumerate(declared)
    }
    return tensors if all(tensor.dtype.name in SUPPORTED for tensor in tensors.values()) else None


for test in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
    folder = Path(sys.argv[1]) / test.name
    folder.mkdir(parents=True)
    model = onnx.load(test / "model.onnx")
    inputs = read(test / "test_data_set_0", "input", model.graph.input)
    outputs = read(test / "test_data_set_0", "output", model.graph.output)
    if inputs is None or outputs is None or test.name.startswith(NOT_BINDING):
        continue
    for kept in reversed(range(len(inputs) + 1)):
        del model.graph.input[:]
        model.graph.input.extend(cases.declare(name, array) for name, array in inputs.items())
        cases.write(folder / f"{kept:02}", model, [inputs | outputs])
        if inputs:
            name, array = inputs.popitem()
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
