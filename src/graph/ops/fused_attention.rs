//! Recognises attention as it is built from products and a softmax, and makes it one layer. Most exporters spell it
//! out. The steps that it replaces are dropped with everything else that no output needs.

use std::collections::HashMap;

use super::broadcast_shapes;
use crate::error::Result;
use crate::graph::{Attention, Binary, LayerKind, Value, View};

/// The kernel's lanes are queries, and fewer would leave most of them idle.
const FEWEST_QUERIES: usize = 4;

/// The values that could be on the way to attention.
pub(in crate::graph) type Stages = HashMap<View, Stage>;

#[derive(Clone)]
pub(in crate::graph) enum Stage {
    Scaled(View, f32),
    Scores(Scores),
    Weights { scores: Scores, zeroes_hidden_rows: bool },
}

/// `scale × query × key + mask`.
#[derive(Clone)]
pub(in crate::graph) struct Scores {
    query: View,
    key: View,
    scale: f32,
    mask: Option<View>,
}

impl Value {
    fn stage(&self) -> Option<Stage> {
        self.graph.0.borrow().stages.get(&self.view).cloned()
    }

    fn note(self, stage: Option<Stage>) -> Self {
        self.graph.0.borrow_mut().stages.extend(stage.map(|stage| (self.view.clone(), stage)));
        self
    }

    /// What it is a constant multiple of.
    fn unscaled(&self) -> (View, f32) {
        if let Some(Stage::Scaled(view, factor)) = self.stage() { (view, factor) } else { (self.view.clone(), 1.0) }
    }

    /// Notes that this is `op` of two operands.
    pub(super) fn note_binary(self, op: Binary, first: &Self, second: &Self) -> Result<Self> {
        if !self.suits_layers() || self.rank() < 2 {
            return Ok(self);
        }
        let swaps = op != Binary::Div && (first.len() < self.len() || matches!(second.stage(), Some(Stage::Scores(_))));
        let (main, other) = if swaps { (second, first) } else { (first, second) };
        let stage = match (op, main.stage()) {
            _ if main.shape() != self.shape() => None,
            (Binary::Add, Some(Stage::Scores(scores))) => {
                let other = other.broadcast_to(self.shape())?;
                let mask = scores.mask.clone().map_or(Ok(other.clone()), |mask| main.with_view(mask).add(&other))?;
                Some(Stage::Scores(Scores { mask: Some(mask.view), ..scores }))
            }
            (Binary::Mul | Binary::Div, stage) if other.len() == 1 => {
                let factor = other.constant::<f32>()?.map(|it| if op == Binary::Div { it[0].recip() } else { it[0] });
                factor.filter(|factor| factor.is_normal()).map(|factor| match (stage, main.unscaled()) {
                    (Some(Stage::Scores(scores)), _) if scores.mask.is_none() => {
                        Stage::Scores(Scores { scale: scores.scale * factor, ..scores })
                    }
                    (_, (view, earlier)) => Stage::Scaled(view, earlier * factor),
                })
            }
            _ => None,
        };
        Ok(self.note(stage))
    }

    /// Notes that this is the product of two matrices, or batches of them.
    pub(super) fn note_product(self, left: &Self, right: &Self) -> Self {
        let suits = self.suits_layers() && self.shape()[self.rank() - 2] >= FEWEST_QUERIES;
        let scores = suits.then(|| {
            let ((query, first), (key, second)) = (left.unscaled(), right.unscaled());
            Stage::Scores(Scores { query, key, scale: first * second, mask: None })
        });
        // With weights on the right, this is a classifier.
        self.note(scores.filter(|_| !right.is_constant()))
    }

    /// Notes that this is the softmax of `scores` along their last axis.
    pub(super) fn note_softmax(self, scores: &Self, zeroes_hidden_rows: bool) -> Self {
        let Some(Stage::Scores(scores)) = scores.stage() else { return self };
        self.note(Some(Stage::Weights { scores, zeroes_hidden_rows }))
    }

    /// The product with `value` as a layer, if these are the weights of attention.
    pub(super) fn attend_to(&self, value: &Self) -> Result<Option<Self>> {
        let Some(Stage::Weights { scores, zeroes_hidden_rows }) = self.stage() else { return Ok(None) };
        let leading = broadcast_shapes(&self.shape()[..self.rank() - 2], &value.shape()[..value.rank() - 2])?;
        let heads = leading.last().copied().unwrap_or(1);
        let batch = leading.iter().product::<usize>() / heads;
        let by_head = |matrices: &Self| {
            let matrix = &matrices.shape()[matrices.rank() - 2..];
            matrices
                .broadcast_to(&[&leading, matrix].concat())?
                .reshape(&[&[batch, heads], matrix].concat())?
                .forwards()
        };
        let query = by_head(&self.with_view(scores.query))?;
        let mut others =
            vec![by_head(&self.with_view(scores.key).transposed()?)?, by_head(value)?.with_adjacent_rows()?];
        if let Some(mask) = scores.mask {
            others.push(by_head(&self.with_view(mask).transposed()?)?.compacted()?);
        }
        let (key, value, mask) = (others[0].axes(), others[1].axes(), others.get(2).map(Self::axes));
        let attention = Attention { query: query.axes(), key, value, mask, scale: scores.scale, zeroes_hidden_rows };
        let matrix = [query.shape()[2], value[3].len];
        let attended =
            query.layer(LayerKind::Attention(attention.into()), &others, &[batch, matrix[0], heads, matrix[1]])?;
        attended.swap_axes(1, 2)?.reshape(&[&leading[..], &matrix].concat()).map(Some)
    }
}
