"""`spinal compare` on closed loops, where one mistake soon changes every value."""

import json

import pytest
from support import ROOT, attempt, corpus


@pytest.fixture(scope="module", params=["quadruped", "g1"])
def parting(request, rig, prefix, tmp_path_factory):
    """Returns two of a robot's joints, and a function that gives what first differs when the rig makes a mistake."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "g1":
        scene = corpus() / "scenes/g1/scene_mjx_feetonly_flat_terrain.xml"
        pipeline, joints = corpus() / "policies/agile-g1", ["left_knee_joint", "right_knee_joint"]
    else:
        scene = ROOT / "tests/sdk/quadruped.xml"
        pipeline, joints = ROOT / "tests/data/quadruped", ["FL_thigh", "RR_calf"]
    robot = ["--scene", scene, "--pipeline", pipeline, "--command=0.5,0,0", "--seconds=1", "--min-height=0"]
    rig(*robot, "--record", folder / "good.mcap")

    def compare(*mistake):
        rig(*robot, *mistake, "--record", folder / "other.mcap")
        result = attempt(prefix / "bin/spinal", "compare", folder / "good.mcap", folder / "other.mcap", "--json")
        assert result.returncode == bool(mistake), result.stderr
        return json.loads(result.stdout)["differences"]

    return joints, compare


def test_the_same_run_agrees(parting):
    _, compare = parting
    assert compare() == []


def test_two_swapped_joints_are_named_first(parting):
    joints, compare = parting
    first = compare(f"--cross={','.join(joints)}")[:2]
    hints = {difference["element"]: difference["hint"] for difference in first if difference["side"] == "inputs"}
    assert hints == {joints[0]: f"B has A's {joints[1]} here", joints[1]: f"B has A's {joints[0]} here"}


def test_a_quaternion_in_the_wrong_order_is_named_first(parting):
    _, compare = parting
    first = compare("--xyzw")[:2]
    assert all(difference["side"] == "inputs" and "B has A's" in difference["hint"] for difference in first)
    # An upright body has only w, which arrives as z.
    assert {difference["element"].removeprefix("q") for difference in first} == {"w", "z"}
