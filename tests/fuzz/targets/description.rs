//! A description, beside the models of `tiny` and `quadruped`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    spinal_fuzz::load_and_tick(&[
        ("d.yaml", data),
        ("policy.onnx", include_bytes!("../../data/tiny/policy.onnx")),
        ("observe.onnx", include_bytes!("../../data/quadruped/observe.onnx")),
        (
            "quadruped_initial_values.safetensors",
            include_bytes!("../../data/quadruped/quadruped_initial_values.safetensors"),
        ),
    ]);
});
