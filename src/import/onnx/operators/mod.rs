//! ONNX's operators, each as its specification has it, in terms of the graph's.

mod attention;
mod elementwise;
mod fused;
mod indexing;
mod layers;
mod movement;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod resize;

use super::call::Call;
use super::proto;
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
    tables
        .into_iter()
        .chain([resize::TABLE, recurrent::TABLE, attention::TABLE, random::TABLE, fused::TABLE, quantized::TABLE])
        .flatten()
}

pub(super) fn find(node: &proto::Node) -> Option<Lowering> {
    let operator = node.operator();
    all().find(|(name, _)| *name == operator).map(|(_, lowering)| *lowering)
}

/// ONNX's other operators, up to this operator set.
const OTHERS: (i64, &str) = (
    25,
    "AffineGrid BlackmanWindow Col2Im DFT DeformConv Det HammingWindow HannWindow ImageDecoder MaxRoiPool MaxUnpool \
     MelWeightMatrix NegativeLogLikelihoodLoss NonMaxSuppression Optional OptionalGetElement OptionalHasElement \
     RegexFullMatch RoiAlign STFT Scan SequenceEmpty SequenceErase SequenceInsert \
     SequenceMap SoftmaxCrossEntropyLoss StringConcat StringNormalizer StringSplit TfIdfVectorizer Unique Upsample",
);
/// Those that ONNX Runtime has under ONNX's name.
const RETIRED: &str = "Affine Crop DynamicSlice ImageScaler ParametricSoftplus Scale ScaledTanh";

/// Whether a node that has no lowering claims to be ONNX's, and is not.
pub(super) fn is_leftover(node: &proto::Node, opset: i64) -> bool {
    let mut known = OTHERS.1.split_whitespace().chain(RETIRED.split(' '));
    node.is_standard() && opset <= OTHERS.0 && !known.any(|name| name == node.op_type)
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
