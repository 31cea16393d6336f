"""The MuJoCo rig, built from the sources that an install holds."""

import re

import pytest
from support import FAULT, FELL, ROOT, USAGE, build_rig, cart_pole, corpus, run


def number(report, name):
    return float(report[name].split()[0])


def g1():
    scene = corpus() / "scenes/g1/scene_mjx_feetonly_flat_terrain.xml"
    return ["--scene", scene, "--pipeline", corpus() / "policies/agile-g1", "--command=0.5,0,0", "--seconds=10"]


@pytest.mark.parametrize("weights", [[], ["--int16"]])
def test_the_g1_walks(rig, weights):
    report = rig(*g1(), *weights)
    assert report["time"] == "10.00 s" and number(report, "distance") > 3 and number(report, "lowest height") > 0.68


def deployment(name):
    return [*g1(), "--pipeline", corpus() / "deployments" / name]


@pytest.mark.parametrize("name", ["unitree-rl-lab-g1", "unitree-mjlab-g1"])
def test_the_g1_walks_from_its_own_config(rig, name):
    report = rig(*deployment(name))
    assert report["time"] == "10.00 s" and number(report, "distance") > 3.5 and number(report, "lowest height") > 0.7
    assert "takes the scene's in order, from 'left_hip_pitch_joint' to 'right_wrist_yaw_joint'" in report["log"]


def test_joint_names_replace_the_scenes_order(rig):
    scene = (corpus() / "scenes/g1/g1_mjx_feetonly.xml").read_text()
    names = re.findall(r'<joint name="(\w+_joint)"', scene)
    walk = deployment("unitree-rl-lab-g1")
    report = rig(*walk, "--joint-names", ",".join(names))
    assert number(report, "distance") > 3.5 and "in order" not in report["log"]
    rig(*walk, "--joint-names", ",".join(reversed(names)), exits=FELL)
    assert "has 2 names" in rig(*walk, "--joint-names=hip,knee", exits=USAGE)["log"]


def test_a_motion_in_a_models_metadata_follows_its_anchor(rig):
    assert number(rig(*deployment("mjlab-g1-spinkick"), "--recipe", "--seconds=4"), "lowest height") > 0.55


def test_the_g1_walks_through_a_pause_and_a_swap(rig):
    report = rig(*g1(), "--pause=3", "--resume=3.1", "--swap=6")
    assert report["ticks"] == "495" and number(report, "distance") > 3 and number(report, "lowest height") > 0.68


def test_the_pole_falls_in_a_pause_that_never_ends(rig):
    assert rig("--command=0.3,0,0", "--pause=0.5", exits=FELL)["ticks"] == "25"


@pytest.mark.parametrize("release", sorted(ROOT.glob("tests/released/*/")), ids=lambda release: release.name)
def test_a_released_rig_runs_with_its_own_header(release, prefix, tmp_path):
    rig = build_rig(release / "examples-c/hil_mujoco", prefix, tmp_path, f"-I{release / 'include'}")
    pipeline = cart_pole(prefix)
    report = rig("--scene", pipeline.with_suffix(".xml"), "--pipeline", pipeline, "--command=0.3,0,0", "--nan=0.05")
    assert number(report, "distance") == pytest.approx(3, abs=0.2)


def test_the_g1_falls_with_60_ms_of_delay(rig):
    assert rig(*g1(), "--delay-ms=60", exits=FELL)["outcome"] == "fell"


def test_the_cart_balances_and_follows_its_command(rig):
    report = rig("--command=0.3,0,0")
    assert number(report, "distance") == pytest.approx(3, abs=0.1) and number(report, "lowest height") > 0.59
    assert (report["ticks"], report["failed ticks"]) == ("500", "0")


def test_the_pole_falls_with_delay(rig):
    assert number(rig("--delay-ms=200", exits=FELL), "time") < 2


def test_nan_skips_ticks_and_never_reaches_the_drives(rig):
    report = rig("--nan=0.1")
    assert 25 < number(report, "failed ticks") < 75 and "NaN" in report["log"] and "MuJoCo" not in report["log"]
    assert rig("--nan=0.1") == report != rig("--nan=0.1", "--seed=1")
    rig("--nan=1", exits=FELL)


def test_short_dropouts_pass_and_a_long_one_trips_the_guard(rig):
    assert "fault" not in rig("--dropouts=0.1")
    report = rig("--dropouts=0.9", exits=FELL)
    assert "fault" in report and "maximum age" in report["log"]
    rig("--dropouts=0.5", "--max-age-ms=10", "--seconds=0.2", exits=FAULT)


