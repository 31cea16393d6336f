//! Softmax, and the standardisation behind layer, group and instance normalisation.

use std::ops::Range;

use crate::backend::cpu::isa::Kernel;
use crate::backend::cpu::memory::{Address, Frame, Linker};
use crate::backend::cpu::pass::Pass;
use crate::backend::cpu::vector::{Vector, load, store};
use crate::backend::cpu::vector_math::exp_of_negative;
use crate::graph::{Softmax, Standardization};
use crate::plan::Place;

/// A longer sum is a sum of such sums, so that it does not drift.
const SHORT_SUM: usize = 64;

/// Adds up `$term` of each vector of `$len` elements, of which `$count` lanes from `$at` on are elements.
macro_rules! total {
    ($simd:ident, $len:expr, |$at:ident, $count:pat_param| $term:expr) => {{
        let (lanes, zero) = (S::F32_LANES, $simd.splat_f32s(0.0));
        let (vectors, mut total) = ($len / lanes, zero);
        for first in (0..vectors).step_by(SHORT_SUM) {
            let mut sum = zero;
            for nth in first..vectors.min(first + SHORT_SUM) {
                let ($at, $count) = (nth * lanes, lanes);
                sum = $simd.add_f32s(sum, $term);
            }
            total = $simd.add_f32s(total, sum);
        }
        if $len % lanes > 0 {
            let ($at, $count) = (vectors * lanes, $len % lanes);
            total = $simd.add_f32s(total, $simd.first_or($len % lanes, $term, zero));
        }
        $simd.reduce_sum_f32s(total)
    }};
}

/// An item is a row.
struct SoftmaxRows {
    softmax: Softmax,
    from: Address,
    to: Address,
}

pub(super) fn softmax(softmax: Softmax, from: Place, to: usize, linker: &mut Linker) -> Pass {
    let len = softmax.rows * softmax.len;
    let (from, to) = (linker.read(from, len * size_of::<f32>()), linker.arena(to, len * size_of::<f32>()));
    Pass::new(SoftmaxRows { softmax, from, to }, linker.isa, softmax.rows, 16 * len / linker.isa.lanes())
}

/// The least that a softmax subtracts, and the least that it divides by. They only change a row that is all minus
/// infinity: in any other, the largest element's power is 1.
pub(super) fn floors(zeroes_hidden_rows: bool) -> [f32; 2] {
    if zeroes_hidden_rows { [f32::MIN, 0.5] } else { [f32::NEG_INFINITY, 0.0] }
}

impl Kernel for SoftmaxRows {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, this: &Self, frame: &Frame, rows: Range<usize>) -> bool {
        let (len, lanes, [lowest, least]) = (this.softmax.len, S::F32_LANES, floors(this.softmax.zeroes_hidden_rows));
        for row in rows {
            // SAFETY: every load starts inside the row, and no store leaves it.
            unsafe {
                let (from, to) = (frame.at::<f32>(this.from).add(row * len), frame.at::<f32>(this.to).add(row * len));
                // A NaN may be passed over here: its power spoils the sum.
                let mut peak = simd.splat_f32s(lowest);
                for at in (0..len).step_by(lanes) {
                    peak =
                        simd.at_least(peak, simd.first_or(len - at, load::<S>(from.add(at)), simd.splat_f32s(lowest)));
                }
                let peak = simd.splat_f32s(simd.reduce_max_f32s(peak));
                let sum = total!(simd, len, |at, count| {
                    let power = exp_of_negative(simd, simd.sub_f32s(load::<S>(from.add(at)), peak));
                    simd.store_first(to.add(at), count, power);
                    power
                });
                let factor = simd.splat_f32s(1.0 / if sum < least { least } else { sum });
                for at in (0..len).step_by(lanes) {
                    simd.store_first(
                        to.add(at),
                        len - at,
                        simd.mul_f32s(simd.load_first(to.add(at), len - at), factor),
                    );
                }
            }
        }
        true
    }
}

/// Groups whose elements are adjacent. An item is a group.
struct StandardRows {
    len: usize,
    epsilon: f32,
    from: Address,
    to: Address,
}

/// Groups of channels, where channels lie last. An item is a slab of whole groups of one image.
struct StandardColumns {
    layout: Standardization,
    slab: usize,
    from: Address,
    to: Address,
    /// For each channel of a slab: its mean, and then its factor.
    statistics: Address,
}

