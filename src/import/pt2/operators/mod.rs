//! ATen's operators in terms of the graph's. One lowering serves every overload of an operator, and its in-place form.

mod activations;
mod attention;
mod creation;
mod elementwise;
mod indexing;
mod movement;
mod norms;
mod numbers;
mod products;
mod recurrent;
mod reduce;
mod spatial;
mod views;

use std::collections::HashMap;
use std::sync::LazyLock;

use super::call::{Call, Item, is_mask, required};
use crate::error::Result;
use crate::graph::Value;

/// Those that make views get their first argument apart from the rest, and may only move its elements.
#[derive(Clone, Copy)]
pub(super) enum Lowering {
    One(fn(&Call) -> Result<Value>),
    Several(fn(&Call) -> Result<Vec<Value>>),
    View(fn(&Call, &Value) -> Result<Value>),
    /// A view where the strides allow it.
    ViewOrCopy(fn(&Call, &Value) -> Result<Value>),
    /// Several views of one tensor.
    Pieces(fn(&Call, &Value) -> Result<Vec<Value>>),
    /// One view of each tensor in a list.
    ViewOfEach(fn(&Call, &[Value]) -> Result<Vec<Value>>),
}

/// Each lowering, after the names that it has.
type Table = &'static [(&'static str, Lowering)];

#[derive(Clone, Copy)]
pub(super) struct Operator {
    pub lowering: Lowering,
    /// Whether it writes its result to its first argument.
    pub in_place: bool,
    /// Whether it is the copying form of a view.
    pub copies: bool,
}

static LOWERINGS: LazyLock<HashMap<&str, Lowering>> = LazyLock::new(|| {
    let entries = [elementwise::TABLE, activations::TABLE, numbers::TABLE, creation::TABLE, views::TABLE].into_iter();
    let entries = entries.chain([movement::TABLE, indexing::TABLE, reduce::TABLE, products::TABLE, norms::TABLE]);
    let entries = entries.chain([attention::TABLE, spatial::TABLE, recurrent::TABLE]).flatten();
    entries.flat_map(|(names, lowering)| names.split(' ').map(|name| (name, *lowering))).collect()
});

/// The operator that a node's target names, such as `torch.ops.aten.add_.Tensor` or `_operator.mul`.
pub(super) fn find(target: &str) -> Option<Operator> {
    let name = match target.strip_prefix("torch.ops.aten.") {
        Some(overload) => overload.split('.').next()?,
        None if target.contains('.') => target,
        None => return None,
    };
    let form = |name: &str, in_place, copies| Some(Operator { lowering: *LOWERINGS.get(name)?, in_place, copies });
    form(name, false, false)
        .or_else(|| form(&format!("__{}", name.strip_prefix("__i")?), true, false))
        .or_else(|| form(name.strip_suffix('_')?, true, false))
        .or_else(|| form(name.strip_suffix("_copy")?, false, true))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_operator() {
        let manual = include_str!("../../../../docs/pt2.md");
        let missing: Vec<_> = super::LOWERINGS.keys().filter(|name| !manual.contains(&format!("`{name}`"))).collect();
        assert!(missing.is_empty(), "docs/pt2.md lacks {missing:?}");
    }
}
