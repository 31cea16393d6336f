models:
  warp:
    inputs:
    - name: x
      dtype: float32
      shape: [24]
      type: tensor
    outputs:
    - name: table
      dtype: float32
      shape: [2, 4, 3, 2]
      type: tensor
    - name: flags
      dtype: int8
      shape: [5]
      type: tensor
    - name: run_values
      dtype: int32
      shape: [24]
      type: tensor
    - name: run_lengths
      dtype: int32
      shape: [24]
      type: tensor
    - name: before
      dtype: int32
      shape: [24]
      type: tensor
    - name: run_count
      dtype: int32
      shape: [1]
      type: tensor
    - name: inner
      dtype: float32
      shape: [1]
      type: tensor
    - name: sums
      dtype: float32
      shape: [4]
      type: tensor
    - name: by_segment
      dtype: int32
      shape: [24]
      type: tensor
    - name: by_rank
      dtype: int32
      shape: [24]
      type: tensor
    - name: segments
      dtype: float32
      shape: [24]
      type: tensor
    - name: filled
      dtype: float32
      shape: [6, 4]
      type: tensor
    parameters:
      model_path: warp.onnx
      md5sum: dbbdf4d5a0b3d542ec523c1ea2c7567c
      sha256sum: f6790f215d9adbe9298cecbeea3a32c4eab7d3b8809758569a68eb7b32f3cd04
      backend: onnx
      warp_segments: 1
      opset_version: 20

pipeline:
  data_flow: {}
  feedback_flow: {}
  inputs:
    warp: [x]
  outputs:
    warp: [table, flags, run_values, run_lengths, before, run_count, inner, sums,
      by_segment, by_rank, segments, filled]

system information:
  cuda version: '13.2'
  leapp config version: '1.3'
  leapp version: 0.7.2
  os: Debian GNU/Linux 12
  python version: 3.11.7
  torch version: 2.16.0+cu132
  warp version: 1.20.1

