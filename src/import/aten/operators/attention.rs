//! Attention, and the fused layers that a strict export of a transformer holds.

use super::Lowering::{One, Several};
use super::activations::refuse_training;
use super::{Call, Table};
use crate::error::Result;
use crate::graph::ops::{Attention, fits};
use crate::graph::{Unary, Value};

pub(super) const TABLE: Table = &[
    (
        "scaled_dot_product_attention _scaled_dot_product_attention_math _scaled_dot_product_flash_attention \
         _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_efficient_attention \
         _scaled_dot_product_cudnn_attention",
        One(attention),
    ),
    ("_native_multi_head_attention", Several(multi_head_attention)),
    ("_transformer_encoder_layer_fwd", One(encoder_layer)),
];

fn attention(call: &Call) -> Result<Value> {
    call.ignore(&["enable_gqa", "compute_log_sumexp", "return_debug_mask"]);
    refuse_training(call.float("dropout_p", 0.0)? != 0.0)?;
    let mask = call.optional("attn_mask")?.or(call.optional("attn_bias")?);
    let causal_shift = call.flag("is_causal", false)?.then_some(0);
    let attention = Attention { mask, causal_shift, scale: call.number("scale")?, cap: None };
    Ok(attention.apply(call.tensor("query")?, call.tensor("key")?, call.tensor("value")?)?.output)
}

/// Projects queries, keys and values of `[batch, sequence, features]`, attends, and projects the result.
/// Returns that, and each head's weights.
fn attend_by_heads(call: &Call, heads: usize, inputs: [&Value; 3]) -> Result<(Value, Value)> {
    const KEY_PADDING: i64 = 1;
    let features = call.length("embed_dim")?;
    let project = |nth: usize| {
        fits!(inputs[nth].rank() == 3, "{} is not a batch of sequences", inputs[nth]);
        let own = |name| call.operand(name)?.narrow(0, nth * features, features);
        let shape = [inputs[nth].shape()[0], inputs[nth].shape()[1], heads, features / heads.max(1)];
        inputs[nth].linear(&own("qkv_weight")?, Some(&own("qkv_bias")?))?.reshape(&shape)?.swap_axes(1, 2)
    };
    // Here the mask marks what is hidden, whatever its type.
    let mut mask = call.optional("mask")?.map(Value::not).transpose()?;
    if call.int("mask_type", 0)? == KEY_PADDING {
        mask = mask.map(|mask| mask.unsqueeze(1)?.unsqueeze(1)).transpose()?;
    }
    let attention = Attention { mask: mask.as_ref(), ..Attention::default() };
    let attended = attention.apply(&project(0)?, &project(1)?, &project(2)?)?;
    let joined = attended.output.swap_axes(1, 2)?.reshape(inputs[0].shape())?;
    Ok((joined.linear(&call.operand("proj_weight")?, call.optional("proj_bias")?)?, attended.weights))
}

fn multi_head_attention(call: &Call) -> Result<Vec<Value>> {
    let (query, key, value) = (call.operand("query")?, call.operand("key")?, call.operand("value")?);
    let (output, weights) = attend_by_heads(call, call.length("num_head")?, [&query, &key, &value])?;
    Ok(match (call.flag("need_weights", true)?, call.flag("average_attn_weights", true)?) {
        (false, _) => vec![output],
        (true, false) => vec![output, weights],
        (true, true) => vec![output, weights.mean(&[1])?.squeeze(&[1])?],
    })
}

fn encoder_layer(call: &Call) -> Result<Value> {
    let linear = |x: &Value, weight, bias| x.linear(&call.operand(weight)?, call.optional(bias)?);
    let residual = |x: &Value, weight, bias, block: &dyn Fn(&Value) -> Result<Value>| {
        let norm = |x: &Value| {
            x.standardized(&[x.axis(-1)?], call.float("eps", 1e-5)?)?[0]
                .affine(call.optional(weight)?, call.optional(bias)?)
        };
        if call.flag("norm_first", false)? { block(&norm(x)?)?.add(x) } else { norm(&block(x)?.add(x)?) }
    };
    let heads = call.length("num_heads")?;
    let activation = if call.flag("use_gelu", false)? { Unary::Gelu } else { Unary::Relu };
    let x =
        residual(&call.operand(0)?, "norm_weight_1", "norm_bias_1", &|x| Ok(attend_by_heads(call, heads, [x; 3])?.0))?;
    residual(&x, "norm_weight_2", "norm_bias_2", &|x| {
        linear(&linear(x, "ffn_weight_1", "ffn_bias_1")?.unary(activation)?, "ffn_weight_2", "ffn_bias_2")
    })
}
