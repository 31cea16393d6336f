"""Runs bundles in ONNX Runtime, with Spinal for their Warp segments: custom_op.py LIBRARY replay|fail BUNDLE ..."""

import sys
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import yaml
from safetensors.numpy import load_file

library, check, *bundles = sys.argv[1:]
raises = unittest.TestCase().assertRaisesRegex


def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.register_custom_ops_library(library)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def replay(folder):
    description = yaml.safe_load((folder / f"{folder.name}.yaml").read_text())
    wiring, trace = description["pipeline"], load_file(folder / "trace.safetensors")
    assert not wiring["feedback_flow"]
    nodes = {name: session(folder / node["parameters"]["model_path"]) for name, node in description["models"].items()}
    inputs, outputs = (
        [f"{node}/{port}" for node, ports in wiring[side].items() for port in ports] for side in ("inputs", "outputs")
    )
    assert outputs
    for tick in range(len(trace[outputs[0]])):
        values = {port: trace[port][tick] for port in inputs}
        for name, node in nodes.items():
            results = node.run(None, {port.name: values[f"{name}/{port.name}"] for port in node.get_inputs()})
            for port, result in zip(node.get_outputs(), results, strict=True):
                source = f"{name}/{port.name}"
                values |= dict.fromkeys([source, *wiring["data_flow"].get(source, [])], result)
        for port in outputs:
            got, want, place = values[port], trace[port][tick], f"{folder.name}: {port} at tick {tick}"
            if want.dtype.kind == "f":
                bound = 2e-3 if want.dtype == np.float16 else 1e-4
                np.testing.assert_allclose(got, want, bound, bound, err_msg=place, strict=True)
            else:
                np.testing.assert_array_equal(got, want, err_msg=place, strict=True)


def fail(folder):
    model = onnx.load(folder / "warp.onnx")
    trace = {port.split("/")[1]: ticks[0] for port, ticks in load_file(folder / "trace.safetensors").items()}
    calm = {port.name: trace[port.name] for port in model.graph.input}
    (segment,) = (node for node in model.graph.node if node.op_type == "WrpRunner")
    (archive,) = (tensor for tensor in model.graph.initializer if tensor.name == segment.input[-1])

    # Each session has its own memory, and a fault stays with it.
    first, second = session(model.SerializeToString()), session(model.SerializeToString())
    assert [each.run(["ticks"], calm)[0].item() for each in (first, first, second)] == [1, 2, 1]
    with raises(Exception, "Spinal: .*look_up"):
        first.run(None, calm | {"index": np.array([10**9], np.int32)})
    with raises(Exception, "create a new session"):
        first.run(None, calm)
    assert second.run(["ticks"], calm)[0].item() == 2

    # An archive that is listed as an input is no constant, and is compiled by the first run.
    model.graph.input.append(onnx.helper.make_tensor_value_info(archive.name, archive.data_type, archive.dims))
    assert session(model.SerializeToString()).run(["ticks"], calm)[0].item() == 1
    model.graph.input.pop()

    archive.raw_data = bytes(len(archive.raw_data))
    with raises(Exception, "Spinal: the Warp segment's archive"):
        session(model.SerializeToString())


for bundle in bundles:
    {"replay": replay, "fail": fail}[check](Path(bundle))
    print(bundle)
mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
assert not any("libonnxruntime.so" in path for path in mapped), "a second ONNX Runtime was loaded"
