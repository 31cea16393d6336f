//! The primitives and segments on an NVIDIA GPU.
//!
//! ```text
//! Plan ─▶ Program ─▶ Machine ─▶ Sequence
//!         (steps, weights, modules)   (an arena and a stream)   (graphs over that arena)
//! ```
//!
//! Our kernels are CUDA C++ in `kernels/`, committed as PTX in `ptx/`. They interpret the [`records`] that the host
//! prepares at load, so that many small steps cost one graph node.

mod driver;
mod foreign;
mod gpu;
mod lower;
mod machine;
mod meshes;
mod modules;
mod nvtx;
mod products;
mod program;
pub(crate) mod records;
mod segment;
mod sequence;
mod tensor;
mod work;

pub(crate) use driver::{Call, DeviceMemory, DriverError, Event, PinnedMemory, Queue, Stream, survey};
pub(crate) use foreign::Residence;
pub(crate) use gpu::Gpu;
pub(crate) use machine::Machine;
pub(crate) use program::Program;
pub(crate) use sequence::Sequence;
pub(crate) use tensor::{Remote, StagingBuffer};
pub(crate) use work::Work;
