"""The ROS 2 node with one pipeline, against an rclpy process."""

import ctypes
import math
import random
import shutil

import numpy as np
import pytest
from ros_network import ERROR, OK, PATIENCE, WARN, seconds
from safetensors.numpy import load_file
from support import ROOT, cart_pole

pytest_plugins = ["ros_fixtures"]

QUADRUPED, TINY = ROOT / "tests/data/quadruped", ROOT / "tests/data/tiny"
ROBOT = ROOT / "tests/data/robot.yaml"
JOINTS = [f"{leg}_{part}" for leg in ["FL", "FR", "RL", "RR"] for part in ["hip", "thigh", "calf"]]


def c_api_ticks(prefix, path, inputs, output, size, count):
    """An output at each tick, as spinal_instance_step gives it for constant inputs in the ports' own order."""

    class Tensor(ctypes.Structure):
        _fields_ = [("words", ctypes.c_uint64 * 6)]

    library = ctypes.CDLL(prefix / "lib/libspinal.so")
    library.spinal_tensor.restype = Tensor
    pipeline, instance, index = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()

    def call(name, *arguments):
        assert getattr(library, f"spinal_{name}")(*arguments) == 0, name

    def bind(side, name, values):
        float32, shape = 12, ctypes.c_int64(values.size)
        tensor = library.spinal_tensor(ctypes.c_void_p(values.ctypes.data), float32, 1, ctypes.byref(shape))
        call(f"pipeline_find_{side}", pipeline, name.encode(), ctypes.byref(index))
        call(f"instance_bind_{side}", instance, 0, index, ctypes.byref(tensor), None)

    call("pipeline_load", bytes(path), None, ctypes.byref(pipeline))
    call("instance_create", pipeline, ctypes.byref(instance))
    inputs, result, rows = {name: np.float32(values) for name, values in inputs.items()}, np.zeros(size, "f"), []
    for name, values in inputs.items():
        bind("input", name, values)
    bind("output", output, result)
    for _ in range(count):
        call("instance_step", instance)
        rows.append(result.tolist())
    return rows


def by_name(message, column):
    values = dict(zip(message["name"], message[column], strict=True))
    return [values[joint] for joint in JOINTS]


def test_the_quadruped_gets_the_c_apis_targets_and_faults_on_silence(network, prefix):
    trace = load_file(QUADRUPED / "trace.safetensors")
    inputs = {name.split("/")[1]: ticks[0, 0].tolist() for name, ticks in trace.items() if name.startswith("observe/")}
    expected = c_api_ticks(prefix, QUADRUPED, inputs, "joint_targets", 12, 5000)
    rows = [*zip(JOINTS, inputs["joint_pos"], inputs["joint_vel"], strict=True), ("tail", math.nan, math.nan)]
    random.Random(1).shuffle(rows)
    joint_state = dict(zip(["name", "position", "velocity"], zip(*rows, strict=True), strict=True))
    imu = {
        "orientation": dict(zip("xyzw", inputs["base_rotation"], strict=True)),
        "angular_velocity": dict(zip("xyz", inputs["base_angular_velocity"], strict=True)),
    }
    x, y, yaw = inputs["velocity_command"]

    network.start_node(QUADRUPED)
    network.start_peer(joint_targets="JointState", joint_gains="JointState")
    assert network.health("waiting", "/joint_states", "/imu", "/cmd_vel")["level"] == WARN
    network.publish("joint_states", "JointState", joint_state)
    network.publish("imu", "Imu", imu)
    network.publish("cmd_vel", "Twist", {"linear": {"x": x, "y": y}, "angular": {"z": yaw}})

    # The state evolves from tick to tick, and a busy machine may publish only some of the ticks.
    ticks = iter(expected)
    for _ in range(25):
        assert by_name(network.receive("joint_targets"), "position") in ticks
    gains = network.receive("joint_gains")
    assert (by_name(gains, "position"), by_name(gains, "velocity")) == ([25] * 12, [0.5] * 12)
    assert network.health("running")["level"] == OK

    network.publish("imu", "Imu", None)
    assert network.health("fault: stale input", "/imu")["level"] == ERROR
    # The fault outlasts its cause, and nothing is published while it stands.
    network.publish("imu", "Imu", imu)
    stamp = network.receive("diagnostics", lambda report: report["status"][0]["level"] == ERROR)["header"]["stamp"]
    network.request("clear", "running")
    times = []
    while not times or times[-1] < seconds(stamp):
        times.append(seconds(network.receive("joint_targets")["header"]["stamp"]))
    assert len(times) < 2 or times[-1] - times[-2] > 0.9
    network.stop_node()


def test_other_ports_are_arrays(network, prefix):
    observation = [0.5, -0.25, 1.0, 2.0]
    network.start_node(TINY, "-r", "/spinal/outputs/action:=/action", rate=100, inputs={"obs": {"topic": "seen"}})
    network.start_peer(action="Float32MultiArray")
    network.publish("seen", "Float32MultiArray", {"data": observation[:3]})
    network.health("/seen", "must have 4 values")
    network.publish("seen", "Float32MultiArray", {"data": observation})
    action = network.receive("action")
    assert [action["data"]] == c_api_ticks(prefix, TINY, {"obs": observation}, "action", 1, 1)
    assert [axis["size"] for axis in action["layout"]["dim"]] == [1, 1]


