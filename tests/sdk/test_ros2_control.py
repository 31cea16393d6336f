"""The ros2_control plugin below its shell, built from the sources that an install holds. Times are in milliseconds."""

import json
import math
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from pytest import approx
from safetensors.numpy import load_file
from support import ROOT, WARNINGS, attempt, cart_pole, pkg_config, run

DATA = ROOT / "tests/data"
ROBOT, QUADRUPED = DATA / "robot.yaml", DATA / "quadruped"
JOINTS = [f"{leg}_{part}" for leg in ["FL", "FR", "RL", "RR"] for part in ["hip", "thigh", "calf"]]
STANDING = [0, 0.8, -1.5] * 4
GAINS = ["position", "velocity", "effort", "kp", "kd"]
OK, WARN, ERROR = range(3)


@pytest.fixture(scope="module")
def program(prefix, tmp_path_factory):
    folder, sources = tmp_path_factory.mktemp("ros2_control"), prefix / "share/spinal/ros2_control/src"
    counter = '#include "counting.h"\nlong count_allocator_calls(void) { return allocator_calls; }'
    run("cc", "-I", ROOT / "tests/c", "-c", "-x", "c", "-", "-o", folder / "counter.o", input=counter)
    files = [file for file in sources.glob("*.cpp") if file.name != "plugin.cpp"]
    files += [Path(__file__).with_name("ros2_control_manager.cpp"), folder / "counter.o"]
    flags = [*WARNINGS.split(), "-std=c++17", "-I", sources, f"-Wl,-rpath,{prefix / 'lib'}"]
    run("c++", *files, *flags, *pkg_config(prefix, "spinal"), "-o", folder / "manager")
    return folder / "manager"


def arguments(pipeline, **settings):
    settings = {"pipeline": pipeline, "imu": "imu", "use_sim_time": True} | settings
    return [f"{name}={each}" for name, it in settings.items() for each in (it if isinstance(it, list) else [it])]


class Manager:
    """After each order, its attributes are the program's answer."""

    def __init__(self, process):
        self.process = process
        self.do("look")
        self.set(dict.fromkeys(self.states, 0) | {"imu/orientation.w": 1})

    def do(self, *orders):
        self.log = ""
        for order in orders:
            print(order, file=self.process.stdin, flush=True)
            answer = json.loads(self.process.stdout.readline())
            vars(self).update(answer, log=self.log + answer["log"])
            self.commands = {name: float(value) for name, value in self.commands.items()}
            assert self.allocator_calls == 0, order
            assert all(map(math.isfinite, self.commands.values())), order
        return self

    def set(self, values):
        return self.do("set " + " ".join(f"{name} {value}" for name, value in values.items()))

    def measure(self, quantity, values):
        return self.set({f"{joint}/{quantity}": it for joint, it in zip(JOINTS, values, strict=True)})

    def __getitem__(self, quantity):
        return [self.commands[f"{joint}/{quantity}"] for joint in JOINTS]

    def walk(self):
        assert self.do("mode stand", "update 1100", "mode walk", "update 400").mode == "walk"
        assert self["kp"] == [25] * 12
        return self

    def damps(self, kd):
        positions = [float(self.states[f"{joint}/position"]) for joint in JOINTS]
        return [self[quantity] for quantity in GAINS] == [approx(positions), [0] * 12, [0] * 12, [0] * 12, [kd] * 12]


@pytest.fixture
def start(program):
    processes = []

    def start(pipeline, **settings):
        command = [program, *arguments(pipeline, **settings)]
        processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return Manager(processes[-1])

    yield start
    for process in processes:
        process.communicate(timeout=60)
        assert process.returncode == 0


@pytest.fixture
def robot(start):
    return start(ROBOT, command_interfaces=GAINS).measure("position", [0.1] * 12).do("activate")


def write(path, **content):
    path.write_text(json.dumps(content))
    return path


