"""Building and installing the wheel, and what the tests of the Python package share."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run

DATA = ROOT / "tests/data"
# tests/data/probe/make.py says what these compute.
PLAIN, DOUBLED, RELAY = (DATA / "probe" / name for name in ["plain", "doubled", "relay"])
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
# The start of a script that has a process of its own.
PRELUDE = f"""
    import ctypes, os, signal, sys, threading, time
    import numpy as np
    import spinal

    def probe():
        instance = spinal.Instance(spinal.Pipeline({str(PLAIN)!r}))
        instance.run({{"position": [1, 2, 3], "gain": 1, "index": 0}})
        return instance
"""


def build_wheel(folder):
    """With the dev profile, it shares the library that `cargo test --workspace` has built."""
    profile = "--config-settings=maturin.build-args=--profile=dev --strip"
    run(*PIP, "wheel", "--no-deps", "--no-index", "--no-build-isolation", profile, "--wheel-dir", folder, ROOT)
    [wheel] = folder.iterdir()
    return wheel


def site_packages(environment):
    [folder] = environment.glob("lib/python3*/site-packages")
    return folder


def install_wheel(wheel, environment):
    """With no index, pip fails if the wheel needs anything but the NumPy that is linked in."""
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (site_packages(environment) / part.name).symlink_to(part)
    run(*PIP, "--python", environment / "bin/python", "install", "--no-index", wheel)
    return environment


def start_script(environment, source, *arguments, **options):
    """Starts some Python in that environment, which sees neither the checkout nor the tests' packages."""
    command = [environment / "bin/python", "-I", "-c", textwrap.dedent(source), *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )


def finish(process):
    """What a process prints to each stream. It must end well, and the limit only turns a hang into a failure."""
    try:
        printed, complaints = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, printed + complaints
    return printed, complaints


def probe(spinal, path=PLAIN, **options):
    """An instance with a gain of 1 and an index of 0."""
    instance = spinal.Instance(spinal.Pipeline(path, **options))
    instance.write("gain", 1)
    instance.write("index", 0)
    return instance


def flat(array):
    return np.ravel(array).tolist()


@contextmanager
def refused(status, words=""):
    with pytest.raises(sys.modules["spinal"].Error) as caught:
        yield caught
    assert caught.value.status.name == status and words in str(caught.value)
