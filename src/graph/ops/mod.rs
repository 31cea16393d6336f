//! Operators, lowered to the graph's few operations. Importers of every format share them.

mod attention;
mod convolution;
mod einsum;
mod elementwise;
mod fused_attention;
mod grid_sample;
mod indexing;
mod layout;
mod movement;
mod moving_slice;
mod network;
mod product;
mod quantization;
pub(super) mod random;
mod ranking;
mod recurrent;
mod reduce;
mod resample;
mod strided;
mod transposed_convolution;

pub(crate) use attention::Attention;
pub(crate) use convolution::Pool;
pub(crate) use einsum::einsum;
pub(super) use fused_attention::Stages;
pub(crate) use grid_sample::{GridSampling, Outside};
pub(super) use layout::SMALL;
pub(crate) use movement::{Padding, broadcast_shapes, concat, stack};
pub(crate) use quantization::Quantizer;
pub(crate) use random::COUNTER;
pub(crate) use recurrent::{Cell, Recurrence};
pub(crate) use resample::{Filter, Interpolation};

pub(crate) use super::Window;
use crate::error::{Result, ensure};

/// Fails unless an operator's arguments fit together.
macro_rules! fits {
    ($condition:expr, $($message:tt)+) => {
        $crate::error::ensure!($condition, InvalidFile, "{}; check the model's shapes and export it again", format_args!($($message)+))
    };
}
pub(crate) use fits;

/// Resolves an axis that may count from the end.
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    fits!((0..rank as i64).contains(&resolved), "axis {axis} is out of range for {rank} axes");
    Ok(resolved as usize)
}

/// A count or length that a file gives as a signed number.
pub(crate) fn length(number: i64) -> Result<usize> {
    fits!(number >= 0, "{number} cannot be a length");
    ensure!(number <= crate::limits::ELEMENTS as i64, LimitExceeded, "the length {number} is too large to be real");
    Ok(number as usize)
}
