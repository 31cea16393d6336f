//! An ONNX model, through every lowering, the plan and a tick.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| spinal_fuzz::load_and_tick(&[("m.onnx", data)]));
