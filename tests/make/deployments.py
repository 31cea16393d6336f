"""Writes a small robot's policy in each dialect of recipe, with the answers that the dialect's rules give.

deployments.py FOLDER
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from safetensors.numpy import save_file

Vector = NDArray[np.float64]
Ports = dict[str, Vector]
TICKS = 12
NAMES = ["hip", "knee", "ankle", "wheel"]
# The policy's joint i is the robot's joint MOTORS[i]. POSE and SCALE are in the policy's order.
MOTORS, POSE, SCALE = [2, 0, 3, 1], np.array([0.1, -0.2, 0.3, 0.4]), np.array([0.25, 0.5, 0.25, 2.0])
KP, KD = np.array([10.0, 20, 30, 40]), np.array([1.0, 2, 3, 4])

UNITREE = """\
joint_ids_map: [2, 0, 3, 1]
step_dt: 0.02
stiffness: [10.0, 20.0, 30.0, 40.0]
damping: [1.0, 2.0, 3.0, 4.0]
default_joint_pos: [0.1, -0.2, 0.3, 0.4]
commands:
  base_velocity:
    ranges: {lin_vel_x: [-0.5, 1.0], lin_vel_y: [-0.3, 0.3], ang_vel_z: [-0.2, 0.2], heading: null}
"""
UNITREE_TERMS = """\
actions:
  JointPositionAction:
    clip: [[-0.2, 0.3], [-9.0, 9.0], [0.0, 0.5], [-1.0, 1.0]]
    scale: [0.25, 0.5, 0.25, 2.0]
    offset: [0.1, -0.2, 0.3, 0.4]
    joint_ids: !!python/object/apply:builtins.slice [null, null, null]
observations:
  base_ang_vel: {params: {}, clip: [-0.5, 0.5], scale: [0.2, 0.4, 0.6], history_length: 1}
  projected_gravity: {params: {}, clip: null, scale: null, history_length: 1}
  velocity_commands: {params: {command_name: base_velocity}, clip: null, scale: [1.0, 1.0, 1.0], history_length: 1}
  joint_pos:
    params: {asset_cfg: {joint_ids: [3, 1]}}
    scale: [1.0, 0.5]
  joint_pos_rel: {params: {}, clip: null, scale: null, history_length: 3}
  scale_first: true
  joint_vel_rel: {params: {}, clip: [-0.001, 0.2], scale: [0.25, 0.25, 0.25, 0.25], history_length: 1}
  last_action: {params: {}, clip: null, scale: null, history_length: 2}
  gait_phase: {params: {period: 0.1}, clip: null, scale: null, history_length: 1}
"""
UNITREE_FRAMES = """\
actions:
  JointPositionAction: {clip: null, scale: [0.25, 0.5], offset: [0.3, 0.1], joint_ids: [2, 0]}
observations:
  use_gym_history: true
  base_ang_vel: {params: {}, clip: null, scale: null, history_length: 3}
  joint_vel_rel: {params: {asset_cfg: {joint_ids: [2]}}, clip: null, scale: null, history_length: 3}
  last_action: {params: {}, clip: null, scale: null, history_length: 3}
"""
GYM = """\
policy_path: "{LEGGED_GYM_ROOT_DIR}/deploy/pre_train/robot/motion.onnx"
ang_vel_scale: 0.25
dof_pos_scale: 1.5
dof_vel_scale: 0.001
action_scale: 0.25
cmd_scale: [2.0, 2.0, 0.25]
"""
GYM_SIMULATED = """\
simulation_dt: 0.001
control_decimation: 10
kps: [10, 20, 30, 40]
kds: [1, 2, 3, 4]
default_angles: [0.1, -0.2, 0.3, 0.4]
num_actions: 4
num_obs: 23
"""
GYM_REAL = """\
control_dt: 0.02
leg_joint2motor_idx: [2, 0, 3]
kps: [10, 20, 30]
kds: [1, 2, 3]
default_angles: [0.1, -0.2, 0.3]
arm_waist_joint2motor_idx: [1]
arm_waist_kps: [40]
arm_waist_kds: [4]
arm_waist_target: [0.4]
num_actions: 3
num_obs: 20
max_cmd: [0.8, 0.5, 1.57]
"""
RL_SAR_BASE = """\
robot:
  dt: 0.001
  decimation: 20
  joint_names: ["hip", "knee", "ankle", "wheel"]
  joint_mapping: [0, 1, 2, 3]
  default_dof_pos: [0.0, 0.0, 0.0, 0.0]
  wheel_indices: [2]
