policy_path: "{LEGGED_GYM_ROOT_DIR}/deploy/pre_train/robot/motion.onnx"
ang_vel_scale: 0.25
dof_pos_scale: 1.5
dof_vel_scale: 0.001
action_scale: 0.25
cmd_scale: [2.0, 2.0, 0.25]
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
