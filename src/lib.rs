//! Runs a robot's policy at a fixed latency, with no allocation, lock or system call in a tick.
//!
//! It loads ONNX, TorchScript and PT2 models, and the pipelines that NVIDIA's LEAPP exports.
//!
//! ```
//! use spinal::{Instance, Pipeline};
//!
//! let pipeline = Pipeline::load("tests/data/tiny")?;
//! let (observation, action) = (pipeline.find_input("obs")?, pipeline.find_output("action")?);
//! let mut robot = Instance::new(&pipeline)?;
//!
//! let mut torque = [f32::NAN];
//! robot.write(observation, &[0.1f32, 0.2, 0.3, 0.4])?;
//! robot.step()?;
//! robot.read(action, &mut torque)?;
//! assert!(torque[0].is_finite());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Load a policy, and see its ports | [`Pipeline`], [`LoadOptions`] |
//! | Run one tick at a time | [`Instance`] |
//! | Use the robot's own joint order and number type | [`MappedPort`] |
//! | Limit the outputs, and stop safely | [`Guards`] |
//! | Tick at a fixed rate, on a thread of its own | [`Loop`] |
//! | Check a pipeline against known answers | [`Pipeline::verify`] |
//! | Record a run | [`Instance::record`] |
//!
//! Set-up calls may allocate, and fail with an [`Error`] that names the cause and the remedy. Calls that are marked
//! real-time do not allocate even when they fail: they return a [`Status`], and their object's `message` explains it.
//!
//! The repository's `docs` folder is the manual, and `docs/rust.md` is its page for this crate.

mod backend;
mod bundle;
mod cache;
mod control;
mod doctor;
mod error;
mod ffi;
mod float_mode;
#[cfg(fuzzing)]
pub mod fuzzing;
mod graph;
mod import;
mod instance;
mod limits;
mod load;
mod locate;
mod pipeline;
mod plan;
mod probes;
mod ptx;
mod recipe;
mod robot;
mod scheduling;
mod sorting;
mod stack;
mod sync;
mod telemetry;
mod tensor;
mod threads;
mod trace;
mod warp;

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
mod manual {}

pub use bundle::{Axis, Port, Role};
pub use control::{
    Callbacks, Clock, Inputs, Loop, LoopOptions, Outputs, Reader, Reading, Request, Sampling, Statistics, Ticket,
    Writer,
};
pub use doctor::doctor;
pub use error::{Error, Result, Status};
pub use import::Engine;
pub use instance::{
    Action, BINDING_SETS, Cause, CudaSync, Fault, Guards, Instance, MappedPort, Mapping, Operation, Profile,
    StepProfile, Values,
};
pub use pipeline::{Device, LoadOptions, Pipeline};
pub use plan::{StepKind, WeightType};
pub use scheduling::{RealTimeReport, Setting};
pub use telemetry::{Channel, Distribution, RecordOptions, RecordingStatistics};
pub use tensor::{DType, Element, Tensor, dlpack};
pub use trace::{
    Entry, Mismatch, RecordedEvent, RecordedTick, Recording, Replay, ReplayedTick, Tolerance, Trace, Verification,
};
