//! Attention and rotary embeddings.

use super::Lowering::{One, Several};
use super::{Call, Table};
use crate::error::{Result, bail};
use crate::graph::Value;
use crate::graph::ops::{self, Attention, Padding, fits};
use crate::tensor::DType;

pub(super) const TABLE: Table = &[("Attention", Several(attention)), ("RotaryEmbedding", One(rotary_embedding))];

/// `[batch, heads, sequence, features]`, from that or from `[batch, sequence, heads × features]`.
fn by_head(call: &Call, x: &Value, heads_attribute: &'static str) -> Result<Value> {
    match (x.shape(), call.optional_int(heads_attribute)) {
        ([_, _, _, _], _) => Ok(x.clone()),
        (&[batch, steps, _], Some(heads @ 1..)) => {
            x.reshape_inferring(&[batch as i64, steps as i64, heads, -1])?.swap_axes(1, 2)
        }
        _ => bail!(InvalidFile, "{x} needs four axes, or three and '{heads_attribute}'; export the model again"),
    }
}

/// Undoes [`by_head`] for a result whose input was `like`.
fn laid_out_like(x: &Value, like: &Value) -> Result<Value> {
    let x = x.cast(like.dtype)?;
    if like.rank() == 4 {
        Ok(x)
    } else {
        x.swap_axes(1, 2)?.reshape_inferring(&[like.shape()[0] as i64, like.shape()[1] as i64, -1])
    }
}

fn attention(call: &Call) -> Result<Vec<Value>> {
    // The softmax is always computed in at least single precision.
    call.ignore(&["softmax_precision"]);
    let query = by_head(call, call.input(0)?, "q_num_heads")?;
    let with_past = |new: usize, past: usize| {
        let new = by_head(call, call.input(new)?, "kv_num_heads")?;
        call.optional(past)?.map_or(Ok(new.clone()), |past| ops::concat(&[past.clone(), new], 2))
    };
    let (key, value) = (with_past(1, 4)?, with_past(2, 5)?);
    let past_steps = call.optional(4)?.map_or(0, |past| past.shape()[2] as i64);

    let (mask, shown) = (additive_mask(call, &query.widened()?, key.shape()[2])?, call.int("qk_matmul_output_mode", 0));
    let is_causal = call.flag("is_causal", false);
    let cap = call.optional_float("softcap").filter(|&cap| cap != 0.0);
    let settings = Attention {
        mask: mask.as_ref(),
        causal_shift: is_causal.then_some(past_steps),
        scale: call.optional_float("scale"),
        cap,
    };
    // Releases of ONNX differ on whether the cap or the mask comes first, and on where padded keys put the diagonal.
    let shows_scores = call.output_count > 3 && matches!(shown, 1 | 2);
    if [cap.is_some(), mask.is_some() || is_causal, shows_scores].into_iter().filter(|&used| used).count() > 1 {
        bail!(Unsupported, "only one of a mask, a soft cap and the intermediate scores is supported at a time");
    }
    if is_causal && call.optional(6)?.is_some() {
        bail!(Unsupported, "causal attention over padded keys is not supported");
    }
    let attended = settings.apply(&query, &key, &value)?;
    let shown = if shown == 3 { attended.weights } else { attended.scores };
    Ok(vec![laid_out_like(&attended.output, call.input(0)?)?, key, value, shown.cast(query.dtype)?])
}

/// The mask, extended to all keys, and with those past each sequence's own length hidden.
fn additive_mask(call: &Call, like: &Value, keys: usize) -> Result<Option<Value>> {
    let (zero, hidden) = (like.scalar(0)?, like.scalar(f64::NEG_INFINITY)?);
    let given = call.optional(3)?.map(|mask| {
        let mask = if mask.dtype == DType::Bool { mask.select(&zero, &hidden)? } else { mask.cast(like.dtype)? };
        let last = mask.axis(-1)?;
        mask.pad(last, 0, keys.saturating_sub(mask.shape()[last]) as i64, Padding::Constant(&hidden))
    });
    let given = given.transpose()?;
    let Some(lengths) = call.optional(6)? else { return Ok(given) };
    let is_real = call.graph.positions(keys, 1)?.less(&lengths.reshape(&[lengths.len(), 1, 1, 1])?)?;
    is_real.select(&zero, &hidden)?.add_optional(given.as_ref()).map(Some)
}

fn rotary_embedding(call: &Call) -> Result<Value> {
    let x = by_head(call, call.input(0)?, "num_heads")?.widened()?;
    let features = x.shape()[3];
    let rotated =
        Some(ops::length(call.int("rotary_embedding_dim", 0))?).filter(|&count| count > 0).unwrap_or(features);
    fits!(rotated <= features && rotated.is_multiple_of(2), "{rotated} features of {x} cannot be rotated in pairs");
    let table = |position| {
        let table = call.input(position)?.widened()?;
        let rows = call.optional(3)?.map_or(Ok(table.clone()), |positions| table.take(0, positions))?;
        rows.narrow(2, 0, rotated / 2)?.unsqueeze(1)
    };
    let (cos, sin, half) = (table(1)?, table(2)?, rotated / 2);
    let interleaved = call.flag("interleaved", false);
    let (second_start, step, pair_axis) = if interleaved { (1, 2, 4) } else { (half, 1, 3) };
    let (first, second) = (x.strided(3, 0, half, step)?, x.strided(3, second_start, half, step)?);
    let pairs = [cos.mul(&first)?.sub(&sin.mul(&second)?)?, sin.mul(&first)?.add(&cos.mul(&second)?)?];
    let turned = ops::stack(&pairs, pair_axis)?.reshape(&[&x.shape()[..3], &[rotated]].concat())?;
    laid_out_like(&ops::concat(&[turned, x.narrow(3, rotated, features - rotated)?], 3)?, call.input(0)?)
}
