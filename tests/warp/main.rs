//! Warp segments, through the public API. `tests/make/warp_cases.py` wrote the pipelines.

#[path = "../common/allocations.rs"]
mod allocations;
#[path = "../common/mod.rs"]
mod common;
mod field;
mod hazards;

use std::path::Path;

use spinal::{Engine, LoadOptions, Tolerance};

/// Each ONNX pipeline in a folder that has a Warp segment matches its trace, and ticks without allocating.
fn assert_all_verify(parent: &Path, at_least: usize) {
    let mut folders = common::folders(parent);
    let is_warp_in_onnx = |name: &str| name.starts_with("warp_") && !name.contains("_pt2");
    folders.retain(|folder| is_warp_in_onnx(&folder.file_name().unwrap().to_string_lossy()));
    assert!(folders.len() >= at_least);
    for folder in folders {
        let pipeline =
            LoadOptions::new().engine(Engine::Native).load(&folder).unwrap_or_else(|error| panic!("{error}"));
        let report = pipeline.verify(None, Tolerance::default()).unwrap();
        assert!(report.passed(), "{}: {report:?}", folder.display());
        assert_eq!(pipeline.warnings(), [""; 0], "{}", folder.display());

        allocations::assert_none_in_ticks(&pipeline, &folder.join("trace.safetensors"));
    }
}

#[test]
fn our_pipelines_match_warp() {
    assert_all_verify(&common::data(""), 8);
}

#[test]
fn the_corpus_matches_warp() {
    let Some(corpus) = common::corpus() else { return };
    assert_all_verify(&corpus.join("bundles"), 13);
}