def echo(folder, *pairs):
    """A pipeline whose outputs repeat its inputs. Each pair has the kind and names of one, and of the other."""
    sides, tensors, nodes, shapes = ([], []), ([], []), [], []
    for index, pair in enumerate(pairs):
        for side, (kind, names, *more) in enumerate(pair):
            name, shape = f"{['in', 'out'][side]}{index}", [names] if isinstance(names, int) else [len(names)]
            labels = {} if isinstance(names, int) else {"element_names": [names]}
            port = {"name": name, "dtype": "float32", "shape": shape, "kind": kind} | labels | dict(*more)
            sides[side].append(port)
            tensors[side].append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, port["shape"]))
        shapes.append(onnx.numpy_helper.from_array(np.int64(port["shape"]), f"shape{index}"))
        nodes.append(onnx.helper.make_node("Reshape", [f"in{index}", f"shape{index}"], [f"out{index}"]))
    graph = onnx.helper.make_graph(nodes, "echo", *tensors, shapes)
    folder.mkdir(exist_ok=True)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)]), folder / "echo.onnx")
    model = {"inputs": sides[0], "outputs": sides[1], "parameters": {"model_path": "echo.onnx", "backend": "onnx"}}
    inputs, outputs = ({"echo": [port["name"] for port in ports]} for ports in sides)
    flow = {"configs": {"frequency": 50}, "data_flow": {}, "feedback_flow": {}, "inputs": inputs, "outputs": outputs}
    return write(folder / "echo.yaml", models={"echo": model}, pipeline=flow)


def efforts(*joints):
    return "target/joint/effort", list(joints)


def test_a_policy_gives_its_trace_through_joints_in_another_order(start):
    trace = {name.split("/")[1]: ticks[:, 0] for name, ticks in load_file(QUADRUPED / "trace.safetensors").items()}
    settings = {"joints": ["tail", *reversed(JOINTS)], "blend": 0}
    gains, effort = start(QUADRUPED, command_interfaces=GAINS, **settings), start(QUADRUPED, **settings)
    assert list(effort.commands) == [f"{joint}/effort" for joint in reversed(JOINTS)]
    for tick in range(5):
        now = {name: ticks[tick].astype(float) for name, ticks in trace.items()}
        for manager in [gains, effort]:
            manager.measure("position", now["joint_pos"]).measure("velocity", now["joint_vel"])
            for field, port in [("orientation", "base_rotation"), ("angular_velocity", "base_angular_velocity")]:
                manager.set({f"imu/{field}.{axis}": it for axis, it in zip("xyzw", now[port], strict=False)})
            x, y, yaw = now["velocity_command"]
            manager.do("look" if tick else "activate", f"command {x} {y} 7 7 7 {yaw}")
            # Each tick falls between the two.
            manager.do("update 10" if tick else "update_in_no_time", "update 10")
        assert gains["position"] == approx(now["joint_targets"], abs=1e-4)
        assert (gains["kp"], gains["kd"], gains["velocity"], gains["effort"]) == (
            [25] * 12,
            [0.5] * 12,
            *[[0] * 12] * 2,
        )
        wanted = 25 * (now["joint_targets"] - now["joint_pos"]) - 0.5 * now["joint_vel"]
        assert effort["effort"] == approx(wanted, abs=3e-3)


def test_modes(robot):
    assert robot.damps(2) and (robot.level, robot.message) == (WARN, "waiting for a good tick")
    assert robot.do("update 50").damps(2) and (robot.level, robot.mode) == (OK, "damp")
    assert "cannot follow 'damp'" in robot.do("mode walk", "update 50").log and robot.mode == "damp"
    assert "no mode 'fly'; choose from damp, stand, walk" in robot.do("mode fly").log
    assert "choose trip or clear" in robot.do("request stop").log
    assert robot.do("mode stand", "update 40")["position"] == approx([0.1] * 12, abs=0.07)
    assert robot.do("update 1000")["position"] == approx(STANDING)
    assert (robot["kp"], robot["kd"], robot.mode) == ([40] * 12, [4] * 12, "stand")
    # With no fault, a clear changes nothing.
    assert robot.walk().do("request clear", "update 50").mode == "walk"


