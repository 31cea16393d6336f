models:
  warp:
    inputs:
    - name: rows
      dtype: int32
      shape: [30]
      type: tensor
    - name: columns
      dtype: int32
      shape: [30]
      type: tensor
    - name: values
      dtype: float32
      shape: [30]
      type: tensor
    - name: x
      dtype: float32
      shape: [8]
      type: tensor
    outputs:
    - name: a
      dtype: float32
      shape: [6]
      type: tensor
    - name: b
      dtype: float32
      shape: [8]
      type: tensor
    - name: c
      dtype: float32
      shape: [8]
      type: tensor
    - name: d
      dtype: float32
      shape: [6]
      type: tensor
    - name: e
      dtype: float32
      shape: [8]
      type: tensor
    parameters:
      model_path: warp.onnx
      md5sum: e5bbf0f04a07f7b9baabbeb34081faba
      sha256sum: c4634c904bc9a5d7df536592971fe6f0e1f3a8fd524cb4686608044a10bf66b9
      backend: onnx
      warp_segments: 1
      opset_version: 20

pipeline:
  data_flow: {}
  feedback_flow: {}
  inputs:
    warp: [rows, columns, values, x]
  outputs:
    warp: [a, b, c, d, e]

system information:
  cuda version: '13.2'
  leapp config version: '1.3'
  leapp version: 0.7.2
  os: Debian GNU/Linux 12
  python version: 3.11.7
  torch version: 2.16.0+cu132
  warp version: 1.20.1

