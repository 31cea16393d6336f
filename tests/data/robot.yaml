# A robot around the quadruped's policy. docs/robot.md explains every key.
joints: [FL_hip, FR_hip, RL_hip, RR_hip, FL_thigh, FR_thigh, RL_thigh, RR_thigh, FL_calf, FR_calf, RL_calf, RR_calf]
start: damp
on_fault: damp
modes:
  damp: {damping: 2.0}
  stand: {pose: [0, 0, 0, 0, 0.8, 0.8, 0.8, 0.8, -1.5, -1.5, -1.5, -1.5], kp: 40, kd: 4, seconds: 1}
  walk: {policy: quadruped, from: [stand]}
guards:
  max_tilt: 1.0
  outputs:
    joint_targets: {lowest: -2.7, highest: 2.7}
