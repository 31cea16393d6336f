models:
  warp:
    inputs:
    - name: x
      dtype: float32
      shape: [5, 9]
      type: tensor
    outputs:
    - name: matrices
      dtype: float32
      shape: [5, 19]
      type: tensor
    - name: transforms
      dtype: float32
      shape: [5, 21]
      type: tensor
    - name: noises
      dtype: float32
      shape: [5, 9]
      type: tensor
    parameters:
      model_path: warp.onnx
      md5sum: d9356b07749d2cead17dd15866128d13
      sha256sum: 2c8f0ee4c546b4b32eb7a5953bb788e7e393f3e1a5afd70819b94ffbb31e9433
      backend: onnx
      warp_segments: 1
      opset_version: 20

pipeline:
  data_flow: {}
  feedback_flow: {}
  inputs:
    warp: [x]
  outputs:
    warp: [matrices, transforms, noises]

system information:
  cuda version: '13.2'
  leapp config version: '1.3'
  leapp version: 0.7.2
  os: Debian GNU/Linux 12
  python version: 3.11.7
  torch version: 2.16.0+cu132
  warp version: 1.20.1

