models:
  relay:
    inputs:
    - {name: goal, dtype: float32, shape: [2], type: tensor}
    - {name: slope, dtype: float32, shape: [1], type: tensor}
    - {name: joints, dtype: float32, shape: [1, 3], type: tensor, kind: state/joint/position, element_names: [null, [knee, neck, hip]]}
    - {name: pose, dtype: float32, shape: [2, 7], type: tensor, element_names: [null, [x, y, z, qw, qx, qy, qz]]}
    - {name: gravity, dtype: float32, shape: [3], type: tensor}
    outputs:
    - {name: echo, dtype: float32, shape: [2], type: tensor, kind: target/joint/position, element_names: [[hip, knee]]}
    - {name: blended, dtype: float32, shape: [2], type: tensor, kind: target/joint/position, element_names: [[hip, knee]]}
    - {name: limited, dtype: float32, shape: [2], type: tensor, kind: target/joint/position, element_names: [[hip, knee]]}
    - {name: coarse, dtype: int32, shape: [2], type: tensor, kind: target/joint/position, element_names: [[hip, knee]]}
    - {name: half, dtype: float16, shape: [2], type: tensor, kind: target/joint/position, element_names: [[hip, knee]]}
    - {name: chunk, dtype: float32, shape: [8, 2], type: tensor, element_names: [__temporal_axis__, [hip, knee]], temporal_period_ms: 10}
    - {name: seen_joints, dtype: float32, shape: [1, 3], type: tensor}
    - {name: seen_pose, dtype: float32, shape: [2, 7], type: tensor}
    - {name: seen_gravity, dtype: float32, shape: [3], type: tensor}
    parameters:
      model_path: relay.onnx
      sha256sum: b56550c3926cf372e7c6a87d3f92ae8e7d51c8ee52a2a9b2f9626a6d56ddf50f
      backend: onnx
pipeline:
  configs: {frequency: 50}
  data_flow: {}
  feedback_flow: {}
  inputs:
    relay: [goal, slope, joints, pose, gravity]
  outputs:
    relay: [echo, blended, limited, coarse, half, chunk, seen_joints, seen_pose, seen_gravity]
