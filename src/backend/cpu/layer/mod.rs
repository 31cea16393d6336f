//! The kernels of the operators that the graph keeps whole.

mod attention;
mod convolution;
mod normalization;
mod ranking;
mod resampling;
mod windows;
mod winograd;

#[cfg(test)]
mod tests;

use super::memory::Linker;
use super::pass::Pass;
use super::product::Packing;
use crate::graph::{Layer, LayerKind};
use crate::plan::Place;

pub(super) fn passes(layer: &Layer<Place>, to: usize, linker: &mut Linker, packing: &mut Packing) -> Vec<Pass> {
    let from = layer.inputs[0];
    vec![match &layer.kind {
        LayerKind::Convolution(it) => return convolution::passes(it, from, &layer.epilogue, to, linker, packing),
        LayerKind::Pooling(it) => windows::pooling(it, from, to, linker),
        LayerKind::Resampling(it) => resampling::pass(it, from, to, linker),
        LayerKind::Softmax(it) => normalization::softmax(*it, from, to, linker),
        LayerKind::Standardization(it) => normalization::standardization(*it, from, to, linker),
        LayerKind::Attention(it) => attention::pass(it, &layer.inputs, to, linker),
        LayerKind::Ranking(it) => ranking::pass(*it, from, to, linker),
    }]
}
