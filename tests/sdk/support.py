"""What the tests of the installed product share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / "target"
CONSUMER = ROOT / "tests/sdk/consumer"
WARNINGS = "-Wall -Wextra -Wpedantic -Werror"
# The rig's exit codes.
FELL, USAGE, FAULT = 1, 2, 3


def skip(reason):
    """CI has everything, so there a skip is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def corpus():
    path = Path(os.environ.get("SPINAL_CORPUS", ROOT / "../shared/corpus")).resolve()
    return path if path.is_dir() else skip("there is no corpus; set SPINAL_CORPUS")


def attempt(*command, env=None, **options):
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    return subprocess.run(
        list(map(str, command)), env=environment, check=False, capture_output=True, text=True, **options
    )


def run(*command, **options):
    """Runs a command that must succeed, and returns what it printed."""
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{result.args}\n{result.stdout}{result.stderr}"
    return result.stdout


def cmake(source, build, *, env=None, **variables):
    """Configures and builds a project."""
    run("cmake", "-S", source, "-B", build, *(f"-D{name}={value}" for name, value in variables.items()), env=env)
    run("cmake", "--build", build, "--parallel", os.cpu_count(), env=env)
    return build


def install_and_move(build, folder):
    run("cmake", "--install", build, "--strip", "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved")


def cart_pole(prefix):
    return prefix / "share/spinal/examples-c/hil_mujoco/cart_pole"


def build_rig(source, prefix, folder, flags=""):
    """Returns a function that runs the rig, checks its exit code, and returns its report."""
    options = {"CMAKE_PREFIX_PATH": prefix, "Python3_EXECUTABLE": sys.executable}
    build = cmake(source, folder, CMAKE_C_FLAGS=f"{WARNINGS} {flags}", **options)

    def simulate(*arguments, exits=0):
        result = attempt(build / "hil_mujoco", *arguments, timeout=300)
        assert result.returncode == exits, result.stdout + result.stderr
        return dict(line.split(": ") for line in result.stdout.splitlines()) | {"log": result.stderr}

    return simulate


def pkg_config(prefix, name):
    return run("pkg-config", "--cflags", "--libs", name, env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}).split()


def dynamic_entries(file, tag):
    lines = run("readelf", "--dynamic", file).splitlines()
    return {line.split("[")[1].rstrip("]") for line in lines if f"({tag})" in line}


def check_libraries(prefix, nm="nm"):
    """The promises about size, dependencies and symbols."""
    shared = prefix / "lib/libspinal.so"
    assert shared.stat().st_size < 12_000_000
    assert dynamic_entries(shared, "SONAME") == {"libspinal.so.0"}
    needed = {name.split(".")[0] for name in dynamic_entries(shared, "NEEDED") if not name.startswith("ld-linux")}
    assert needed <= {"libc", "libm", "libdl", "libpthread", "librt", "libutil", "libgcc_s"}

    def defined(*arguments):
        lines = run(nm, "--defined-only", "--extern-only", *arguments).splitlines()
        return {words[2] for words in map(str.split, lines) if len(words) == 3}

    header = run("cc", "-E", "-P", prefix / "include/spinal.h")
    declared = set(re.findall(r"\b(spinal_\w+)\(", header))
    assert defined(prefix / "lib/libspinal.a") == declared
    assert defined("--dynamic", shared) - {"RegisterCustomOps"} == declared
