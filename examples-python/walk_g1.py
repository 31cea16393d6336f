"""Walks a Unitree G1 in MuJoCo for ten seconds: walk_g1.py POLICY_FOLDER SCENE.xml"""

import sys

import mujoco
import spinal

policy, scene = sys.argv[1:]
model = mujoco.MjModel.from_xml_path(scene)
model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
data = mujoco.MjData(model)
mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)

# Every step reads and writes MuJoCo's own arrays. The scene has its joints in the robot's order, after the base's.
robot = spinal.Instance(spinal.Pipeline(policy))
robot.bind_input("base_rotation", data.qpos[3:7], names=["w", "x", "y", "z"])
robot.bind_input("base_angular_velocity", data.qvel[3:6])
robot.bind_input("joint_pos", data.qpos[7:])
robot.bind_input("joint_vel", data.qvel[6:])
robot.write("velocity_command", [0.5, 0, 0])
robot.bind_output("joint_targets", data.ctrl)
robot.bind_output("kp", model.actuator_gainprm[:, 0])
robot.bind_output("kd", model.dof_damping[6:])

period, lowest = 1 / (robot.pipeline.frequency or 50), data.qpos[2]
while data.time < 10:
    robot.step()
    # A servo's force is kp times the target, less kp times the position.
    model.actuator_biasprm[:, 1] = -model.actuator_gainprm[:, 0]
    mujoco.mj_step(model, data, nstep=round(period / model.opt.timestep))
    lowest = min(lowest, data.qpos[2])
print(f"distance: {data.qpos[0]:.2f} m\nlowest height: {lowest:.3f} m")
