//! A tensor fitted to a port: a prepared copy between the caller's layout and the port's packed one.

use std::marker::PhantomData;
use std::ops::Range;

use super::descriptor::{Axes, Element, Memory, Tensor};
use super::{DType, Scalar, with_scalar};
use crate::error::{Message, Status, require};
use crate::float_mode::StandardMode;

/// The port's side of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    /// `input` or `output`, for messages.
    pub role: &'static str,
    pub name: &'a str,
    pub dtype: DType,
    pub shape: &'a [usize],
}

/// Where the elements of one of the port's axes are in the caller's, which may be longer.
#[derive(Debug, PartialEq)]
pub(crate) struct Order {
    pub axis: usize,
    pub length: usize,
    pub positions: Vec<usize>,
}

/// Copies `count` elements, each side moving by its own step in bytes.
type CopyRow = unsafe fn(from: *const u8, from_step: isize, to: *mut u8, to_step: isize, count: usize);

#[allow(clippy::large_enum_variant, reason = "a write or a read builds one, and must not allocate")]
pub(crate) enum Walk {
    /// The bytes are the port's.
    Packed,
    /// Rows along the last of these lengths and strides.
    Strided(Axes<(usize, isize)>),
    /// The offset of each of the port's elements.
    Table(Box<[isize]>),
}

/// A caller's tensor as its port sees it.
pub(crate) struct View<'a, const WRITES: bool> {
    data: *mut u8,
    memory: Memory,
    /// The tensor's own type.
    dtype: DType,
    converts: bool,
    bytes: usize,
    element: usize,
    copy_row: CopyRow,
    walk: Walk,
    borrow: PhantomData<&'a mut [u8]>,
}

/// Where a view's elements lie, for a GPU that is to reach them.
pub(crate) struct Footprint<'a> {
    pub address: u64,
    pub memory: Memory,
    pub dtype: DType,
    pub walk: &'a Walk,
    /// The bytes that the elements span, counted from the address.
    pub reach: Range<isize>,
    pub is_written: bool,
}

/// A tensor that feeds a port.
pub(crate) type Source<'a> = View<'a, false>;
/// A tensor that receives a port's values.
pub(crate) type Sink<'a> = View<'a, true>;

// SAFETY: a view is a borrow of plain data, which either `'a` or the contract of `detach` keeps to one user.
unsafe impl<const WRITES: bool> Send for View<'_, WRITES> {}

impl<'a, const WRITES: bool> View<'a, WRITES> {
    /// Fits a tensor to a port. It allocates only if there are `orders`.
    fn fit(
        tensor: &Tensor<'_>,
        port: Target<'_>,
        orders: &[Order],
        convert: bool,
        message: &mut Message,
    ) -> Result<Self, Status> {
        let Target { role, name, dtype, .. } = port;
        require!(tensor.is_writable || !WRITES, message, InvalidArgument, "{role} '{name}': the tensor is read-only");
        require!(
            convert || tensor.dtype == dtype,
            message,
            TensorMismatch,
            "{role} '{name}' is {dtype}, but the tensor is {}; pass {dtype}, or ask for conversion",
            tensor.dtype
        );

        let order_of = |axis| orders.iter().find(|order| order.axis == axis);
        let expected = port.shape.iter().enumerate().map(|(axis, &length)| order_of(axis).map_or(length, |o| o.length));
        let long_axes = || tensor.shape.iter().copied().zip(tensor.strides.iter().copied()).filter(|axis| axis.0 != 1);
        require!(
            expected.clone().filter(|&length| length != 1).eq(long_axes().map(|axis| axis.0)),
            message,
            TensorMismatch,
            "{role} '{name}' takes shape {:?}{}, but the tensor has {:?}; only axes of length 1 may differ",
            std::fmt::from_fn(|f| f.debug_list().entries(expected.clone()).finish()),
            if orders.is_empty() { "" } else { " with these names" },
            tensor.shape
        );
        let count: usize = port.shape.iter().product();
        require!(
            !WRITES || count == 0 || !overlaps_itself(long_axes().collect(), tensor.dtype.size()),
            message,
            TensorMismatch,
            "{role} '{name}': the tensor's strides make its elements overlap; give each its own memory"
        );

        let walk = if count == 0 {
            Walk::Packed
        } else if orders.is_empty() {
            let axes = merge(long_axes(), tensor.dtype.size());
            // Booleans are copied one by one, which makes each of them 0 or 1.
            let is_packed = tensor.dtype == dtype && dtype != DType::Bool && axes == [(count, dtype.size() as isize)];
            if is_packed { Walk::Packed } else { Walk::Strided(axes) }
        } else {
            let mut strides = long_axes().map(|axis| axis.1);
            let mut offsets = vec![0];
            for (axis, length) in expected.enumerate().filter(|&(_, length)| length != 1) {
                let stride = strides.next().unwrap_or_default();
                let positions = order_of(axis).map_or_else(|| (0..length).collect(), |order| order.positions.clone());
                let row = |start: isize| positions.iter().map(move |&position| start + position as isize * stride);
                offsets = offsets.into_iter().flat_map(row).collect();
            }
            Walk::Table(offsets.into())
        };
        let copy_row = if WRITES { row_copier(dtype, tensor.dtype) } else { row_copier(tensor.dtype, dtype) };
        let (element, converts) = (dtype.size(), tensor.dtype != dtype);
        let Tensor { data, memory, dtype, .. } = *tensor;
        Ok(Self { data, memory, dtype, converts, bytes: count * element, element, copy_row, walk, borrow: PhantomData })
    }

