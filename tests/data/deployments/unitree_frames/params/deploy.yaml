joint_ids_map: [2, 0, 3, 1]
step_dt: 0.02
stiffness: [10.0, 20.0, 30.0, 40.0]
damping: [1.0, 2.0, 3.0, 4.0]
default_joint_pos: [0.1, -0.2, 0.3, 0.4]
commands:
  base_velocity:
    ranges: {lin_vel_x: [-0.5, 1.0], lin_vel_y: [-0.3, 0.3], ang_vel_z: [-0.2, 0.2], heading: null}
actions:
  JointPositionAction: {clip: null, scale: [0.25, 0.5], offset: [0.3, 0.1], joint_ids: [2, 0]}
observations:
  use_gym_history: true
  base_ang_vel: {params: {}, clip: null, scale: null, history_length: 3}
  joint_vel_rel: {params: {asset_cfg: {joint_ids: [2]}}, clip: null, scale: null, history_length: 3}
  last_action: {params: {}, clip: null, scale: null, history_length: 3}
