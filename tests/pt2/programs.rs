//! Exported programs against eager torch.

use std::path::{Path, PathBuf};

use spinal::{Engine, Instance, LoadOptions, Pipeline, Status, Tolerance};

use crate::{allocations, common};

pub fn native() -> LoadOptions {
    LoadOptions::new().engine(Engine::Native)
}

/// The archives of `programs.py`.
pub fn fixtures() -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = common::data("pt2").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|end| end == "pt2"));
    paths.sort();
    assert!(paths.len() >= 33, "some fixtures are missing");
    paths
}

/// Every output matches the trace, and a tick does not allocate.
#[track_caller]
pub fn assert_reproduces(pipeline: &Pipeline, trace: &Path) {
    let report = pipeline.verify(Some(trace), Tolerance::default()).unwrap();
    assert!(report.passed() && report.notes.is_empty(), "{}: {report:?}", trace.display());
    allocations::assert_none_in_ticks(pipeline, trace);
}

#[test]
fn every_program_gives_what_eager_torch_gives() {
    for path in fixtures() {
        let is_batched = path.file_name().unwrap().to_string_lossy().starts_with("batched");
        let pipeline = native().batch(if is_batched { 3 } else { 1 }).load(&path);
        assert_reproduces(&pipeline.unwrap_or_else(|error| panic!("{error}")), &path.with_extension("safetensors"));
    }
}

#[test]
fn every_pt2_bundle_of_the_corpus_verifies() {
    let Some(corpus) = common::corpus() else { return };
    let mut folders = common::folders(&corpus.join("bundles"));
    folders.retain(|folder| folder.file_name().unwrap().to_string_lossy().contains("_pt2"));
    assert!(folders.len() >= 7, "the corpus is incomplete");
    for folder in folders {
        assert_reproduces(&native().load(&folder).unwrap(), &folder.join("trace.safetensors"));
    }
}

#[test]
fn a_bundle_may_mix_pt2_and_onnx() {
    let Some(corpus) = common::corpus() else { return };
    let read = |name: &str| std::fs::read(corpus.join("bundles").join(name)).unwrap();
    let description = String::from_utf8(read("warp_robot_pt2/warp_robot_pt2.yaml")).unwrap();
    let (first, second) = description.split_at(description.find("model_path: policy.pt2").unwrap());
    let second = second.replace("policy.pt2", "policy.onnx").replace("backend: pt2", "backend: onnx");
    let description = first.to_owned() + &second.replace("sum:", "sum_before:");
    let pipeline = native().load_from_memory(&[
        ("mixed.yaml", description.as_bytes()),
        ("preprocess.pt2", &read("warp_robot_pt2/preprocess.pt2")),
        ("policy.onnx", &read("warp_robot/policy.onnx")),
    ]);
    assert_reproduces(&pipeline.unwrap(), &corpus.join("bundles/warp_robot_pt2/trace.safetensors"));
}

#[test]
fn a_description_takes_the_outputs_in_order_whatever_torch_called_them() {
    let archive = common::data("pt2/weights.pt2");
    let bare = native().load(&archive).unwrap();
    let [first, second] = [0, 1].map(|index| &bare.outputs()[index].name);
    let description = format!(
        "models:
  node:
    inputs: [{{name: x, dtype: float32, shape: [3, 4]}}]
    outputs: [{{name: {second}, dtype: float32, shape: [3, 4]}}, {{name: {first}, dtype: float32, shape: [3, 4]}}]
    parameters: {{model_path: node.pt2, backend: exported-program}}
pipeline: {{inputs: {{node: [x]}}, outputs: {{node: [{second}, {first}]}}}}"
    );
    let files = [("a.yaml", description.as_bytes()), ("node.pt2", &std::fs::read(archive).unwrap())];
    let [bare, described] = [bare, native().load_from_memory(&files).unwrap()].map(|pipeline| {
        let (mut instance, mut output) = (Instance::new(&pipeline).unwrap(), [0f32; 12]);
        instance.write(0, &[1f32; 12]).unwrap();
        instance.step().unwrap();
        instance.read(0, &mut output).unwrap();
        output
    });
    assert_eq!(bare, described);
}

#[test]
fn written_buffers_belong_to_the_instance_and_are_reset() {
    for name in ["pt2/state.pt2", "pt2/state_core.pt2"] {
        let pipeline = native().load(common::data(name)).unwrap();
        let tick = |instance: &mut Instance| {
            let mut history = [0f32; 12];
            instance.write(0, &[1f32, 2.0, 3.0, 4.0]).unwrap();
            instance.step().unwrap();
            instance.read(1, &mut history).unwrap();
            history
        };
        let mut instance = Instance::new(&pipeline).unwrap();
        let first = tick(&mut instance);
        assert_eq!(
            (&first[8..], &tick(&mut instance)[8..]),
            (&[6.0, 12.0, 18.0, 24.0][..], &[7.0, 14.0, 21.0, 28.0][..])
        );
        assert_eq!(tick(&mut Instance::new(&pipeline).unwrap()), first);
        instance.reset();
        assert_eq!(tick(&mut instance), first);
    }
}

#[test]
fn a_symbolic_batch_is_one_or_what_the_option_says_within_its_range() {
    let path = common::data("pt2/batched.pt2");
    assert_eq!(native().load(&path).unwrap().outputs()[0].shape, [4, 2]);
    assert_eq!(native().batch(8).load(&path).unwrap().outputs()[0].shape, [32, 2]);
    let error = native().batch(9).load(&path).unwrap_err();
    assert!(error.status() == Status::InvalidArgument && error.to_string().contains("outside the range"), "{error}");
}