    /// Fits a slice that holds the port's elements, packed and in its order.
    fn fit_slice<T: Element>(values: *mut [T], port: Target<'_>, message: &mut Message) -> Result<Self, Status> {
        let (Target { role, name, shape, .. }, given) = (port, values.len());
        let count = shape.iter().product();
        require!(given == count, message, TensorMismatch, "{role} '{name}' has {count} values {shape:?}, not {given}");
        let tensor = Tensor::packed(values.cast(), T::DTYPE, &[count], message)?;
        Self::fit(&tensor, Target { shape: &[count], ..port }, &[], false, message)
    }

    /// Fits a tensor that outlives its descriptor.
    ///
    /// # Safety
    /// The tensor's data is valid, and not in use elsewhere, whenever the view is used.
    pub unsafe fn detach(
        tensor: &Tensor<'_>,
        port: Target<'_>,
        orders: &[Order],
        convert: bool,
        message: &mut Message,
    ) -> Result<Self, Status> {
        Self::fit(tensor, port, orders, convert, message)
    }

    pub fn footprint(&self) -> Footprint<'_> {
        let Self { data, memory, dtype, ref walk, .. } = *self;
        Footprint { address: data as u64, memory, dtype, walk, reach: self.reach(), is_written: WRITES }
    }

    fn reach(&self) -> Range<isize> {
        let (lowest, highest) = match &self.walk {
            Walk::Packed => return 0..self.bytes as isize,
            Walk::Strided(axes) => axes
                .iter()
                .map(|&(length, stride)| (length as isize - 1) * stride)
                .fold((0, 0), |(low, high), far| (low + far.min(0), high + far.max(0))),
            Walk::Table(offsets) => offsets
                .iter()
                .fold((isize::MAX, isize::MIN), |(low, high), &offset| (low.min(offset), high.max(offset))),
        };
        lowest..highest.saturating_add(self.dtype.size() as isize)
    }

    /// Copies each row between the tensor and `packed`, in the view's direction.
    ///
    /// # Safety
    /// `packed` is valid for the port's bytes, and for writes unless `WRITES`.
    unsafe fn copy_rows(&self, mut packed: *mut u8) {
        // Conversions round.
        let _mode = self.converts.then(StandardMode::enter);
        let mut row = |offset: isize, stride: isize, count: usize| {
            let (theirs, step) = (self.data.wrapping_offset(offset), self.element as isize);
            // SAFETY: `fit` checked that the rows lie within the tensor, and that together they fill the port.
            unsafe {
                if WRITES {
                    (self.copy_row)(packed, step, theirs, stride, count);
                } else {
                    (self.copy_row)(theirs, stride, packed, step, count);
                }
            }
            packed = packed.wrapping_add(count * self.element);
        };
        match &self.walk {
            Walk::Packed => {}
            Walk::Strided(axes) => for_each_row(axes, 0, &mut row),
            Walk::Table(offsets) => offsets.iter().for_each(|&offset| row(offset, 0, 1)),
        }
    }
}

impl<'a> Source<'a> {
    pub fn new(tensor: &'a Tensor<'_>, port: Target<'_>, convert: bool, message: &mut Message) -> Result<Self, Status> {
        Self::fit(tensor, port, &[], convert, message)
    }

