models:
  warp:
    inputs:
    - name: n
      dtype: int64
      shape: [4, 2]
      type: tensor
    - name: x
      dtype: float32
      shape: [4, 2]
      type: tensor
    outputs:
    - name: integers_int8
      dtype: int64
      shape: [4, 6]
      type: tensor
    - name: integers_uint8
      dtype: int64
      shape: [4, 6]
      type: tensor
    - name: integers_int16
      dtype: int64
      shape: [4, 6]
      type: tensor
    - name: integers_uint16
      dtype: int64
      shape: [4, 6]
      type: tensor
    - name: integers_int32
      dtype: int64
      shape: [4, 6]
      type: tensor
    - name: integers_uint32
      dtype: int64
      shape: [4, 6]
      type: tensor
    - name: integers_int64
      dtype: int64
      shape: [4, 6]
      type: tensor
    - name: integers_uint64
      dtype: int64
      shape: [4, 6]
      type: tensor
    - name: reals_float32
      dtype: float32
      shape: [4, 5]
      type: tensor
    - name: reals_float64
      dtype: float64
      shape: [4, 5]
      type: tensor
    - name: halves
      dtype: float16
      shape: [4, 4]
      type: tensor
    parameters:
      model_path: warp.onnx
      md5sum: 1d8af300f94c172ed101265c8054df41
      sha256sum: 2bf4d145f69d62b815bf952d52742c99e98677841b43a01a4f1753f39b13e537
      backend: onnx
      warp_segments: 1
      opset_version: 20

pipeline:
  data_flow: {}
  feedback_flow: {}
  inputs:
    warp: [n, x]
  outputs:
    warp: [integers_int8, integers_uint8, integers_int16, integers_uint16, integers_int32,
      integers_uint32, integers_int64, integers_uint64, reals_float32, reals_float64,
      halves]

system information:
  cuda version: '13.2'
  leapp config version: '1.3'
  leapp version: 0.7.2
  os: Debian GNU/Linux 12
  python version: 3.11.7
  torch version: 2.16.0+cu132
  warp version: 1.20.1

