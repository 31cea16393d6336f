"""A step from Python, beside the same step from C and beside ONNX Runtime's Python.

    target/venv/bin/python benches/from_python.py [NAME...]

It builds and installs the wheel first. SPINAL_CORPUS names the corpus, which holds the published policies.
"""

import ctypes
import importlib
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[1]
TURNS = 400
HEADER = """\
| Pipeline | C, µs | `step`, µs | More than C | ONNX Runtime, bound | Times faster | `run`, µs | Its `run` | Times faster |
|---|--:|--:|--:|--:|--:|--:|--:|--:|"""
# Each makes its call so many times.
Contender = Callable[[int], object]


def build(work: Path) -> tuple[Any, ctypes.CDLL]:
    """The package, and the C side. Building the wheel leaves a libspinal.so of the same compilation."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-build-isolation"]
    subprocess.run([*pip, "--no-deps", f"--target={work}", ROOT], check=True)
    library = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "release/deps/libspinal.so"
    source = ROOT / "benches/support/steps.c"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", f"-I{ROOT}/include", source, library, f"-o{work}/steps.so"], check=True
    )
    c_side = ctypes.CDLL(f"{work}/steps.so")
    c_side.bound_instance.restype = ctypes.c_void_p
    sys.path.insert(0, str(work))
    return importlib.import_module("spinal"), c_side


def repeat(call: Callable[..., object], *arguments: object) -> Contender:
    def contender(count: int) -> None:
        for _ in range(count):
            call(*arguments)

    return contender


def race(contenders: list[Contender]) -> list[list[float]]:
    """Each one's microseconds for a call, in each turn. A turn first repeats it untimed, to fill the caches again."""

    def timed(contender: Contender, count: int) -> float:
        start = time.perf_counter_ns()
        contender(count)
        return (time.perf_counter_ns() - start) / 1e3

    # The cost of no calls is the clock's and, for C, that of ctypes. All turns are about as long, and so as noisy.
    overheads = [min(timed(contender, 0) for _ in range(50)) for contender in contenders]
    counts = [max(4, round(4000 / min(timed(contender, 10) for _ in range(5)))) for contender in contenders]
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(TURNS):
        for contender, overhead, count, own in zip(contenders, overheads, counts, times):
            contender(6)
            own.append((timed(contender, count) - overhead) / count)
    return times


def ours(spinal: Any, c_side: ctypes.CDLL, folder: Path) -> list[Contender]:
    """A step from C and from Python on the same arrays, and `run`."""
    pipeline, trace = spinal.Pipeline(folder, engine="native"), load_file(folder / "trace.safetensors")
    inputs = {port.name: trace[port.name][0].copy() for port in pipeline.inputs}
    outputs = {port.name: np.zeros(port.shape, port.dtype) for port in pipeline.outputs}
    bound = spinal.Instance(pipeline)
    for name, array in inputs.items():
        bound.bind_input(name, array)
    for name, array in outputs.items():
        bound.bind_output(name, array)
    addresses = [array.ctypes.data for array in [*inputs.values(), *outputs.values()]]
    instance = ctypes.c_void_p(c_side.bound_instance(bytes(folder), (ctypes.c_void_p * len(addresses))(*addresses)))

    def from_c(count: int) -> None:
        if c_side.steps(instance, count) != 0:
            sys.exit(f"{folder} does not step from C")

    return [from_c, repeat(bound.step), repeat(spinal.Instance(pipeline).run, inputs)]


def peers(folder: Path) -> list[Contender]:
    """ONNX Runtime on one thread, with buffers bound once, and through `run`."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    ort = importlib.import_module("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 1, 3
    [model] = folder.glob("*.onnx")
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    inputs, binding, random = {}, session.io_binding(), np.random.default_rng(0)
    for port in session.get_inputs():
        shape = [length if isinstance(length, int) and length > 0 else 1 for length in port.shape]
        dtype = port.type.removeprefix("tensor(").removesuffix(")")
        inputs[port.name] = np.asarray(random.random(shape) - 0.5).astype("float32" if dtype == "float" else dtype)
        binding.bind_ortvalue_input(port.name, ort.OrtValue.ortvalue_from_numpy(inputs[port.name]))
    names = [port.name for port in session.get_outputs()]
    for name, array in zip(names, session.run(names, inputs)):
        binding.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype))
    return [repeat(session.run_with_iobinding, binding), repeat(session.run, names, inputs)]


def main() -> None:
    policies = sorted(Path(os.environ.get("SPINAL_CORPUS", ROOT / "../shared/corpus")).glob("policies/*/"))
    if not policies:
        print("SKIPPED the published policies: set SPINAL_CORPUS\n")
    # Loading warns of state that is not fed back, which changes no time.
    logging.getLogger("spinal").setLevel(logging.ERROR)
    folders = [ROOT / "tests/data/tiny", *policies]
    with tempfile.TemporaryDirectory() as work:
        spinal, c_side = build(Path(work))
        print(HEADER)
        for folder in folders:
            if sys.argv[1:] and not any(name in folder.name for name in sys.argv[1:]):
                continue
            times = race(ours(spinal, c_side, folder) + peers(folder))
            c, step, run, peer_step, peer_run = map(statistics.median, times)
            more = statistics.median(python - c for c, python in zip(times[0], times[1]))
            print(
                f"| `{folder.name}` | {c:.2f} | {step:.2f} | {more:.2f} | {peer_step:.1f} | {peer_step / step:.1f} "
                f"| {run:.1f} | {peer_run:.1f} | {peer_run / run:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
