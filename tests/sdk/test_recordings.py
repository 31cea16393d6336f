"""Recordings as other programs read them: whole, after a crash, and from the first release."""

import json
import shutil
import subprocess
import time
from collections import defaultdict

import pytest
from mcap.reader import NonSeekingReader, make_reader
from support import ROOT, TARGET, run, skip

QUADRUPED = ROOT / "tests/data/quadruped"


def topics(reader):
    found = defaultdict(list)
    for _, channel, message in reader.iter_messages():
        found[channel.topic].append(json.loads(message.data))
    return found


@pytest.fixture
def read_by_index(tmp_path):
    """Returns a file's topics, once both indexed readers have found every message that is in it."""
    modules = TARGET / "mcap-js/node_modules"
    if not modules.is_dir():
        skip("there is no @mcap/core; run scripts/setup --all")
    project = shutil.copytree(ROOT / "tests/sdk/mcap-js", tmp_path / "mcap-js")
    (project / "node_modules").symlink_to(modules)

    def read(path):
        with path.open("rb") as first, path.open("rb") as second:
            everything = topics(NonSeekingReader(first, validate_crcs=True))
            assert topics(make_reader(second, validate_crcs=True)) == everything
        assert json.loads(run("node", project / "read.js", path)) == everything
        return everything

    return read


def test_a_recording_is_small_and_indexed(prefix, tmp_path, read_by_index):
    path = tmp_path / "run.mcap"
    report = json.loads(run(prefix / "bin/spinal", "run", QUADRUPED, "--rate=500", "--record", path, "--json"))
    found = read_by_index(path)
    assert len(found["/timing"]) == len(found["/outputs/policy/joint_targets"]) == report["ticks"]
    # The head and the summary take 10 KB, however many ticks there are.
    assert path.stat().st_size < 10_000 + 2600 / 4 * report["ticks"]


def test_a_killed_process_leaves_a_file_that_repair_makes_whole(prefix, tmp_path, read_by_index):
    spinal, path = prefix / "bin/spinal", tmp_path / "run.mcap"
    with subprocess.Popen([spinal, "run", QUADRUPED, "--seconds=60", "--record", path]) as process:
        while process.poll() is None and not (path.exists() and path.stat().st_size > 30_000):
            time.sleep(0.05)
        process.kill()
    report = json.loads(run(spinal, "verify", QUADRUPED, "--trace", path, "--json"))
    assert "cut short" in report["notes"][0]
    run(spinal, "repair", path)
    assert len(read_by_index(path)["/timing"]) == report["ticks"]


def test_repair_gives_format_1_an_index(prefix, tmp_path, read_by_index):
    old, new = ROOT / "tests/released/8bcf414/files/quadruped.mcap", tmp_path / "new.mcap"
    run(prefix / "bin/spinal", "repair", old, "--output", new)
    with old.open("rb") as file:
        assert read_by_index(new) == topics(NonSeekingReader(file))
