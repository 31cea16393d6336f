robot:
  dt: 0.001
  decimation: 20
  joint_names: ["hip", "knee", "ankle", "wheel"]
  joint_mapping: [0, 1, 2, 3]
  default_dof_pos: [0.0, 0.0, 0.0, 0.0]
  wheel_indices: [2]