pub(super) fn standardization(layout: Standardization, from: Place, to: usize, linker: &mut Linker) -> Pass {
    let Standardization { outer, positions, groups, run, epsilon } = layout;
    let (isa, len) = (linker.isa, outer * positions * groups * run);
    let (from, to) = (linker.read(from, len * size_of::<f32>()), linker.arena(to, len * size_of::<f32>()));
    let cycles = 8 * len / isa.lanes();
    if positions == 1 || groups == 1 {
        return Pass::new(StandardRows { len: positions * run, epsilon, from, to }, isa, outer * groups, cycles);
    }
    let slab = run * (64 / run).clamp(1, groups);
    let statistics = linker.scratch(0, 2 * slab.next_multiple_of(16) * size_of::<f32>());
    Pass::new(
        StandardColumns { layout, slab, from, to, statistics },
        isa,
        outer * (groups * run).div_ceil(slab),
        cycles,
    )
}

impl Kernel for StandardRows {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, this: &Self, frame: &Frame, rows: Range<usize>) -> bool {
        let len = this.len;
        for row in rows {
            // SAFETY: every load starts inside the row, and no store leaves it.
            unsafe {
                let (from, to) = (frame.at::<f32>(this.from).add(row * len), frame.at::<f32>(this.to).add(row * len));
                let mean = simd.splat_f32s(total!(simd, len, |at, _| load::<S>(from.add(at))) / len as f32);
                let squares = total!(simd, len, |at, _| {
                    let centred = simd.sub_f32s(load::<S>(from.add(at)), mean);
                    simd.mul_f32s(centred, centred)
                });
                let factor = simd.splat_f32s(1.0 / (squares / len as f32 + this.epsilon).sqrt());
                for at in (0..len).step_by(S::F32_LANES) {
                    simd.store_first(
                        to.add(at),
                        len - at,
                        simd.mul_f32s(simd.sub_f32s(load::<S>(from.add(at)), mean), factor),
                    );
                }
            }
        }
        true
    }
}

impl Kernel for StandardColumns {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, this: &Self, frame: &Frame, items: Range<usize>) -> bool {
        let Standardization { positions, groups, run, epsilon, .. } = this.layout;
        let (channels, lanes, room) = (groups * run, S::F32_LANES, this.slab.next_multiple_of(16));
        let (slabs, count) = (channels.div_ceil(this.slab), (positions * run) as f32);
        for item in items {
            let first = item % slabs * this.slab;
            let (corner, width) = (item / slabs * positions * channels + first, this.slab.min(channels - first));
            // SAFETY: every load starts inside the slab, no store leaves it, and the statistics are whole vectors.
            unsafe {
                let (from, to) = (frame.at::<f32>(this.from).add(corner), frame.at::<f32>(this.to).add(corner));
                let (means, factors) = (frame.at::<f32>(this.statistics), frame.at::<f32>(this.statistics).add(room));
                means.write_bytes(0, 2 * room);
                for (totals, squares) in [(means, false), (factors, true)] {
                    for start in (0..positions).step_by(SHORT_SUM) {
                        for at in (0..width).step_by(lanes) {
                            let (mean, mut sum) = (load::<S>(means.add(at)), simd.splat_f32s(0.0));
                            for position in start..positions.min(start + SHORT_SUM) {
                                let x = load::<S>(from.add(position * channels + at));
                                let centred = simd.sub_f32s(x, mean);
                                sum = simd.add_f32s(sum, if squares { simd.mul_f32s(centred, centred) } else { x });
                            }
                            store::<S>(totals.add(at), simd.add_f32s(load::<S>(totals.add(at)), sum));
                        }
                    }
                    for group in std::slice::from_raw_parts_mut(totals, width).chunks_exact_mut(run) {
                        let mean = group.iter().sum::<f32>() / count;
                        group.fill(if squares { 1.0 / (mean + epsilon).sqrt() } else { mean });
                    }
                }
                for position in 0..positions {
                    for at in (0..width).step_by(lanes) {
                        let index = position * channels + at;
                        let centred = simd.sub_f32s(load::<S>(from.add(index)), load::<S>(means.add(at)));
                        simd.store_first(to.add(index), width - at, simd.mul_f32s(centred, load::<S>(factors.add(at))));
                    }
                }
            }
        }
        true
    }
}
