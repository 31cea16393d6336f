"""Spinal beside PyTorch on a GPU: with_torch.py time|exchange FOLDER, where FOLDER has `spinal` and `libspinal.so`.

Without a GPU it goes through the same steps on the CPU, which checks only this script.
"""

import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import nullcontext
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, py_object
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
TICKS = 1000 if HAS_GPU else 3
SPINAL_CUDA_STREAM = 1


def perceptron(*widths):
    return nn.Sequential(*[layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ELU())][:-1])


class Residual(nn.Module):
    def __init__(self, channels, features, step):
        super().__init__()
        first, second = nn.Conv2d(channels, features, 3, step, 1), nn.Conv2d(features, features, 3, 1, 1)
        self.body = nn.Sequential(first, nn.ReLU(), second)
        self.shortcut = nn.Conv2d(channels, features, 1, step) if step > 1 else nn.Identity()

    def forward(self, x):
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet_policy():
    """A ResNet-18 whose normalisations are folded, before a perceptron."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [Residual(channels, features, features // channels) for channels, features in pairwise(widths)]
    stem = [nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), perceptron(512, 256, 12))


NETWORKS = {
    "a walking policy": (lambda: perceptron(83, 256, 256, 128, 14), (1, 83)),
    "a ResNet-18 policy": (resnet_policy, (1, 3, 224, 224)),
}


def export(name, folder):
    make, shape = NETWORKS[name]
    network, x, path = make().eval(), torch.randn(shape), Path(folder) / "policy.pt2"
    torch.export.save(torch.export.export(network, (x,)), path)
    return network.to(DEVICE), x.to(DEVICE), path


def synchronize():
    if HAS_GPU:
        torch.cuda.current_stream().synchronize()


def replayer(network, x):
    """A function that queues one run of the network, as a CUDA graph."""
    if not HAS_GPU:
        return lambda: network(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        network(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        network(x)
    return graph.replay


def time_both(programs, folder):
    for name in NETWORKS:
        network, x, path = export(name, folder)
        replay, seconds = replayer(network, x), []
        for _ in range(TICKS):
            start = time.perf_counter()
            replay()
            synchronize()
            seconds.append(time.perf_counter() - start)
        command = [programs / "spinal", "bench", path, "--json", f"--device={DEVICE}", f"--ticks={TICKS}"]
        ours = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["p50_us"]
        print(f"{name} on {DEVICE}: Spinal {ours:.1f} µs, PyTorch {1e6 * statistics.median(seconds):.1f} µs")


class LoadOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("batch", c_size_t), ("engine", c_int32), ("device", c_int32))


class CudaSync(ctypes.Structure):
    _fields_ = (("flags", c_uint64), ("stream", c_void_p), ("event", c_void_p))


def descriptor(capsule):
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = c_void_p, [py_object, c_char_p]
    return c_void_p(pointer(capsule, b"dltensor"))


def exchange(programs, folder):
    """Loads, binds and ticks while another thread is in the middle of a capture, which must survive."""
    network, x, path = export("a walking policy", folder)
    wanted, count = network(x), torch.zeros(1, device=DEVICE)
    got, graph = torch.zeros_like(wanted), torch.cuda.CUDAGraph() if HAS_GPU else None
    capsules = [torch.utils.dlpack.to_dlpack(tensor) for tensor in (x, got)]
    stream = torch.cuda.Stream() if HAS_GPU else None
    order = CudaSync(SPINAL_CUDA_STREAM, stream.cuda_stream) if HAS_GPU else CudaSync()
    synchronize()
    has_begun, may_end = threading.Event(), threading.Event()

    def capture():
        with torch.cuda.graph(graph) if HAS_GPU else nullcontext():
            count.add_(1)
            has_begun.set()
            may_end.wait()

    spinal, pipeline, instance, tick = ctypes.CDLL(str(programs / "libspinal.so")), c_void_p(), c_void_p(), c_uint64()
    spinal.spinal_last_error.restype = spinal.spinal_instance_last_error.restype = c_char_p

    def check(status):
        assert status == 0, (spinal.spinal_last_error(), instance and spinal.spinal_instance_last_error(instance))

    (thread := threading.Thread(target=capture, daemon=True)).start()
    assert has_begun.wait(10)
    options = LoadOptions(size=ctypes.sizeof(LoadOptions), device=int(HAS_GPU))
    check(spinal.spinal_pipeline_load(bytes(path), byref(options), byref(pipeline)))
    check(spinal.spinal_instance_create(pipeline, byref(instance)))
    check(spinal.spinal_instance_bind_input(instance, c_uint32(0), c_size_t(0), descriptor(capsules[0]), None))
    check(spinal.spinal_instance_bind_output(instance, c_uint32(0), c_size_t(0), descriptor(capsules[1]), None))
    for _ in range(100):
        check(spinal.spinal_instance_submit(instance, c_uint32(0), byref(order), byref(order), byref(tick)))
        check(spinal.spinal_instance_wait(instance, tick, c_int64(10**10)))
    may_end.set()
    thread.join()

    if HAS_GPU:
        graph.replay()
    assert count.item() == 1, "the other thread's graph does not run"
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)
    spinal.spinal_instance_free(instance)
    spinal.spinal_pipeline_free(pipeline)
    print(f"match on {DEVICE}")


# Spinal computes in float32 throughout.
torch.backends.cudnn.allow_tf32 = False
torch.manual_seed(0)
with tempfile.TemporaryDirectory() as work, torch.no_grad():
    {"time": time_both, "exchange": exchange}[sys.argv[1]](Path(sys.argv[2]), work)
if not HAS_GPU:
    print("SKIPPED the GPU: PyTorch finds none")
