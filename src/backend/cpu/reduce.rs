//! Reductions, running totals and searches along one axis.

use std::marker::PhantomData;
use std::ops::Range;

use super::isa::{Kernel, portable};
use super::memory::{Address, Frame, Linker};
use super::pass::Pass;
use super::scalar_math::{Number, with_number};
use super::vector::{Vector, load};
use super::vector_math::{self as vector, BinaryVector};
use crate::graph::{Binary, Reduce, Reduction};
use crate::plan::{ALIGNMENT, Place};
use crate::tensor::DType;

/// Each step of a fold waits for the last, so several rows, or vectors of columns, take turns.
const AT_ONCE: usize = 4;

/// `from` holds `[outer, len, inner]` and `to` the result, each with the rest of its last vector.
struct Arguments {
    reduction: Reduction,
    from: Address,
    to: Address,
}

pub(super) fn pass(reduction: Reduction, dtype: DType, from: Place, to: usize, linker: &mut Linker) -> Pass {
    let (Reduction { kind, outer, len, inner }, isa) = (reduction, linker.isa);
    let result_bytes = match kind {
        Reduce::Fold(_) => dtype.size(),
        Reduce::Scan(_) => len * dtype.size(),
        Reduce::Position { .. } => size_of::<i64>(),
    };
    let from = linker.read(from, outer * len * inner * dtype.size());
    let to = linker.arena(to, (outer * inner * result_bytes).next_multiple_of(ALIGNMENT));
    let (arguments, elements) = (Arguments { reduction, from, to }, outer * len * inner);
    let entry = match (kind, dtype) {
        (Reduce::Fold(Binary::Add), DType::F32) => isa.entry::<FoldVectors<vector::Add>>(),
        (Reduce::Fold(Binary::Max), DType::F32) => isa.entry::<FoldVectors<vector::Max>>(),
        (Reduce::Fold(Binary::Min), DType::F32) => isa.entry::<FoldVectors<vector::Min>>(),
        _ => {
            let entry = with_number!(dtype, T => portable::<ReduceNumbers<T>>);
            return Pass::with_entry(entry, arguments, outer * inner, 4 * elements);
        }
    };
    Pass::with_entry(entry, arguments, outer * inner.div_ceil(AT_ONCE * isa.lanes()), 2 * elements / isa.lanes())
}

/// An item is a row; or a few vectors of columns, where the axis is not the last.
struct FoldVectors<F>(PhantomData<F>);

impl<F: BinaryVector> Kernel for FoldVectors<F> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, arguments: &Arguments, frame: &Frame, items: Range<usize>) -> bool {
        let Reduction { len, inner, .. } = arguments.reduction;
        let (from, to) = (frame.at::<f32>(arguments.from), frame.at::<f32>(arguments.to));
        if inner == 1 {
            let grouped = items.end - items.len() % AT_ONCE;
            // SAFETY: each row is one of the `outer`, and has its place in the result.
            unsafe {
                for row in (items.start..grouped).step_by(AT_ONCE) {
                    *to.add(row).cast::<[f32; AT_ONCE]>() = fold_rows::<S, F, _>(simd, from.add(row * len), len);
                }
                for row in grouped..items.end {
                    [*to.add(row)] = fold_rows::<S, F, 1>(simd, from.add(row * len), len);
                }
            }
            return true;
        }
        let (lanes, slabs) = (S::F32_LANES, inner.div_ceil(AT_ONCE * S::F32_LANES));
        for item in items {
            let (block, first) = (item / slabs, item % slabs * AT_ONCE * lanes);
            // Past the last vector, it is folded again.
            let columns: [usize; AT_ONCE] =
                std::array::from_fn(|nth| (first + nth * lanes).min((inner - 1) / lanes * lanes));
            // SAFETY: every load starts inside this block, and every store stays inside its result.
            unsafe {
                let from = from.add(block * len * inner);
                let mut totals = columns.map(|column| load::<S>(from.add(column)));
                for row in 1..len {
                    for (total, column) in totals.iter_mut().zip(columns) {
                        *total = F::apply(simd, *total, load::<S>(from.add(row * inner + column)));
                    }
                }
                for (total, column) in totals.into_iter().zip(columns) {
                    simd.store_first(to.add(block * inner + column), inner - column, total);
                }
            }
        }
        true
    }
}

/// # Safety
/// `from` leads to `ROWS` rows of `len` elements, at least one.
#[inline(always)]
unsafe fn fold_rows<S: Vector, F: BinaryVector, const ROWS: usize>(
    simd: S,
    from: *const f32,
    len: usize,
) -> [f32; ROWS] {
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

    unsafe fn run<S: Vector>(_: S, arguments: &Arguments, frame: &Frame, lines: Range<usize>) -> bool {
        let Reduction { kind, len, inner, .. } = arguments.reduction;
        let (from, to) = (frame.at::<T>(arguments.from), frame.at::<T>(arguments.to));
        for line in lines {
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
