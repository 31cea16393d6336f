//! The order in which a tensor's axes lie in memory. Operators keep it where they can, so that the channels-last
//! result of one convolution reaches the next without being transposed.

use crate::error::Result;
use crate::graph::{Axis, Epilogue, Layer, LayerKind, Layers, Op, Value};
use crate::sorting;
use crate::tensor::DType;

/// Up to this many elements, a tensor is simply copied into the form that is wanted: such copies merge into one.
pub(in crate::graph) const SMALL: usize = 1024;

/// The order that undoes `order`.
pub(super) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse: Vec<usize> = (0..order.len()).collect();
    sorting::sort_by_key(&mut inverse, |&axis| order[axis]);
    inverse
}

impl Value {
    /// Its axes, slowest in memory first. Those without a stride of their own keep their places.
    pub(super) fn memory_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        let moving: Vec<usize> =
            order.iter().copied().filter(|&axis| self.shape()[axis] > 1 && self.view.strides[axis] != 0).collect();
        let mut sorted = moving.clone();
        sorting::sort_by_key(&mut sorted, |&axis| std::cmp::Reverse(self.view.strides[axis].unsigned_abs()));
        moving.into_iter().zip(sorted).for_each(|(place, axis)| order[place] = axis);
        order
    }

    /// [`Self::memory_order`], if it is not the usual one and is worth keeping.
    pub(super) fn unusual_order(&self) -> Option<Vec<usize>> {
        (self.len() > SMALL && !self.is_constant()).then(|| self.memory_order()).filter(|order| !order.is_sorted())
    }

    /// Applies an operator that keeps the rank to the axes in an order, and tells it where each axis is then.
    pub(super) fn in_order(
        &self,
        order: &[usize],
        apply: impl FnOnce(&Self, &[usize]) -> Result<Self>,
    ) -> Result<Self> {
        let places = inverse(order);
        apply(&self.permute(order)?, &places)?.permute(&places)
    }

    /// `[batch, channels, ..]` as `[batch, .., channels]`.
    pub(super) fn channels_last(&self) -> Result<Self> {
        self.permute(&[0].into_iter().chain(2..self.rank()).chain([1]).collect::<Vec<_>>())
    }

    /// Undoes [`Self::channels_last`].
    pub(super) fn channels_first(&self) -> Result<Self> {
        self.permute(&[0, self.rank() - 1].into_iter().chain(1..self.rank() - 1).collect::<Vec<_>>())
    }

    /// The same tensor, copied unless the elements of its last axis are adjacent.
    pub(super) fn with_adjacent_rows(&self) -> Result<Self> {
        let last = self.rank() - 1;
        if self.shape()[last] == 1 || self.view.strides[last] == 1 { self.forwards() } else { self.packed() }
    }

    /// The same tensor, copied if an axis runs backwards.
    pub(in crate::graph) fn forwards(&self) -> Result<Self> {
        let runs_backwards = self.shape().iter().zip(&self.view.strides).any(|(&len, &stride)| len > 1 && stride < 0);
        if runs_backwards { self.packed() } else { Ok(self.clone()) }
    }

    /// The same tensor, with one packed copy of the elements that it repeats.
    pub(super) fn compacted(&self) -> Result<Self> {
        let mut repeated = (0..self.rank()).filter(|&axis| self.view.strides[axis] == 0);
        repeated.try_fold(self.clone(), |view, axis| view.narrow(axis, 0, 1))?.packed()?.broadcast_to(self.shape())
    }

    /// Its axes, of which none may run backwards.
    pub(in crate::graph) fn axes<const RANK: usize>(&self) -> [Axis; RANK] {
        std::array::from_fn(|axis| Axis::new(self.shape()[axis], self.view.strides[axis] as usize))
    }

    /// Whether an operator on it may stay a [`Layer`].
    pub(super) fn suits_layers(&self) -> bool {
        self.suits(Layers::All)
    }

    pub(super) fn suits(&self, layers: Layers) -> bool {
        self.dtype == DType::F32 && self.len() > 0 && !self.is_constant() && self.graph.keeps(layers)
    }

    /// A layer of float32 that reads this and then `others`.
    pub(super) fn layer(&self, kind: LayerKind, others: &[Self], shape: &[usize]) -> Result<Self> {
        let inputs = [self].into_iter().chain(others).map(|input| input.view.start).collect();
        self.graph.push(Op::Layer(Layer { kind, inputs, epilogue: Epilogue::NONE }.into()), DType::F32, shape)
    }
}
