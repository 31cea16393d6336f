"""The ways to build from source without a checkout."""

import os
import shutil
from pathlib import Path

import pytest
from support import CONSUMER, ROOT, TARGET, cmake, run

# Every copy of the source is compiled afresh, so these builds are unoptimised, and share only their dependencies.
BUILDS = TARGET / "sdk-sources"
PIPELINE = ROOT / "examples-c/hil_mujoco/cart_pole"


@pytest.fixture
def cargo(tmp_path_factory):
    # Cargo would otherwise take another copy's build for this one's.
    run("cargo", "clean", "--package=spinal", "--target-dir", BUILDS, cwd=ROOT)
    script = tmp_path_factory.mktemp("cargo") / "cargo"
    settings = ['profile.dev.package."*".opt-level=0', "profile.dev.debug=false"]
    options = " ".join(f"--config '{setting}'" for setting in settings)
    # An install from git does not read the checkout's flags, and with other flags would share nothing.
    script.write_text(f'#!/bin/sh\nRUSTFLAGS= CARGO_INCREMENTAL=0 exec cargo "$@" {options}\n')
    script.chmod(0o755)
    return script


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository of the working tree as it is now."""
    folder = tmp_path_factory.mktemp("git") / "spinal-under-test"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "--initial-branch=main", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--message=test", cwd=folder)
    yield folder.as_uri()
    for clone in Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")).glob(f"git/*/{folder.name}-*"):
        shutil.rmtree(clone)


def assert_installs(cargo, root, *source):
    run(cargo, "install", *source, "--locked", "--debug", "--target-dir", BUILDS, "--root", root, cwd=root)
    run(root / "bin/spinal", "verify", PIPELINE)


def test_fetch_content(cargo, git_url, tmp_path):
    project = shutil.copytree(CONSUMER, tmp_path / "project")
    options = {"SPINAL_CARGO": cargo, "SPINAL_CARGO_PROFILE": "dev", "SPINAL_CARGO_TARGET_DIR": BUILDS}
    build = cmake(project, tmp_path / "build", LANGUAGE="CXX", GIT_URL=git_url, **options)
    for program in ["with_shared", "with_static"]:
        assert run(build / program, PIPELINE) == "ok\n"


def test_cargo_install_from_git(cargo, git_url, tmp_path):
    assert_installs(cargo, tmp_path, "--git", git_url, "spinal")


def test_the_crate(cargo, tmp_path):
    run("cargo", "package", "--locked", "--allow-dirty", "--no-verify", "--target-dir", tmp_path, cwd=ROOT)
    [crate] = tmp_path.glob("package/spinal-*.crate")
    assert crate.stat().st_size < 2_000_000
    run("tar", "-xf", crate, cwd=tmp_path)
    source = tmp_path / crate.stem
    assert not (source / "tests").exists()
    assert_installs(cargo, tmp_path, "--path", source)

    # It holds the CMake package too. Configuring finds any file that is missing from the build.
    run("cmake", "-S", source, "-B", tmp_path / "build")
    packages = ["ros2/package.xml", "ros2_control/package.xml"]
    for name in ["include/spinal.h", "include/spinal.hpp", "cmake/prelink.cmake", "LICENSE", *packages]:
        assert (source / name).is_file()
