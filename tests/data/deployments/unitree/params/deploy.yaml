joint_ids_map: [2, 0, 3, 1]
step_dt: 0.02
stiffness: [10.0, 20.0, 30.0, 40.0]
damping: [1.0, 2.0, 3.0, 4.0]
default_joint_pos: [0.1, -0.2, 0.3, 0.4]
commands:
  base_velocity:
    ranges: {lin_vel_x: [-0.5, 1.0], lin_vel_y: [-0.3, 0.3], ang_vel_z: [-0.2, 0.2], heading: null}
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