def test_the_effort_follows_the_state_between_ticks(start):
    robot = start(ROBOT, max_effort=30).measure("velocity", [0.5] * 12)
    assert robot.do("activate")["effort"] == [-1] * 12
    robot.measure("position", STANDING).do("mode stand", "update 1105")
    robot.set({"FR_thigh/position": 0.7, "RL_calf/position": 1.5, "RL_hip/position": -2}).do("update 1")
    assert robot["effort"] == approx([-2, -2, -2, -2, 2, -2, 30, -2, -30, -2, -2, -2], abs=1e-4)
    # A joint with no state gets no effort, but one with a velocity can still be damped.
    robot.set({"FL_hip/position": math.nan, "FL_thigh/velocity": math.inf}).do("update 1")
    assert robot["effort"][:3] == approx([0, 0, -2], abs=1e-4)
    assert robot.do("request trip", "update 1")["effort"][:3] == [-1, 0, -1]
    assert robot.do("deactivate")["effort"] == [0] * 12


def test_velocity_and_effort_targets_join_the_sum(start, tmp_path):
    pairs = [(("command/body/velocity", ["lin_x"]), ("target/joint/velocity", ["wheel"]))]
    pairs += [(("state/joint/effort", ["wheel"]), efforts("wheel"))]
    modes = {"damp": {"damping": 1}, "go": {"policy": "echo/echo.yaml", "kp": 0, "kd": 2}}
    echo(tmp_path / "echo", *pairs)
    file = write(tmp_path / "robot.yaml", joints=["wheel"], start="go", on_fault="damp", modes=modes)
    effort, gains = start(file), start(file, command_interfaces=GAINS, kp_name="stiffness")
    for manager in [effort, gains]:
        manager.set({"wheel/velocity": 1, "wheel/effort": 0.25}).do("activate", "command 3 0 0 0 0 0", "update 400")
    assert effort.commands == {"wheel/effort": 2 * (3 - 1) + 0.25}
    assert [gains.commands[f"wheel/{it}"] for it in ["velocity", "effort", "stiffness", "kd"]] == [3, 0.25, 0, 2]
    # Its `start` is a policy, and no number of clears leads there.
    effort.do("request trip clear clear", "update 400", "request clear", "update 400")
    assert (effort.mode, effort.level, effort.commands) == ("damp", OK, {"wheel/effort": -1})


@pytest.mark.parametrize(
    ("orders", "words"),
    [
        (["request trip", "update 1"], "tripped on request"),
        (["set imu/orientation.w 0 imu/orientation.x 1", "update 21"], "tilt"),
        (["set RL_hip/velocity nan", "update 130"], "'RL_hip/velocity' is not finite"),
        (["update_unread 130"], "joint_pos"),
        (["wait 130", "update 1"], "joint_pos"),
        (["compute 400", "update 300", "compute 0"], "the outputs stayed stale"),
        (["deactivate", "wait 5", "activate"], "deactivated"),
        (["request trip", "deactivate", "request clear", "wait 500", "activate"], "tripped on request"),
    ],
)
def test_a_fault_damps_and_nothing_resumes_by_itself(robot, orders, words):
    assert robot.walk().do(*orders).damps(2)
    assert (robot.level, robot.mode) == (ERROR, "damp") and words in robot.message
    robot.set({"imu/orientation.w": 1, "imu/orientation.x": 0, "RL_hip/velocity": 0}).measure("position", [-0.3] * 12)
    assert "a fault stands" in robot.do("mode stand", "update 300").log and robot.damps(2)
    robot.do("request clear")
    for _ in range(50):
        assert robot.do("update 1").damps(2)
    assert (robot.level, robot.mode) == (OK, "damp")
    assert robot.do("mode stand", "update 40")["position"] == approx([-0.3] * 12, abs=0.07)
    robot.walk()


