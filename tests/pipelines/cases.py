"""Writes a model and its known answers as a folder that Spinal can verify."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import save_file


def write(folder: Path, model: onnx.ModelProto, ticks: list[dict], **saving) -> None:
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", **saving)
    trace = {name: np.ascontiguousarray(np.stack([tick[name] for tick in ticks])) for name in ticks[0]}
    save_file(trace, folder / "trace.safetensors")


def run_in_onnxruntime(model: onnx.ModelProto, feeds: list[dict]) -> list[dict]:
    """Each tick's inputs and outputs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_mem_reuse = False
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return [feed | dict(zip(names, session.run(names, feed))) for feed in feeds]


def declare(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
