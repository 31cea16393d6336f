//! Meshes, large launches, and what an export cannot hold.

use std::path::Path;
use std::process::{Command, Output};

use spinal::{Engine, Instance, LoadOptions, Pipeline, Status, Tolerance, Trace};

use crate::{allocations, common};

fn native() -> LoadOptions {
    LoadOptions::new().engine(Engine::Native)
}

fn verify(folder: &Path, way: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spinal"));
    command.env("SPINAL_KERNELS", way).args(["verify", "--engine", "native"]).arg(folder).output().unwrap()
}

#[test]
fn the_corpus_verifies_and_threads_change_no_bit() {
    let Some(corpus) = common::corpus() else { return };
    let folders = common::folders(&corpus.join("segments"));
    assert!(folders.len() >= 19);
    for folder in folders {
        let (trace, pipeline) = (folder.join("trace.safetensors"), native().load(&folder).unwrap());
        let report = pipeline.verify(None, Tolerance::default()).unwrap();
        assert!(report.passed(), "{}: {report:?}", folder.display());
        allocations::assert_none_in_ticks(&pipeline, &trace);

        let after_a_tick = |pipeline: &Pipeline| {
            let mut instance = Instance::new(pipeline).unwrap();
            Trace::load(pipeline, &trace).unwrap().feed(0, &mut instance).unwrap();
            allocations::assert_none_during(|| instance.step()).unwrap();
            common::snapshot(&mut instance)
        };
        if folder.file_name().unwrap().to_string_lossy().starts_with("speed_") {
            let shared = native().threads(3).load(&folder).unwrap();
            assert!(after_a_tick(&pipeline) == after_a_tick(&shared), "{}", folder.display());
        }
    }
}

#[test]
fn our_pipelines_match_warp_in_both_ways() {
    let folders = common::folders(&common::data(""));
    let ours = folders.iter().filter(|folder| folder.file_name().unwrap().to_string_lossy().starts_with("warp_"));
    for (folder, way) in ours.flat_map(|folder| ["threads", "lanes"].map(|way| (folder, way))) {
        let output = verify(folder, way);
        assert!(output.status.success(), "{} on {way}: {output:?}", folder.display());
    }
}

#[test]
fn what_an_export_cannot_hold_is_refused_with_the_remedy() {
    let Some(corpus) = common::corpus() else { return };
    let folders = common::folders(&corpus.join("segments-refused"));
    assert!(folders.len() >= 6);
    for (folder, way) in folders.iter().flat_map(|folder| ["threads", "lanes"].map(|way| (folder, way))) {
        let (output, name) = (verify(folder, way), folder.file_name().unwrap().to_string_lossy());
        let remedy = if name.starts_with("mesh") { "wp.handle" } else { "array" };
        assert_eq!(output.status.code(), Some(2), "{name}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(remedy), "{name}: {output:?}");
    }
}

#[test]
fn a_mesh_with_an_index_out_of_range_is_refused() {
    let (model, folder) = (std::fs::read(common::data("warp_meshes/warp.onnx")).unwrap(), tempfile::tempdir().unwrap());
    let first_triangles = [0_i32, 12, 13, 0, 13, 14].map(i32::to_le_bytes).concat();
    let at = model.windows(first_triangles.len()).position(|bytes| bytes == first_triangles).unwrap();
    for index in [108, -1, i32::MAX] {
        let (mut damaged, path) = (model.clone(), folder.path().join("warp.onnx"));
        damaged[at + 16..][..4].copy_from_slice(&index.to_le_bytes());
        std::fs::write(&path, damaged).unwrap();
        let cause = format!("triangle 1 names vertex {index}");
        common::assert_refused(native().load(&path), Status::InvalidFile, &[&cause, "repair the mesh"]);
    }
}

#[test]
fn a_snapshot_holds_no_mesh() {
    let Some(corpus) = common::corpus() else { return };
    let folder = corpus.join("segments/mesh_height_scan");
    let snapshot = common::snapshot(&mut Instance::new(&native().load(&folder).unwrap()).unwrap());
    let file_bytes = std::fs::metadata(folder.join("sense.onnx")).unwrap().len();
    assert!(snapshot.len() < 8 << 10 && file_bytes > 100 << 10, "{} of {file_bytes}", snapshot.len());
}
