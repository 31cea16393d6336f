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
