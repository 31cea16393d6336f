//! Runs robot pipelines that NVIDIA's LEAPP exports, in a fixed-latency control loop.

mod backend;
mod bundle;
mod error;
mod graph;
mod import;
mod limits;
mod pipeline;
mod plan;
mod ptx;
mod tensor;
mod warp;

pub use bundle::{Axis, Port};
pub use error::{Error, Result, Status};
pub use import::Engine;
pub use pipeline::{Device, LoadOptions, Pipeline};
pub use tensor::DType;