"""
RL_SAR = """\
robot/gaits/walk:
  model_name: "policy.onnx"
  num_observations: 24
  observations: ["lin_vel", "ang_vel", "gravity_vec", "commands", "dof_pos", "dof_vel", "actions"]
  observations_history: {ages}
  observations_history_priority: "{priority}"
  clip_obs: 0.9
  clip_actions_lower: [-1.0, -100, -0.5, -2.0]
  clip_actions_upper: [1.0, 100, 0.5, 0.0]
  rl_kp: [10.0, 20.0, 30.0, 40.0]
  rl_kd: [1.0, 2.0, 3.0, 4.0]
  action_scale: [0.25, 0.5, 0.25, 2.0]
  lin_vel_scale: 2.0
  ang_vel_scale: 0.25
  dof_pos_scale: 1.5
  dof_vel_scale: 0.5
  commands_scale: [2.0, 2.0, 0.25]
  default_dof_pos: [0.1, -0.2, 0.3, 0.4]
  joint_mapping: [2, 0, 3, 1]
"""
METADATA = {
    "joint_names": ",".join(NAMES),
    "joint_stiffness": "10.000,20.000,30.000,40.000",
    "joint_damping": "1.000,2.000,3.000,4.000",
    "default_joint_pos": "0.100,-0.200,0.300,0.400",
    "action_scale": "0.5",
    "command_names": "twist",
    "observation_names": "base_lin_vel,base_ang_vel,projected_gravity,joint_pos,joint_vel,actions,command",
    "observation_terms_scale": "2.0,0.1;0.2;0.3,1.0,1.0,0.05,1.0,1.0",
    "observation_terms_clip": "-0.5;0.5,-inf;inf,-inf;inf,-inf;inf,-1.0;1.0,-inf;inf,-inf;inf",
    "observation_terms_history_length": "0,0,0,3,0,2,0",
}
OWN = """\
spinal_recipe: 1
model: policy.onnx
frequency: 100
joints: [hip, knee, ankle, wheel]
policy_joints: [ankle, hip, wheel, knee]
default_pose: [-0.2, 0.4, 0.1, 0.3]
kp: [10, 20, 30, 40]
kd: 0.5
observations:
  - {name: projected_gravity}
  - {name: height, source: input, size: 2, offset: 0.75, scale: 5, clip: [-1, .inf]}
  - {name: joint_pos_rel, history: [0, 2]}
  - {name: joint_vel, joints: [knee], scale: 0.001}
  - {name: clock, source: phase, period: 0.05}
  - {name: last_action}