def test_real_time_ticks_on_the_loops_own_thread(rig, prefix, tmp_path):
    # A busy machine may keep the loop from its ticks, so the height and the sensors' age are not judged.
    recording = tmp_path / "run.mcap"
    report = rig("--real-time", "--seconds=1", "--base=cart", "--max-age-ms=60000", "--record", recording)
    assert number(report, "ticks") > 0
    run(prefix / "bin/spinal", "verify", cart_pole(prefix), "--trace", recording)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--pipeline", ROOT / "tests/data/quadruped"], "FL_hip"),
        (["--pipeline", ROOT / "tests/data/tiny"], "--rate"),
        (["--pipeline", ROOT / "tests/data/tiny", "--rate=50"], "no sensor for input 'policy/obs'"),
        (["--scene", "no-such.xml"], "no-such.xml"),
        (["--keyframe=sit"], "no keyframe 'sit'"),
        (["--base=\x1b[2J"], r"no body '\x1b[2J'"),
        (["--nan=2"], "from 0 to 1"),
        (["--command=1"], "three numbers"),
        (["--switch=walk"], "such as 3:walk"),
        (["--switch=1:walk"], "no mode 'walk'"),
        (["--push=1:2"], "such as 3:200,0"),
        (["--cross=hinge"], "two joints"),
        (["--cross=hinge,slide"], "no joint 'slide'"),
        (["--fast"], "--help"),
    ],
)
def test_mistakes_are_explained(rig, arguments, words):
    assert words in rig(*arguments, exits=USAGE)["log"]


def g1_robot(folder, start, more=""):
    scene = (corpus() / "scenes/g1/g1_mjx_feetonly.xml").read_text()
    (folder / "g1.yaml").write_text(f"""
joints: {re.findall(r'<joint name="([a-z_]+_joint)"', scene)}
start: {start}
on_fault: damp
modes:
  damp: {{damping: 3}}
  agile: {{policy: {corpus() / "policies/agile-g1"}}}
  mjlab: {{policy: {corpus() / "deployments/unitree-mjlab-g1"}}}
{more}""")
    return [*g1(), "--robot", folder / "g1.yaml"]


def test_the_g1_walks_from_one_policy_to_another_and_back(rig, prefix, tmp_path):
    recording = tmp_path / "run.mcap"
    report = rig(*g1_robot(tmp_path, "agile"), "--switch=3:mjlab", "--switch=7:agile", "--record", recording)
    assert number(report, "distance") > 3 and report["mode"] == "agile" and "switch 3" not in report
    assert "from agile to mjlab at 3.00 s" in report["switch 1"] and "to agile at 7.00 s" in report["switch 2"]
    assert 0 < max(number(report, "switch 1"), number(report, "switch 2")) <= number(report, "steady step")
    run(prefix / "bin/spinal", "verify", tmp_path / "g1.yaml", "--trace", recording)

    abrupt = rig(*g1_robot(tmp_path, "agile", "fade: 0"), "--switch=3:mjlab", "--switch=7:agile")
    assert number(abrupt, "switch 2") > number(abrupt, "steady step")
    assert "no mode 'fly'" in rig(*g1_robot(tmp_path, "agile"), "--switch=3:fly", exits=USAGE)["log"]


def test_a_g1_that_is_pushed_over_ends_in_damping(rig, tmp_path):
    legs = [-0.2, 0, 0, 0.4, -0.2, 0] * 2
    stand = f"  stand: {{pose: {legs + [0] * 17}, kp: 400, kd: 10, seconds: 1}}\nguards: {{max_tilt: 0.7}}"
    robot = [*g1_robot(tmp_path, "stand", stand), "--seconds=4"]
    assert rig(*robot)["mode"] == "stand"
    report = rig(*robot, "--push=2:-400,0", exits=FELL)
    assert (report["mode"], report["cause"]) == ("damp", "tilt") and "from stand to damp at 2." in report["switch 1"]


def test_a_guards_section_serves_one_pipeline(rig, tmp_path):
    (tmp_path / "limits.yaml").write_text("guards: {max_tilt: 0.7, max_input_age: 0, max_command_age: 0}")
    guarded = [*g1(), "--guards", tmp_path / "limits.yaml"]
    assert rig(*guarded, "--push=1:-800,0", "--min-height=0.2", "--seconds=3", exits=FELL)["cause"] == "tilt"
    assert "fault" not in rig(*guarded, "--dropouts=0.9", "--seconds=0.5", "--min-height=0")
