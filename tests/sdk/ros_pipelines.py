"""Writes pipelines whose outputs show what the node gave them."""

import json

import numpy as np
import onnx
from onnx import helper


def port(shape, kind=None, *names, dtype="float32", **more):
    """`names` has a string of words for each of the last axes, or None."""
    labels = {"element_names": [axis and axis.split() for axis in names]} if names else {}
    return {"shape": shape, "dtype": dtype, "type": "tensor", "kind": kind} | labels | more


def write(folder, inputs, outputs, nodes):
    def values(ports):
        types = {name: helper.np_dtype_to_tensor_dtype(np.dtype(port["dtype"])) for name, port in ports.items()}
        return [helper.make_tensor_value_info(name, types[name], port["shape"]) for name, port in ports.items()]

    graph = helper.make_graph(nodes, folder.name, values(inputs), values(outputs))
    folder.mkdir()
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "m.onnx")
    sides = {"inputs": inputs, "outputs": outputs}
    model = {side: [{"name": name} | port for name, port in ports.items()] for side, ports in sides.items()}
    model["parameters"] = {"model_path": "m.onnx", "backend": "onnx"}
    wiring = {side: {folder.name: list(ports)} for side, ports in sides.items()}
    wiring |= {"configs": {"frequency": 10}, "data_flow": {}, "feedback_flow": {}}
    (folder / "description.yaml").write_text(json.dumps({"models": {folder.name: model}, "pipeline": wiring}))
    return folder


def relay(folder, **inputs):
    """It runs at 10 Hz, and gives each input as the output `seen_NAME`."""
    outputs = {f"seen_{name}": port(each["shape"], dtype=each["dtype"]) for name, each in inputs.items()}
    return write(folder, inputs, outputs, [helper.make_node("Identity", [name], [f"seen_{name}"]) for name in inputs])


def seen_topics(*names):
    return {f"spinal/outputs/seen_{name}": "Float32MultiArray" for name in names}


def yaml_file(path, **keys):
    path.write_text(json.dumps(keys))
    return str(path)


def image(pixels, encoding, dtype="u1", padding=0):
    """The fields of an Image. Its pixels are rows by columns, and then by channels if there are several."""
    pixels = np.array(pixels, dtype)
    rows = [row.tobytes() + b"\xff" * padding for row in pixels]
    size = {"height": pixels.shape[0], "width": pixels.shape[1], "step": len(rows[0])}
    return size | {"encoding": encoding, "is_bigendian": int(dtype[0] == ">"), "data": list(b"".join(rows))}
