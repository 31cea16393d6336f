"""Hands Warp arrays to Spinal by DLPack, with no copy and nothing but ctypes.

    python examples-python/warp_dlpack.py target/release/libspinal.so tests/data/warp_robot

It runs on the CPU, and on CUDA if Warp finds a GPU. It exits 1 if an action differs from the trace's.
"""

import ctypes
import sys
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, py_object
from typing import Any

import numpy as np
import warp as wp
from safetensors.numpy import load_file

SPINAL_CUDA_STREAM = 1


class LoadOptions(ctypes.Structure):
    """The start of spinal_load_options. Its size tells Spinal that the rest is left out."""

    _fields_ = (("size", c_size_t), ("batch", c_size_t), ("engine", c_int32), ("device", c_int32))


class CudaSync(ctypes.Structure):
    _fields_ = (("flags", c_uint64), ("stream", c_void_p), ("event", c_void_p))


def descriptor(capsule: object) -> c_void_p:
    """The DLTensor with which a DLPack capsule's contents start. It lives as long as the capsule."""
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = c_void_p, [py_object, c_char_p]
    return c_void_p(pointer(capsule, b"dltensor"))


def first_action_matches(spinal: ctypes.CDLL, folder: str, device: Any) -> bool:
    pipeline, instance, tick = c_void_p(), c_void_p(), c_uint64()

    def check(status: int, is_real_time: bool = False) -> None:
        if status != 0:
            message = spinal.spinal_instance_last_error(instance) if is_real_time else spinal.spinal_last_error()
            sys.exit(message.decode())

    options = LoadOptions(size=ctypes.sizeof(LoadOptions), device=int(device.is_cuda))
    check(spinal.spinal_pipeline_load(folder.encode(), byref(options), byref(pipeline)))
    check(spinal.spinal_instance_create(pipeline, byref(instance)))

    trace = {name.split("/")[1]: ticks[0] for name, ticks in load_file(f"{folder}/trace.safetensors").items()}
    position, velocity = (wp.array(trace[name], device=device) for name in ["joint_pos", "joint_vel"])
    action: Any = wp.zeros(6, dtype=wp.float32, device=device)
    capsules = [wp.to_dlpack(array) for array in [position, velocity, action]]
    for port in range(2):
        check(
            spinal.spinal_instance_bind_input(instance, c_uint32(0), c_size_t(port), descriptor(capsules[port]), None)
        )
    check(spinal.spinal_instance_bind_output(instance, c_uint32(0), c_size_t(0), descriptor(capsules[2]), None))

    # The tick follows what Warp has queued on its stream, and Warp's later work follows the tick.
    stream = CudaSync(SPINAL_CUDA_STREAM, device.stream.cuda_stream) if device.is_cuda else CudaSync()
    check(spinal.spinal_instance_submit(instance, c_uint32(0), byref(stream), byref(stream), byref(tick)), True)
    check(spinal.spinal_instance_wait(instance, tick, c_int64(10**10)), True)
    spinal.spinal_instance_free(instance)
    spinal.spinal_pipeline_free(pipeline)
    return bool(np.allclose(action.numpy(), trace["action"], rtol=1e-4, atol=1e-4))


def main() -> None:
    library, folder = sys.argv[1:]
    spinal = ctypes.CDLL(library)
    spinal.spinal_last_error.restype = spinal.spinal_instance_last_error.restype = c_char_p
    for name in ["cpu", "cuda"]:
        if name == "cuda" and not wp.is_cuda_available():
            print("cuda: skipped, since Warp finds no GPU")
        elif first_action_matches(spinal, folder, wp.get_device("cuda:0" if name == "cuda" else name)):
            print(f"{name}: match")
        else:
            sys.exit(f"{name}: MISMATCH")


if __name__ == "__main__":
    main()
