"""Warp's side of warp.rs: warp_replay.py CORPUS

Each line read names a bundle and some of its kernels, or a case and its folder. The answer is the microseconds that
Warp takes to replay a capture of those launches on the CPU. The kernels are the corpus's own source; the inputs are
its trace's first.
"""

import sys
import time
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import warp as wp
from safetensors.numpy import load_file

CORPUS = Path(sys.argv[1])

# A capture holds the launches this many times, so that the call from Python costs nothing to speak of.
REPEATS = 20

# A launch's shape and arguments.
Launch = tuple[Any, list[Any]]


def load_cases(module: str) -> Any:
    """A module that made the corpus. Apart from noise, only exporting needs the packages that are replaced here."""
    torch, random = MagicMock(), np.random.default_rng(0)
    torch.randn = lambda *shape: MagicMock(numpy=lambda: np.asarray(random.normal(size=shape), np.float32))
    sys.modules.update(leapp=MagicMock(), torch=torch, yaml=MagicMock())
    sys.path.insert(0, str(CORPUS / "make"))
    return __import__(module)


def launches(bundle: str, cases: Any) -> list[tuple[str, Launch]]:
    trace = load_file(CORPUS / "bundles" / bundle / "trace.safetensors")
    random = np.random.default_rng(0)

    def given(port: str, dtype: Any = float) -> Any:
        return wp.array(trace[port][0], dtype=dtype)

    def unit_rows(*shape: int) -> Any:
        rows = random.normal(size=shape)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    if bundle == "warp_robot":
        ports = {"preprocess/joint_pos": [1.0, 5.0], "preprocess/joint_vel": [0.25, 1.0]}
        return [("scale_and_clip", (6, [given(port), wp.zeros(6), *numbers])) for port, numbers in ports.items()]
    if bundle == "warp_height_scan":
        position, rotation = given("perceive/position", wp.vec3), given("perceive/rotation", wp.quat)
        heights = wp.array(0.05 * random.normal(size=(64, 64)), dtype=float)
        return [
            ("scan_heights", ((17, 11), [position, rotation, heights, 0.1, wp.zeros((17, 11))])),
            ("body_frame", (2, [rotation, given("perceive/velocity", wp.vec3), wp.zeros(2, dtype=wp.vec3)])),
        ]
    if bundle == "warp_arm":
        arm, q, step = cases.Arm(), given("control/q"), wp.zeros(7)
        arm.links = wp.array(np.hstack([0.15 * random.normal(size=(7, 3)), unit_rows(7, 4)]), dtype=wp.transform)
        arm.axes, arm.joints, arm.damping = wp.array(unit_rows(7, 3), dtype=wp.vec3), 7, 0.05
        return [
            ("reach", (1, [arm, q, given("control/goal", wp.vec3), step, wp.zeros(1, dtype=wp.vec3)])),
            ("limit_torque", (7, [wp.array(random.normal(size=7), dtype=float), q, wp.zeros(7), wp.zeros(2)])),
        ]
    move, cell, obs = given("world/move", int), wp.zeros((16, 2), dtype=int), wp.zeros((16, 64 * 64))
    encode = (16, [cell, 64, wp.zeros(16, dtype=int), obs])
    return [
        ("walk", (16, [move, cell, 64])),
        ("one_hot_by_clearing", encode),
        ("one_hot_by_moving", encode),
        ("look_around", (16, [move, cell, 64, obs, wp.zeros(16)])),
    ]


@cache
def capture(bundle: str, *kernels: str) -> tuple[Any, int, object]:
    """The graph, how often it holds the launches, and the arrays that it needs alive."""
    cases = load_cases("warp_cases")
    chosen = [(getattr(cases, name), launch) for name, launch in launches(bundle, cases) if name in kernels]
    for kernel, _ in chosen:
        wp.load_module(kernel.module, device="cpu")
    with wp.ScopedCapture(device="cpu", force_module_load=False) as scope:
        for kernel, (shape, arguments) in chosen * REPEATS:
            wp.launch(kernel, dim=shape, inputs=arguments)
    return scope.graph, REPEATS, chosen


@cache
def capture_case(name: str, folder: str) -> tuple[Any, int, object]:
    """The same for all the launches of a case."""
    case = load_cases("warp_physics_cases" if name.startswith("mjw_") else "warp_field_cases").CASES[name]()
    trace, outputs = load_file(Path(folder) / "trace.safetensors"), case.allocate()
    inputs = [wp.array(trace[f"{case.node}/{port}"][0], dtype=dtype) for port, dtype in case.inputs.items()]
    case.launch(*inputs, **outputs)
    start = time.perf_counter()
    case.launch(*inputs, **outputs)
    repeats = 1 + int(5e-3 / (time.perf_counter() - start))
    with wp.ScopedCapture(device="cpu", force_module_load=False) as scope:
        for _ in range(repeats):
            case.launch(*inputs, **outputs)
    return scope.graph, repeats, (case, inputs, outputs)


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    wp.config.log_level = wp.LOG_WARNING
    wp.set_device("cpu")
    for request in sys.stdin:
        name, rest = request.rstrip("\n").split(" ", 1)
        graph, repeats, _ = capture(name, *rest.split()) if name.startswith("warp_") else capture_case(name, rest)
        seconds = []
        for _turn in range(3):
            start = time.perf_counter()
            wp.capture_launch(graph)
            seconds.append(time.perf_counter() - start)
        print(seconds[-1] / repeats * 1e6, file=answers, flush=True)


if __name__ == "__main__":
    main()
