//! The structs of DLPack 1.x, laid out as in `dlpack.h`.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::DType;

/// Where a tensor's data lives.
///
/// ```
/// # use spinal::dlpack::*;
/// assert_eq!(DLDevice::CPU, DLDevice { device_type: 1, device_id: 0 });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLDevice {
    /// 1 for the CPU, 2 for CUDA, 3 for pinned host memory and 13 for managed memory.
    pub device_type: i32,
    /// The device's ordinal.
    pub device_id: i32,
}

/// The type of a tensor's elements.
///
/// ```
/// # use spinal::dlpack::*;
/// # use spinal::*;
/// assert_eq!(DLDataType::from(DType::F32), DLDataType { code: 2, bits: 32, lanes: 1 });
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct DLDataType {
    /// 0 for signed, 1 for unsigned, 2 for float, 4 for bfloat and 6 for bool.
    pub code: u8,
    /// The width of one lane.
    pub bits: u8,
    /// More than one acts as a trailing axis.
    pub lanes: u16,
}

/// A descriptor of borrowed data.
///
/// ```
/// # use spinal::dlpack::*;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// let (mut values, mut shape, mut strides) = ([0f32; 8], [4], [2]); // Every second value.
/// let dl_tensor = DLTensor {
///     data: values.as_mut_ptr().cast(),
///     device: DLDevice::CPU,
///     ndim: 1,
///     dtype: DType::F32.into(),
///     shape: shape.as_mut_ptr(),
///     strides: strides.as_mut_ptr(),
///     byte_offset: 0,
/// };
/// // SAFETY: the three arrays outlive the tensor, and `values` holds all that it reaches.
/// let tensor = unsafe { Tensor::from_dlpack(&dl_tensor) }?;
/// assert_eq!(robot.write_tensor(0, &tensor, false), Ok(()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct DLTensor {
    pub data: *mut c_void,
    pub device: DLDevice,
    pub ndim: i32,
    pub dtype: DLDataType,
    pub shape: *mut i64,
    /// In elements. Null means packed, row by row.
    pub strides: *mut i64,
    pub byte_offset: u64,
}

/// The version of DLPack that a managed tensor follows.
///
/// ```
/// # use std::mem::offset_of;
/// # use spinal::dlpack::*;
/// // The version comes first, so that any consumer can read it.
/// assert_eq!((offset_of!(DLManagedTensorVersioned, version), size_of::<DLPackVersion>()), (0, 8));
/// ```
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct DLPackVersion {
    pub major: u32,
    pub minor: u32,
}

/// A tensor together with the means to free it.
///
/// ```
/// # use std::sync::atomic::{AtomicBool, Ordering};
/// # use spinal::dlpack::*;
/// # use spinal::*;
/// static IS_FREED: AtomicBool = AtomicBool::new(false);
/// extern "C" fn deleter(_: *mut DLManagedTensorVersioned) {
///     IS_FREED.store(true, Ordering::Relaxed);
/// }
///
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # let (mut values, mut shape, mut strides) = ([0f32; 8], [4], [2]); // Every second value.
/// # let dl_tensor = DLTensor {
/// #     data: values.as_mut_ptr().cast(),
/// #     device: DLDevice::CPU,
/// #     ndim: 1,
/// #     dtype: DType::F32.into(),
/// #     shape: shape.as_mut_ptr(),
/// #     strides: strides.as_mut_ptr(),
/// #     byte_offset: 0,
/// # };
/// let (version, manager_ctx) = (DLPackVersion { major: 1, minor: 0 }, std::ptr::null_mut());
/// let mut managed = DLManagedTensorVersioned { version, manager_ctx, deleter: Some(deleter), flags: 0, dl_tensor };
/// // SAFETY: the tensor and its data stay as they are until its deleter has run.
/// unsafe { robot.give(0, (&mut managed).into(), false, CudaSync::NONE) }?;
/// robot.collect();
/// assert!(IS_FREED.load(Ordering::Relaxed));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct DLManagedTensorVersioned {
    pub version: DLPackVersion,
    pub manager_ctx: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut DLManagedTensorVersioned)>,
    pub flags: u64,
    pub dl_tensor: DLTensor,
}

impl DLDevice {
    /// Ordinary host memory.
    pub const CPU: Self = Self { device_type: 1, device_id: 0 };
}

impl From<DType> for DLDataType {
    fn from(dtype: DType) -> Self {
        use DType::*;
        let code = match dtype {
            I8 | I16 | I32 | I64 => 0,
            U8 | U16 | U32 | U64 => 1,
            F16 | F32 | F64 => 2,
            BF16 => 4,
            Bool => 6,
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }
}

impl DLDataType {
    /// The type of one lane.
    pub(super) fn lane(self) -> Option<DType> {
        DType::ALL.into_iter().find(|&dtype| Self::from(dtype) == Self { lanes: 1, ..self })
    }
}

/// Owns a managed tensor. Dropping it runs the deleter.
pub(crate) struct Managed(NonNull<DLManagedTensorVersioned>);

// SAFETY: DLPack lets a consumer call the deleter from any thread.
unsafe impl Send for Managed {}

impl Managed {
    /// # Safety
    /// The tensor is valid, and the caller gives up its ownership.
    pub unsafe fn adopt(tensor: NonNull<DLManagedTensorVersioned>) -> Self {
        Self(tensor)
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        // SAFETY: we own the tensor, and this is its last use.
        unsafe {
            if let Some(deleter) = self.0.as_ref().deleter {
                deleter(self.0.as_ptr());
            }
        }
    }
}
