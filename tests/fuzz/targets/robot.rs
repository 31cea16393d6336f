//! A robot's file, beside a policy.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    spinal_fuzz::load_and_tick(&[
        ("robot.yaml", data),
        ("own/recipe.yaml", include_bytes!("../../data/deployments/own/recipe.yaml")),
        ("own/policy.onnx", include_bytes!("../../data/deployments/own/policy.onnx")),
    ]);
});
