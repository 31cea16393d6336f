//! A device's primary context, which the program's own CUDA code shares.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUcontext, CUstreamCaptureMode};

use super::api::Api;
use super::probe::DeviceInfo;
use super::{Call, Driver, Version, fetch};
use crate::error::{Result, bail, ensure};

pub(crate) struct Context {
    pub driver: Driver,
    pub ordinal: u32,
    pub device: DeviceInfo,
    pub(super) raw: CUcontext,
}

// SAFETY: any number of threads may have a context current.
unsafe impl Send for Context {}
// SAFETY: likewise.
unsafe impl Sync for Context {}

/// Keeps a context current on this thread, and its capture mode relaxed. It then restores both.
///
/// In the default mode a wait or an allocation fails while any thread captures a graph, and spoils that capture.
pub(super) struct Current<'a> {
    pub api: &'static Api,
    earlier_mode: CUstreamCaptureMode,
    context: PhantomData<(&'a Context, CUcontext)>,
}

impl Context {
    /// What our kernels, and Warp's, are compiled for.
    const OLDEST_GPU: Version = Version(7, 5);

    pub fn retain(ordinal: u32) -> Result<Arc<Self>> {
        let driver = Driver::find()?;
        let devices = driver.devices()?;
        let count = devices.len();
        let Some(device) = devices.into_iter().nth(ordinal as usize) else {
            bail!(NoDevice, "the driver sees {count} GPUs, numbered from 0; choose one of them");
        };
        ensure!(
            device.compute_capability >= Self::OLDEST_GPU,
            NoDevice,
            "the {} has compute capability {}; use a GPU with {} or later",
            device.name,
            device.compute_capability,
            Self::OLDEST_GPU
        );
        // SAFETY: the device is the driver's, and `drop` releases the context.
        let raw = fetch(null_mut(), |context| unsafe { driver.api.cuDevicePrimaryCtxRetain(context, device.handle) })?;
        Ok(Arc::new(Self { driver, ordinal, device, raw }))
    }

    pub fn multiprocessors(&self) -> u32 {
        self.device.multiprocessors
    }

    pub(super) fn enter(&self) -> Call<Current<'_>> {
        let (api, mut mode) = (self.driver.api, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the context is retained. The exchange fails only if the driver has shut down, as the next call says.
        unsafe {
            api.cuCtxPushCurrent_v2(self.raw)?;
            let _ = api.cuThreadExchangeStreamCaptureMode(&mut mode);
        }
        Ok(Current { api, earlier_mode: mode, context: PhantomData })
    }

    /// Releases something of this context. A failure can only repeat an earlier one, so it is not reported.
    pub(super) fn release(&self, call: impl FnOnce(&Api) -> Call<()>) {
        // Any call may report an earlier one's failure, and that must not make this leak.
        if let Ok(current) = self.enter().or_else(|_| self.enter()) {
            let _ = call(current.api);
        }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: it undoes what made this guard, on the same thread.
        unsafe {
            let _ = self.api.cuThreadExchangeStreamCaptureMode(&mut self.earlier_mode);
            let _ = fetch(null_mut(), |popped| self.api.cuCtxPopCurrent_v2(popped));
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all that lives in it holds it.
        let _ = unsafe { self.driver.api.cuDevicePrimaryCtxRelease_v2(self.device.handle) };
    }
}
