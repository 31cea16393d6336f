//! Scaled dot-product attention.

use super::fits;
use crate::error::Result;
use crate::graph::{Unary, Value};
use crate::tensor::DType;

/// Attention over `[.., heads, sequence, features]`. Keys and values may have fewer heads, shared by groups.
#[derive(Default)]
pub(crate) struct Attention<'a> {
    /// Booleans that say which keys take part, or numbers that are added to the scores.
    pub mask: Option<&'a Value>,
    /// Each query sees the keys up to its own position plus this.
    pub causal_shift: Option<i64>,
    /// One over the square root of the features if absent.
    pub scale: Option<f64>,
    /// Squeezes the scores into plus or minus this, by tanh, before they are masked.
    pub cap: Option<f64>,
}

/// What attention computes on its way, in the wide type.
pub(crate) struct Attended {
    pub scores: Value,
    pub weights: Value,
    pub output: Value,
}

impl Attention<'_> {
    pub fn apply(&self, query: &Value, key: &Value, value: &Value) -> Result<Attended> {
        let query = query.widened()?;
        let for_each_head = |shared: &Value| {
            let shared = shared.cast(query.dtype)?;
            if query.rank() < 3 || shared.rank() < 3 {
                return Ok(shared);
            }
            let axis = shared.rank() - 3;
            let (heads, own) = (query.shape()[query.rank() - 3], shared.shape()[axis]);
            if own > 1 && own < heads {
                fits!(heads.is_multiple_of(own), "{heads} query heads cannot share {own} key heads");
                return shared.repeat_each(axis, heads / own);
            }
            Ok(shared)
        };
        let scale = self.scale.unwrap_or((query.shape()[query.axis(-1)?] as f64).sqrt().recip());
        let scores = query.times(scale)?.matmul(&for_each_head(key)?.transposed()?)?;

        let capped = match self.cap {
            Some(cap) => scores.times(cap.recip())?.unary(Unary::Tanh)?.times(cap)?,
            None => scores.clone(),
        };
        let (zero, hidden) = (scores.scalar(0)?, scores.scalar(f64::NEG_INFINITY)?);
        let mut masked = match self.mask {
            Some(mask) if mask.dtype == DType::Bool => capped.add(&mask.select(&zero, &hidden)?)?,
            mask => capped.add_optional(mask)?,
        };
        if let Some(shift) = self.causal_shift {
            let future = hidden
                .broadcast_to(&scores.shape()[scores.axis(-2)?..])?
                .triangle(true, &query.graph.literal(DType::I64, &[], &[shift + 1])?)?;
            masked = masked.add(&future)?;
        }
        // A query that may see no key gives zeros.
        let keys = [masked.axis(-1)?];
        let weights = if self.mask.is_some() { masked.softmax_or_zeros(&keys)? } else { masked.softmax(&keys)? };
        let output = weights.matmul(&for_each_head(value)?)?;
        Ok(Attended { scores, weights, output })
    }
}
