"""The ROS 2 node's parameters and requests, and a file's guards beneath them."""

import math
import os
import re
from pathlib import Path

import pytest
from onnx import helper
from ros_network import ERROR, OK, WARN, is_close, seconds
from ros_pipelines import port, relay, seen_topics, write, yaml_file
from support import ROOT

pytest_plugins = ["ros_fixtures"]

DEPLOYMENTS = ROOT / "tests/data/deployments"
AS_JOINTS = {"field": "position", "names": ["hip", "knee"]}


def start_on_clock(network, output=None, guards=None, **parameters):
    """A relay of [1, -1] to two joints, which ticks every 100 ms of the simulator's clock."""
    pipeline = relay(network.folder / "relay", goal=port([2]))
    file = guards and yaml_file(network.folder / "guards.yaml", guards=guards)
    outputs = {"seen_goal": AS_JOINTS | (output or {})}
    network.start_node(pipeline, use_sim_time=True, outputs=outputs, guards=file, **{"max_age": None} | parameters)
    network.start_peer(joint_targets="JointState")
    network.send_array("goal", [1, -1])
    network.health("first good tick")


@pytest.mark.parametrize(
    ("in_file", "parameters", "is_stale"),
    [
        (None, {}, True),
        (None, {"max_age": 0}, False),
        (10, {}, False),
        (0, {}, False),
        (10, {"max_age": 0.3}, True),
        (0.3, {"inputs": {"goal": {"max_age": 0}}}, False),
        (None, {"max_age": 0.3, "inputs": {"goal": {"max_age": 10}}}, False),
    ],
)
def test_an_age_comes_from_the_parameters_then_the_file_then_the_default(network, in_file, parameters, is_stale):
    start_on_clock(network, guards=None if in_file is None else {"max_input_age": in_file}, **parameters)
    network.tick_at(0)
    network.send_array("goal", None)
    # A last message may cross the first step.
    for milliseconds in [100, 200]:
        network.tick_at(milliseconds)
    if is_stale:
        network.set_clock(1100)
        network.health("fault: stale input 'relay/goal'")
    else:
        assert network.tick_at(1100)["position"] == [1, -1]


@pytest.mark.parametrize(
    ("output", "in_file", "rows"),
    [
        ({"lowest": [0.0, -0.5], "highest": 0.25}, None, [[0.25, -0.5]]),
        ({}, {"lowest": -0.5, "highest": 0.5}, [[0.5, -0.5]]),
        ({"lowest": -0.75, "highest": 0.75}, {"lowest": -0.5, "highest": 0.5}, [[0.75, -0.75]]),
        ({"blend": 0.4, "blend_from": [0.0, 1.0]}, None, [[0.25, 0.5], [0.5, 0], [0.75, -0.5], [1, -1]]),
        ({"max_rate": 2.0, "blend": 0.1, "blend_from": 0}, None, [[0.2, -0.2], [0.4, -0.4]]),
    ],
)
def test_outputs_are_shaped(network, output, in_file, rows):
    start_on_clock(network, output, in_file and {"outputs": {"seen_goal": in_file}})
    for tick, row in enumerate(rows):
        assert is_close(network.tick_at(100 * tick)["position"], row)


def test_latency_delays_the_outputs_and_not_their_stamp(network):
    start_on_clock(network, latency=0.05)
    network.set_clock(1000)
    # The simulator's time reaches the reports.
    network.receive("diagnostics", lambda report: seconds(report["header"]["stamp"]) == 1)
    network.set_clock(1040)
    network.receive("diagnostics", lambda report: seconds(report["header"]["stamp"]) == 1.04)
    assert network.messages["joint_targets"].empty()
    network.set_clock(1060)
    assert seconds(network.receive("joint_targets")["header"]["stamp"]) == 1


def test_health_names_each_fault_of_a_files_guards(network, tmp_path):
    ports = {"turn": port([4], "state/body/rotation", "w x y z"), "goal": port([2]), "scan": port([1])}
    guards = {
        "max_tilt": 1,
        "unit_length": {"limit": 0.1, "action": "latch"},
        "inputs": {"goal": {"lowest": -9, "action": "latch", "non_finite": "latch"}, "scan": {"non_finite": "off"}},
        "outputs": {
            "seen_goal": {"highest": 5, "action": "latch", "safe": -1},
            "seen_scan": {"non_finite": "latch", "safe": 3},
        },
    }
    file, outputs = yaml_file(tmp_path / "guards.yaml", guards=guards), {"seen_scan": {"safe": 4, "lowest": -1}}
    network.start_node(relay(tmp_path / "relay", **ports), guards=file, outputs=outputs)
    network.start_peer(**seen_topics(*ports))

    def send(turn=None, goal=(1, 1), scan=(0,)):
        network.publish("imu", "Imu", {"orientation": turn or {"w": 1.0}})
        network.send_array("goal", goal)
        network.send_array("scan", scan)

    send()
    network.health("running")
    for mistake, words in [
        ({"turn": {"x": 1.0, "w": 0.0}}, "too much tilt in input 'relay/turn' on /imu"),
        ({"turn": {"w": 2.0}}, "not unit length in input 'relay/turn' on /imu"),
        ({"goal": [-10, 0]}, "limit broken by input 'relay/goal' on /spinal/inputs/goal"),
        ({"goal": [math.nan, 0]}, "non-finite input 'relay/goal'"),
        ({"goal": [6, 0]}, "limit broken by output 'relay/seen_goal' on /spinal/outputs/seen_goal"),
        ({"scan": [math.nan]}, "non-finite output 'relay/seen_scan'"),
    ]:
        send(**mistake)
        assert network.health(f"fault: {words}")["level"] == ERROR
        network.expect_seen(goal=[-1, -1], scan=[4])
        send()
        network.request("clear", "running")
    assert "set outputs.seen_scan.lowest and outputs.seen_scan.highest" in network.log()


