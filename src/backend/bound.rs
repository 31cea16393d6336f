//! A caller's tensor that is bound to a port, wherever it lives.

use std::sync::Arc;

use super::{Accelerator, DeviceError, DeviceTensor, accelerator_of};
use crate::error::Result;
use crate::tensor::{Target, View};

/// If only a GPU can reach it, loading and storing block.
pub(crate) struct Bound<const WRITES: bool> {
    view: View<'static, WRITES>,
    on_device: Option<Box<dyn DeviceTensor>>,
}

pub(crate) type Input = Bound<false>;
pub(crate) type Output = Bound<true>;

impl<const WRITES: bool> Bound<WRITES> {
    /// `home` is the GPU that the pipeline runs on. Without one, the tensor's own is opened if it has one.
    pub fn new(view: View<'static, WRITES>, port: Target<'_>, home: Option<Arc<dyn Accelerator>>) -> Result<Self> {
        let footprint = view.footprint();
        let accelerator = if home.is_some() { home } else { accelerator_of(footprint.memory)? };
        let on_device = accelerator.map_or(Ok(None), |accelerator| accelerator.attach(&footprint, port))?;
        Ok(Self { view, on_device })
    }

    pub fn on_device(&self) -> Option<&dyn DeviceTensor> {
        self.on_device.as_deref()
    }

    pub fn accelerator(&self) -> Option<Arc<dyn Accelerator>> {
        self.on_device().map(DeviceTensor::accelerator)
    }

    #[inline]
    fn only_on_device(&self) -> Option<&dyn DeviceTensor> {
        self.on_device().filter(|tensor| !tensor.is_host_accessible())
    }
}

impl Input {
    /// Fills the port's bytes from the tensor.
    #[inline]
    pub fn load(&self, packed: &mut [u8]) -> Result<(), DeviceError> {
        match self.only_on_device() {
            // SAFETY: the view's contract keeps the tensor valid, and the bytes are the port's.
            Some(tensor) => return unsafe { tensor.load(packed) },
            None => self.view.load(packed),
        }
        Ok(())
    }
}

impl Output {
    /// Fills the tensor from the port's bytes.
    #[inline]
    pub fn store(&self, packed: &[u8]) -> Result<(), DeviceError> {
        match self.only_on_device() {
            // SAFETY: as in `load`.
            Some(tensor) => return unsafe { tensor.store(packed) },
            None => self.view.store(packed),
        }
        Ok(())
    }
}
