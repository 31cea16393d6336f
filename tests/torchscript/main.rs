//! TorchScript archives against torch 2.7.

#[path = "../common/allocations.rs"]
mod allocations;
#[path = "../common/archive.rs"]
mod archive;
#[path = "../common/mod.rs"]
mod common;
mod damage;
mod modules;
mod random;

use std::path::{Path, PathBuf};

use spinal::{Engine, Instance, LoadOptions, Pipeline, Tolerance};

fn native() -> LoadOptions {
    LoadOptions::new().engine(Engine::Native)
}

fn fixture(name: &str) -> PathBuf {
    common::data(&format!("torchscript/{name}.pt"))
}

/// Every output matches the trace, and a tick does not allocate.
#[track_caller]
fn assert_reproduces(pipeline: Result<Pipeline, spinal::Error>, trace: &Path) {
    let pipeline = pipeline.unwrap_or_else(|error| panic!("{error}"));
    let report = pipeline.verify(Some(trace), Tolerance::default()).unwrap();
    assert!(report.passed() && report.notes.is_empty(), "{}: {report:?}", trace.display());
    allocations::assert_none_in_ticks(&pipeline, trace);
}

/// One tick on inputs of ones, and every output.
fn tick(instance: &mut Instance) -> Vec<Vec<f32>> {
    let pipeline = instance.pipeline().clone();
    for (input, port) in pipeline.inputs().iter().enumerate() {
        instance.write(input, &vec![1f32; port.element_count()]).unwrap();
    }
    allocations::assert_none_during(|| instance.step()).unwrap();
    let read = |(output, port): (usize, &spinal::Port)| {
        let mut values = vec![0f32; port.element_count()];
        instance.read(output, &mut values).map(|()| values).unwrap()
    };
    pipeline.outputs().iter().enumerate().map(read).collect()
}
