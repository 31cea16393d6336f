"""The ROS 2 node with a robot's file: modes, faults and feeds."""

import math

import yaml
from onnx import helper
from ros_network import ERROR, OK, WARN
from ros_pipelines import image, port, relay, write, yaml_file
from support import ROOT, run

pytest_plugins = ["ros_fixtures"]

ROBOT = ROOT / "tests/data/robot.yaml"
FILE = yaml.safe_load(ROBOT.read_text())
POSITIONS = {"name": FILE["joints"], "position": [0.25] * 12}
TWO_JOINTS = {"name": ["knee", "hip"], "position": [0.0, 0.0]}
UPRIGHT, FALLEN = {"orientation": {"w": 1.0}}, {"orientation": {"x": math.sqrt(0.5), "w": math.sqrt(0.5)}}
OUTPUTS = {"joint_targets": "JointState", "joint_gains": "JointState", "spinal/outputs/mode": "Float32MultiArray"}


def expect_gains(network, kp, kd, joints=12):
    network.expect("joint_gains", position=[kp] * joints, velocity=[kd] * joints)


def expect_damping_from(network, report, joints=12):
    """A hitch gives damping too, so this looks at many messages, all from after a report's time."""
    since = tuple(report["header"]["stamp"].values())
    for _ in range(10):
        gains = network.receive("joint_gains", lambda gains: tuple(gains["header"]["stamp"].values()) > since)
        assert (gains["position"], gains["velocity"]) == ([0] * joints, [2] * joints)


def test_a_robot_stands_walks_falls_and_recovers(network, prefix, tmp_path):
    network.start_node(None, robot=ROBOT, record=tmp_path / "run.mcap", black_box=600.0, max_total_mib=100)
    network.start_peer(**OUTPUTS)
    assert network.health("waiting for", "/joint_states")["level"] == WARN

    # Damping needs no velocities, no gyroscope and no command, though they share topics with what it does need.
    network.publish("joint_states", "JointState", POSITIONS)
    network.publish("imu", "Imu", UPRIGHT | {"angular_velocity_covariance": [-1.0] + [0.0] * 8})
    assert network.health("running", mode="damp", missing="/cmd_vel")["level"] == OK
    expect_gains(network, 0, 2)
    network.ask_for("fly", "there is no mode 'fly'; ask for one of damp, stand, walk")
    network.ask_for("walk", "mode 'walk' cannot follow 'damp'")
    network.ask_for("stand")
    network.expect("joint_targets", position=FILE["modes"]["stand"]["pose"])
    expect_gains(network, 40, 4)

    network.ask_for("walk", "needs input 'joint_vel'")
    network.publish("joint_states", "JointState", POSITIONS | {"velocity": [0.0] * 12})
    network.publish("imu", "Imu", UPRIGHT)
    network.publish("cmd_vel", "Twist", {})
    network.ask_for("walk")
    expect_gains(network, 25, 0.5)
    network.expect("spinal/outputs/mode", data=[0, 0, 1])

    network.publish("imu", "Imu", FALLEN)
    assert network.health("fault: too much tilt in input 'base_rotation' on /imu", mode="damp")["level"] == ERROR
    expect_damping_from(network, network.receive("diagnostics"))
    network.ask_for("stand", "a fault stands")
    network.publish("imu", "Imu", UPRIGHT)
    network.request("clear", "running")
    network.health("running", mode="damp")
    network.ask_for("stand")
    network.request("trip", "fault: tripped")
    expect_damping_from(network, network.receive("diagnostics"))
    network.stop_node()
    run(prefix / "bin/spinal", "verify", ROBOT, "--trace", tmp_path / "run.mcap")


def test_a_robot_that_starts_on_its_side_is_damped(network):
    network.start_node(None, robot=ROBOT)
    network.start_peer(**OUTPUTS)
    network.publish("joint_states", "JointState", POSITIONS)
    network.publish("imu", "Imu", FALLEN)
    network.health("too much tilt", mode="damp")
    expect_damping_from(network, network.receive("diagnostics"))
    assert network.messages["joint_targets"].empty()


