//! Reductions, running totals and searches along one axis.

use std::marker::PhantomData;

use pulp::Simd;

use super::isa::{Entry, Isa, Kernel, load, portable, store};
use super::memory::{Address, Frame, Linker};
use super::scalar_math::{Number, with_number};
use super::vector_math::{self as vector, BinaryVector};
use crate::graph::{Binary, Reduce, Reduction};
use crate::plan::{ALIGNMENT, Place};
use crate::tensor::DType;

pub(super) struct Reducer {
    entry: Entry<Arguments>,
    arguments: Arguments,
}

/// `from` holds `[outer, len, inner]` and `to` the result, each with the rest of its last vector.
struct Arguments {
    reduction: Reduction,
    from: Address,
    to: Address,
}

impl Reducer {
    pub fn new(reduction: Reduction, dtype: DType, from: Place, to: usize, isa: Isa, linker: &mut Linker) -> Self {
        let Reduction { kind, outer, len, inner } = reduction;
        let entry = match (kind, dtype) {
            (Reduce::Fold(Binary::Add), DType::F32) => isa.entry::<FoldVectors<vector::Add>>(),
            (Reduce::Fold(Binary::Max), DType::F32) => isa.entry::<FoldVectors<vector::Max>>(),
            (Reduce::Fold(Binary::Min), DType::F32) => isa.entry::<FoldVectors<vector::Min>>(),
            _ => with_number!(dtype, T => portable::<ReduceNumbers<T>>),
        };
        let result_bytes = match kind {
            Reduce::Fold(_) => dtype.size(),
            Reduce::Scan(_) => len * dtype.size(),
            Reduce::Position { .. } => size_of::<i64>(),
        };
        let from = linker.read(from, outer * len * inner * dtype.size());
        let to = linker.arena(to, (outer * inner * result_bytes).next_multiple_of(ALIGNMENT));
        Self { entry, arguments: Arguments { reduction, from, to } }
    }

    /// # Safety
    /// `frame` holds the blocks that the step was linked for.
    #[inline]
    pub unsafe fn run(&self, frame: Frame) -> bool {
        // SAFETY: `new` checked both buffers, and chose `entry` for their type.
        unsafe { (self.entry)(&self.arguments, frame) }
    }
}

/// Each step of a row's fold waits for the last, so several rows take turns.
const ROWS_AT_ONCE: usize = 4;

struct FoldVectors<F>(PhantomData<F>);

impl<F: BinaryVector> Kernel for FoldVectors<F> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, arguments: &Arguments, frame: Frame) -> bool {
        let Reduction { outer, len, inner, .. } = arguments.reduction;
        let lanes = S::F32_LANES;
        if inner == 1 {
            let (from, to) = (frame.at::<f32>(arguments.from), frame.at::<f32>(arguments.to));
            let grouped = outer - outer % ROWS_AT_ONCE;
            // SAFETY: each row is one of the `outer`, and has its place in the result.
            unsafe {
                for row in (0..grouped).step_by(ROWS_AT_ONCE) {
                    to.add(row).cast::<[f32; ROWS_AT_ONCE]>().write(fold_rows::<S, F, _>(
                        simd,
                        from.add(row * len),
                        len,
                    ));
                }
                for row in grouped..outer {
                    [*to.add(row)] = fold_rows::<S, F, 1>(simd, from.add(row * len), len);
                }
            }
            return true;
        }
        for block in 0..outer {
            // SAFETY: every load starts inside this block, and every store stays inside its result.
            unsafe {
                let from = frame.at::<f32>(arguments.from).add(block * len * inner);
                let to = frame.at::<f32>(arguments.to).add(block * inner);
                for column in (0..inner).step_by(lanes) {
                    let total = fold_strided::<S, F>(simd, from.add(column), len, inner);
                    if column + lanes <= inner {
                        store::<S>(to.add(column), total);
                    } else {
                        simd.partial_store_f32s(std::slice::from_raw_parts_mut(to.add(column), inner - column), total);
                    }
                }
            }
        }
        true
    }
}

