//! The right matrices of a product, cut into blocks, and packed if they are weights.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::backend::cpu::isa::Isa;
use crate::backend::cpu::memory::{Address, Linker};
use crate::backend::cpu::pass::share;
use crate::backend::cpu::vector::{Vector, load};
use crate::graph::{Axis, Matrix, Weights};
use crate::plan::Place;
use crate::tensor::{DType, Scalar};

/// The most rows of a block. With the left rows that meet it, it stays in the second-level cache.
const BLOCK_DEPTH: usize = 512;
/// About the columns of a group, which share each stretch of the left rows.
const GROUP_COLUMNS: usize = 128;

/// What the left matrix is like.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::backend::cpu) enum Shape {
    OneRow,
    Tiles,
}

pub(in crate::backend::cpu) struct Panels {
    pub(super) at: Address,
    /// F32, F16, BF16, I16 or I8.
    pub(super) dtype: DType,
    /// For I8, what each column of each matrix subtracts.
    pub(super) zeros: Address,
    pub(super) is_packed: bool,
    pub(super) matrices: Axis,
    pub depth: usize,
    pub columns: usize,
    pub groups: Vec<Group>,
    pub(super) blocks: Vec<Block>,
}

/// Adjacent columns through the whole depth.
pub(in crate::backend::cpu) struct Group {
    pub columns: Range<usize>,
    pub(super) blocks: Range<usize>,
}

/// Adjacent rows of a panel.
#[derive(Clone)]
pub(super) struct Block {
    pub columns: Range<usize>,
    pub depth: Range<usize>,
    /// Where its first row starts in its matrix, and the elements between its rows.
    pub start: usize,
    pub stride: usize,
}

impl Panels {
    /// Its blocks lie end to end, and it is nowhere yet.
    fn cut([matrices, depth, columns]: [usize; 3], shape: Shape, isa: Isa) -> Self {
        let (lanes, widest) = (isa.lanes(), isa.tile_vectors());
        let vectors = columns.div_ceil(lanes);
        let (panels, per_group, pieces): (Vec<Range<usize>>, _, _) = match shape {
            // One row needs many vectors in flight to keep the multipliers busy.
            Shape::OneRow => {
                let from =
                    |start: usize| (start < vectors).then(|| start..start + (1 << (vectors - start).min(8).ilog2()));
                (std::iter::successors(from(0), |panel| from(panel.end)).collect(), 1, 1)
            }
            Shape::Tiles => {
                let count = vectors.div_ceil(widest);
                let panels = (0..count).map(|nth| share(vectors, count, nth)).collect();
                (panels, GROUP_COLUMNS / (widest * lanes), depth.div_ceil(BLOCK_DEPTH))
            }
        };
        let (mut groups, mut blocks, mut start) = (Vec::new(), Vec::new(), 0);
        let columns_of = |vectors: Range<usize>| vectors.start * lanes..columns.min(vectors.end * lanes);
        for panels in panels.chunks(per_group) {
            let first = blocks.len();
            for (piece, panel) in (0..pieces).flat_map(|piece| panels.iter().map(move |panel| (piece, panel))) {
                let (depth, stride) = (share(depth, pieces, piece), panel.len() * lanes);
                let len = depth.len() * stride;
                blocks.push(Block { columns: columns_of(panel.clone()), depth, start, stride });
                start += len;
            }
            groups.push(Group {
                columns: columns_of(panels[0].start..panels[panels.len() - 1].end),
                blocks: first..blocks.len(),
            });
        }
        let (at, matrices) = (Address::default(), Axis::new(matrices, start));
        Self { at, dtype: DType::F32, zeros: at, is_packed: true, matrices, depth, columns, groups, blocks }
    }

    /// Matrices that a tick computes. Their columns are adjacent.
    pub(super) fn in_place(matrix: &Matrix<Place>, lengths: [usize; 3], shape: Shape, linker: &mut Linker) -> Self {
        let axes = [0, 1, 2].map(|axis| Axis::new(lengths[axis], matrix.strides[axis]));
        assert!(axes[2].stride <= 1, "columns must be adjacent");
        let mut panels = Self::cut(lengths, shape, linker.isa);
        for block in &mut panels.blocks {
            (block.start, block.stride) = (block.depth.start * axes[1].stride + block.columns.start, axes[1].stride);
        }
        let at = linker.read(matrix.at, Axis::reach(&axes) * size_of::<f32>());
        Self { at, is_packed: false, matrices: axes[0], ..panels }
    }

