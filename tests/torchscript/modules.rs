//! Modules as torch saves them.

use std::fs;

use spinal::{Instance, LoadOptions, Port, Status};

use crate::archive::Archive;
use crate::common::assert_refused;
use crate::{assert_reproduces, common, fixture, native, tick};

/// With the shape of each input that the fixture's trace has.
fn shaped_by(trace: &std::path::Path) -> LoadOptions {
    let data = fs::read(trace).unwrap();
    let tensors = safetensors::SafeTensors::deserialize(&data).unwrap().tensors();
    let is_input = |name: &str| ["obs", "x", "y", "image", "window"].contains(&name);
    let inputs = tensors.iter().filter(|(name, _)| is_input(name));
    inputs.fold(native(), |options, (name, tensor)| options.shape(name, &tensor.shape()[1..]))
}

#[test]
fn every_module_gives_what_torch_gives() {
    let files = common::data("torchscript").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let traces: Vec<_> = files.filter(|path| path.extension().unwrap() == "safetensors").collect();
    assert!(traces.len() >= 19, "some fixtures are missing");
    for trace in traces {
        assert_reproduces(shaped_by(&trace).load(trace.with_extension("pt")), &trace);
    }
}

#[test]
fn public_policies_verify_with_their_shapes_and_without() {
    let Some(corpus) = common::corpus() else { return };
    let folders = common::folders(&corpus.join("torchscript"));
    assert!(folders.len() >= 6, "the corpus is incomplete");
    for folder in folders {
        let shapes = fs::read_to_string(folder.join("shapes.txt")).unwrap();
        let (name, shape) = shapes.trim().split_once('=').unwrap();
        let shape: Vec<usize> = shape.split(',').map(|len| len.parse().unwrap()).collect();
        for options in [native().shape(name, &shape), native().batch(shape[0])] {
            assert_reproduces(options.load(folder.join("policy.pt")), &folder.join("trace.safetensors"));
        }
    }
    let bundle = corpus.join("bundles/tiny_jit");
    assert_reproduces(native().load(&bundle), &bundle.join("trace.safetensors"));
}

#[test]
fn the_first_layer_gives_the_shape_or_else_an_option_must() {
    assert_eq!(native().load(fixture("scripted_walker")).unwrap().inputs()[0].shape, [1, 6]);
    assert_refused(native().load(fixture("scripted_noisy")), Status::Unsupported, &["'x'", "--shape"]);
    assert_refused(native().shape("y", &[1]).load(fixture("scripted_walker")), Status::NotFound, &["'y'", "obs"]);
    let narrow = native().shape("obs", &[1, 5]).load(fixture("scripted_walker"));
    assert_refused(narrow, Status::InvalidFile, &["scripts.py, line", "[1, 5]"]);
}

#[test]
fn tuples_become_ports_of_their_own() {
    let options = ["x", "state_0", "state_1"].into_iter().fold(native(), |options, name| options.shape(name, &[1]));
    let pipeline = options.load(fixture("scripted_tuples")).unwrap();
    let names = |ports: &[Port]| ports.iter().map(|port| port.name.clone()).collect::<Vec<_>>();
    assert_eq!(names(pipeline.outputs()), ["mean", "spread", "output_1_0"]);
    assert_eq!(tick(&mut Instance::new(&pipeline).unwrap()), [[2.0], [1.0], [0.0]]);
}

#[test]
fn buffers_and_attributes_are_feedback() {
    for name in ["scripted_walker", "scripted_attributes"] {
        let pipeline = native().shape("obs", &[1, 6]).load(fixture(name)).unwrap();
        let [mut robot, mut twin] = [0, 1].map(|_| Instance::new(&pipeline).unwrap());
        let first = tick(&mut robot);
        twin.restore(&common::snapshot(&mut robot)).unwrap();
        let second = tick(&mut robot);
        assert!(first != second && tick(&mut twin) == second, "{name}");
        robot.reset();
        assert_eq!(tick(&mut robot), first);
    }
}

#[test]
fn tensors_saved_from_a_gpu_load() {
    let mut archive = Archive::read(&fixture("scripted_walker"));
    let pickle = archive.file("data.pkl");
    let at = pickle.windows(8).position(|bytes| bytes == b"X\x03\0\0\0cpu").unwrap();
    pickle.splice(at..at + 8, *b"X\x06\0\0\0cuda:0");
    let loaded = native().load_from_memory(&[("policy.pt", &archive.bytes())]);
    assert_reproduces(loaded, &fixture("scripted_walker").with_extension("safetensors"));
}

#[test]
fn what_is_reached_and_not_understood_is_refused_with_its_line() {
    for (name, status, words) in [
        ("scripted_branching", Status::Unsupported, &["scripts.py, line", "torch.where"][..]),
        ("scripted_unknown", Status::Unsupported, &["scripts.py, line", "linalg_det", "ONNX"]),
        ("scripted_growing", Status::Unsupported, &["'seen'", "[1, 4] before a call"]),
    ] {
        assert_refused(native().shape("x", &[3, 4]).load(fixture(name)), status, words);
    }
    let training = native().shape("obs", &[1, 6]).load(fixture("scripted_training"));
    assert_refused(training, Status::InvalidFile, &["still learning", "eval()"]);
}

#[test]
fn what_no_listed_output_needs_is_dropped() {
    let description = "models:
  node:
    inputs: [{name: x, shape: [3, 4]}]
    outputs: [{name: sum, shape: [3, 4]}, {name: determinant, shape: []}]
    parameters: {model_path: node.pt, backend: jit}
pipeline: {inputs: {node: [x]}, outputs: {node: [sum]}}";
    let files = [("a.yaml", description.as_bytes()), ("node.pt", &fs::read(fixture("scripted_unknown")).unwrap())];
    assert_eq!(tick(&mut Instance::new(&native().load_from_memory(&files).unwrap()).unwrap()), [[2.0; 12]]);
}
