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
      sha256sum: 4399e62dce290d542bee3cf7809f3f8d39498bc297d89974fc19834a0e10fea0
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
