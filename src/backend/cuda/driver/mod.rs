//! NVIDIA's driver, behind types that own what they name and release it in the right context.

mod api;
mod context;
mod graph;
mod memory;
mod module;
mod probe;
mod stream;

pub(crate) use api::{Call, DriverError};
pub(crate) use context::Context;
pub(crate) use graph::{Chain, Conditional, Graph};
pub(crate) use memory::{DeviceMemory, PinnedMemory};
pub(crate) use module::{Function, Module, Shape};
pub(crate) use probe::{Driver, Version, survey};
pub(crate) use stream::{Event, Queue, Stream};

/// The value that a driver call leaves behind a pointer.
fn fetch<T>(mut value: T, call: impl FnOnce(*mut T) -> Call<()>) -> Call<T> {
    call(&raw mut value).map(|()| value)
}
