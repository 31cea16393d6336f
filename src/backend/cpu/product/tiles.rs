//! The innermost loop of products, convolutions and attention: a tile of sums that stays in registers.

use std::ops::Range;

use crate::backend::cpu::epilogue::{Destination, Patch};
use crate::backend::cpu::vector::{Vector, load, prefetch, prefetch_near};

pub(in crate::backend::cpu) const TILE_ROWS: usize = 6;

/// Some rows of a left matrix times one block of float32.
///
/// An element on the left lies at the sum of its row's offset and its depth's. That describes a matrix with any
/// strides, and a convolution's windows where they are.
pub(in crate::backend::cpu) struct Strip<'a> {
    pub left: *const f32,
    pub rows: &'a [u32],
    pub depth: &'a [u32],
    pub right: *const f32,
    pub right_stride: usize,
    /// At most a tile's width.
    pub columns: usize,
    pub destination: &'a Destination,
    /// As in [`Patch`].
    pub corner: usize,
    pub column: usize,
    /// Whether the destination holds the sums over an earlier part of the depth.
    pub continues: bool,
    /// Bytes that are needed next. They are fetched little by little, behind the arithmetic.
    pub ahead: *const u8,
    pub ahead_bytes: usize,
}

impl Strip<'_> {
    /// # Safety
    /// Every element that it names is readable, with the rest of the right rows' last vectors, and its rows and
    /// columns lie in the destination.
    #[inline(always)]
    pub unsafe fn multiply<S: Vector>(&self, simd: S) {
        // Tiles of nearly one height, since a last one of a row or two would wait for its own additions.
        let (rows, tiles) = (self.rows.len() as u32, self.rows.len().div_ceil(TILE_ROWS) as u32);
        let (height, taller) = ((rows / tiles) as usize, (rows % tiles * (rows / tiles + 1)) as usize);
        let turns = tiles * (self.depth.len() / 2 * prefetches::<S>(self.columns.div_ceil(S::F32_LANES))) as u32;
        let (mut ahead, step) = (self.ahead, (self.ahead_bytes as u32).div_ceil(turns.max(1)) as usize);
        for (height, rows) in [(height + 1, 0..taller), (height, taller..rows as usize)] {
            macro_rules! dispatch {
                ($($rows:literal)*) => {
                    // SAFETY: the caller's promise.
                    unsafe {
                        match (height, self.columns.div_ceil(S::F32_LANES)) {
                            _ if rows.is_empty() => ahead,
                            $(
                                ($rows, 1) => self.tiles::<S, $rows, 1>(simd, rows, ahead, step),
                                ($rows, 2) => self.tiles::<S, $rows, 2>(simd, rows, ahead, step),
                                ($rows, 3) if const { S::TILE_VECTORS > 2 } => self.tiles::<S, $rows, 3>(simd, rows, ahead, step),
                                ($rows, 4) if const { S::TILE_VECTORS > 2 } => self.tiles::<S, $rows, 4>(simd, rows, ahead, step),
                            )*
                            _ => unreachable!("a block is no wider than a tile"),
                        }
                    }
                };
            }
            ahead = dispatch!(1 2 3 4 5 6);
        }
    }

    /// Returns how far it has fetched ahead.
    #[inline(always)]
    unsafe fn tiles<S: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        rows: Range<usize>,
        mut ahead: *const u8,
        step: usize,
    ) -> *const u8 {
        simd.outlined(
            #[inline(always)]
            // SAFETY: the promise to `multiply`.
            move || unsafe {
                let (lanes, stride) = (S::F32_LANES, self.destination.stride);
                for (tile, offsets) in self.rows[rows.clone()].as_chunks::<ROWS>().0.iter().enumerate() {
                    let corner = self.corner + (rows.start + tile * ROWS) * stride;
                    let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
                    if self.continues {
                        for (row, sums) in sums.iter_mut().enumerate() {
                            for (nth, sum) in sums.iter_mut().enumerate() {
                                let at = self.destination.to.add(corner + row * stride + nth * lanes);
                                let count = if nth + 1 < VECTORS { lanes } else { self.columns - nth * lanes };
                                *sum = simd.load_first(at, count);
                            }
                        }
                    }
                    let mut lefts = [self.left; ROWS];
                    for (left, &offset) in lefts.iter_mut().zip(offsets) {
                        *left = opaque(left.add(offset as usize));
                    }
                    let mut right = self.right;
                    macro_rules! accumulate {
                        ($offset:expr) => {
                            let mut vectors = [simd.splat_f32s(0.0); VECTORS];
                            for (nth, vector) in vectors.iter_mut().enumerate() {
                                *vector = load::<S>(right.add(nth * lanes));
                                // Vectors of a whole line each would outrun the second-level cache.
                                if lanes == 16 {
                                    prefetch_near(right.wrapping_add((nth + 8 * VECTORS) * lanes).cast());
                                }
                            }
                            for (sums, left) in sums.iter_mut().zip(lefts) {
                                let factor = simd.splat_f32s(*left.add($offset as usize));
                                for (sum, vector) in sums.iter_mut().zip(vectors) {
                                    *sum = simd.mul_add_e_f32s(factor, vector, *sum);
                                }
                            }
                            right = right.wrapping_add(self.right_stride);
                        };
                    }
                    let (pairs, last) = self.depth.as_chunks::<2>();
                    for pair in pairs {
                        for _ in 0..prefetches::<S>(VECTORS) {
                            prefetch(ahead);
                            ahead = ahead.wrapping_add(step);
                        }
                        accumulate!(pair[0]);
                        accumulate!(pair[1]);
                    }
                    for &offset in last {
                        accumulate!(offset);
                    }
                    let patch = Patch { corner, column: self.column, rows: ROWS, columns: self.columns };
                    self.destination.store(simd, sums, patch);
                }
                ahead
            },
        )
    }
}

/// For each two rows of a block. Where few tiles leave lines out, the processor's own prefetcher follows the others.
#[inline(always)]
const fn prefetches<S: Vector>(vectors: usize) -> usize {
    (vectors * size_of::<S::f32s>()).div_ceil(128)
}

/// The same pointer. The compiler would otherwise add up each address anew, from the start and both offsets.
#[inline(always)]
fn opaque(pointer: *const f32) -> *const f32 {
    let mut address = pointer.expose_provenance();
    // SAFETY: it holds no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags)) };
    std::ptr::with_exposed_provenance(address)
}
