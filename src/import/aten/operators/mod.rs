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
mod random;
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
pub(crate) struct Operator {
    /// The first of its names.
    pub name: &'static str,
    pub(super) lowering: Lowering,
    /// Whether it writes its result to its first argument.
    pub in_place: bool,
    /// Whether it is the copying form of a view.
    pub(super) copies: bool,
    /// Whether torch lays its result out like its first argument.
    pub(super) keeps_layout: bool,
}

static OPERATORS: LazyLock<HashMap<&str, Operator>> = LazyLock::new(|| {
    let others = [numbers::TABLE, creation::TABLE, views::TABLE, movement::TABLE, indexing::TABLE, reduce::TABLE];
    let layers = [products::TABLE, norms::TABLE, attention::TABLE, spatial::TABLE, recurrent::TABLE, random::TABLE];
    let elementwise = [elementwise::TABLE, activations::TABLE].into_iter().flatten().map(|row| (row, true));
    let rows = elementwise.chain(others.into_iter().chain(layers).flatten().map(|row| (row, false)));
    let named = rows.flat_map(|(&(names, lowering), is_elementwise)| {
        let name = names.split(' ').next().unwrap_or(names);
        let keeps_layout = is_elementwise || ["clone", "to", "zeros_like", "ones_like"].contains(&name);
        let operator = Operator { name, lowering, in_place: false, copies: false, keeps_layout };
        names.split(' ').map(move |name| (name, operator))
    });
    named.collect()
});

/// The operator with a name such as `add_`, or `_operator.mul` for one of Python's.
pub(crate) fn find(name: &str) -> Option<Operator> {
    let form = |name: &str, in_place, copies| Some(Operator { in_place, copies, ..*OPERATORS.get(name)? });
    form(name, false, false)
        .or_else(|| form(&format!("__{}", name.strip_prefix("__i")?), true, false))
        .or_else(|| form(name.strip_suffix('_')?, true, false))
        .or_else(|| form(name.strip_suffix("_copy")?, false, true))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_operator() {
        let manual = include_str!("../../../../docs/aten.md");
        let missing: Vec<_> = super::OPERATORS.keys().filter(|name| !manual.contains(&format!("`{name}`"))).collect();
        assert!(missing.is_empty(), "docs/aten.md lacks {missing:?}");
    }
}
