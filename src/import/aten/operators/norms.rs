//! Normalisation.

use super::Lowering::{One, Several};
use super::activations::refuse_training;
use super::{Call, Table};
use crate::error::Result;
use crate::graph::Value;
use crate::graph::ops::fits;
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("layer_norm native_layer_norm", Several(layer_norm)),
    ("rms_norm _fused_rms_norm", One(rms_norm)),
    ("group_norm", One(|call| group_norm(call, call.length("num_groups")?))),
    ("native_group_norm", One(|call| group_norm(call, call.length("group")?))),
    (
        "batch_norm native_batch_norm cudnn_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional \
         _native_batch_norm_legit_no_training _batch_norm_no_update",
        One(|call| channel_norm(call, call.flag("training", false)?, true)),
    ),
    ("instance_norm", One(|call| channel_norm(call, call.flag("use_input_stats", true)?, false))),
    ("_weight_norm _weight_norm_interface", One(weight_norm)),
];

fn normalized_axes(call: &Call) -> Result<Vec<usize>> {
    let (x, shape) = (call.input()?, call.lengths("normalized_shape")?);
    fits!(x.shape().ends_with(&shape), "{x} does not end in {shape:?}");
    Ok((x.rank() - shape.len()..x.rank()).collect())
}

fn layer_norm(call: &Call) -> Result<Vec<Value>> {
    let [x, mean, inverse] = call.input()?.standardized(&normalized_axes(call)?, call.float("eps", 1e-5)?)?;
    Ok(vec![x.affine(call.optional("weight")?, call.optional("bias")?)?, mean, inverse])
}

fn rms_norm(call: &Call) -> Result<Value> {
    let x = call.input()?.widened()?;
    let epsilon = call.float("eps", if x.dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() })?;
    x.mul(&x.inverse_rms(&normalized_axes(call)?, epsilon)?)?.affine(call.optional("weight")?, None)
}

fn group_norm(call: &Call, groups: usize) -> Result<Value> {
    // They repeat the input's shape.
    call.ignore(&["N", "C", "HxW"]);
    let x = call.input()?.standardized_groups(groups, call.float("eps", 1e-5)?)?;
    x.channel_affine(call.optional("weight")?, call.optional("bias")?)
}

/// By each channel's stored statistics, or else by its own: over the batch, or in each instance.
fn channel_norm(call: &Call, uses_own: bool, over_batch: bool) -> Result<Value> {
    call.ignore(&["momentum", "exponential_average_factor"]);
    let (x, epsilon) = (call.input()?, call.float("eps", call.float("epsilon", 1e-5)?)?);
    let x = if uses_own {
        refuse_training(call.has("running_mean"))?;
        let axes: Vec<usize> = (0..x.rank()).filter(|&axis| axis > 1 || axis == 0 && over_batch).collect();
        x.standardized(&axes, epsilon)?[0].clone()
    } else {
        x.standardized_by(call.tensor("running_mean")?, call.tensor("running_var")?, epsilon)?
    };
    x.channel_affine(call.optional("weight")?, call.optional("bias")?)
}

fn weight_norm(call: &Call) -> Result<Value> {
    let (direction, kept) = (call.operand("v")?, call.int("dim", 0)?);
    // Here -1 does not mean the last axis, but none.
    let kept = if kept == -1 { None } else { Some(direction.axis(kept)?) };
    let axes: Vec<usize> = (0..direction.rank()).filter(|&axis| Some(axis) != kept).collect();
    direction.mul(&call.operand("g")?.div(&direction.norm(2.0, &axes)?)?)
}
