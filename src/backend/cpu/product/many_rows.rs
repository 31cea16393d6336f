//! Products of whole matrices, in blocks that the caches hold.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use super::panels::{Block, Group, Panels, Stored, with_stored};
use super::tiles::{Strip, TILE_ROWS};
use crate::backend::cpu::epilogue::{Destination, Output, Patch};
use crate::backend::cpu::isa::Kernel;
use crate::backend::cpu::memory::{Address, Frame, Linker};
use crate::backend::cpu::pass::{Pass, share};
use crate::backend::cpu::vector::{Vector, load, store};
use crate::graph::Axis;
use crate::tensor::DType;

/// The most rows of an item.
const BAND_ROWS: usize = 18 * TILE_ROWS;
/// From this many rows on, it pays to copy a block whose rows lie apart.
const ROWS_TO_COPY: usize = 4 * TILE_ROWS;

/// Left matrices whose rows, and whose depth, are each nested axes.
pub(in crate::backend::cpu) struct Left {
    pub at: Address,
    pub matrices: Axis,
    pub rows: [Axis; 3],
    pub depth: [Axis; 3],
}

/// An item is a group of columns in a band of rows.
pub(in crate::backend::cpu) struct ManyRows {
    left: Left,
    /// The offset of each position along the depth.
    depth: Address,
    right: Arc<Panels>,
    bands: usize,
    output: Output,
    /// Whether the matrices' results lie side by side, as those of a convolution's groups do.
    is_grouped: bool,
    /// Room for one block as float32, if it is not multiplied where it lies.
    copy: Option<Address>,
}

impl ManyRows {
    pub fn pass(left: Left, right: Arc<Panels>, output: Output, is_grouped: bool, linker: &mut Linker) -> Pass {
        let (rows, matrices) = (Axis::count(&left.rows), left.matrices.len);
        let depth = linker.table(&Axis::offsets(left.depth, 0).map(|offset| offset as u32).collect::<Vec<_>>());
        let copies = right.dtype != DType::F32 || !right.is_packed && rows >= ROWS_TO_COPY;
        let largest =
            right.blocks.iter().map(|block| block.depth.len() * block.columns.len().next_multiple_of(16)).max();
        let copy = copies.then(|| linker.scratch(0, largest.unwrap_or(0) * size_of::<f32>()));
        // Threads need items to share, and a band of a few tiles is still worth its weights' journey.
        let wanted = if linker.threads > 1 { (2 * linker.threads).div_ceil(matrices * right.groups.len()) } else { 1 };
        let bands = rows.div_ceil(BAND_ROWS).max(wanted.min(rows / ROWS_TO_COPY));
        let cycles = matrices * rows * right.depth * right.columns.div_ceil(linker.isa.lanes()) / 2;
        let items = matrices * bands * right.groups.len();
        Pass::new(Self { left, depth, right, bands, output, is_grouped, copy }, linker.isa, items, cycles)
    }
}

impl Kernel for ManyRows {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, this: &Self, frame: &Frame, items: Range<usize>) -> bool {
        let Self { left, right, .. } = this;
        let (rows, groups) = (Axis::count(&left.rows), right.groups.len());
        let stride = right.columns * if this.is_grouped { left.matrices.len } else { 1 };
        let (mut offsets, mut listed) = ([MaybeUninit::<u32>::uninit(); BAND_ROWS], 0..0);
        for item in items {
            let (matrix, group) = (item / groups / this.bands, &right.groups[item % groups]);
            let band = share(rows, this.bands, item / groups % this.bands);
            if listed != band {
                list_offsets(left.rows, band.start, &mut offsets[..band.len()]);
                listed = band.clone();
            }
            let mut destination = this.output.destination(frame, stride);
            let (column, before) = if this.is_grouped { (matrix * right.columns, 0) } else { (0, matrix * rows) };
            if right.is_quantized() && !this.is_grouped {
                destination.scales = destination.scales.wrapping_add(right.parameters_of(matrix));
            }
            let corner = (before + band.start) * stride + column;
            // SAFETY: the band's offsets are written, and the linker checked all that they and the depth's reach.
            unsafe {
                let band = Band {
                    left: frame.at::<f32>(left.at).add(matrix * left.matrices.stride),
                    rows: offsets[..band.len()].assume_init_ref(),
                    depth: frame.table(this.depth, right.depth),
                    destination: &destination,
                    corner,
                    column,
                    copy: this.copy,
                };
                band.multiply(simd, frame, right, matrix, group);
                let (rows, columns) = (band.rows.len(), group.columns.len());
                destination.activate(simd, Patch { corner: corner + group.columns.start, column, rows, columns });
            }
        }
        true
    }
}

