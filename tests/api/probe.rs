//! The pipelines of `tests/data/probe`, and small ways to drive them.

use std::path::Path;
use std::time::Duration;

use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use spinal::{Guards, Instance, LoadOptions, Pipeline, Result, Status};

use crate::common::data;

pub const POSITION: usize = 0;
pub const GAIN: usize = 1;
pub const INDEX: usize = 2;
pub const TARGET: usize = 0;
pub const TOTAL: usize = 1;
pub const CHUNK: usize = 3;

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn plain() -> Pipeline {
    Pipeline::load(data("probe/plain")).unwrap()
}

pub fn doubled() -> Pipeline {
    Pipeline::load(data("probe/doubled")).unwrap()
}

pub fn relay() -> Pipeline {
    Pipeline::load(data("probe/relay")).unwrap()
}

/// The relay, with one change to its description.
pub fn relay_with(old: &str, new: &str) -> Pipeline {
    let yaml = std::fs::read_to_string(data("probe/relay/relay.yaml")).unwrap();
    assert!(yaml.contains(old));
    let (yaml, model) = (yaml.replace(old, new), std::fs::read(data("probe/relay/relay.onnx")).unwrap());
    LoadOptions::new().load_from_memory(&[("relay.yaml", yaml.as_bytes()), ("relay.onnx", &model)]).unwrap()
}

/// An instance with a gain of 1 and an index of 0.
pub fn instance(pipeline: &Pipeline) -> Instance {
    let mut instance = Instance::new(pipeline).unwrap();
    instance.write(GAIN, &[1f32]).unwrap();
    instance.write(INDEX, &[0i64]).unwrap();
    instance
}

pub fn guards(change: impl FnOnce(&mut Guards) -> Result<&mut Guards>) -> Guards {
    let mut guards = Guards::new(&plain());
    change(&mut guards).unwrap();
    guards
}

pub fn guarded(change: impl FnOnce(&mut Guards) -> Result<&mut Guards>) -> Instance {
    let mut instance = instance(&plain());
    instance.set_guards(&guards(change)).unwrap();
    instance
}

pub fn tick(instance: &mut Instance, position: [f32; 3]) -> Result<(), Status> {
    instance.write(POSITION, &position).unwrap();
    instance.step()
}

pub fn read<const N: usize>(instance: &mut Instance, output: usize) -> [f32; N] {
    let mut values = [0.0; N];
    instance.read(output, &mut values).unwrap();
    values
}

/// Ticks, and returns the target.
pub fn target(instance: &mut Instance, position: [f32; 3]) -> [f32; 3] {
    assert_eq!(tick(instance, position), Ok(()), "{}", instance.message());
    read(instance, TARGET)
}

pub fn snapshot(instance: &mut Instance) -> Vec<u8> {
    let mut bytes = vec![0; instance.snapshot_size()];
    instance.save(&mut bytes).unwrap();
    bytes
}

/// Saves a copy of a pipeline's trace. `edit` may change each tensor's bytes, and says whether to keep it.
pub fn edit_trace(folder: &Path, copy: &Path, edit: impl Fn(&str, &mut [u8]) -> bool) {
    let file = std::fs::read(folder.join("trace.safetensors")).unwrap();
    let mut tensors: Vec<_> = SafeTensors::deserialize(&file)
        .unwrap()
        .tensors()
        .into_iter()
        .map(|(name, view)| (name, view.data().to_vec(), view))
        .collect();
    tensors.retain_mut(|(name, bytes, _)| edit(name, bytes));
    let views = tensors
        .iter()
        .map(|(name, bytes, view)| (name, TensorView::new(view.dtype(), view.shape().into(), bytes).unwrap()));
    std::fs::write(copy, safetensors::serialize(views, None).unwrap()).unwrap();
}

/// Saves the trace of `tiny` with its action at tick 5 set to 7.5.
pub fn spoil_tiny_trace(copy: &Path) {
    edit_trace(&data("tiny"), copy, |name, bytes| {
        if name == "policy/action" {
            bytes[20..24].copy_from_slice(&7.5f32.to_le_bytes());
        }
        true
    });
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "no {part:?} in {:?}", text.to_string());
}
