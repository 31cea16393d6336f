models:
  warp:
    inputs:
    - name: x
      dtype: float32
      shape: [40, 6]
      type: tensor
    outputs:
    - name: out
      dtype: float32
      shape: [40, 5]
      type: tensor
    parameters:
      model_path: warp.onnx
      md5sum: 1a3a266e99493b11f3a8a5dcb31cb004
      sha256sum: acb1b7050a68426dcdfdc89f397c24f4b0a35d5d532272aecd56c09d7dfdfb76
      backend: onnx
      warp_segments: 1
      opset_version: 20

pipeline:
  data_flow: {}
  feedback_flow: {}
  inputs:
    warp: [x]
  outputs:
    warp: [out]

system information:
  cuda version: '13.2'
  leapp config version: '1.3'
  leapp version: 0.7.2
  os: Debian GNU/Linux 12
  python version: 3.11.7
  torch version: 2.16.0+cu132
  warp version: 1.20.1

