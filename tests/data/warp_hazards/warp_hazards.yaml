models:
  warp:
    inputs:
    - name: index
      dtype: int32
      shape: [1]
      type: tensor
    - name: position
      dtype: float32
      shape: [1]
      type: tensor
    - name: operands
      dtype: int32
      shape: [2]
      type: tensor
    - name: limits
      dtype: float32
      shape: [2]
      type: tensor
    outputs:
    - name: found
      dtype: float32
      shape: [4]
      type: tensor
    - name: results
      dtype: int32
      shape: [2]
      type: tensor
    - name: ticks
      dtype: int32
      shape: [1]
      type: tensor
    parameters:
      model_path: warp.onnx
      md5sum: b1f7fb9ea8ad7252c56609d70ea79496
      sha256sum: 6e5fbc175177324a76f50333b5fb4c1c7dc6331ef78cd7f42c1653dbd1bc3e44
      backend: onnx
      warp_segments: 1
      opset_version: 20

pipeline:
  data_flow: {}
  feedback_flow: {}
  inputs:
    warp: [index, position, operands, limits]
  outputs:
    warp: [found, results, ticks]

system information:
  cuda version: '13.2'
  leapp config version: '1.3'
  leapp version: 0.7.2
  os: Debian GNU/Linux 12
  python version: 3.11.7
  torch version: 2.16.0+cu132
  warp version: 1.20.1

