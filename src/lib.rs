//! Runs robot pipelines that NVIDIA's LEAPP exports, in a fixed-latency control loop.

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
mod stack;
mod sync;
mod telemetry;
mod tensor;
mod threads;
mod trace;
mod warp;

pub use bundle::{Axis, Port, Role};
pub use control::{
    Callbacks, Clock, Inputs, Loop, LoopOptions, Outputs, Reader, Reading, Request, Sampling, Statistics, Ticket,
    Writer,
};
pub use doctor::doctor;
pub use error::{Error, Result, Status};
pub use import::Engine;
pub use instance::{
    Action, BINDING_SETS, Cause, CudaSync, Fault, Guards, Instance, Mapping, Operation, Profile, RecordOptions,
    StepProfile, Values,
};
pub use pipeline::{Device, LoadOptions, Pipeline};
pub use plan::{StepKind, WeightType};
pub use scheduling::{RealTimeReport, Setting};
pub use telemetry::{Distribution, RecordingStatistics};
pub use tensor::{DType, Element, Tensor, dlpack};
pub use trace::{Mismatch, Tolerance, Trace, Verification};