/// [`Axis::offsets`], a line at a time.
#[inline(always)]
fn list_offsets([outer, middle, inner]: [Axis; 3], first: usize, mut to: &mut [MaybeUninit<u32>]) {
    let (line, mut position) = (first / inner.len, first % inner.len);
    let mut at = [line / middle.len, line % middle.len];
    while !to.is_empty() {
        let start = at[0] * outer.stride + at[1] * middle.stride + position * inner.stride;
        let (slots, rest) = to.split_at_mut(to.len().min(inner.len - position));
        for (nth, slot) in slots.iter_mut().enumerate() {
            slot.write(start as u32 + nth as u32 * inner.stride as u32);
        }
        (to, position, at) = (rest, 0, if at[1] + 1 < middle.len { [at[0], at[1] + 1] } else { [at[0] + 1, 0] });
    }
}

/// Rows of a left matrix, with where their products go. The fields are those of a [`Strip`] at the first column.
pub(in crate::backend::cpu) struct Band<'a> {
    pub left: *const f32,
    pub rows: &'a [u32],
    pub depth: &'a [u32],
    pub destination: &'a Destination,
    pub corner: usize,
    pub column: usize,
    pub copy: Option<Address>,
}

impl Band<'_> {
    /// # Safety
    /// As for [`Strip::multiply`], with the group's columns. `copy` is there if the panels are not float32.
    #[inline(always)]
    pub unsafe fn multiply<S: Vector>(&self, simd: S, frame: &Frame, right: &Panels, matrix: usize, group: &Group) {
        let (partial, size) = (Destination::plain(self.destination.to, self.destination.stride), right.dtype.size());
        for block in &right.blocks[group.blocks.clone()] {
            let start = frame.at::<u8>(right.at).wrapping_add((matrix * right.matrices.stride + block.start) * size);
            let ahead_bytes = if right.is_packed { block.depth.len() * block.stride * size } else { 0 };
            let mut strip = Strip {
                left: self.left,
                rows: self.rows,
                depth: &self.depth[block.depth.clone()],
                right: start.cast(),
                right_stride: block.stride,
                columns: block.columns.len(),
                destination: if block.depth.end == right.depth { self.destination } else { &partial },
                corner: self.corner + block.columns.start,
                column: self.column + block.columns.start,
                continues: block.depth.start > 0,
                ahead: start.wrapping_add(ahead_bytes),
                ahead_bytes,
            };
            // SAFETY: the caller's promise.
            unsafe {
                if let Some(copy) = self.copy {
                    let zeros =
                        frame.at::<f32>(right.zeros).wrapping_add(right.parameters_of(matrix) + block.columns.start);
                    with_stored!(right.dtype, W => widen(simd, block, start.cast::<W>(), zeros, frame.at(copy)));
                    (strip.right, strip.right_stride) = (frame.at(copy), strip.columns.next_multiple_of(S::F32_LANES));
                }
                strip.multiply(simd);
            }
        }
    }
}

/// Copies a block as packed float32.
#[inline(always)]
unsafe fn widen<S: Vector, W: Stored>(simd: S, block: &Block, from: *const W, zeros: *const f32, to: *mut f32) {
    let width = block.columns.len().next_multiple_of(S::F32_LANES);
    for row in 0..block.depth.len() {
        for column in (0..S::TILE_VECTORS).map(|nth| nth * S::F32_LANES).filter(|&column| column < width) {
            // SAFETY: each vector starts in the block, and `to` has room for them all.
            unsafe {
                let stored = W::load(simd, from.add(row * block.stride + column));
                let weights = if W::HAS_ZEROS { simd.sub_f32s(stored, load::<S>(zeros.add(column))) } else { stored };
                store::<S>(to.add(row * width + column), weights);
            }
        }
    }
}
