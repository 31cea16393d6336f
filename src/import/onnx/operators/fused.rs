//! What ONNX Runtime's optimiser makes of plain operators, in a model that was saved after it ran.

use super::Lowering::{One, Several};
use super::elementwise::thresholded;
use super::{Call, Table, layers};
use crate::error::{Result, bail};
use crate::graph::{Unary, Value};

pub(super) const TABLE: Table = &[
    ("com.microsoft::FusedGemm", One(gemm)),
    ("com.microsoft::FusedConv", One(convolution)),
    ("com.microsoft::FusedMatMul", One(product)),
    ("com.microsoft::Gelu", One(|call| call.input(0)?.unary(Unary::Gelu))),
    ("com.microsoft::BiasGelu", One(|call| call.input(0)?.add(call.input(1)?)?.unary(Unary::Gelu))),
    ("com.microsoft::FastGelu", One(|call| call.input(0)?.add_optional(call.optional(1)?)?.gelu_tanh())),
    ("com.microsoft::QuickGelu", One(quick_gelu)),
    ("com.microsoft::SkipLayerNormalization", Several(|call| skip_normalization(call, true))),
    ("com.microsoft::SkipSimplifiedLayerNormalization", Several(|call| skip_normalization(call, false))),
];

fn gemm(call: &Call) -> Result<Value> {
    let [alpha, beta, gamma] =
        ["activation_alpha", "activation_beta", "activation_gamma"].map(|name| call.optional_float(name));
    activated(call, &layers::gemm(call)?, [alpha, beta.or(gamma)])
}

fn convolution(call: &Call) -> Result<Value> {
    let parameter = |nth: usize| call.attribute("activation_params")?.floats.get(nth).map(|&number| f64::from(number));
    activated(call, &layers::convolution(call)?.add_optional(call.optional(3)?)?, [parameter(0), parameter(1)])
}

fn activated(call: &Call, x: &Value, [first, second]: [Option<f64>; 2]) -> Result<Value> {
    match call.text("activation", "")?.as_str() {
        "" => Ok(x.clone()),
        "Relu" => x.unary(Unary::Relu),
        "Tanh" => x.unary(Unary::Tanh),
        "Sigmoid" => x.unary(Unary::Sigmoid),
        "Softplus" => x.unary(Unary::Softplus),
        "Softsign" => x.softsign(),
        "HardSwish" => x.hard_swish(),
        "Elu" => x.elu(first.unwrap_or(1.0), 1.0, 1.0),
        "Selu" => x.elu(first.unwrap_or(1.673_263_2), second.unwrap_or(1.050_701), 1.0),
        "LeakyRelu" => x.leaky_relu(&x.scalar(first.unwrap_or(0.01))?),
        "ThresholdedRelu" => thresholded(x, first.unwrap_or(1.0)),
        "HardSigmoid" => x.hard_sigmoid(first.unwrap_or(0.2), second.unwrap_or(0.5)),
        "Clip" => x.clamp(first.unwrap_or(f64::NEG_INFINITY), second.unwrap_or(f64::INFINITY)),
        other => bail!(Unsupported, "the activation '{other}' is not supported"),
    }
}

fn product(call: &Call) -> Result<Value> {
    let operand = |position, moves_batch, is_transposed| {
        let mut x = call.input(position)?.clone();
        if call.flag(moves_batch, false) && x.rank() > 2 {
            x = x.permute(&(1..x.rank() - 1).chain([0, x.rank() - 1]).collect::<Vec<_>>())?;
        }
        if call.flag(is_transposed, false) && x.rank() > 1 { x.transposed() } else { Ok(x) }
    };
    operand(0, "transBatchA", "transA")?.matmul(&operand(1, "transBatchB", "transB")?)?.times(call.float("alpha", 1.0))
}

fn quick_gelu(call: &Call) -> Result<Value> {
    call.input(0)?.in_wide_type(|x| x.times(call.float("alpha", 1.702))?.unary(Unary::Sigmoid)?.mul(x))
}

/// Normalises the sum of an input, a skip connection and a bias. Its fourth output is that sum.
fn skip_normalization(call: &Call, is_centred: bool) -> Result<Vec<Value>> {
    let (dtype, epsilon) = (call.input(0)?.dtype, call.float("epsilon", 1e-12));
    let (shift, bias) = if is_centred { (call.optional(3)?, call.optional(4)?) } else { (None, call.optional(3)?) };
    let sum = call.input(0)?.widened()?.add(&call.input(1)?.widened()?)?.add_optional(bias)?;
    let last = [sum.axis(-1)?];
    let mean = sum.mean(&last)?;
    let centred = if is_centred { sum.sub(&mean)? } else { sum.clone() };
    let inverse = centred.inverse_rms(&last, epsilon)?;
    Ok(vec![centred.mul(&inverse)?.affine(Some(call.input(2)?), shift)?.cast(dtype)?, mean, inverse, sum.cast(dtype)?])
}
