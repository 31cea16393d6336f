//! Tensors
//!
//! A tensor is a DLPack DLTensor. Its strides may be null or explicit, and its data at any alignment. `lanes` above 1
//! is a last axis. Its shape may differ from its port's only by axes of length 1. Spinal copies the descriptor, and
//! borrows only the data.

use std::ffi::{c_char, c_void};

use super::boundary::{Growable, growable, known_flags, present, texts};
use super::errors::spinal_status;
use crate::error::{Message, Result, Status};
use crate::tensor::dlpack::{DLDevice, DLTensor};
use crate::{DType, Mapping, Tensor};

/// The type of a port's elements.
pub type spinal_dtype = i32;
pub const SPINAL_BOOL: spinal_dtype = 1;
pub const SPINAL_INT8: spinal_dtype = 2;
pub const SPINAL_INT16: spinal_dtype = 3;
pub const SPINAL_INT32: spinal_dtype = 4;
pub const SPINAL_INT64: spinal_dtype = 5;
pub const SPINAL_UINT8: spinal_dtype = 6;
pub const SPINAL_UINT16: spinal_dtype = 7;
pub const SPINAL_UINT32: spinal_dtype = 8;
pub const SPINAL_UINT64: spinal_dtype = 9;
pub const SPINAL_FLOAT16: spinal_dtype = 10;
pub const SPINAL_BFLOAT16: spinal_dtype = 11;
pub const SPINAL_FLOAT32: spinal_dtype = 12;
pub const SPINAL_FLOAT64: spinal_dtype = 13;

/// A flag that lets a tensor's type differ from its port's. Values convert as in C.
pub const SPINAL_CONVERT: u32 = 1;

/// How a bound tensor differs from its port. Wherever one is taken, null means that it does not.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_mapping {
    pub struct_size: usize,
    /// Null, or the robot's names for the tensor's elements along the port's named axis. There may be more than the
    /// port has: the others are neither read nor written. In a quaternion, "w" and "qw" are the same component.
    pub names: *const *const c_char,
    pub name_count: u32,
    /// 0 or SPINAL_CONVERT.
    pub flags: u32,
}

growable!(spinal_mapping);

/// Fills in the defaults. `size` is `sizeof(*mapping)`, here and in every `_init`. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_mapping_init(mapping: *mut spinal_mapping, size: usize) -> spinal_status {
    Growable::init(mapping, size)
}

/// Describes a plain C array. `shape` must last until the tensor has been passed on. A wrong argument is reported by
/// the call that takes the tensor. Real-time.
#[unsafe(no_mangle)]
pub extern "C" fn spinal_tensor(data: *mut c_void, dtype: spinal_dtype, ndim: i32, shape: *const i64) -> DLTensor {
    let dtype = DTYPES.iter().find(|pair| pair.0 == dtype).map(|pair| pair.1.into()).unwrap_or_default();
    DLTensor {
        data,
        device: DLDevice::CPU,
        ndim,
        dtype,
        shape: shape.cast_mut(),
        strides: std::ptr::null_mut(),
        byte_offset: 0,
    }
}

const DTYPES: [(spinal_dtype, DType); 13] = [
    (SPINAL_BOOL, DType::Bool),
    (SPINAL_INT8, DType::I8),
    (SPINAL_INT16, DType::I16),
    (SPINAL_INT32, DType::I32),
    (SPINAL_INT64, DType::I64),
    (SPINAL_UINT8, DType::U8),
    (SPINAL_UINT16, DType::U16),
    (SPINAL_UINT32, DType::U32),
    (SPINAL_UINT64, DType::U64),
    (SPINAL_FLOAT16, DType::F16),
    (SPINAL_BFLOAT16, DType::BF16),
    (SPINAL_FLOAT32, DType::F32),
    (SPINAL_FLOAT64, DType::F64),
];

pub(super) fn dtype_code(dtype: DType) -> spinal_dtype {
    DTYPES.iter().find(|pair| pair.1 == dtype).map_or(0, |pair| pair.0)
}

pub(super) unsafe fn take_mapping(mapping: *const spinal_mapping) -> Result<Mapping> {
    let given = spinal_mapping::read(mapping)?;
    let mapping = Mapping::new().convert(Message::capture(|message| converts(given.flags, message))?);
    if given.names.is_null() && given.name_count == 0 {
        return Ok(mapping);
    }
    Ok(mapping.names(texts(given.names, given.name_count as usize, "names")?))
}

pub(super) fn converts(flags: u32, message: &mut Message) -> Result<bool, Status> {
    Ok(known_flags(flags, SPINAL_CONVERT, message)? != 0)
}

pub(super) unsafe fn take_tensor<'a>(tensor: *const DLTensor, message: &mut Message) -> Result<Tensor<'a>, Status> {
    Tensor::describe(present(tensor, "tensor", message)?.as_ref(), message)
}

/// [`take_tensor`], in a set-up call.
pub(super) unsafe fn read_tensor<'a>(tensor: *const DLTensor) -> Result<Tensor<'a>> {
    Message::capture(|message| take_tensor(tensor, message))
}
