//! What the core knows of a GPU. Only `cuda` and the GPU's executor see what is behind these interfaces.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::fmt;
use std::sync::Arc;

use crate::error::{Message, Result, Status};
use crate::tensor::{Footprint, Target};

/// A GPU that is in use.
pub(crate) trait Accelerator: Any + Send + Sync {
    /// Checks a tensor that is to be bound, and prepares its copies. `None` stands for ordinary host memory.
    fn attach(self: Arc<Self>, tensor: &Footprint<'_>, port: Target<'_>) -> Result<Option<Box<dyn DeviceTensor>>>;

    /// Blocks until a producer's work is complete.
    fn wait_for(&self, producer: StreamOrder, message: &mut Message) -> Result<(), Status>;

    /// Opens the library through which the vendor's profiler is told of ranges.
    fn markers(&self) -> Result<Box<dyn Markers>>;
}

/// A bound tensor that a GPU can reach.
pub(crate) trait DeviceTensor: Any + Send {
    fn accelerator(&self) -> Arc<dyn Accelerator>;

    /// Whether the host may use it in place too.
    fn is_host_accessible(&self) -> bool;

    /// Copies it to its port's bytes, and waits for that.
    ///
    /// # Safety
    /// The tensor is still valid, and `packed` has the port's size.
    unsafe fn load(&self, packed: &mut [u8]) -> Result<(), DeviceError>;

    /// # Safety
    /// As for [`DeviceTensor::load`].
    unsafe fn store(&self, packed: &[u8]) -> Result<(), DeviceError>;
}

/// Named ranges on a profiler's timeline.
pub(crate) trait Markers: Send + Sync {
    fn begin(&self, name: &CStr);
    fn end(&self);
}

/// A caller's stream and event, each of which is valid for the call that it is given to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StreamOrder {
    pub stream: Option<*mut c_void>,
    pub event: Option<*mut c_void>,
}

/// A call to a GPU's driver that failed. It is put into words only when they are needed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceError {
    pub(super) call: &'static str,
    pub(super) code: i32,
    pub(super) describe: fn(Self, &mut fmt::Formatter<'_>) -> fmt::Result,
}

impl DeviceError {
    pub fn explain(self, message: &mut Message) -> Status {
        message.fail(Status::DeviceFault, format_args!("{}", fmt::from_fn(|f| (self.describe)(self, f))))
    }
}

/// A GPU's driver and its devices, in words.
pub(crate) struct Survey {
    pub driver: String,
    pub path: &'static std::path::Path,
    pub devices: Vec<String>,
}