def test_a_fault_that_is_cleared_between_two_updates_drops_the_targets(robot):
    robot.walk().do("update 5", "request trip clear")
    for _ in range(30):
        assert robot.do("update 1").damps(2)
    assert (robot.level, robot.mode) == (OK, "damp")


def test_a_short_gap_in_the_state_holds_the_targets(robot):
    targets = robot.walk()["position"]
    robot.set({"imu/angular_velocity.y": math.nan}).do("update 1", "update 20")
    held = robot["position"]
    assert robot.do("update 15")["position"] == held == approx(targets, abs=0.5) and robot["kp"] == [25] * 12
    assert robot.level == WARN and "'imu/angular_velocity.y' is not finite" in robot.message
    assert (robot.set({"imu/angular_velocity.y": 0}).do("update 25").level, robot.mode) == (OK, "walk")


def test_deactivation_leaves_damping_and_takes_no_requests(robot):
    assert robot.walk().do("deactivate").damps(2) and robot.message == "inactive"
    assert "inactive" in robot.do("mode stand").log and "inactive" in robot.do("request clear").log


def test_one_pipeline_starts_afresh_from_where_the_joints_are(start, tmp_path):
    guards = write(tmp_path / "guards.yaml", guards={"outputs": {"joint_targets": {"max_rate": 2}}})
    used, new = (start(QUADRUPED, command_interfaces=GAINS, guards=guards) for _ in range(2))
    assert used.do("activate").damps(0)
    assert used.do("command 1 0 0 0 0 1", "update 1000", "deactivate").damps(0.5)
    used.measure("position", [2] * 12).do("wait 1000", "activate", "update 99")
    assert used.damps(0.5) and used.level == ERROR
    assert used.do("request clear", "update 1").damps(0.5)
    new.measure("position", [2] * 12).do("activate")
    assert used.do("update 1")["position"] == new.do("update 1")["position"] == approx([2] * 12, abs=0.041)
    assert used.do("update 2000")["position"] == new.do("update 2000")["position"] != approx([2] * 12, abs=0.5)
    assert "only a robot's file has modes" in used.do("mode walk").log


def test_safe_values_hold_a_pipeline_where_its_rest_began(start, tmp_path):
    guards = write(tmp_path / "guards.yaml", guards={"outputs": {"kp": {"safe": 5}, "kd": {"safe": 3}}})
    robot = start(QUADRUPED, command_interfaces=GAINS, guards=guards).do("activate")
    assert (robot["kp"], robot["kd"]) == ([5] * 12, [3] * 12)
    robot.do("update 100").measure("position", [1] * 12).do("request trip", "update 1")
    robot.measure("position", [2] * 12).do("update 100")
    assert (robot["position"], robot["kp"]) == ([1] * 12, [5] * 12)
    assert robot.do("deactivate").measure("position", [3] * 12).do("activate")["position"] == [3] * 12


def test_a_silent_command_is_zero_or_else_the_guards_fault(start, tmp_path):
    pipeline = echo(tmp_path / "echo", (("velocity_command", 3), efforts("a", "b", "c")))
    guards = write(tmp_path / "guards.yaml", guards={"max_command_age": 0.3})
    plain, guarded = start(pipeline), start(pipeline, guards=guards)

    def after(*orders):
        return list(plain.do(*orders).commands.values())

    assert after("command 9 9 9 9 9 9", "activate", "update 50") == [0, 0, 0]
    assert after("command 1 2 3 4 5 6", "update 490") == [1, 2, 6]
    assert after("update 40") == [0, 0, 0] and plain.level == OK
    assert after("command 1 2 3 4 5 6", "command 1 nan 0 0 0 0", "update 40") == [0, 0, 0] and "finite" in plain.log
    assert after("command 1 2 3 4 5 6", "update 40", "deactivate", "activate", "request clear", "update 50") == [0] * 3
    assert plain.level == OK
    assert guarded.do("activate", "update 200", "command 1 2 3 4 5 6", "update 290").level == OK
    assert guarded.do("update 40").level == ERROR and "in0" in guarded.message and not any(guarded.commands.values())


