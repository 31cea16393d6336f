//! Operators that stay whole until they are planned, for a backend that has kernels for them.

use std::sync::Arc;

use super::{Axis, Epilogue, Weights};
use crate::tensor::DType;

/// Those that a backend has kernels for. Other operators are lowered to the other operations.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Layers {
    None,
    Convolutions,
    All,
}

/// It computes float32 from float32, unless its kind says otherwise. No tensor of it is empty.
#[derive(Clone, Debug)]
pub(crate) struct Layer<At> {
    pub kind: LayerKind,
    pub inputs: Vec<At>,
    /// Only a convolution has one.
    pub epilogue: Epilogue<At>,
}

#[derive(Clone, Debug)]
pub(crate) enum LayerKind {
    Convolution(Box<Convolution>),
    Pooling(Box<Pooling>),
    Resampling(Resampling),
    Softmax(Softmax),
    Standardization(Standardization),
    Attention(Box<Attention>),
    Ranking(Ranking),
}

/// How a window moves along one spatial axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub taps: usize,
    pub step: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Window {
    /// The window that leaves its axis as it is.
    pub const POINT: Self = Self { taps: 1, step: 1, dilation: 1, before: 0, after: 0 };

    /// The positions from its first tap to its last.
    pub fn reach(&self) -> usize {
        self.taps.saturating_sub(1) * self.dilation + 1
    }

    /// At how many places it fits along an axis of `len`. It must fit once.
    pub fn places(&self, len: usize) -> usize {
        (self.before + len + self.after - self.reach()) / self.step + 1
    }

    /// The taps that lie inside an axis of `len` when the window is at a place.
    pub fn taps_inside(&self, place: usize, len: usize) -> std::ops::Range<usize> {
        let start = place * self.step;
        let before = |position: usize| position.saturating_sub(start).div_ceil(self.dilation).min(self.taps);
        before(self.before)..before(self.before + len)
    }
}

/// A batch of images, and two windows that move over its rows and columns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windowed {
    pub batch: Axis,
    pub rows: Axis,
    pub columns: Axis,
    pub channels: Axis,
    pub windows: [Window; 2],
}

impl Windowed {
    pub fn axes(&self) -> [Axis; 4] {
        [self.batch, self.rows, self.columns, self.channels]
    }

    /// The result's batch, rows and columns.
    pub fn places(&self) -> [usize; 3] {
        [self.batch.len, self.windows[0].places(self.rows.len), self.windows[1].places(self.columns.len)]
    }
}

/// Gives `[batch, rows, columns, features]`. Each group of channels has one matrix of the weights.
#[derive(Clone, Debug)]
pub(crate) struct Convolution {
    pub input: Windowed,
    pub weights: Weights,
}

impl Convolution {
    pub fn features(&self) -> usize {
        self.weights.matrices.len * self.weights.columns.len
    }
}

/// Gives `[batch, rows, columns, channels]`: each window's largest element, or its sum. Channels are adjacent.
#[derive(Clone, Debug)]
pub(crate) struct Pooling {
    pub input: Windowed,
    pub takes_largest: bool,
}

/// Replaces the middle axis of `[outer, len, inner]` by weighted sums of its positions.
#[derive(Clone, Debug)]
pub(crate) struct Resampling {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
    /// For each new position, at least one old one with its weight.
    pub taps: Arc<[Vec<(usize, f32)>]>,
}

/// Along each row of `[rows, len]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Softmax {
    pub rows: usize,
    pub len: usize,
    /// Whether a row that is all minus infinity gives zeros, and not NaN.
    pub zeroes_hidden_rows: bool,
}

/// Gives each group of `[outer, positions, groups, run]` a mean of 0 and a variance of 1, over its positions and run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standardization {
    pub outer: usize,
    pub positions: usize,
    pub groups: usize,
    pub run: usize,
    pub epsilon: f32,
}

/// `softmax(scale × query × keyᵀ + mask) × value`, as `[batch, queries, heads, width]`. The inputs are in that order.
#[derive(Clone, Debug)]
pub(crate) struct Attention {
    /// Batch, heads, queries and depth.
    pub query: [Axis; 4],
    /// Batch, heads, keys and depth.
    pub key: [Axis; 4],
    /// Batch, heads, keys and a width whose elements are adjacent.
    pub value: [Axis; 4],
    /// Batch, heads, keys, and queries that are adjacent or all the same. It is the last input.
    pub mask: Option<[Axis; 4]>,
    pub scale: f32,
    pub zeroes_hidden_rows: bool,
}

/// The i64 positions of the `count` largest or smallest elements of each row, in order. NaN is above every number, and
/// ties keep their order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ranking {
    pub dtype: DType,
    pub rows: usize,
    pub len: usize,
    pub count: usize,
    pub largest: bool,
}
