//! Resizing along one axis: each new position is a weighted sum of a few old ones.

use std::ops::Range;

use crate::backend::cpu::isa::Kernel;
use crate::backend::cpu::memory::{Address, Frame, Linker};
use crate::backend::cpu::pass::Pass;
use crate::backend::cpu::vector::{Vector, load};
use crate::graph::Resampling;
use crate::plan::Place;

/// An item is a new position at one of the outer ones.
struct Resampler {
    from: Address,
    to: Address,
    len: usize,
    inner: usize,
    /// Each tap's offset and weight, and which of them each new position has.
    taps: Vec<(u32, f32)>,
    positions: Vec<Range<u32>>,
}

pub(super) fn pass(
    &Resampling { outer, len, inner, ref taps }: &Resampling,
    from: Place,
    to: usize,
    linker: &mut Linker,
) -> Pass {
    let (mut all, mut positions) = (Vec::new(), Vec::new());
    for own in taps.iter() {
        assert!(own.iter().all(|tap| tap.0 < len), "a tap lies outside its axis");
        positions.push(all.len() as u32..(all.len() + own.len()) as u32);
        all.extend(own.iter().map(|&(position, weight)| ((position * inner) as u32, weight)));
    }
    let (items, cycles) = (outer * taps.len(), 2 * outer * all.len() * inner.div_ceil(linker.isa.lanes()));
    let (from, to) =
        (linker.read(from, outer * len * inner * size_of::<f32>()), linker.arena(to, items * inner * size_of::<f32>()));
    Pass::new(Resampler { from, to, len, inner, taps: all, positions }, linker.isa, items, cycles)
}

impl Kernel for Resampler {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, this: &Self, frame: &Frame, items: Range<usize>) -> bool {
        let (inner, count) = (this.inner, this.positions.len());
        let (mut block, mut position) = (items.start / count, items.start % count);
        for item in items {
            let Range { start, end } = this.positions[position];
            let taps = &this.taps[start as usize..end as usize];
            // SAFETY: every load starts inside the block, and every store stays in the item's part of the result.
            unsafe {
                let (from, to) = (
                    frame.at::<f32>(this.from).add(block * this.len * inner),
                    frame.at::<f32>(this.to).add(item * inner),
                );
                if inner == 1 {
                    *to = taps.iter().map(|&(offset, weight)| *from.add(offset as usize) * weight).sum();
                } else {
                    for lane in (0..inner).step_by(S::F32_LANES) {
                        let mut sum = simd.splat_f32s(0.0);
                        for &(offset, weight) in taps {
                            sum = simd.mul_add_e_f32s(
                                load::<S>(from.add(offset as usize + lane)),
                                simd.splat_f32s(weight),
                                sum,
                            );
                        }
                        simd.store_first(to.add(lane), inner - lane, sum);
                    }
                }
            }
            (block, position) = if position + 1 < count { (block, position + 1) } else { (block + 1, 0) };
        }
        true
    }
}
