//! ONNX's operators, each as its specification has it, in terms of the graph's.

mod attention;
mod elementwise;
mod indexing;
mod layers;
mod movement;
mod recurrent;
mod reduce;
mod resize;

use super::call::Call;
use crate::error::Result;
use crate::graph::Value;

#[derive(Clone, Copy)]
pub(super) enum Lowering {
    One(fn(&Call) -> Result<Value>),
    Several(fn(&Call) -> Result<Vec<Value>>),
    /// Its one output is a sequence of tensors.
    Sequence(fn(&Call) -> Result<Vec<Value>>),
}

type Table = &'static [(&'static str, Lowering)];

fn all() -> impl Iterator<Item = &'static (&'static str, Lowering)> {
    let tables = [elementwise::TABLE, movement::TABLE, indexing::TABLE, reduce::TABLE, layers::TABLE];
    tables.into_iter().chain([resize::TABLE, recurrent::TABLE, attention::TABLE]).flatten()
}

pub(super) fn find(operator: &str) -> Option<Lowering> {
    all().find(|(name, _)| *name == operator).map(|(_, lowering)| *lowering)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_operator() {
        let manual = include_str!("../../../../docs/onnx.md");
        let missing: Vec<&str> =
            super::all().map(|entry| entry.0).filter(|name| !manual.contains(&format!("`{name}`"))).collect();
        assert!(missing.is_empty(), "docs/onnx.md lacks {missing:?}");
    }
}