def test_parameters_give_a_port_a_meaning(network, prefix):
    inputs = {"obs": {"field": "orientation", "names": ["qw", "qx", "qy", "qz"]}}
    network.start_node(TINY, rate=100, inputs=inputs, outputs={"action": {"field": "velocity", "names": ["wheel"]}})
    network.start_peer(joint_targets="JointState")
    imu = {"orientation": {"x": 0.1, "y": 0.2, "z": 0.3, "w": 0.9}}
    network.publish("imu", "Imu", imu | {"orientation_covariance": [-1.0] + [0.0] * 8})
    network.health("does not measure")
    network.publish("imu", "Imu", imu)
    targets = network.receive("joint_targets")
    assert (targets["name"], targets["position"]) == (["wheel"], [])
    assert [targets["velocity"]] == c_api_ticks(prefix, TINY, {"obs": [0.9, 0.1, 0.2, 0.3]}, "action", 1, 1)


def test_joints_from_two_drivers_with_limits_and_safe_values(network, prefix):
    def joint(name, position):
        return {"name": [name], "position": [position], "velocity": [0.0]}

    network.start_node(cart_pole(prefix), outputs={"force": {"highest": 0.5, "safe": -1}})
    network.start_peer(joint_targets="JointState")
    network.publish("cmd_vel", "Twist", {})
    network.publish("joint_states", "JointState", joint("slider", 0.0))
    network.health("hinge position")
    network.publish("joint_states", "JointState", joint("hinge", 0.1), stream=1)
    assert network.receive("joint_targets")["effort"] == [0.5]

    # One driver's messages do not hide the other's silence.
    network.publish("joint_states", "JointState", None, stream=1)
    network.health("stale input", "/joint_states")
    network.receive("joint_targets", lambda targets: targets["effort"] == [-1])


def test_a_simulators_clock_drives_the_loop(network):
    outputs = {"action": {"field": "effort", "names": ["wheel"]}}
    network.start_node(TINY, rate=10, use_sim_time=True, outputs=outputs)
    network.start_peer(joint_targets="JointState")
    network.publish("spinal/inputs/obs", "Float32MultiArray", {"data": [0.0] * 4})
    network.health("first good tick")
    for tenths in range(3):
        stamp = {"sec": 1000, "nanosec": tenths * 100_000_000}
        network.publish("clock", "Clock", {"clock": stamp})
        assert network.receive("joint_targets")["header"]["stamp"] == stamp


def test_names_from_a_bundle_stay_plain(network, tmp_path):
    bundle = shutil.copytree(TINY, tmp_path / "bundle")
    description = (bundle / "tiny.yaml").read_text()
    # The model's ports are matched by their order, so only the description changes.
    hostile = r'"{node} %n\e[2J\n[ERROR] \u202e"'
    description = description.replace("policy:", f"{hostile}:").replace("obs", '"9 ~{ns}..__obs"')
    (bundle / "tiny.yaml").write_text(description)
    network.start_node(bundle, rate=100)
    network.start_peer()
    network.publish("spinal/inputs/port_9_ns_obs", "Float32MultiArray", {"data": [0.0] * 4})
    network.health("running")
    network.publish("spinal/inputs/port_9_ns_obs", "Float32MultiArray", None)
    assert r"%n\x1b[2J\x0a[ERROR]" in network.health("stale input")["message"]
    network.stop_node()
    lines = network.log().split("\n")[:-1]
    assert all(line.isascii() and line.isprintable() and "[spinal]: " in line for line in lines)


@pytest.mark.parametrize(
    ("pipeline", "parameters", "words"),
    [
        ("no-such-folder", {}, "no-such-folder"),
        (TINY, {}, "set the parameter 'rate'"),
        (TINY, {"rate": "fast"}, "'rate' must be a number"),
        (QUADRUPED, {"outputs": {"kp": {"hihgest": 1}}}, "'outputs.kp.hihgest' means nothing"),
        (QUADRUPED, {"outputs": {"kp": {"field": "position"}}}, "collide on /joint_targets"),
        (QUADRUPED, {"inputs": {"joint_pos": {"field": "twist"}}}, "'FL_hip' is not a component"),
        (QUADRUPED, {"inputs": {"joint_pos": {"names": ["one"]}}}, "must have 12 names"),
        (QUADRUPED, {"inputs": {"joint_pos": {"field": "kp"}}}, "must be one of position, velocity, effort, orient"),
        (QUADRUPED, {"rate": 0}, "'rate' must be a number from 0.001"),
        (ROBOT, {"inputs": {"joint_pos": {"field": "image"}}}, "is not one image"),
        (QUADRUPED, {"inputs": {"joint_pos": {"scale": 2}}}, "'inputs.joint_pos.scale' means nothing"),
        (QUADRUPED, {"cpus": [-1]}, "must list CPUs"),
        (QUADRUPED, {"cuda_device": 1000}, "cuda:1000"),
        (QUADRUPED, {"latency": 1.0}, "latency"),
        (QUADRUPED, {"guards": TINY / "tiny.yaml"}, "no `guards` section"),
        (QUADRUPED, {"robot": ROBOT}, "both set; remove one"),
        (None, {}, "name a policy or a robot"),
        (None, {"robot": QUADRUPED}, "is not a robot's file"),
    ],
)
def test_mistakes_stop_the_node_at_the_start(network, pipeline, parameters, words):
    network.start_node(pipeline, **parameters)
    assert network.node.wait(PATIENCE) == 1 and words in network.log()
