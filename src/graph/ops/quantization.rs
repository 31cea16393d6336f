//! Integers that stand for real numbers. A tick computes with them as float32, and weights stay at their 8 bits.

use super::fits;
use crate::error::Result;
use crate::graph::{Binary, Unary, Value};
use crate::tensor::DType;

/// An integer stands for `(integer − zero) × scale`.
pub(crate) struct Quantizer<'a> {
    /// One if absent.
    pub scale: Option<&'a Value>,
    pub zero: Option<&'a Value>,
    /// The axis that a scale or a zero with several elements runs along.
    pub axis: i64,
}

impl Quantizer<'_> {
    /// The scale and the zero as float32 that broadcast to `x`, and their axis.
    fn parameters(&self, x: &Value) -> Result<(Value, Value, usize)> {
        let varies = [self.scale, self.zero].into_iter().flatten().any(|given| given.len() != 1);
        let axis = if varies { x.axis(self.axis)? } else { 0 };
        let along = |given: Option<&Value>, default: f32| match given {
            None => x.graph.literal(DType::F32, &[], &[default]),
            Some(given) if given.len() == 1 => given.cast(DType::F32)?.reshape(&[]),
            Some(given) => {
                fits!(given.len() == x.shape()[axis], "{given} does not fit axis {axis} of {x}");
                given.cast(DType::F32)?.reshape(&[vec![given.len()], vec![1; x.rank() - axis - 1]].concat())
            }
        };
        Ok((along(self.scale, 1.0)?, along(self.zero, 0.0)?, axis))
    }

    /// The float32 that integers stand for.
    pub fn dequantize(&self, integers: &Value) -> Result<Value> {
        fits!(!integers.dtype.is_float(), "{integers} is not quantised");
        let (scale, zero, axis) = self.parameters(integers)?;
        let centred = integers.cast(DType::F32)?.sub(&zero)?;
        let real = if self.scale.is_some() { centred.mul(&scale)? } else { centred };
        let are_weights = real.is_constant() && real.len() > 0 && matches!(integers.dtype, DType::I8 | DType::U8);
        if are_weights { real.note_dequantized(integers, &scale, &zero, axis) } else { Ok(real) }
    }

    /// The nearest integers of a type, with ties to even.
    pub fn quantize(&self, x: &Value, dtype: DType) -> Result<Value> {
        fits!(!dtype.is_float() && dtype.size() <= 2, "{x} cannot be quantised to {dtype}");
        let (scale, zero, _) = self.parameters(x)?;
        let like = x.graph.filled(dtype, &[], 0)?;
        let [low, high] = [Binary::Max, Binary::Min].map(|op| like.identity_of(op)?.cast(DType::F32));
        let whole = x.cast(DType::F32)?.div(&scale)?.unary(Unary::Round)?.add(&zero)?.max(&low?)?.min(&high?)?;
        whole.cast(dtype)?.known_as_float32(&whole)
    }
}

impl Value {
    /// Bytes that span its range and zero, with their scale and their zero.
    pub fn quantized_to_range(&self) -> Result<[Self; 3]> {
        let (all, zero) = (self.cast(DType::F32)?.flatten()?, self.graph.filled(DType::F32, &[], 0)?);
        let bound = |op: Binary| all.reduce(op, &[0])?.reshape(&[])?.binary(op, &zero);
        let low = bound(Binary::Min)?;
        let scale = bound(Binary::Max)?.sub(&low)?.div(&zero.scalar(255)?)?;
        let scale = scale.not()?.select(&zero.scalar(1)?, &scale)?;
        let zero =
            Quantizer { scale: Some(&scale), zero: None, axis: 0 }.quantize(&low.unary(Unary::Neg)?, DType::U8)?;
        Ok([Quantizer { scale: Some(&scale), zero: Some(&zero), axis: 0 }.quantize(self, DType::U8)?, scale, zero])
    }

    /// The int32 result of a product or a convolution of two float32 tensors that hold differences of bytes. Sums of
    /// many are exact only in float64, which is not computed if all that is wanted is their float32.
    pub fn integer_product(&self, weight: &Self, multiply: impl Fn(&Self, &Self) -> Result<Self>) -> Result<Self> {
        let exact = multiply(&self.cast(DType::F64)?, &weight.cast(DType::F64)?)?;
        exact.cast(DType::I32)?.known_as_float32(&multiply(self, weight)?)
    }

    /// These integers, whose conversion to float32 is to be `floats`.
    fn known_as_float32(&self, floats: &Self) -> Result<Self> {
        let order = floats.memory_order();
        self.in_order(&order, |integers, _| {
            let (integers, floats) = (integers.packed()?, floats.permute(&order)?.source()?);
            self.graph.0.borrow_mut().unrounded.insert(integers.node(), floats);
            Ok(integers)
        })
    }
}
