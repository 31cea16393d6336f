"""CUDA tensors and streams from Python, on the simulated driver."""

import pytest
from support import ROOT, TARGET, run
from wheels import PLAIN


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    # This finds all that `scripts/test` has built up to date.
    run("cargo", "test", "--locked", "--workspace", "--test=cuda", "--no-run", cwd=ROOT)
    folder = tmp_path_factory.mktemp("driver")
    for name in ["libcuda.so", "libcuda.so.1"]:
        (folder / name).symlink_to(TARGET / "debug/deps/libsimulated_cuda.so")
    return folder


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_ticks_are_ordered_with_the_callers_streams(device, environment, driver):
    script, variables = ROOT / "tests/sdk/simulated_tensors.py", {"LD_LIBRARY_PATH": driver, "SIMULATED_CUDA_SEED": 0}
    assert run(environment / "bin/python", "-I", script, PLAIN, device, env=variables, timeout=600) == "ordered\n"
