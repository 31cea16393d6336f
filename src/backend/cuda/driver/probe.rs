//! Finds the driver and its devices.

use std::ffi::CStr;
use std::fmt;
use std::path::Path;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute, CUresult};

use super::api::Api;
use super::{Call, fetch};
use crate::backend::Survey;
use crate::error::{Result, ensure, error};

/// A major and a minor number: of CUDA, of PTX, or of a GPU's compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub u32, pub u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// A driver that has started, and that is new enough.
#[derive(Clone, Copy)]
pub(crate) struct Driver {
    pub(super) api: &'static Api,
    /// The newest CUDA that it supports.
    pub version: Version,
}

#[derive(Clone, Debug)]
pub(crate) struct DeviceInfo {
    pub name: String,
    pub compute_capability: Version,
    pub memory_bytes: usize,
    /// Whether the host may touch managed memory while kernels run. On a Jetson Orin it may not.
    pub shares_managed_memory: bool,
    pub(super) handle: CUdevice,
    pub(super) multiprocessors: u32,
}

/// Starts the driver, and describes it and its devices.
pub(crate) fn survey() -> Result<Survey> {
    let driver = Driver::find()?;
    let describe = |(ordinal, device): (usize, &DeviceInfo)| {
        let (capability, mebibytes) = (device.compute_capability, device.memory_bytes >> 20);
        format!("cuda:{ordinal}: {}, compute capability {capability}, {mebibytes} MiB", device.name)
    };
    Ok(Survey {
        driver: format!("driver for CUDA {}, PTX up to {}", driver.version, driver.ptx_version()),
        path: driver.path(),
        devices: driver.devices()?.iter().enumerate().map(describe).collect(),
    })
}

impl Driver {
    const OLDEST: Version = Version(11, 4);

    /// Fails with `NoDevice`, and a message that has the remedy.
    pub fn find() -> Result<Self> {
        let api = Api::open()?;
        let path = api.path.display();
        // SAFETY: neither call needs anything but a place for its result.
        let started = unsafe { api.cuInit(0).and_then(|()| fetch(0, |version| api.cuDriverGetVersion(version))) };
        let number = started.map_err(|cause| match cause {
            _ if cause.is(CUresult::CUDA_ERROR_STUB_LIBRARY) => {
                error!(
                    NoDevice,
                    "{path} is a toolkit's stub and not a driver; install NVIDIA's driver, \
                     and take the stub off the library path"
                )
            }
            _ if cause.is(CUresult::CUDA_ERROR_NO_DEVICE) => {
                error!(NoDevice, "the driver at {path} sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")
            }
            _ => error!(NoDevice, "the driver at {path} does not start: {cause}; check nvidia-smi"),
        })? as u32;
        let version = Version(number / 1000, number % 1000 / 10);
        ensure!(
            version >= Self::OLDEST,
            NoDevice,
            "the driver at {path} is for CUDA {version}; install one for {} or later",
            Self::OLDEST
        );
        Ok(Self { api, version })
    }

    pub fn path(&self) -> &'static Path {
        &self.api.path
    }

    /// Every device, in the order of their ordinals.
    pub fn devices(&self) -> Call<Vec<DeviceInfo>> {
        // SAFETY: it needs only a place for its result.
        (0..fetch(0, |count| unsafe { self.api.cuDeviceGetCount(count) })?)
            .map(|ordinal| self.device(ordinal))
            .collect()
    }

    fn device(&self, ordinal: i32) -> Call<DeviceInfo> {
        use CUdevice_attribute::*;
        let (api, mut name) = (self.api, [0u8; 256]);
        // SAFETY: each call gets room for its result.
        unsafe {
            let handle = fetch(0, |device| api.cuDeviceGet(device, ordinal))?;
            let attribute =
                |which| fetch(0, |value| api.cuDeviceGetAttribute(value, which, handle)).map(|value| value as u32);
            api.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, handle)?;
            Ok(DeviceInfo {
                name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
                compute_capability: Version(
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                ),
                memory_bytes: fetch(0, |bytes| api.cuDeviceTotalMem_v2(bytes, handle))?,
                shares_managed_memory: attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0,
                multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
                handle,
            })
        }
    }

    /// The newest PTX that it compiles.
    pub fn ptx_version(&self) -> Version {
        match self.version {
            // CUDA 12.6 brought no new PTX.
            Version(12, minor @ 6..) => Version(8, minor - 1),
            Version(major, minor) => Version(major - 4, minor),
        }
    }
}
