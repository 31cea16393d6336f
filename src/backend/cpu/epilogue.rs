//! Where the sums of a product or a convolution go, and what becomes of them on the way.

use std::ptr::null;

use super::memory::{Address, Frame, Linker};
use super::scalar_math::Number;
use super::vector::{Vector, load, store};
use super::vector_math::{UnaryVector, with_unary_vector};
use crate::graph::{Epilogue, Unary};
use crate::plan::Place;

/// A result of `len` elements, with its epilogue.
pub(super) struct Output {
    to: Address,
    scales: Option<Address>,
    shifts: Option<Address>,
    addend: Option<Address>,
    bounds: Option<[f32; 2]>,
    activation: Option<Unary>,
}

impl Output {
    /// `factors` are those that the weights' integers need, one for each column.
    pub fn new(
        epilogue: &Epilogue<Place>,
        factors: Option<&[f32]>,
        to: usize,
        len: usize,
        linker: &mut Linker,
    ) -> Self {
        let scales = match (factors, epilogue.scales.as_deref()) {
            (Some(factors), Some(scales)) => {
                Some(factors.iter().zip(scales.iter().cycle()).map(|(a, b)| a * b).collect())
            }
            (factors, scales) => factors.or(scales).map(<[f32]>::to_vec),
        };
        Self {
            to: linker.arena(to, len * size_of::<f32>()),
            scales: scales.map(|scales| linker.table(&scales)),
            shifts: epilogue.shifts.as_ref().map(|shifts| linker.table(shifts)),
            addend: epilogue.addend.map(|addend| linker.read(addend, len * size_of::<f32>())),
            bounds: epilogue.bounds,
            activation: epilogue.activation,
        }
    }

    /// Its rows are `stride` elements apart.
    #[inline(always)]
    pub fn destination(&self, frame: &Frame, stride: usize) -> Destination {
        let resolve = |address: Option<Address>| address.map_or(null(), |address| frame.at::<f32>(address));
        let (scales, shifts, addend) = (resolve(self.scales), resolve(self.shifts), resolve(self.addend));
        Destination {
            to: frame.at(self.to),
            stride,
            scales,
            shifts,
            addend,
            bounds: self.bounds,
            activation: self.activation,
        }
    }
}

/// An [`Output`] in a tick. What it lacks is null.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub to: *mut f32,
    pub stride: usize,
    pub scales: *const f32,
    shifts: *const f32,
    addend: *const f32,
    bounds: Option<[f32; 2]>,
    activation: Option<Unary>,
}

/// A rectangle of a result.
#[derive(Clone, Copy)]
pub(super) struct Patch {
    /// The index of its first element.
    pub corner: usize,
    /// That element's index into the scales and shifts.
    pub column: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Destination {
    /// One that takes the sums as they are.
    #[inline(always)]
    pub fn plain(to: *mut f32, stride: usize) -> Self {
        Self { to, stride, scales: null(), shifts: null(), addend: null(), bounds: None, activation: None }
    }

    /// Stores those of the sums that lie in the patch, after all of the epilogue but its activation.
    ///
    /// # Safety
    /// The patch lies in the result, and reaches into the last of the vectors.
    #[inline(always)]
    pub unsafe fn store<S: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut sums: [[S::f32s; VECTORS]; ROWS],
        patch: Patch,
    ) {
        let Self { to, stride, scales, shifts, addend, bounds, .. } = *self;
        macro_rules! for_each {
            (|$sum:ident, $row:pat_param, $lane:pat_param| $body:expr) => {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (nth, $sum) in sums.iter_mut().enumerate() {
                        let ($row, $lane) = (row, nth * S::F32_LANES);
                        $body;
                    }
                }
            };
        }
        // SAFETY: every vector that is read starts in the patch, and no store leaves it.
        unsafe {
            if !scales.is_null() {
                for_each!(|sum, _, lane| *sum = simd.mul_f32s(*sum, load::<S>(scales.add(patch.column + lane))));
            }
            if !shifts.is_null() {
                for_each!(|sum, _, lane| *sum = simd.add_f32s(*sum, load::<S>(shifts.add(patch.column + lane))));
            }
            if !addend.is_null() {
                for_each!(|sum, row, lane| if row < patch.rows {
                    *sum = simd.add_f32s(*sum, load::<S>(addend.add(patch.corner + row * stride + lane)));
                });
            }
            if let Some([low, high]) = bounds {
                for_each!(
                    |sum, _, _| *sum = simd.at_most(simd.at_least(*sum, simd.splat_f32s(low)), simd.splat_f32s(high))
                );
            }
            let to = to.add(patch.corner);
            for_each!(|sum, row, lane| if row < patch.rows {
                if lane + S::F32_LANES < VECTORS * S::F32_LANES {
                    store::<S>(to.add(row * stride + lane), *sum);
                } else {
                    simd.store_first(to.add(row * stride + lane), patch.columns - lane, *sum);
                }
            });
        }
    }

    /// Applies the activation to what is stored.
    ///
    /// # Safety
    /// The patch lies in the result.
    #[inline(always)]
    pub unsafe fn activate<S: Vector>(&self, simd: S, Patch { corner, rows, columns, .. }: Patch) {
        if let Some(op) = self.activation {
            let shape = if columns == self.stride { [1, rows * columns] } else { [rows, columns] };
            // SAFETY: the caller's promise.
            unsafe { activate(simd, op, self.to.add(corner), shape, self.stride) }
        }
    }
}

#[inline(always)]
unsafe fn activate<S: Vector>(simd: S, op: Unary, corner: *mut f32, [rows, columns]: [usize; 2], stride: usize) {
    simd.outlined(
        #[inline(always)]
        move || {
            let whole = columns - columns % S::F32_LANES;
            for row in (0..rows).map(|row| corner.wrapping_add(row * stride)) {
                // SAFETY: only the row's own elements are touched.
                unsafe {
                    with_unary_vector!(op, F => {
                        for at in (0..whole / S::F32_LANES).map(|nth| row.add(nth * S::F32_LANES)) {
                            store::<S>(at, F::apply(simd, load::<S>(at)));
                        }
                        if whole < columns {
                            let (at, count) = (row.add(whole), columns - whole);
                            simd.store_first(at, count, F::apply(simd, simd.load_first(at, count)));
                        }
                    }, else (0..columns).for_each(|column| *row.add(column) = f32::unary(op, *row.add(column))))
                }
            }
        },
    )
}
