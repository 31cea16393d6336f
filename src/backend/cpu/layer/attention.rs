//! Attention, for a band of queries at a time, so that the scores never leave the cache.
//!
//! The scores are computed transposed, as keys × queries. The lanes are then queries, and the softmax needs no sum
//! across a vector.

use std::ops::Range;

use super::normalization::floors;
use crate::backend::cpu::epilogue::Destination;
use crate::backend::cpu::isa::Kernel;
use crate::backend::cpu::memory::{Address, Frame, Linker};
use crate::backend::cpu::pass::{Pass, share};
use crate::backend::cpu::product::Strip;
use crate::backend::cpu::vector::{Vector, load, store};
use crate::backend::cpu::vector_math::exp_of_negative;
use crate::graph::{Attention, Axis};
use crate::plan::Place;

/// The most queries of a band, and the elements between the rows of its scores.
const BAND: usize = 64;

/// An item is a band of one head.
struct Attender {
    attention: Attention,
    /// The query, the key, the value and any mask.
    inputs: Vec<Address>,
    to: Address,
    bands: usize,
    /// `[depth, BAND]`, and `[keys, BAND]`.
    queries: Address,
    scores: Address,
    /// The offsets of the keys and along their depth, and then of the scores' queries and along their keys.
    tables: [Address; 4],
}

pub(super) fn pass(attention: &Attention, inputs: &[Place], to: usize, linker: &mut Linker) -> Pass {
    let Attention { query: query @ [batch, heads, queries, depth], key, value, mask, .. } = *attention;
    let (keys, width, size) = (key[2].len, value[3].len, size_of::<f32>());
    let axes = [query, key, value].into_iter().chain(mask);
    let inputs = inputs.iter().zip(axes).map(|(&input, axes)| linker.read(input, Axis::reach(&axes) * size)).collect();
    let offsets = |axis: Axis| (0..axis.len).map(|nth| (nth * axis.stride) as u32).collect::<Vec<_>>();
    let attender = Attender {
        attention: attention.clone(),
        inputs,
        to: linker.arena(to, batch.len * queries.len * heads.len * width * size),
        bands: queries.len.div_ceil(BAND),
        queries: linker.scratch(0, depth.len * BAND * size),
        scores: linker.scratch(depth.len * BAND * size, keys * BAND * size),
        tables: [key[2], key[3], Axis::new(BAND, 1), Axis::new(keys, BAND)].map(|axis| linker.table(&offsets(axis))),
    };
    let (matrices, per_score) = (batch.len * heads.len, (depth.len + width) / 2 + 16);
    let (items, cycles) = (matrices * attender.bands, matrices * queries.len * keys / linker.isa.lanes() * per_score);
    Pass::new(attender, linker.isa, items, cycles)
}