def test_components_go_by_name_to_each_bodys_imu(start, tmp_path):
    torso = {"shape": [1, 3], "element_names": [["torso"], ["z", "x", "y"]]}
    pipeline = echo(
        tmp_path,
        (("state/body/rotation", ["qw", "qz"]), efforts("a", "b")),
        (("state/body/linear_acceleration", 3), efforts("c", "d", "e")),
        (("frame/angular_velocity", 3, torso), efforts("f", "g", "h")),
    )
    names = ["imu/orientation.w", "imu/orientation.z", *(f"imu/linear_acceleration.{axis}" for axis in "xyz")]
    names += [f"chest/angular_velocity.{axis}" for axis in "zxy"]
    manager = start(pipeline, torso_imu="chest").set({name: 1 + i for i, name in enumerate(names)})
    assert list(manager.do("activate", "update 1").commands.values()) == [1, 2, 3, 4, 5, 6, 7, 8]


def test_a_chunk_plays_its_rows(start, tmp_path):
    rows = {"shape": [2, 2], "element_names": ["__temporal_axis__", ["b", "a"]], "temporal_period_ms": 10}
    pipeline = echo(tmp_path, (("state/body/rotation", list("xyzw")), (*efforts("b", "a"), rows)))
    manager = start(pipeline, joints=["a", "b"]).set({f"imu/orientation.{it}": 1 + i for i, it in enumerate("xyzw")})
    assert manager.do("activate", "update 5").commands == {"a/effort": 2, "b/effort": 1}
    assert manager.do("update 10").commands == {"a/effort": 4, "b/effort": 3}
    assert manager.do("request trip", "update 1").commands == {"a/effort": 0, "b/effort": 0}


def test_a_feed_gets_its_own_inputs(start, tmp_path):
    echo(tmp_path / "slow", (("state/body/angular_velocity", ["y"]), ("latent", 1)))
    echo(tmp_path / "fast", (("latent", 1), efforts("a")))
    modes = {"damp": {"damping": 1}, "go": {"policy": "fast/echo.yaml", "kp": 0, "kd": 0, "inputs": {"in0": "s/out0"}}}
    feeds = {"s": {"pipeline": "slow/echo.yaml", "rate": 10}}
    file = write(tmp_path / "robot.yaml", joints=["a"], start="damp", on_fault="damp", modes=modes, feeds=feeds)
    manager = start(file).set({"imu/angular_velocity.y": 4})
    assert manager.do("activate", "update 50", "mode go", "update 400").commands == {"a/effort": 4}


def test_a_joint_with_no_target_is_not_claimed(start, prefix):
    manager = start(cart_pole(prefix)).set({"hinge/position": 0.1}).do("activate", "update 1")
    assert list(manager.commands) == ["slider/effort"] and manager.commands["slider/effort"] > 0


def test_the_loop_ticks_on_its_own_thread(start, tmp_path):
    # No age can run out, however busy the machine is.
    guards = write(tmp_path / "guards.yaml", guards={"max_output_age": 0})
    settings = {"use_sim_time": False, "max_age": 3600, "guards": guards}
    robot, deadline = start(ROBOT, command_interfaces=GAINS, **settings).do("activate"), time.monotonic() + 60
    for mode, kp in [("stand", 40), ("walk", 25)]:
        robot.do(f"mode {mode}")
        while robot.do("update 10")["kp"] != [kp] * 12:
            assert time.monotonic() < deadline, robot.message
            time.sleep(0.005)
    assert robot.do("request trip", "update 1").damps(2)


