//! Runs robot pipelines that NVIDIA's LEAPP exports, in a fixed-latency control loop.

mod bundle;
mod error;
mod tensor;

pub use bundle::{Axis, Port};
pub use error::{Error, Result, Status};
pub use tensor::DType;
