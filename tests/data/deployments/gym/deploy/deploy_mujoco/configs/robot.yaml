policy_path: "{LEGGED_GYM_ROOT_DIR}/deploy/pre_train/robot/motion.onnx"
ang_vel_scale: 0.25
dof_pos_scale: 1.5
dof_vel_scale: 0.001
action_scale: 0.25
cmd_scale: [2.0, 2.0, 0.25]
simulation_dt: 0.001
control_decimation: 10
kps: [10, 20, 30, 40]
kds: [1, 2, 3, 4]
default_angles: [0.1, -0.2, 0.3, 0.4]
num_actions: 4
num_obs: 23
