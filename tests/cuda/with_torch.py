"""Spinal beside PyTorch on a GPU: with_torch.py time|exchange FOLDER, where FOLDER has the command `spinal`.

Without a GPU it goes through the same steps on the CPU, which checks only this script.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import spinal
import torch
from torch import nn

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
TICKS = 1000 if HAS_GPU else 3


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


def exchange(_programs, folder):
    """Loads, binds and ticks while another thread is in the middle of a capture, which must survive."""
    network, x, path = export("a walking policy", folder)
    wanted, count = network(x), torch.zeros(1, device=DEVICE)
    got, graph = torch.zeros_like(wanted), torch.cuda.CUDAGraph() if HAS_GPU else None
    stream = torch.cuda.Stream() if HAS_GPU else None
    synchronize()
    has_begun, may_end = threading.Event(), threading.Event()

    def capture():
        with torch.cuda.graph(graph) if HAS_GPU else nullcontext():
            count.add_(1)
            has_begun.set()
            may_end.wait()

    (thread := threading.Thread(target=capture, daemon=True)).start()
    assert has_begun.wait(10)
    instance = spinal.Instance(spinal.Pipeline(path, device=DEVICE))
    # PyTorch's default stream cannot be used during a capture.
    with torch.cuda.stream(stream) if HAS_GPU else nullcontext():
        instance.bind_input(0, x, stream=stream)
        instance.bind_output(0, got, stream=stream)
    for _ in range(100):
        instance.wait(instance.submit(stream=stream), 10)
    may_end.set()
    thread.join()

    if HAS_GPU:
        graph.replay()
    assert count.item() == 1, "the other thread's graph does not run"
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)
    instance.close()
    print(f"match on {DEVICE}")


# Spinal computes in float32 throughout.
torch.backends.cudnn.allow_tf32 = False
torch.manual_seed(0)
with tempfile.TemporaryDirectory() as work, torch.no_grad():
    {"time": time_both, "exchange": exchange}[sys.argv[1]](Path(sys.argv[2]), work)
if not HAS_GPU:
    print("SKIPPED the GPU: PyTorch finds none")
