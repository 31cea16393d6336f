//! A checked description of the caller's data.

use std::marker::PhantomData;

use super::DType;
use super::dlpack::DLTensor;
use crate::error::{Message, Result, Status, ensure, require};

/// The most axes that a caller's tensor may have.
pub(super) const MAX_RANK: usize = 16;

pub(super) type Axes<T> = heapless::Vec<T, MAX_RANK>;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that tensors can hold.
///
/// ```
/// # use spinal::*;
/// assert_eq!(<f64 as Element>::DTYPE, DType::F64);
/// ```
pub trait Element: sealed::Sealed + Copy {
    /// Its element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(bool: Bool, i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64, f32: F32, f64: F64);

/// The kind of memory that a tensor claims to be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    Host,
    /// A CUDA device's, by ordinal.
    Device(i32),
    Pinned,
    Managed,
}

impl std::fmt::Display for Memory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Host => f.write_str("host memory"),
            Self::Device(ordinal) => write!(f, "memory of cuda:{ordinal}"),
            Self::Pinned => f.write_str("pinned host memory"),
            Self::Managed => f.write_str("managed memory"),
        }
    }
}

/// The caller's data, with its type, shape and strides. Only the data is borrowed.
///
/// ```
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// let (observation, mut action) = ([0.1f64, 0.2, 0.3, 0.4], [f64::NAN]);
/// robot.write_tensor(0, &Tensor::new(&observation, &[1, 4])?, true)?; // `true` converts to the port's float32.
/// robot.step()?;
/// robot.read_tensor(0, &mut Tensor::new_mut(&mut action, &[1])?, true)?;
/// assert!(action[0].is_finite());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Tensor<'a> {
    pub(super) data: *mut u8,
    pub(super) dtype: DType,
    pub(super) memory: Memory,
    pub(super) shape: Axes<usize>,
    /// In bytes. The offset of every element fits in an `isize`.
    pub(super) strides: Axes<isize>,
    pub(super) is_writable: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Tensor<'a> {
    /// Describes packed values that Spinal may read.
    pub fn new<T: Element>(values: &'a [T], shape: &[usize]) -> Result<Self> {
        // SAFETY: the values are borrowed for `'a`, are checked below to fill the shape, and are never written.
        let tensor = unsafe { Self::from_raw(values.as_ptr().cast_mut().cast(), T::DTYPE, shape) }?;
        Self { is_writable: false, ..tensor }.holding(values.len())
    }

    /// Describes packed values that Spinal may read and write.
    pub fn new_mut<T: Element>(values: &'a mut [T], shape: &[usize]) -> Result<Self> {
        // SAFETY: the values are borrowed for `'a`, and are checked below to fill the shape.
        unsafe { Self::from_raw(values.as_mut_ptr().cast(), T::DTYPE, shape) }?.holding(values.len())
    }

    /// Describes packed host memory, at any alignment. This suits a buffer that stays bound while its owner changes it.
    ///
    /// # Safety
    /// `data` is valid for the whole shape whenever Spinal uses the tensor; for writes too, if it receives an output.
    pub unsafe fn from_raw(data: *mut u8, dtype: DType, shape: &[usize]) -> Result<Self> {
        Message::capture(|message| Self::packed(data, dtype, shape, message))
    }

    /// Checks and copies a DLPack descriptor.
    ///
    /// # Safety
    /// `shape` and `strides` are null or hold `ndim` numbers, and the data is valid as for [`Tensor::from_raw`].
    pub unsafe fn from_dlpack(tensor: &DLTensor) -> Result<Self> {
        // SAFETY: passed on from the caller.
        Message::capture(|message| unsafe { Self::describe(tensor, message) })
    }

    pub(crate) fn memory(&self) -> Memory {
        self.memory
    }

    fn holding(self, count: usize) -> Result<Self> {
        let expected: usize = self.shape.iter().product();
        ensure!(count == expected, TensorMismatch, "shape {:?} takes {expected} values, not {count}", self.shape);
        Ok(self)
    }

    pub(super) fn packed(data: *mut u8, dtype: DType, shape: &[usize], message: &mut Message) -> Result<Self, Status> {
        let Ok(shape) = Axes::from_slice(shape) else {
            return Err(message.fail(Status::LimitExceeded, format_args!("a tensor may have at most {MAX_RANK} axes")));
        };
        let mut strides: Axes<isize> = shape.iter().map(|_| 0).collect();
        let mut bytes = dtype.size();
        for (stride, &length) in strides.iter_mut().zip(&shape).rev() {
            *stride = bytes as isize;
            bytes = bytes.saturating_mul(length.max(1));
            require!(bytes <= isize::MAX as usize, message, InvalidArgument, "shape {shape:?} is larger than memory");
        }
        require!(!data.is_null() || shape.contains(&0), message, InvalidArgument, "the tensor's data is null");
        Ok(Self { data, dtype, memory: Memory::Host, shape, strides, is_writable: true, borrow: PhantomData })
    }

    /// [`Tensor::from_dlpack`], without allocating on failure.
    pub(crate) unsafe fn describe(source: &DLTensor, message: &mut Message) -> Result<Self, Status> {
        let memory = match source.device.device_type {
            1 => Memory::Host,
            2 => Memory::Device(source.device.device_id),
            3 => Memory::Pinned,
            13 => Memory::Managed,
            other => {
                let text =
                    format_args!("DLPack device type {other} is none of CPU (1), CUDA (2), pinned (3), managed (13)");
                return Err(message.fail(Status::TensorMismatch, text));
            }
        };
        let Some(dtype) = source.dtype.lane().filter(|_| source.dtype.lanes > 0) else {
            let text = format_args!("{:?} is not a bool, an integer or a float that Spinal knows", source.dtype);
            return Err(message.fail(Status::TensorMismatch, text));
        };
        let rank = usize::try_from(source.ndim).unwrap_or(usize::MAX);
        require!(rank < MAX_RANK, message, InvalidArgument, "ndim is {}, not 0 to {}", source.ndim, MAX_RANK - 1);
        require!(rank == 0 || !source.shape.is_null(), message, InvalidArgument, "the tensor's shape is null");
        // SAFETY: the caller promises `ndim` numbers, and only non-null arrays are passed.
        let numbers = |array: *mut i64| (0..rank).map(move |axis| unsafe { array.add(axis).read_unaligned() });

        require!(numbers(source.shape).all(|length| length >= 0), message, InvalidArgument, "a length is negative");
        let lanes = usize::from(source.dtype.lanes);
        let shape: Axes<usize> =
            numbers(source.shape).map(|length| length as usize).chain((lanes > 1).then_some(lanes)).collect();
        let mut tensor = Self { memory, ..Self::packed(source.data.cast(), dtype, &shape, message)? };

        let mut reach = u128::from(source.byte_offset);
        if !source.strides.is_null() {
            for (axis, stride) in numbers(source.strides).enumerate().filter(|&(axis, _)| shape[axis] > 1) {
                let bytes = i128::from(stride) * (lanes * dtype.size()) as i128;
                reach = reach.saturating_add(bytes.unsigned_abs().saturating_mul(shape[axis] as u128));
                tensor.strides[axis] = bytes as isize;
            }
        }
        require!(reach <= isize::MAX as u128, message, InvalidArgument, "strides or byte_offset reach past all memory");
        tensor.data = tensor.data.wrapping_add(source.byte_offset as usize);
        Ok(tensor)
    }
}