impl Kernel for Attender {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, this: &Self, frame: &Frame, items: Range<usize>) -> bool {
        let Attention { query, key, value, mask, scale, zeroes_hidden_rows } = this.attention;
        let ([_, heads, queries, depth], keys, width, lanes) = (query, key[2].len, value[3].len, S::F32_LANES);
        let (transposed, scores) = (frame.at::<f32>(this.queries), frame.at::<f32>(this.scores));
        for item in items {
            let (member, head) = (item / this.bands / heads.len, item / this.bands % heads.len);
            let vectors = share(queries.len.div_ceil(lanes), this.bands, item % this.bands);
            let band = vectors.start * lanes..queries.len.min(vectors.end * lanes);
            let matrix = |input: usize, axes: [Axis; 4]| {
                frame.at::<f32>(this.inputs[input]).wrapping_add(member * axes[0].stride + head * axes[1].stride)
            };
            // SAFETY: the linker checked the inputs' reach, and a band fits the scratch memory and its tables.
            unsafe {
                for nth in 0..vectors.len() * lanes {
                    // Spare lanes repeat the last query.
                    let from = matrix(0, query).add((band.start + nth).min(band.end - 1) * queries.stride);
                    for inner in 0..depth.len {
                        *transposed.add(inner * BAND + nth) = from.add(inner * depth.stride).read_volatile();
                    }
                }
                let left = (matrix(1, key), frame.table(this.tables[0], keys), frame.table(this.tables[1], depth.len));
                multiply(simd, left, (transposed, BAND, vectors.len() * lanes), Destination::plain(scores, BAND));

                let mut factors = [0.0; BAND];
                for at in (0..band.len()).step_by(lanes) {
                    let mask =
                        mask.map(|axes| (matrix(3, axes).add((band.start + at) * axes[3].stride), [axes[2], axes[3]]));
                    let sums = powers(simd, scores.add(at), keys, scale, mask, floors(zeroes_hidden_rows));
                    store::<S>(factors.as_mut_ptr().add(at), simd.div_f32s(simd.splat_f32s(1.0), sums));
                }

                let stride = heads.len * width;
                let to = frame.at::<f32>(this.to).add((member * queries.len + band.start) * stride + head * width);
                let left = (scores, frame.table(this.tables[2], band.len()), frame.table(this.tables[3], keys));
                multiply(simd, left, (matrix(2, value), value[2].stride, width), Destination::plain(to, stride));
                for (row, &factor) in factors[..band.len()].iter().enumerate() {
                    for at in (0..width).step_by(lanes) {
                        let (to, count) = (to.add(row * stride + at), width - at);
                        simd.store_first(to, count, simd.mul_f32s(simd.load_first(to, count), simd.splat_f32s(factor)));
                    }
                }
            }
        }
        true
    }
}

/// The left matrix is as a [`Strip`] has it. The right one comes with its stride and its columns.
#[inline(always)]
unsafe fn multiply<S: Vector>(
    simd: S,
    (left, rows, depth): (*mut f32, &[u32], &[u32]),
    (right, right_stride, columns): (*mut f32, usize, usize),
    destination: Destination,
) {
    let widest = S::TILE_VECTORS * S::F32_LANES;
    for column in (0..columns).step_by(widest) {
        let (right, columns, destination) = (right.wrapping_add(column), widest.min(columns - column), &destination);
        let (corner, ahead) = (column, right.cast());
        let strip = Strip {
            left,
            rows,
            depth,
            right,
            right_stride,
            columns,
            destination,
            corner,
            column,
            continues: false,
            ahead,
            ahead_bytes: 0,
        };
        // SAFETY: the caller's promise.
        unsafe { strip.multiply(simd) };
    }
}

/// Turns a vector of queries' scores into the numerators of their softmax, and returns the denominators.
#[inline(always)]
unsafe fn powers<S: Vector>(
    simd: S,
    scores: *mut f32,
    keys: usize,
    scale: f32,
    mask: Option<(*mut f32, [Axis; 2])>,
    [lowest, least]: [f32; 2],
) -> S::f32s {
    let (mut peaks, mut sums) = ([simd.splat_f32s(lowest); 2], simd.splat_f32s(0.0));
    // SAFETY: the caller's promise.
    unsafe {
        for key in 0..keys {
            let mut score = simd.mul_f32s(load::<S>(scores.add(key * BAND)), simd.splat_f32s(scale));
            if let Some((mask, [along_keys, along_queries])) = mask {
                let at = mask.add(key * along_keys.stride);
                score =
                    simd.add_f32s(score, if along_queries.stride == 0 { simd.splat_f32s(*at) } else { load::<S>(at) });
            }
            store::<S>(scores.add(key * BAND), score);
            // Two take turns, since each waits for its last. A NaN may be passed over: its power spoils the sum.
            peaks = [peaks[1], simd.at_least(peaks[0], score)];
        }
        let peak = simd.at_least(peaks[0], peaks[1]);
        for at in (0..keys).map(|key| scores.add(key * BAND)) {
            let power = exp_of_negative(simd, simd.sub_f32s(load::<S>(at), peak));
            store::<S>(at, power);
            sums = simd.add_f32s(sums, power);
        }
    }
    simd.at_least(sums, simd.splat_f32s(least))
}
