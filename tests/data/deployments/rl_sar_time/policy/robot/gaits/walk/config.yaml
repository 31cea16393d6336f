robot/gaits/walk:
  model_name: "policy.onnx"
  num_observations: 24
  observations: ["lin_vel", "ang_vel", "gravity_vec", "commands", "dof_pos", "dof_vel", "actions"]
  observations_history: [0, 1, 3]
  observations_history_priority: "time"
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
