//! Real pipelines with known answers.

use std::path::{Path, PathBuf};

use spinal::{LoadOptions, Status};

use crate::{allocations, assert_refused, assert_verifies, common, inspect, native};

/// The policies, and the bundles that hold only ONNX models with no Warp segment.
pub fn networks() -> Option<Vec<PathBuf>> {
    let corpus = common::corpus()?;
    let mut folders = common::folders(&corpus.join("bundles"));
    folders.retain(|folder| {
        let name = folder.file_name().unwrap().to_string_lossy();
        !["warp_", "_pt2", "_jit"].iter().any(|mark| name.contains(mark))
    });
    folders.extend(common::folders(&corpus.join("policies")));
    assert!(folders.len() >= 19, "the corpus is incomplete");
    Some(folders)
}

fn assert_verifies_without_allocating(folder: &Path) {
    let pipeline = assert_verifies(&native(), folder);
    assert!(pipeline.is_real_time());
    allocations::assert_none_in_ticks(&pipeline, &folder.join("trace.safetensors"));
}

#[test]
fn the_repositorys_pipelines_verify() {
    for name in ["tiny", "warp_robot", "quadruped"] {
        assert_verifies_without_allocating(&common::data(name));
        assert_verifies(&native().portable(true), &common::data(name));
    }
}

#[test]
fn every_network_verifies_natively() {
    networks().iter().flatten().for_each(|folder| assert_verifies_without_allocating(folder));
}

#[test]
fn every_network_verifies_without_simd() {
    networks().iter().flatten().for_each(|folder| drop(assert_verifies(&native().portable(true), folder)));
}

/// The other tests use the best instruction set, so a processor with AVX-512 repeats these with AVX2.
#[test]
#[cfg(target_arch = "x86_64")]
fn avx2_is_tested_on_a_processor_that_has_more() {
    if inspect(&native(), &common::data("tiny"))["simd"] == "AVX-512" {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.env("SPINAL_SIMD", "avx2").args([
            "verifies_natively",
            "pipelines_verify",
            "random_graphs",
            "activations",
        ]);
        assert!(common::succeed(child.stderr(std::process::Stdio::inherit())).contains("4 passed"));
    }
}

#[test]
fn descriptions_without_models_are_inspected_but_not_loaded() {
    let Some(corpus) = common::corpus() else { return };
    let mut count = 0;
    for folder in common::folders(&corpus.join("descriptions")) {
        let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        for file in files.filter(|file| file.extension().is_some_and(|end| end == "yaml")) {
            if folder.ends_with("not-leapp") {
                assert_refused(native().load(&file), Status::InvalidFile, &["not a LEAPP description"]);
                continue;
            }
            let report = inspect(&native(), &file);
            assert!(report["inputs"][0]["name"].is_string() && report["missing_files"][0].is_string(), "{report}");
            assert!(native().load(&file).is_err());
            count += 1;
        }
    }
    assert_eq!(count, 8);
}

#[test]
fn the_older_dialect_keeps_its_rate_feedback_and_names() {
    let Some(corpus) = common::corpus() else { return };
    let report = inspect(&native(), &corpus.join("policies/agile-g1"));
    assert_eq!(report["frequency_hz"], 50.0);
    assert_eq!(report["feedback"].as_array().unwrap().len(), 7);
    assert_eq!(report["inputs"][0]["axes"][1]["names"], serde_json::json!(["w", "x", "y", "z"]));
    assert_eq!(report["inputs"][2]["axes"][1]["names"][2], "ang_z");
}

#[test]
fn unwired_state_is_pointed_out() {
    let Some(corpus) = common::corpus() else { return };
    for (policy, pairs) in [
        ("eth-b2w-lstm", &["h_out=h_in", "c_out=c_in"][..]),
        ("openwbt-g1-gru", &["output_hidden_states=input_hidden_states"]),
        ("kscale-zbot", &["actions=prev_actions.1", "x.3=buffer.1"]),
        ("playground-go1", &[]),
    ] {
        let report = inspect(&LoadOptions::new(), &corpus.join("policies").join(policy));
        let name =
            |pair: &serde_json::Value| format!("{}={}", pair["from"].as_str().unwrap(), pair["to"].as_str().unwrap());
        assert_eq!(report["unwired_state"].as_array().unwrap().iter().map(name).collect::<Vec<_>>(), pairs);
    }
}
