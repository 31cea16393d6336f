models:
  warp:
    inputs:
    - name: x
      dtype: float32
      shape: [8, 12]
      type: tensor
    - name: keys
      dtype: float32
      shape: [96]
      type: tensor
    outputs:
    - name: sorted
      dtype: float32
      shape: [96]
      type: tensor
    - name: order
      dtype: int32
      shape: [96]
      type: tensor
    - name: sums
      dtype: float32
      shape: [96]
      type: tensor
    - name: extremes
      dtype: int32
      shape: [2]
      type: tensor
    - name: product
      dtype: float32
      shape: [8, 4]
      type: tensor
    parameters:
      model_path: warp.onnx
      md5sum: c01030c5c8bb7e0420d9eae83d6e553c
      sha256sum: b690d6b901a529fbc25b452b4adae38d0d5873fa187fa354b06324c93d9fb9d5
      backend: onnx
      warp_segments: 1
      opset_version: 20

pipeline:
  data_flow: {}
  feedback_flow: {}
  inputs:
    warp: [x, keys]
  outputs:
    warp: [sorted, order, sums, extremes, product]

system information:
  cuda version: '13.2'
  leapp config version: '1.3'
  leapp version: 0.7.2
  os: Debian GNU/Linux 12
  python version: 3.11.7
  torch version: 2.16.0+cu132
  warp version: 1.20.1

