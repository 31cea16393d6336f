//! The largest or smallest elements along an axis.

use super::fits;
use crate::error::{Result, ensure};
use crate::graph::{Binary, Epilogue, Layer, LayerKind, Layers, Op, Ranking, Value};
use crate::tensor::DType;

/// Without a layer, every element is compared with every other.
const MOST_COMPARED: usize = 256;

impl Value {
    /// The `count` largest or smallest elements along an axis, in order, and their positions. Ties keep their order.
    pub fn top(&self, axis: usize, count: usize, largest: bool) -> Result<(Self, Self)> {
        fits!(self.shape().get(axis).is_some_and(|&len| count <= len), "axis {axis} of {self} has no {count} elements");
        let rows = self.swap_axes(axis as i64, -1)?;
        // Constants are folded on the CPU, which has the layer.
        let has_layer = self.len() > 0 && (self.graph.keeps(Layers::All) || self.is_constant());
        let order = if has_layer { rows.ranking_layer(count, largest) } else { rows.rank_by_pairs(count, largest) };
        let order = order?.swap_axes(axis as i64, -1)?;
        Ok((self.gather(0, &order.tuples_along(axis)?)?, order))
    }

    fn ranking_layer(&self, count: usize, largest: bool) -> Result<Self> {
        let (wide, mut shape) = (self.widened()?, self.shape().to_vec());
        let len = std::mem::replace(&mut shape[self.rank() - 1], count);
        let kind = LayerKind::Ranking(Ranking { dtype: wide.dtype, rows: self.len() / len, len, count, largest });
        let layer = Layer { kind, inputs: vec![wide.source()?], epilogue: Epilogue::NONE };
        self.graph.push(Op::Layer(layer.into()), DType::I64, &shape)
    }

    /// An element's rank is the number of others that precede it. NaN sorts above every number.
    fn rank_by_pairs(&self, count: usize, largest: bool) -> Result<Self> {
        let (last, len) = (self.rank() - 1, self.shape()[self.rank() - 1]);
        ensure!(
            len <= MOST_COMPARED,
            Unsupported,
            "on a GPU, sorting is native for up to {MOST_COMPARED} elements, and this axis has {len}"
        );
        let (own, other) = (self.unsqueeze(last + 1)?, self.unsqueeze(last)?);
        let (low, high) = if largest { (&own, &other) } else { (&other, &own) };
        let below = |low: &Self, high: &Self| low.less(high)?.binary(Binary::Or, &low.is_nan()?.less(&high.is_nan()?)?);
        let is_earlier = self.graph.positions(len, 1)?.less(&self.graph.positions(len, 2)?)?;
        let precedes = is_earlier.select(&below(high, low)?.not()?, &below(low, high)?)?;
        let ranks = precedes.cast(DType::I64)?.sum(&[last + 1])?.squeeze(&[last + 1])?;
        let positions = self.graph.positions(len, 1)?.broadcast_to(ranks.shape())?;
        positions.scatter(0, &ranks.tuples_along(last)?, &positions, None)?.narrow(last, 0, count)
    }
}
