"""The wheel: what it holds, its command, its types, and the examples."""

import json
import re
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import ROOT, attempt, corpus, run
from wheels import DATA, finish, site_packages, start_script

REPLAY = """
    import importlib.util, sys
    import numpy as np
    from spinal import InferenceManager

    assert not importlib.util.find_spec("torch") and not importlib.util.find_spec("yaml")
    for description, given, got in zip(*[iter(sys.argv[1:])] * 3):
        manager, trace = InferenceManager(description), dict(np.load(given))
        count = len(trace[manager.outputs[0]])
        ticks = [manager.run_policy({name: trace[name][tick] for name in manager.inputs}) for tick in range(count)]
        np.savez(got, **{name: np.stack([tick[name] for tick in ticks]) for name in manager.outputs})
"""


def test_one_wheel_serves_every_python_and_needs_only_numpy(wheel, spinal):
    version = re.search(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]
    assert wheel.name.startswith(f"spinal-{version}-cp310-abi3-") and spinal.__version__ == version
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(f"spinal-{version}.dist-info/METADATA").decode()
        assert {"spinal/py.typed", "spinal/_native.pyi"} <= set(archive.namelist())
    assert re.findall(r"^Requires-Dist: (\w+)", metadata, re.MULTILINE) == ["numpy"]


@pytest.mark.parametrize("source", ["repository", "corpus"])
def test_the_inference_manager_reproduces_every_bundles_trace(source, environment, tmp_path):
    folder = DATA if source == "repository" else corpus() / "bundles"
    descriptions = [next(trace.parent.glob("*.yaml")) for trace in sorted(folder.glob("*/trace.safetensors"))]
    assert len(descriptions) >= 13
    traces = [load_file(description.with_name("trace.safetensors")) for description in descriptions]
    arguments = []
    for index, (description, trace) in enumerate(zip(descriptions, traces)):
        np.savez(tmp_path / f"given{index}", **trace)
        arguments += [description, tmp_path / f"given{index}.npz", tmp_path / f"got{index}.npz"]
    finish(start_script(environment, REPLAY, *arguments))

    for index, (description, trace) in enumerate(zip(descriptions, traces)):
        for name, got in np.load(tmp_path / f"got{index}.npz").items():
            want = trace[name]
            assert (got.dtype, got.shape) == (want.dtype, want.shape), (description, name)
            bound = {"float16": 2e-3, "float32": 1e-4, "float64": 1e-4}.get(got.dtype.name, 0)
            np.testing.assert_allclose(got, want, rtol=bound, atol=bound, err_msg=f"{description}: {name}")


def test_the_command_is_the_real_one(environment):
    command = environment / "bin/spinal"
    assert command.read_bytes().startswith(b"\x7fELF")
    assert json.loads(run(command, "verify", DATA / "tiny", "--json"))["passed"]
    cold = json.loads(run(command, "bench", DATA / "tiny", "--cold", "--runs=3", "--json"))
    assert cold["runs"] == 3 and cold["phases"][0]["name"] == "process start"
    assert attempt(command, "verify", environment / "absent").returncode == 2


def test_ctrl_c_ends_a_run_with_its_report(environment, tmp_path):
    recording = tmp_path / "run.mcap"
    command = [environment / "bin/spinal", "run", DATA / "tiny", "--rate=100", "--seconds=9999", "--json"]
    process = subprocess.Popen(
        [*command, "--record", recording], text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    # The loop's thread starts after the handler is in place.
    while process.poll() is None and "spinal-loop" not in run(
        "sh", "-c", f"cat /proc/{process.pid}/task/*/comm || true"
    ):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert "ticks" in json.loads(finish(process)[0]) and recording.stat().st_size > 0


def test_the_stubs_match_the_module(environment, tmp_path):
    (tmp_path / "spinal").symlink_to(site_packages(environment) / "spinal")
    run(sys.executable, "-m", "mypy.stubtest", "spinal", cwd=tmp_path)


def test_everything_public_has_a_docstring(spinal):
    for name in set(spinal.__all__) - {"__version__"}:
        public = getattr(spinal, name)
        members = [value for key, value in getattr(public, "__dict__", {}).items() if not key.startswith("_")]
        for item in [public, *members]:
            assert item.__doc__, (name, item)


def test_statuses_and_causes_are_those_of_the_header(spinal):
    header = (ROOT / "include/spinal.h").read_text()
    defined = {name: int(number) for name, number in re.findall(r"#define SPINAL_(\w+) (\d+)\n", header)}
    names = list(defined)
    statuses = names[names.index("OK") : names.index("LOG_ERROR")]
    assert {status.name: status for status in spinal.Status} == {name: defined[name] for name in statuses}
    causes = {name: number for name, number in defined.items() if name.startswith("CAUSE_") and number}
    # C calls an unbound input a failed tick.
    assert {f"CAUSE_{cause.name}": cause for cause in spinal.Cause} == causes | {"CAUSE_UNBOUND_INPUT": 11}


def test_the_manuals_code_runs(environment, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    run(environment / "bin/python", "-I", "-c", "\n".join(blocks), cwd=tmp_path)
    assert (tmp_path / "trace.safetensors").exists()


def example(environment, name, *arguments, **variables):
    variables["PYTHONPATH"] = site_packages(environment)
    return run(sys.executable, ROOT / "examples-python" / name, *arguments, env=variables, cwd=environment)


def test_the_g1_walks_in_under_40_lines(environment):
    assert len((ROOT / "examples-python/walk_g1.py").read_text().splitlines()) < 40
    scene = corpus() / "scenes/g1/scene_mjx_feetonly_flat_terrain.xml"
    printed = example(environment, "walk_g1.py", corpus() / "deployments/unitree-rl-lab-g1", scene)
    distance, lowest = map(float, re.findall(r": (\S+) m", printed))
    assert distance > 3.5 and lowest > 0.7


def test_warp_arrays_are_bound(environment, tmp_path):
    # Warp needs far more of a driver than the simulated one has, so this runs on what the machine has.
    printed = example(environment, "warp_dlpack.py", DATA / "warp_robot", WARP_CACHE_PATH=tmp_path)
    assert "cpu: match" in printed and ("cuda: match" in printed or "cuda: SKIPPED" in printed)
