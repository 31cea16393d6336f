"""A cross-build with the oldest supported Rust, run under qemu."""

import json
import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import (
    CONSUMER,
    ROOT,
    TARGET,
    attempt,
    cart_pole,
    check_libraries,
    cmake,
    corpus,
    install_and_move,
    run,
    skip,
)

TOOLCHAIN = ROOT / "cmake/aarch64.cmake"
# A processor with nothing beyond Armv8.0.
QEMU = ["qemu-aarch64", "-cpu", "cortex-a57", "-L", "/usr/aarch64-linux-gnu"]

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the cross-build is made on x86-64")


@pytest.fixture(scope="module")
def arm(request, tmp_path_factory):
    rust = TARGET / "rust-msrv/bin"
    if not (rust / "cargo").exists():
        skip("there is no Rust for aarch64; install micromamba, and run scripts/setup --all")
    folder = tmp_path_factory.mktemp("aarch64")
    options = {"SPINAL_CARGO": rust / "cargo", "SPINAL_CARGO_TARGET_DIR": TARGET / "aarch64/cargo"}
    environment = {"RUSTC": rust / "rustc"}
    # Each build spends minutes on one core, so the native one is made meanwhile.
    with ThreadPoolExecutor() as pool:
        build = pool.submit(cmake, ROOT, folder / "build", env=environment, CMAKE_TOOLCHAIN_FILE=TOOLCHAIN, **options)
        request.getfixturevalue("build")
    return install_and_move(build.result(), folder)


def test_the_libraries_are_small_and_export_only_the_abi(arm):
    check_libraries(arm, nm="aarch64-linux-gnu-nm")


def test_a_c_program_runs(arm, tmp_path):
    project = shutil.copytree(CONSUMER, tmp_path / "project")
    build = cmake(project, tmp_path / "build", LANGUAGE="C", CMAKE_TOOLCHAIN_FILE=TOOLCHAIN, CMAKE_PREFIX_PATH=arm)
    for program in ["with_shared", "with_static"]:
        assert run(*QEMU, build / program, cart_pole(arm)) == "ok\n"


def test_networks_use_neon(arm):
    assert json.loads(run(*QEMU, arm / "bin/spinal", "inspect", "--json", cart_pole(arm)))["simd"] == "NEON"


@pytest.mark.parametrize("part", ["data", "bundles", "policies"])
def test_pipelines_verify(arm, prefix, part):
    parent = ROOT / "tests/data" if part == "data" else corpus() / part
    folders = sorted(trace.parent for trace in parent.glob("*/trace.safetensors"))

    def verify(folder):
        arguments = ["verify", "--engine=native", folder]
        return attempt(*QEMU, arm / "bin/spinal", *arguments), attempt(prefix / "bin/spinal", *arguments)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = dict(zip(folders, pool.map(verify, folders), strict=True))
    # What x86-64 refuses to load, such as TorchScript, must be refused in the same words. All else must match.
    refused = {folder: native.stderr for folder, (_, native) in results.items() if native.returncode == 2}
    failed = {folder: result.stderr for folder, (result, _) in results.items() if result.returncode != 0}
    assert failed == refused
    assert len(refused) < len(folders) / 4
