//! A prepared copy between a port and any slice of one length.

use super::view::row_copier;
use super::{DType, Element, Order, Target};
use crate::float_mode::StandardMode;

/// Where each of a port's elements lies in the caller's slice.
#[derive(Clone)]
pub(crate) struct Positions {
    /// The port's.
    dtype: DType,
    positions: Box<[usize]>,
    slice_length: usize,
}

impl Positions {
    pub fn new(port: Target<'_>, orders: &[Order]) -> Self {
        let (mut positions, mut slice_length) = (vec![0], 1);
        for (axis, &own) in port.shape.iter().enumerate() {
            let order = orders.iter().find(|order| order.axis == axis);
            let (length, along) = order.map_or_else(|| (own, (0..own).collect()), |o| (o.length, o.positions.clone()));
            positions = positions.iter().flat_map(|start| along.iter().map(move |at| start * length + at)).collect();
            slice_length *= length;
        }
        Self { dtype: port.dtype, positions: positions.into(), slice_length }
    }

    pub fn slice_length(&self) -> usize {
        self.slice_length
    }

    /// Fills the port's bytes from the slice.
    pub fn load<T: Element>(&self, values: &[T], packed: &mut [u8]) {
        let (_mode, copy) = (self.rounding::<T>(), row_copier(T::DTYPE, self.dtype));
        for (&position, element) in self.positions.iter().zip(packed.chunks_exact_mut(self.dtype.size())) {
            // SAFETY: each side is one element of its type.
            unsafe { copy((&raw const values[position]).cast(), 0, element.as_mut_ptr(), 0, 1) };
        }
    }

    /// Fills the port's places in the slice from its bytes.
    pub fn store<T: Element>(&self, packed: &[u8], values: &mut [T]) {
        let (_mode, copy) = (self.rounding::<T>(), row_copier(self.dtype, T::DTYPE));
        for (&position, element) in self.positions.iter().zip(packed.chunks_exact(self.dtype.size())) {
            // SAFETY: each side is one element of its type, and a boolean is written as 0 or 1.
            unsafe { copy(element.as_ptr(), 0, (&raw mut values[position]).cast(), 0, 1) };
        }
    }

    fn rounding<T: Element>(&self) -> Option<StandardMode> {
        (T::DTYPE != self.dtype).then(StandardMode::enter)
    }
}