/// Folds `count` vectors that lie `stride` elements apart.
///
/// # Safety
/// `count` is not zero, and each of the vectors is readable.
#[inline(always)]
unsafe fn fold_strided<S: Simd, F: BinaryVector>(simd: S, from: *const f32, count: usize, stride: usize) -> S::f32s {
    // SAFETY: the caller's promise.
    unsafe {
        let mut total = load::<S>(from);
        for nth in 1..count {
            total = F::apply(simd, total, load::<S>(from.add(nth * stride)));
        }
        total
    }
}

/// # Safety
/// `from` leads to `ROWS` rows of `len` elements, at least one.
#[inline(always)]
unsafe fn fold_rows<S: Simd, F: BinaryVector, const ROWS: usize>(simd: S, from: *const f32, len: usize) -> [f32; ROWS] {
    let lanes = S::F32_LANES;
    let rows: [*const f32; ROWS] = std::array::from_fn(|row| from.wrapping_add(row * len));
    // SAFETY: only whole vectors within each row are loaded.
    unsafe {
        let (mut totals, mut done) = (rows.map(|row| *row), 1);
        if len >= lanes {
            done = len - len % lanes;
            let mut vectors = rows.map(|row| load::<S>(row));
            for index in (lanes..done).step_by(lanes) {
                for (vector, row) in vectors.iter_mut().zip(rows) {
                    *vector = F::apply(simd, *vector, load::<S>(row.add(index)));
                }
            }
            let mut distance = lanes / 2;
            while distance > 0 {
                for vector in &mut vectors {
                    *vector = F::apply(simd, *vector, simd.rotate_right_f32s(*vector, distance));
                }
                distance /= 2;
            }
            totals = vectors.map(|vector| bytemuck::cast_slice(&[vector])[0]);
        }
        for index in done..len {
            for (total, row) in totals.iter_mut().zip(rows) {
                *total = F::apply(pulp::Scalar, *total, *row.add(index));
            }
        }
        totals
    }
}

struct ReduceNumbers<T>(PhantomData<T>);

impl<T: Number> Kernel for ReduceNumbers<T> {
    type Arguments = Arguments;

    unsafe fn run<S: Simd>(_: S, arguments: &Arguments, frame: Frame) -> bool {
        let Reduction { kind, outer, len, inner } = arguments.reduction;
        let (from, to) = (frame.at::<T>(arguments.from), frame.at::<T>(arguments.to));
        for line in 0..outer * inner {
            let first = line / inner * len * inner + line % inner;
            // SAFETY: `first + nth * inner` is inside the source for every `nth` below `len`, and a scan's result
            // has the source's shape. The other results have one element for each line.
            unsafe {
                let element = |nth: usize| *from.add(first + nth * inner);
                let combine = |op, total, nth| T::binary(op, total, element(nth)).unwrap_or_default();
                match kind {
                    Reduce::Fold(op) => *to.add(line) = (1..len).fold(element(0), |total, nth| combine(op, total, nth)),
                    Reduce::Scan(op) => {
                        let mut total = element(0);
                        for nth in 0..len {
                            total = if nth == 0 { total } else { combine(op, total, nth) };
                            *to.add(first + nth * inner) = total;
                        }
                    }
                    Reduce::Position { largest, last } => {
                        let better = |best: usize, nth: usize| match last {
                            true if !beats(element(best), element(nth), largest) => nth,
                            false if beats(element(nth), element(best), largest) => nth,
                            _ => best,
                        };
                        *to.cast::<i64>().add(line) = (1..len).fold(0, better) as i64;
                    }
                }
            }
        }
        true
    }
}

fn beats<T: Number>(challenger: T, holder: T, largest: bool) -> bool {
    let is_nan = |number: T| number.partial_cmp(&number).is_none();
    (if largest { challenger > holder } else { challenger < holder }) || is_nan(challenger) && !is_nan(holder)
}
