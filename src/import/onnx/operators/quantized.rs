//! Quantised models, as ONNX Runtime's static and dynamic quantisers write them.

use super::Lowering::{One, Several};
use super::{Call, Table, layers};
use crate::error::{Result, ensure};
use crate::graph::ops::{self, Quantizer};
use crate::graph::{Unary, Value};
use crate::import::onnx::tensors;
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("QuantizeLinear", One(quantize)),
    ("DequantizeLinear", One(dequantize)),
    ("com.microsoft::QuantizeLinear", One(quantize)),
    ("com.microsoft::DequantizeLinear", One(dequantize)),
    ("DynamicQuantizeLinear", Several(|call| Ok(call.input(0)?.quantized_to_range()?.into()))),
    ("MatMulInteger", One(|call| centred(call, 0, ROWS)?.integer_product(&centred(call, 1, COLUMNS)?, Value::matmul))),
    ("ConvInteger", One(integer_convolution)),
    ("QLinearMatMul", One(|call| result(call, 6, &real(call, 0, ROWS)?.matmul(&real(call, 3, COLUMNS)?)?, 0))),
    ("QLinearConv", One(convolution)),
    ("com.microsoft::QGemm", One(gemm)),
    ("com.microsoft::QLinearAdd", One(|call| result(call, 6, &real(call, 0, 0)?.add(&real(call, 3, 0)?)?, 0))),
    ("com.microsoft::QLinearMul", One(|call| result(call, 6, &real(call, 0, 0)?.mul(&real(call, 3, 0)?)?, 0))),
    ("com.microsoft::QLinearSigmoid", One(|call| result(call, 3, &real(call, 0, 0)?.unary(Unary::Sigmoid)?, 0))),
    ("com.microsoft::QLinearLeakyRelu", One(leaky_relu)),
    ("com.microsoft::QLinearGlobalAveragePool", One(global_average)),
    ("com.microsoft::QLinearConcat", One(concat)),
    ("com.microsoft::DynamicQuantizeMatMul", One(dynamic_product)),
    ("com.microsoft::MatMulIntegerToFloat", One(product_to_float)),
];

/// The axes along which the two matrices of a product may have several scales.
const ROWS: i64 = -2;
const COLUMNS: i64 = -1;

/// The scale at an input's position, and the zero after it.
fn quantizer<'a>(call: &'a Call, position: usize, axis: i64) -> Result<Quantizer<'a>> {
    Ok(Quantizer { scale: Some(call.input(position)?), zero: call.optional(position + 1)?, axis })
}

/// What the integers at a position stand for, by the two inputs after them.
fn real(call: &Call, position: usize, axis: i64) -> Result<Value> {
    quantizer(call, position + 1, axis)?.dequantize(call.input(position)?)
}

/// Integers less their zero, which is two inputs further on.
fn centred(call: &Call, position: usize, axis: i64) -> Result<Value> {
    Quantizer { scale: None, zero: call.optional(position + 2)?, axis }.dequantize(call.input(position)?)
}

/// Quantises by the inputs from a position on. Without a zero, the type is that of the input `like`.
fn result(call: &Call, position: usize, x: &Value, like: usize) -> Result<Value> {
    let quantizer = quantizer(call, position, 0)?;
    quantizer.quantize(x, quantizer.zero.unwrap_or(call.input(like)?).dtype)
}

/// The quantizer of `QuantizeLinear` and `DequantizeLinear`, and the type that they ask for.
fn linear<'a>(call: &'a Call) -> Result<(Quantizer<'a>, Option<DType>)> {
    ensure!(call.int("block_size", 0) == 0, Unsupported, "quantising in blocks is not supported");
    let dtype = Some(call.int("output_dtype", 0)).filter(|&code| code != 0).map(tensors::dtype).transpose()?;
    Ok((quantizer(call, 1, call.int("axis", 1))?, dtype))
}

fn quantize(call: &Call) -> Result<Value> {
    // It concerns only 8-bit floats.
    call.ignore(&["saturate"]);
    let (quantizer, dtype) = linear(call)?;
    quantizer.quantize(call.input(0)?, quantizer.zero.map(|zero| zero.dtype).or(dtype).unwrap_or(DType::U8))
}

fn dequantize(call: &Call) -> Result<Value> {
    let (quantizer, dtype) = linear(call)?;
    quantizer.dequantize(call.input(0)?)?.cast(dtype.unwrap_or(call.input(1)?.dtype))
}

fn integer_convolution(call: &Call) -> Result<Value> {
    centred(call, 0, 1)?.integer_product(&centred(call, 1, 0)?, |x, weight| layers::convolve(call, x, weight, None))
}

/// A bias of int32 counts in steps of both operands' scales.
fn bias(call: &Call, position: usize) -> Result<Option<Value>> {
    let scale = || call.input(1)?.flatten()?.mul(&call.input(4)?.flatten()?);
    call.optional(position)?.map(|bias| bias.cast(DType::F32)?.mul(&scale()?)).transpose()
}

fn convolution(call: &Call) -> Result<Value> {
    result(call, 6, &layers::convolve(call, &real(call, 0, 1)?, &real(call, 3, 0)?, bias(call, 8)?.as_ref())?, 0)
}

fn gemm(call: &Call) -> Result<Value> {
    let operand = |position, flag, axis: i64| match call.flag(flag, false) {
        true => real(call, position, ROWS + COLUMNS - axis)?.transposed(),
        false => real(call, position, axis),
    };
    let product = operand(0, "transA", ROWS)?.matmul(&operand(3, "transB", COLUMNS)?)?;
    let sum = product.add_optional(bias(call, 6)?.as_ref())?.times(call.float("alpha", 1.0))?;
    if call.optional(7)?.is_some() { result(call, 7, &sum, 0) } else { Ok(sum) }
}

fn leaky_relu(call: &Call) -> Result<Value> {
    let x = real(call, 0, 0)?;
    result(call, 3, &x.leaky_relu(&x.scalar(call.float("alpha", 0.01))?)?, 0)
}

fn global_average(call: &Call) -> Result<Value> {
    let (x, shift) = (real(call, 0, 0)?, usize::from(call.flag("channels_last", false)));
    result(call, 3, &x.mean(&(2..x.rank()).map(|axis| axis - shift).collect::<Vec<_>>())?, 0)
}

fn concat(call: &Call) -> Result<Value> {
    let parts = (2..call.all_inputs()?.len().max(3)).step_by(3).map(|position| real(call, position, 0));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    result(call, 0, &ops::concat(&parts, parts[0].axis(call.int("axis", 0))?)?, 2)
}

fn dynamic_product(call: &Call) -> Result<Value> {
    let [integers, scale, zero] = call.input(0)?.quantized_to_range()?;
    let left = Quantizer { scale: Some(&scale), zero: Some(&zero), axis: 0 }.dequantize(&integers)?;
    left.matmul(&real(call, 1, COLUMNS)?)?.add_optional(call.optional(4)?)
}

fn product_to_float(call: &Call) -> Result<Value> {
    let operand = |nth: usize, axis| {
        Quantizer { scale: Some(call.input(2 + nth)?), zero: call.optional(4 + nth)?, axis }
            .dequantize(call.input(nth)?)
    };
    operand(0, ROWS)?.matmul(&operand(1, COLUMNS)?)?.add_optional(call.optional(6)?)?.cast(call.input(2)?.dtype)
}