def seeing_robot(folder, **feed):
    """In mode `follow`, its two targets are the two pixels that its feed sees. The feed reads the joints too."""
    joints = port([1, 2], "state/joint/position", "hip knee")
    relay(folder / "eyes", depth=port([1, 2], "image"), joint_pos=joints)
    inputs, outputs = {"seen_depth": port([1, 2])}, {"targets": joints | {"kind": "target/joint/position"}}
    write(folder / "follow", inputs, outputs, [helper.make_node("Identity", ["seen_depth"], ["targets"])])
    modes = {"damp": {"damping": 2}, "follow": {"policy": "follow", "kp": 30, "kd": 1}}
    feeds = {"eyes": {"pipeline": "eyes", "max_age": 2} | feed}
    keys = {"joints": ["hip", "knee"], "start": "damp", "on_fault": "damp", "rate": 50}
    return yaml_file(folder / "robot.yaml", modes=modes, feeds=feeds, **keys)


def show(network, millimetres):
    network.publish("spinal/images/depth", "Image", millimetres and image([millimetres], "16UC1", "<u2"))


def test_a_camera_is_needed_only_by_its_mode(network, tmp_path):
    guards = {"inputs": {"depth": {"highest": 10, "action": "latch"}}}
    network.start_node(None, robot=seeing_robot(tmp_path, guards=guards))
    network.start_peer(**OUTPUTS)
    network.publish("joint_states", "JointState", TWO_JOINTS)
    assert network.health("running", mode="damp", missing="/spinal/images/depth")["level"] == OK
    expect_gains(network, 0, 2, joints=2)
    assert "inputs.eyes_joint_pos.topic: /joint_states" in network.log() and "inputs.seen_depth" not in network.log()
    network.ask_for("follow", "which has no value")

    show(network, [500, 1500])
    network.ask_for("follow")
    network.expect("joint_targets", position=[0.5, 1.5])
    show(network, None)
    network.health("fault: stale input 'eyes/", "from a feed", mode="damp")
    expect_damping_from(network, network.receive("diagnostics"), joints=2)
    network.request("clear", "running")
    network.ask_for("follow", "which is too old")

    # The camera's return is enough: its silence left no fault in the feed.
    show(network, [250, 750])
    network.ask_for("follow")
    network.expect("joint_targets", position=[0.25, 0.75])

    network.ask_for("damp")
    show(network, [250, 20_000])
    report = network.health("running; fault in a feed: limit broken by input 'eyes/depth' on /spinal/images/depth")
    assert report["level"] == WARN
    network.stop_node()


def test_parameters_reach_a_feeds_inputs(network, tmp_path):
    inputs = {"depth": {"topic": "camera", "field": "image", "scale": 2, "max_age": 2.0}}
    network.start_node(None, robot=seeing_robot(tmp_path, max_age=0), inputs=inputs)
    network.start_peer(**OUTPUTS)
    network.publish("joint_states", "JointState", TWO_JOINTS)
    network.publish("camera", "Image", image([[0.5, 1]], "32FC1", "<f4"))
    network.ask_for("follow")
    network.expect("joint_targets", position=[1, 2])
    network.publish("camera", "Image", None)
    network.health("fault in a feed: stale input 'eyes/depth' on /camera")


def test_a_robot_with_a_feed_takes_other_guards_on_a_simulators_clock(network, tmp_path):
    guards = yaml_file(tmp_path / "guards.yaml", guards={"outputs": {"joint_targets": {"highest": {"knee": 1}}}})
    network.start_node(None, robot=seeing_robot(tmp_path), guards=guards, use_sim_time=True)
    network.start_peer(**OUTPUTS)
    network.publish("joint_states", "JointState", TWO_JOINTS | {"velocity": [0.0, 0.0]})
    network.send_array("depth", [2, 3])
    network.health("first good tick")
    network.publish("spinal/mode", "String", {"data": "follow"})
    assert any(network.tick_at(milliseconds)["position"] == [2, 1] for milliseconds in range(0, 100_000, 100))
