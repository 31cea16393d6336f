//! What runs a plan. This file and `compiled` choose among the backends, so that the core names none of them.

mod accelerator;
mod bound;
mod compiled;
pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod ort;

use std::sync::Arc;

pub(crate) use accelerator::{Accelerator, DeviceError, DeviceTensor, Markers, StreamOrder, Survey};
pub(crate) use bound::{Bound, Input, Output};
pub(crate) use compiled::{CompileOptions, Compiled, Machine};
pub(crate) use cuda::survey;

use crate::error::Result;
use crate::tensor::Memory;

/// The GPU with the driver's number.
pub(crate) fn open_accelerator(ordinal: u32) -> Result<Arc<dyn Accelerator>> {
    Ok(cuda::Gpu::open(ordinal)?)
}

/// A GPU that is in use already, or else the first.
pub(crate) fn any_accelerator() -> Result<Arc<dyn Accelerator>> {
    Ok(cuda::Gpu::any()?)
}

/// The GPU that memory claims to belong to, if any.
fn accelerator_of(memory: Memory) -> Result<Option<Arc<dyn Accelerator>>> {
    Ok(cuda::Gpu::of(memory)?.map(|gpu| gpu as _))
}