    /// Whether its integers need a scale for each column of each matrix.
    #[inline]
    pub(super) fn is_quantized(&self) -> bool {
        matches!(self.dtype, DType::I16 | DType::I8)
    }

    /// Where a matrix's scales and zeros start.
    #[inline]
    pub(super) fn parameters_of(&self, matrix: usize) -> usize {
        if self.matrices.len > 1 { matrix * self.columns } else { 0 }
    }

    /// The elements of one packed matrix.
    fn matrix_len(&self) -> usize {
        self.blocks.iter().map(|block| block.depth.len() * block.stride).sum()
    }

    fn fill<T: Scalar>(&self, weights: &Weights, to: &mut [u8], convert: impl Fn(T) -> T) {
        let matrices = bytemuck::cast_slice_mut::<u8, T>(to).chunks_exact_mut(self.matrix_len());
        for (matrix, to) in matrices.enumerate() {
            let starts: Vec<usize> = weights.row_starts(matrix).collect();
            for block in &self.blocks {
                for (row, start) in to[block.start..].chunks_exact_mut(block.stride).zip(&starts[block.depth.clone()]) {
                    for (to, column) in row.iter_mut().zip(block.columns.clone()) {
                        *to = convert(weights.stored(start + column * weights.columns.stride));
                    }
                }
            }
        }
    }
}

/// The weights that are packed already. A recurrent layer uses the same ones at every step.
#[derive(Default)]
pub(in crate::backend::cpu) struct Packing(HashMap<(Weights, Shape), Arc<Panels>>);

impl Packing {
    pub fn pack(&mut self, weights: &Weights, shape: Shape, linker: &mut Linker) -> Arc<Panels> {
        let panels = self.0.entry((weights.clone(), shape)).or_insert_with(|| {
            let lengths = [weights.matrices.len, Axis::count(&weights.depth), weights.columns.len];
            let mut panels = Panels::cut(lengths, shape, linker.isa);
            // Unsigned bytes become signed ones, so that one kernel serves both.
            let offset = if weights.dtype == DType::U8 { 128 } else { 0 };
            panels.dtype = if weights.dtype == DType::U8 { DType::I8 } else { weights.dtype };
            if let Some(quantization) = weights.quantization.as_ref().filter(|_| panels.dtype == DType::I8) {
                panels.zeros =
                    linker.table(&quantization.zeros.iter().map(|it| it - f32::from(offset)).collect::<Vec<_>>());
            }
            linker.allow_for(&weights.data);
            panels.at = linker.next_weights();
            let (weights, panels) = (weights.clone(), Arc::new(panels));
            let layout = panels.clone();
            linker.add_weights(lengths[0] * panels.matrix_len() * panels.dtype.size(), move |to| {
                match weights.dtype.size() {
                    1 => layout.fill::<u8>(&weights, to, |byte| byte ^ offset),
                    2 => layout.fill::<u16>(&weights, to, |it| it),
                    _ => layout.fill::<u32>(&weights, to, |it| it),
                }
            });
            panels
        });
        panels.clone()
    }
}

/// A type that the elements of panels have.
pub(super) trait Stored: Sized {
    const HAS_ZEROS: bool = false;

    /// # Safety
    /// A vector's worth of elements is readable.
    unsafe fn load<S: Vector>(simd: S, at: *const Self) -> S::f32s;
}

macro_rules! stored {
    ($($type:ty $(, $zeros:literal)?: |$simd:pat_param, $at:ident| $loaded:expr;)*) => {$(
        impl Stored for $type {
            $(const HAS_ZEROS: bool = $zeros;)?

            #[inline(always)]
            unsafe fn load<S: Vector>($simd: S, $at: *const Self) -> S::f32s {
                // SAFETY: the caller's promise.
                unsafe { $loaded }
            }
        }
    )*};
}

stored! {
    f32: |_, at| load::<S>(at);
    half::f16: |simd, at| simd.load_f16(at.cast());
    half::bf16: |simd, at| simd.load_bf16(at.cast());
    i16: |simd, at| simd.load_i16(at);
    i8, true: |simd, at| simd.load_i8(at);
}

/// Evaluates `$body` with `$alias` naming the [`Stored`] of an element type.
macro_rules! with_stored {
    ($dtype:expr, $alias:ident => $body:expr) => {
        with_stored!(@ $dtype, $alias, $body, F32 f32, F16 half::f16, BF16 half::bf16, I16 i16, I8 i8)
    };
    (@ $dtype:expr, $alias:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::tensor::DType::$variant => {
                type $alias = $type;
                $body
            })*
            _ => unreachable!("no panels are stored in this type"),
        }
    };
}
pub(super) use with_stored;