def test_a_parameter_overrules_a_file_that_allows_nan(network, tmp_path):
    file = yaml_file(tmp_path / "guards.yaml", guards={"inputs": {"scan": {"non_finite": "off"}}})
    inputs, outputs = {"scan": port([1]), "goal": port([1])}, {"out": port([1])}
    pipeline = write(tmp_path / "blind", inputs, outputs, [helper.make_node("Identity", ["goal"], ["out"])])
    network.start_node(pipeline, guards=file, max_age=0, inputs={"scan": {"allow_non_finite": False}})
    network.start_peer()
    network.send_array("goal", [0])
    network.send_array("scan", [0])
    assert network.health("running")["level"] == OK
    network.send_array("scan", [math.nan])
    assert network.health("skipping ticks: SPINAL_NON_FINITE")["level"] == WARN


def test_requests(network):
    network.start_node(ROOT / "tests/data/probe/plain", colour="red")
    network.start_peer(**{"spinal/outputs/total": "Float32MultiArray"})
    for name, values in {"position": [1, 1, 1], "gain": [1], "index": [0]}.items():
        network.send_array(name, values)
    network.receive("spinal/outputs/total", lambda total: total["data"][0] > 0)
    network.request("pause", "paused")
    assert network.health("paused")["values"]["ticks"] == network.health("paused")["values"]["ticks"]
    network.request("resume", "running")

    # The total stops growing, and only a reset takes it back.
    network.send_array("position", [0, 0, 0])
    network.request("trip", "fault: tripped on request")
    while not network.messages["spinal/outputs/total"].empty():
        network.receive("spinal/outputs/total")
    network.request("reset", "running")
    network.expect("spinal/outputs/total", data=[0, 0, 0])
    network.publish("spinal/request", "String", {"data": "dance"})
    network.await_log("'dance' is not pause, resume, reset, clear or trip")
    assert "parameter 'colour' means nothing" in network.log()


def test_the_seed_decides_the_random_numbers(network, tmp_path):
    node = helper.make_node("RandomNormalLike", ["goal"], ["noise"])
    pipeline = write(tmp_path / "noisy", {"goal": port([2])}, {"noise": port([2])}, [node])
    draws = []
    for seed in [1, 2, 1]:
        network.start_node(pipeline, seed=seed, use_sim_time=True, outputs={"noise": AS_JOINTS})
        network.start_peer(joint_targets="JointState")
        network.send_array("goal", [0, 0])
        network.health("first good tick")
        draws.append(network.tick_at(0)["position"])
        network.close()
    assert draws[0] == draws[2] != draws[1]


def test_a_bare_model_gets_its_recipe_and_names(network):
    names = ["a", "b", "c", "d"]
    network.start_node(DEPLOYMENTS / "unitree/exported/policy.onnx", recipe=True, joint_names=names)
    network.start_peer(joint_gains="JointState")
    network.publish("joint_states", "JointState", {"name": names, "position": [0.0] * 4, "velocity": [0.0] * 4})
    network.publish("imu", "Imu", {})
    network.publish("cmd_vel", "Twist", {})
    gains = network.receive("joint_gains")
    assert (gains["name"], gains["position"]) == (names, [10, 20, 30, 40])


def test_real_time_settings_are_applied_or_refused_aloud(network, tmp_path):
    cpu = max(os.sched_getaffinity(0))
    network.start_node(relay(tmp_path / "relay", goal=port([1])), priority=3, cpus=[cpu], lock_memory=True)
    network.start_peer()
    network.send_array("goal", [0])
    network.health("running")
    process = Path("/proc", str(network.node.pid))
    pinned = [int(task.name) for task in process.glob("task/*") if os.sched_getaffinity(int(task.name)) == {cpu}]
    has_priority = any(os.sched_getparam(task).sched_priority == 3 for task in pinned)
    is_locked = not re.search(r"VmLck:\s+0 kB", (process / "status").read_text())
    network.stop_node()
    assert pinned
    assert has_priority or "priority" in network.log()
    assert is_locked or "lock" in network.log()
