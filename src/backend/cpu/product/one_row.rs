//! A row times a matrix. Each weight is used once, so this runs at the speed of the memory that holds them.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::panels::{Panels, Stored, with_stored};
use crate::backend::cpu::epilogue::{Output, Patch};
use crate::backend::cpu::isa::Kernel;
use crate::backend::cpu::memory::{Address, Frame, Linker};
use crate::backend::cpu::pass::Pass;
use crate::backend::cpu::vector::{Vector, load, prefetch_near};
use crate::graph::Axis;

/// An item is a panel of a matrix.
struct Arguments {
    left: Address,
    matrices: Axis,
    depth: Axis,
    right: Arc<Panels>,
    output: Output,
}

pub(super) fn pass(
    left: Address,
    [matrices, depth]: [Axis; 2],
    right: Arc<Panels>,
    output: Output,
    linker: &Linker,
) -> Pass {
    let entry = with_stored!(right.dtype, W => match linker.is_heavy {
        true => linker.isa.entry::<OneRow<W, true>>(),
        false => linker.isa.entry::<OneRow<W, false>>(),
    });
    let (items, cycles) = (matrices.len * right.blocks.len(), matrices.len * depth.len * right.columns / 8);
    Pass::with_entry(entry, Arguments { left, matrices, depth, right, output }, items, cycles)
}

/// How far ahead weights are fetched, in a tick that is too heavy to leave them in the caches. In a light one, prefetch
/// instructions would only compete with the loads.
const AHEAD_BYTES: usize = 4096;

struct OneRow<W, const PREFETCHES: bool>(PhantomData<W>);

impl<W: Stored, const PREFETCHES: bool> Kernel for OneRow<W, PREFETCHES> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, arguments: &Arguments, frame: &Frame, mut items: Range<usize>) -> bool {
        let Arguments { left, matrices, depth, ref right, ref output } = *arguments;
        let (count, mut destination) = (right.blocks.len(), output.destination(frame, right.columns));
        let scales = destination.scales;
        let mut matrix = if items.start < count { 0 } else { items.start / count };
        while !items.is_empty() {
            let blocks = &right.blocks[items.start - matrix * count..count.min(items.end - matrix * count)];
            let (row, own) = (matrix * right.columns, right.parameters_of(matrix));
            destination.scales = scales.wrapping_add(if right.is_quantized() { own } else { 0 });
            for block in blocks {
                let (column, columns) = (block.columns.start, block.columns.len());
                let panel = Panel {
                    left: frame.at::<f32>(left).wrapping_add(matrix * matrices.stride),
                    depth,
                    right: frame.at::<W>(right.at).wrapping_add(matrix * right.matrices.stride + block.start),
                    stride: block.stride,
                    prefetches: PREFETCHES,
                    zeros: frame.at::<f32>(right.zeros).wrapping_add(own + column),
                };
                let patch = Patch { corner: row + column, column, rows: 1, columns };
                // SAFETY: the panel is one of the product's own, with its width.
                unsafe {
                    match columns.div_ceil(S::F32_LANES) {
                        8 => destination.store(simd, [panel.sums::<S, 8, 1>(simd)], patch),
                        4 => destination.store(simd, [panel.sums::<S, 4, 2>(simd)], patch),
                        2 => destination.store(simd, [panel.sums::<S, 2, 4>(simd)], patch),
                        _ => destination.store(simd, [panel.sums::<S, 1, 4>(simd)], patch),
                    }
                }
            }
            let (column, end) = (blocks[0].columns.start, blocks[blocks.len() - 1].columns.end);
            // SAFETY: these are the columns that were just stored.
            unsafe {
                destination.activate(simd, Patch { corner: row + column, column, rows: 1, columns: end - column })
            };
            (items.start, matrix) = (items.start + blocks.len(), matrix + 1);
        }
        true
    }
}

struct Panel<W> {
    left: *const f32,
    depth: Axis,
    right: *const W,
    stride: usize,
    prefetches: bool,
    zeros: *const f32,
}

impl<W: Stored> Panel<W> {
    /// `SPLIT` partial sums for each vector hide the latency of the additions.
    ///
    /// # Safety
    /// The panel lies within a linked product, and is `VECTORS` wide.
    #[inline(always)]
    unsafe fn sums<S: Vector, const VECTORS: usize, const SPLIT: usize>(&self, simd: S) -> [S::f32s; VECTORS] {
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; SPLIT];
        let (mut left, mut right) = (self.left, self.right);
        // SAFETY: the pointers are read at `depth` positions, each within its matrix.
        unsafe {
            macro_rules! accumulate {
                ($sums:expr) => {
                    let factor = simd.splat_f32s(*left);
                    for (nth, sum) in $sums.iter_mut().enumerate() {
                        if self.prefetches && (nth * S::F32_LANES * size_of::<W>()).is_multiple_of(64) {
                            prefetch_near(right.add(nth * S::F32_LANES).cast::<u8>().wrapping_add(AHEAD_BYTES));
                        }
                        let mut weights = W::load(simd, right.add(nth * S::F32_LANES));
                        if W::HAS_ZEROS {
                            weights = simd.sub_f32s(weights, load::<S>(self.zeros.add(nth * S::F32_LANES)));
                        }
                        *sum = simd.mul_add_e_f32s(factor, weights, *sum);
                    }
                    (left, right) = (left.wrapping_add(self.depth.stride), right.wrapping_add(self.stride));
                };
            }
            for _ in 0..self.depth.len / SPLIT {
                for part in &mut sums {
                    accumulate!(part);
                }
            }
            for _ in 0..self.depth.len % SPLIT {
                accumulate!(sums[0]);
            }
        }
        let mut parts = SPLIT;
        while parts > 1 {
            parts /= 2;
            for part in 0..parts {
                let other = sums[part + parts];
                for (sum, other) in sums[part].iter_mut().zip(other) {
                    *sum = simd.add_f32s(*sum, other);
                }
            }
        }
        sums[0]
    }
}
