//! What users store for `tiny`: a trace, a recording or a snapshot.
#![no_main]

use std::sync::LazyLock;

use spinal::{Instance, Pipeline, Tolerance};

static TINY: LazyLock<Pipeline> =
    LazyLock::new(|| Pipeline::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../data/tiny")).unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = Instance::new(&TINY).unwrap().restore(data);
    let path = std::env::temp_dir().join(format!("spinal-fuzz-{}", std::process::id()));
    std::fs::write(&path, data).unwrap();
    let _ = TINY.verify(Some(&path), Tolerance::default());
    std::fs::remove_file(path).unwrap();
});
