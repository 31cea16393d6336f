//! The primitives and segments on an NVIDIA GPU.
//!
//! ```text
//! Plan ─▶ Program ─▶ Machine ─▶ Script
//!         (steps, weights, modules)   (an arena and a stream)   (graphs over that arena)
//! ```
//!
//! Our kernels are CUDA C++ in `kernels/`, committed as PTX in `ptx/`. They interpret the [`records`] that the host
//! prepares at load, so that many small steps cost one graph node.

mod driver;
mod foreign;
mod gpu;
mod link;
mod lower;
mod machine;
mod nvtx;
mod program;
pub(crate) mod records;
mod script;
mod segment;
mod work;

pub(crate) use driver::{Call, DeviceMemory, Driver, DriverError, Event, Ordering, PinnedMemory, Queue, Stream};
pub(crate) use foreign::Residence;
pub(crate) use gpu::Gpu;
pub(crate) use link::{Courier, Input, Output, Remote};
pub(crate) use machine::Machine;
pub(crate) use nvtx::Nvtx;
pub(crate) use program::Program;
pub(crate) use script::Script;
pub(crate) use work::Work;
