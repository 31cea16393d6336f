//! A recipe in any dialect, beside a model.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    spinal_fuzz::load_and_tick(&[("r.yaml", data), ("policy.onnx", include_bytes!("../../data/deployments/own/policy.onnx"))]);
});