def test_a_recording_replays(program, prefix, tmp_path):
    state = " ".join(f"{joint}/{quantity} 0" for joint in JOINTS for quantity in ["position", "velocity"])
    imu = " ".join(f"imu/{field}.{axis} 0" for field in ["orientation", "angular_velocity"] for axis in "xyz")
    orders = [f"set {state} {imu} imu/orientation.w 1", "activate", "mode stand", "update 99", "mode walk", "update 99"]
    answers = run(program, *arguments(ROBOT, record=tmp_path / "run.mcap"), input="\n".join(orders))
    assert json.loads(answers.splitlines()[-1])["mode"] == "walk"
    run(prefix / "bin/spinal", "verify", ROBOT, "--trace", tmp_path / "run.mcap")
    run(program, *arguments(ROBOT, record=tmp_path / "no-fault.mcap", black_box=5), input="\n".join(orders))
    assert not (tmp_path / "no-fault.mcap").exists()


POSITIONS, TARGETS = ("state/joint/position", ["a"]), ("target/joint/position", ["a"])
TORSO = {"shape": [1, 1], "element_names": [["torso"], ["x"]]}


@pytest.mark.parametrize(
    ("pipeline", "settings", "words"),
    [
        ("", {}, "set the parameter 'pipeline'"),
        ("no-such-folder", {}, "no-such-folder"),
        (DATA / "tiny", {}, "set the parameter 'rate'"),
        (DATA / "tiny", {"rate": 50}, "list them in the parameter 'joints'"),
        (DATA / "deployments/own", {}, "height', of kind 'none'"),
        (DATA / "deployments/unitree", {"joints": ["a", "b"]}, "has 4 joints with no names"),
        (ROBOT, {"imu": ""}, "'base_rotation' needs an IMU"),
        (ROBOT, {"joints": JOINTS[1:]}, "FL_hip"),
        (ROBOT, {"joints": [*JOINTS, "RR_hip"]}, "repeats 'RR_hip'"),
        (ROBOT, {"command_interfaces": ["position"]}, "effort alone, or have both kp and kd"),
        (ROBOT, {"command_interfaces": ["torque"]}, "has 'torque'"),
        (ROBOT, {"command_interfaces": ["kp", "kd"]}, "has a target for its position"),
        (ROBOT, {"max_effort": [1, 2]}, "one for each of the 12 joints"),
        (ROBOT, {"max_effort": math.nan}, "positive"),
        (ROBOT, {"max_age": -1}, "'max_age' must be from 0"),
        (ROBOT, {"guards": "no-such-file.yaml"}, "no-such-file.yaml"),
        ([(("state/body/linear_velocity", ["x"]), efforts("a"))], {}, "nothing feeds input 'echo/in0'"),
        ([(("command/joint/position", ["a"]), efforts("a"))], {}, "nothing feeds input 'echo/in0'"),
        ([(("state/body/rotation", 4), efforts(*"abcd"))], {}, "order is not guessed"),
        ([(("velocity_command", ["speed"]), efforts("a"))], {}, "speed"),
        ([(("frame/angular_velocity", 1, TORSO), efforts("a"))], {}, "'body_imus.torso'"),
        ([(POSITIONS, TARGETS)], {}, "'a' has a target but no gain"),
        ([(POSITIONS, efforts("a"))] * 2, {}, "'echo/out1' is the second"),
        ([(POSITIONS, ("other", 1))], {}, "no output is a joint's target"),
    ],
)
def test_mistakes_are_refused_at_configure(program, tmp_path, pipeline, settings, words):
    pipeline = echo(tmp_path, *pipeline) if isinstance(pipeline, list) else pipeline
    result = attempt(program, *arguments(pipeline, **settings), input="")
    assert result.returncode == 1 and words in result.stderr, result.stderr
