models:
  probe:
    inputs:
    - {name: position, dtype: float32, shape: [1, 3], type: tensor, element_names: [null, [hip, knee, ankle]]}
    - {name: gain, dtype: float32, shape: [1], type: tensor}
    - {name: index, dtype: int64, shape: [1], type: tensor}
    - {name: state, dtype: float32, shape: [1, 3], type: tensor}
    outputs:
    - {name: target, dtype: float32, shape: [1, 3], type: tensor, element_names: [null, [hip, knee, ankle]]}
    - {name: total, dtype: float32, shape: [1, 3], type: tensor}
    - {name: picked, dtype: float32, shape: [1, 1], type: tensor}
    - {name: chunk, dtype: float32, shape: [4, 3], type: tensor, element_names: [__temporal_axis__, [hip, knee, ankle]], temporal_period_ms: 10}
    - {name: next_state, dtype: float32, shape: [1, 3], type: tensor}
    parameters:
      model_path: probe.onnx
      sha256sum: 2528a27eb085c51900e2b79035e4267e10c0004e8d05cd5537d8a1b7db067ea6
      backend: onnx
pipeline:
  configs: {frequency: 50}
  data_flow: {}
  feedback_flow:
    probe/next_state: [probe/state]
  inputs:
    probe: [position, gain, index]
  outputs:
    probe: [target, total, picked, chunk]
