//! The CUDA backend, on the simulated driver; or on a real GPU when `scripts/gpu-check` runs this program.
//!
//! Paths are relative to the repository, since that script runs a program that was built elsewhere.

#[path = "../common/allocations.rs"]
mod allocations;
#[path = "../common/mod.rs"]
mod common;
mod driver;
mod faults;
mod guards;
#[path = "../model/mod.rs"]
#[allow(dead_code, reason = "the other test program uses the rest")]
mod model;
mod neighbours;
mod ordering;
mod pipelines;
mod programs;
mod tensors;

use spinal::{Device, Instance, LoadOptions, Pipeline};

const GPU: Device = Device::Cuda(0);
const BOTH: [Device; 2] = [GPU, Device::Cpu];

// The ports of the probe, whose `target` is its `position`, and whose `total` is the sum of the earlier positions.
const POSITION: usize = 0;
const GAIN: usize = 1;
const INDEX: usize = 2;
const TARGET: usize = 0;
const TOTAL: usize = 1;
const CHUNK: usize = 3;

fn try_load(name: &str, device: Device) -> spinal::Result<Pipeline> {
    LoadOptions::new().device(device).load(format!("tests/data/{name}"))
}

fn load(name: &str, device: Device) -> Pipeline {
    try_load(name, device).unwrap()
}

/// An instance of the probe with a gain of 1 and an index of 0.
fn probe(pipeline: &Pipeline) -> Instance {
    let mut instance = Instance::new(pipeline).unwrap();
    instance.write(GAIN, &[1f32]).unwrap();
    instance.write(INDEX, &[0i64]).unwrap();
    instance
}

fn new_probe(device: Device) -> Instance {
    probe(&load("probe/plain", device))
}

fn read<const N: usize>(instance: &mut Instance, output: usize) -> [f32; N] {
    let mut values = [0.0; N];
    instance.read(output, &mut values).unwrap();
    values
}

#[track_caller]
fn assert_says(text: impl ToString, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.to_string().contains(part)), "{:?} should say {parts:?}", text.to_string());
}