    pub fn of_slice<T: Element>(values: &'a [T], port: Target<'_>, message: &mut Message) -> Result<Self, Status> {
        Self::fit_slice(std::ptr::from_ref(values).cast_mut(), port, message)
    }

    /// Fills the port's bytes from the tensor, which the host can reach.
    #[inline]
    pub fn load(&self, packed: &mut [u8]) {
        assert!(packed.len() == self.bytes && (self.bytes == 0 || !matches!(self.memory, Memory::Device(_))));
        // SAFETY: the tensor is readable, `packed` has the port's size, and no tensor points into Spinal's memory.
        unsafe {
            match self.walk {
                Walk::Packed if self.bytes > 0 => packed.as_mut_ptr().copy_from_nonoverlapping(self.data, self.bytes),
                _ => self.copy_rows(packed.as_mut_ptr()),
            }
        }
    }
}

impl<'a> Sink<'a> {
    pub fn new(
        tensor: &'a mut Tensor<'_>,
        port: Target<'_>,
        convert: bool,
        message: &mut Message,
    ) -> Result<Self, Status> {
        Self::fit(tensor, port, &[], convert, message)
    }

    pub fn of_slice<T: Element>(values: &'a mut [T], port: Target<'_>, message: &mut Message) -> Result<Self, Status> {
        Self::fit_slice(values, port, message)
    }

    /// Fills the tensor, which the host can reach, from the port's bytes.
    #[inline]
    pub fn store(&self, packed: &[u8]) {
        assert!(packed.len() == self.bytes && (self.bytes == 0 || !matches!(self.memory, Memory::Device(_))));
        // SAFETY: the tensor is writable, `packed` has the port's size, and no tensor points into Spinal's memory.
        unsafe {
            match self.walk {
                Walk::Packed if self.bytes > 0 => self.data.copy_from_nonoverlapping(packed.as_ptr(), self.bytes),
                _ => self.copy_rows(packed.as_ptr().cast_mut()),
            }
        }
    }
}

/// Joins neighbouring axes that walk memory as one. At least one axis remains.
fn merge(axes: impl Iterator<Item = (usize, isize)>, element: usize) -> Axes<(usize, isize)> {
    let mut merged = Axes::<(usize, isize)>::new();
    for (length, stride) in axes {
        match merged.last_mut() {
            Some(outer) if outer.1 == stride * length as isize => *outer = (outer.0 * length, stride),
            _ => merged.extend([(length, stride)]),
        }
    }
    if merged.is_empty() {
        merged.extend([(1, element as isize)]);
    }
    merged
}

/// Whether some axis steps by less than the smaller ones span.
fn overlaps_itself(mut axes: Axes<(usize, isize)>, element: usize) -> bool {
    axes.sort_unstable_by_key(|axis| axis.1.unsigned_abs());
    let mut span = element;
    axes.iter().any(|&(length, stride)| {
        let overlaps = stride.unsigned_abs() < span;
        span += stride.unsigned_abs() * (length - 1);
        overlaps
    })
}

fn for_each_row(axes: &[(usize, isize)], offset: isize, row: &mut impl FnMut(isize, isize, usize)) {
    match *axes {
        [] => {}
        [(length, stride)] => row(offset, stride, length),
        [(length, stride), ref inner @ ..] => {
            (0..length as isize).for_each(|index| for_each_row(inner, offset + index * stride, row));
        }
    }
}

pub(super) fn row_copier(from: DType, to: DType) -> CopyRow {
    unsafe fn copy<A: Scalar, B: Scalar>(from: *const u8, from_step: isize, to: *mut u8, to_step: isize, count: usize) {
        for index in 0..count as isize {
            // SAFETY: the caller promises `count` elements on each side.
            unsafe {
                let value = from.offset(index * from_step).cast::<A>().read_unaligned();
                to.offset(index * to_step).cast::<B>().write_unaligned(value.cast());
            }
        }
    }
    // Floats of one type move as integers, which keeps every bit of a NaN.
    match (from == to && from.is_float(), from.size()) {
        (true, 2) => copy::<u16, u16>,
        (true, 4) => copy::<u32, u32>,
        (true, _) => copy::<u64, u64>,
        (false, _) => with_scalar!(from, A => with_scalar!(to, B => copy::<A, B>)),
    }
}
