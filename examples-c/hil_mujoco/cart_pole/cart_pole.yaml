models:
  balance:
    inputs:
    - name: joint_pos
      dtype: float32
      shape: [1, 2]
      type: tensor
      kind: state/joint/position
      element_names: [null, [hinge, slider]]
    - name: joint_vel
      dtype: float32
      shape: [1, 2]
      type: tensor
      kind: state/joint/velocity
      element_names: [null, [hinge, slider]]
    - name: velocity_command
      dtype: float32
      shape: [1, 1]
      type: tensor
      kind: command/body/velocity
      element_names: [null, [lin_x]]
    - name: goal_in
      dtype: float32
      shape: [1, 1]
      type: tensor
    outputs:
    - name: force
      dtype: float32
      shape: [1, 1]
      type: tensor
      kind: target/joint/effort
      element_names: [null, [slider]]
    - name: goal_out
      dtype: float32
      shape: [1, 1]
      type: tensor
    parameters:
      model_path: balance.onnx
      md5sum: 238fa4797046258ab7e43618decdeffc
      sha256sum: 7bb1a47186b720359c7dcb8d5645ab4ae07e960ea4ff745ae7d77f175dacfc2a
      backend: onnx
      warp_segments: 0
      opset_version: 20

pipeline:
  configs:
    frequency: 50
  data_flow: {}
  feedback_flow:
    balance/goal_out: [balance/goal_in]
  initial_values: cart_pole_initial_values.safetensors
  inputs:
    balance: [joint_pos, joint_vel, velocity_command]
  outputs:
    balance: [force]

system information:
  cuda version: '13.2'
  leapp config version: '1.3'
  leapp version: 0.7.2
  os: Debian GNU/Linux 12
  python version: 3.11.7
  torch version: 2.16.0+cu132
  warp version: 1.20.1

