"""Binds Warp arrays to a pipeline, with no copy but the tick's own: warp_dlpack.py tests/data/warp_robot

It runs on the CPU, and on CUDA if Warp finds a GPU. It exits 1 if an action differs from the trace's.
"""

import sys
from typing import Any

import numpy as np
import spinal
import warp as wp
from safetensors.numpy import load_file


def first_action_matches(folder: str, device: Any) -> bool:
    trace = {name: ticks[0] for name, ticks in load_file(f"{folder}/trace.safetensors").items()}
    pipeline = spinal.Pipeline(folder, device=device)
    [output] = pipeline.outputs
    action: Any = wp.zeros(output.shape, dtype=wp.float32, device=device)
    with spinal.Instance(pipeline) as robot:
        for port in pipeline.inputs:
            robot.bind_input(port.name, wp.array(trace[port.name], device=device))
        robot.bind_output(output.name, action)
        # The tick follows what Warp has queued on its stream, and Warp's later work follows the tick.
        tick = robot.submit(stream=device.stream if device.is_cuda else None)
        robot.wait(tick)
    return bool(np.allclose(action.numpy(), trace[output.name], rtol=1e-4, atol=1e-4))


for name in ["cpu", "cuda"]:
    if name == "cuda" and not wp.is_cuda_available():
        print("cuda: SKIPPED, since Warp finds no GPU")
    elif first_action_matches(sys.argv[1], wp.get_device("cuda:0" if name == "cuda" else name)):
        print(f"{name}: match")
    else:
        sys.exit(f"{name}: MISMATCH")