history_start: zeros
action: {clip: [-2, 2], scale: 0.25}
"""


def gravity(robot: Ports) -> Vector:
    w, vector, down = robot["base_rotation"][0], robot["base_rotation"][1:], np.array([0.0, 0, -1])
    return np.asarray(down - 2 * w * np.cross(vector, down) + 2 * np.cross(vector, np.cross(vector, down)))


def phase(seconds: float, period: float) -> Vector:
    return np.array([np.sin(2 * np.pi * seconds / period), np.cos(2 * np.pi * seconds / period)])


def by_motor(values: Vector) -> Vector:
    return values[np.argsort(MOTORS)]


def weights(rows: int, columns: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).normal(0, 0.5 / rows**0.5, (rows, columns)).astype(np.float32)


class Policy:
    """The network, and what a deployment keeps between its calls."""

    def __init__(self, actions: int) -> None:
        self.tick, self.width, self.last = 0, 0, np.zeros(actions)
        self.past: dict[str, list[Vector]] = {}

    def history(self, name: str, value: Vector, ages: list[int], zeros: bool = False) -> list[Vector]:
        past = self.past.setdefault(name, [value * (not zeros)] * max(ages))
        past.append(value)
        return [past[-1 - age] for age in ages]

    def __call__(self, *terms: Vector) -> Vector:
        observation = np.concatenate(terms)
        self.width, self.tick = len(observation), self.tick + 1
        self.last = 3 * np.tanh(observation @ weights(self.width, len(self.last)))
        return self.last


def unitree(robot: Ports, policy: Policy) -> Ports:
    position, velocity = robot["joint_pos"][MOTORS], robot["joint_vel"][MOTORS]
    action = policy(
        robot["base_angular_velocity"].clip(-0.5, 0.5) * [0.2, 0.4, 0.6],
        gravity(robot),
        robot["velocity_command"].clip([-0.5, -0.3, -0.2], [1, 0.3, 0.2]),
        position[[3, 1]] * [1, 0.5],
        *policy.history("position", position - POSE, [2, 1, 0]),
        (velocity * 0.25).clip(-0.001, 0.2),
        *policy.history("action", policy.last, [1, 0]),
        phase((policy.tick + 2) * 0.02, 0.1),
    )
    targets = (action * SCALE + POSE).clip([-0.2, -9, 0, -1], [0.3, 9, 0.5, 1])
    return {"joint_targets": by_motor(targets), "kp": KP, "kd": KD}


def unitree_frames(robot: Ports, policy: Policy) -> Ports:
    frame = np.concatenate([robot["base_angular_velocity"], robot["joint_vel"][[MOTORS[2]]], policy.last])
    targets = POSE.copy()
    targets[[2, 0]] += policy(*policy.history("frame", frame, [2, 1, 0])) * [0.25, 0.5]
    return {"joint_targets": by_motor(targets), "kp": KP, "kd": KD}


def gym_targets(robot: Ports, policy: Policy, legs: list[int], command: Vector, period: float) -> Vector:
    targets = POSE.copy()
    targets[: len(legs)] += 0.25 * policy(
        robot["base_angular_velocity"] * 0.25,
        gravity(robot),
        command * [2, 2, 0.25],
        (robot["joint_pos"][legs] - POSE[: len(legs)]) * 1.5,
        robot["joint_vel"][legs] * 0.001,
        policy.last,
        phase((policy.tick + 1) * period, 0.8),
    )
    return targets


def gym(robot: Ports, policy: Policy) -> Ports:
    targets = gym_targets(robot, policy, [0, 1, 2, 3], robot["velocity_command"], 0.01)
    return {"joint_targets": targets, "kp": KP, "kd": KD}


def gym_real(robot: Ports, policy: Policy) -> Ports:
    most = np.array([0.8, 0.5, 1.57])
    targets = gym_targets(robot, policy, MOTORS[:3], robot["velocity_command"].clip(-most, most), 0.02)
    return {"joint_targets": by_motor(targets), "kp": by_motor(KP), "kd": by_motor(KD)}


def rl_sar(ages: list[int], by_term: bool) -> Callable[[Ports, Policy], Ports]:
    def tick(robot: Ports, policy: Policy) -> Ports:
        is_wheel = np.arange(4) == 2
        terms = [
            np.zeros(3),
            robot["base_angular_velocity"] * 0.25,
            gravity(robot),
            robot["velocity_command"] * [2, 2, 0.25],
            (robot["joint_pos"][MOTORS] - POSE) * 1.5 * ~is_wheel,
            robot["joint_vel"][MOTORS] * 0.5,
            policy.last,
        ]
        histories = [policy.history(str(nth), term.clip(-0.9, 0.9), ages, True) for nth, term in enumerate(terms)]
        groups = histories if by_term else [list(frame) for frame in zip(*histories)]
        policy.last = policy(*(value for group in groups for value in group)).clip(
            [-1, -100, -0.5, -2], [1, 100, 0.5, 0]
        )
        scaled = policy.last * SCALE
        outputs = {"joint_targets": POSE + scaled * ~is_wheel, "kp": KP, "kd": KD}
        return {
            name: by_motor(value) for name, value in (outputs | {"joint_velocity_targets": scaled * is_wheel}).items()
        }

    return tick


def metadata(robot: Ports, policy: Policy) -> Ports:
    action = policy(
        robot["base_linear_velocity"].clip(-0.5, 0.5) * 2,
        robot["base_angular_velocity"] * [0.1, 0.2, 0.3],
        gravity(robot),
        *policy.history("position", robot["joint_pos"] - POSE, [2, 1, 0]),
        robot["joint_vel"].clip(-1, 1) * 0.05,
        *policy.history("action", policy.last, [1, 0]),
        robot["velocity_command"],
    )
    return {"joint_targets": POSE + action * 0.5, "kp": KP, "kd": KD}


def own(robot: Ports, policy: Policy) -> Ports:
    policy.last = policy(
        gravity(robot),
        (robot["height"] - 0.75).clip(-1, None) * 5,
        *policy.history("position", robot["joint_pos"][MOTORS] - POSE, [0, 2], True),
        robot["joint_vel"][[1]] * 0.001,
        phase(policy.tick * 0.01, 0.05),
        policy.last,
    ).clip(-2, 2)
    return {"joint_targets": by_motor(POSE + policy.last * 0.25), "kp": KP, "kd": np.full(4, 0.5)}


def write(
    folder: Path,
    tick: Callable[[Ports, Policy], Ports],
    model_path: str,
    configs: dict[str, str],
    actions: int = 4,
    more_inputs: dict[str, int] | None = None,
) -> None:
    sizes = {"joint_pos": 4, "joint_vel": 4, "base_rotation": 4, "base_angular_velocity": 3}
    sizes |= {"velocity_command": 3} if more_inputs is None else more_inputs
    random, policy, ticks = np.random.default_rng(1), Policy(actions), []
    for _ in range(TICKS):
        robot = {name: random.normal(size=size) for name, size in sizes.items()}
        robot["base_rotation"] /= np.linalg.norm(robot["base_rotation"])
        ticks.append(robot | tick(robot, policy))

    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        policy (float[1,{policy.width}] obs) => (float[1,{actions}] actions) <float three = {{3}}> {{
        sum = MatMul(obs, weights)  squeezed = Tanh(sum)  actions = Mul(squeezed, three) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights(policy.width, actions), "weights"))
    onnx.helper.set_model_props(model, {} if configs else METADATA)
    for path, data in {
        model_path: model.SerializeToString(),
        **{p: text.encode() for p, text in configs.items()},
    }.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    trace = {name: np.stack([each[name] for each in ticks]).astype(np.float32) for name in ticks[0]}
    save_file(trace, folder / "trace.safetensors")


def main() -> None:
    out = Path(sys.argv[1])
    exported, trained, walk = "exported/policy.onnx", "deploy/pre_train/robot/motion.onnx", "policy/robot/gaits/walk"
    write(out / "unitree", unitree, exported, {"params/deploy.yaml": UNITREE + UNITREE_TERMS})
    write(out / "unitree_frames", unitree_frames, exported, {"params/deploy.yaml": UNITREE + UNITREE_FRAMES}, 2, {})
    write(out / "gym", gym, trained, {"deploy/deploy_mujoco/configs/robot.yaml": GYM + GYM_SIMULATED})
    write(out / "gym_real", gym_real, trained, {"deploy/deploy_real/configs/robot.yaml": GYM + GYM_REAL}, 3)
    for priority, ages in [("time", [0, 1, 3]), ("term", [3, 1, 0])]:
        config = RL_SAR.format(ages=ages, priority=priority)
        configs = {"policy/robot/base.yaml": RL_SAR_BASE, f"{walk}/config.yaml": config}
        write(out / f"rl_sar_{priority}", rl_sar(ages, priority == "term"), f"{walk}/policy.onnx", configs)
    write(out / "metadata", metadata, "policy.onnx", {}, 4, {"base_linear_velocity": 3, "velocity_command": 3})
    write(out / "own", own, "policy.onnx", {"recipe.yaml": OWN}, 4, {"height": 2})


if __name__ == "__main__":
    main()
