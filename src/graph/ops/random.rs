//! Random numbers from a counter, which is state like any other: snapshots and recordings replay them exactly.
//!
//! Each element of each operator is a SplitMix64 sequence with a start of its own, and a tick takes one step in all.

use std::f64::consts::TAU;

use super::fits;
use crate::error::Result;
use crate::graph::{Binary, Dataflow, Graph, NodeId, Source, State, Unary, Value};
use crate::tensor::DType;

/// The counter's name among a pipeline's feedback.
pub(crate) const COUNTER: &str = "(random counter)";
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

pub(crate) struct Generator {
    seed: u64,
    counter: Option<NodeId>,
    /// How many sequences have been handed out.
    sequences: u64,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { seed, counter: None, sequences: 0 }
    }
}

impl Graph {
    /// Numbers between 0 and 1, and never either.
    pub fn uniform(&self, dtype: DType, shape: &[usize]) -> Result<Value> {
        let digits: u8 = match dtype {
            DType::BF16 => 7,
            DType::F16 => 10,
            DType::F32 => 23,
            DType::F64 => 52,
            _ => return self.uniform(DType::F32, shape)?.cast(dtype),
        };
        let bits = self.random_bits(shape)?;
        let whole = bits.binary(Binary::ShiftRight, &bits.scalar(64 - digits)?)?;
        whole.cast(dtype)?.in_wide_type(|whole| whole.plus(0.5)?.times(0.5f64.powi(digits.into())))
    }

    /// The standard normal distribution, by the Box-Muller transform.
    pub fn normal(&self, dtype: DType, shape: &[usize]) -> Result<Value> {
        let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
        let radius = self.uniform(wide, shape)?.unary(Unary::Log)?.times(-2.0)?.unary(Unary::Sqrt)?;
        radius.mul(&self.uniform(wide, shape)?.times(TAU)?.unary(Unary::Cos)?)?.cast(dtype)
    }

    /// Integers from `low` up to, but without, `high`.
    pub fn integers(&self, low: i64, high: i64, shape: &[usize]) -> Result<Value> {
        fits!(low < high, "no integer lies from {low} to below {high}");
        let bits = self.random_bits(shape)?;
        let offsets = bits.binary(Binary::Rem, &bits.scalar(high.abs_diff(low))?)?.cast(DType::I64)?;
        offsets.add(&offsets.scalar(low)?)
    }

    fn random_bits(&self, shape: &[usize]) -> Result<Value> {
        let len = crate::limits::element_count(shape)?;
        let first = {
            let generator = &mut self.0.borrow_mut().generator;
            generator.sequences += len as u64;
            generator.sequences - len as u64
        };
        let numbers = self.positions(len, 1)?.cast(DType::U64)?;
        let starts = mixed(&numbers.add(&numbers.scalar(first)?)?)?;
        mixed(&starts.add(&self.counter()?)?)?.reshape(shape)
    }

    fn counter(&self) -> Result<Value> {
        let known = self.0.borrow().generator.counter;
        let node = known.map_or_else(|| self.input(DType::U64, &[]).map(|counter| counter.node()), Ok)?;
        self.0.borrow_mut().generator.counter = Some(node);
        Ok(self.element_at(Source::start_of(node)))
    }

    /// Makes the counter the first of the states, if a result depends on it.
    pub(in crate::graph) fn keep_counter(&self, ports: &mut Dataflow) -> Result<()> {
        let Generator { seed, counter: Some(current), .. } = self.0.borrow().generator else { return Ok(()) };
        if self.needed(ports)[current.index()] {
            let counter = self.counter()?;
            let (next, initial) = (counter.add(&counter.scalar(STEP)?)?.span()?, mixed(&counter.scalar(seed)?)?);
            ports.states.insert(0, State { name: COUNTER.into(), current, next, initial: initial.constant_bytes()? });
        }
        Ok(())
    }
}

impl Value {
    /// Draws `count` positions along the last axis, which holds the logarithms of their weights.
    pub fn sample_classes(&self, count: usize, with_replacement: bool) -> Result<Self> {
        let (last, logits) = (self.axis(-1)?, self.widened()?);
        // With Gumbel noise added, each is the largest as often as its weight says.
        let noisy = |logits: &Self| {
            let uniform = self.graph.uniform(logits.dtype, logits.shape())?;
            logits.sub(&uniform.unary(Unary::Log)?.unary(Unary::Neg)?.unary(Unary::Log)?)
        };
        if !with_replacement && count > 1 {
            return Ok(noisy(&logits)?.top(last, count, true)?.1);
        }
        let shape = [&self.shape()[..last], &[count], &self.shape()[last..]].concat();
        noisy(&logits.unsqueeze(last)?.broadcast_to(&shape)?)?.position_of(last + 1, true, false)?.squeeze(&[last + 1])
    }
}

fn mixed(bits: &Value) -> Result<Value> {
    let folded = |bits: &Value, by: u8| bits.binary(Binary::Xor, &bits.binary(Binary::ShiftRight, &bits.scalar(by)?)?);
    let once = folded(bits, 30)?.mul(&bits.scalar(0xbf58_476d_1ce4_e5b9_u64)?)?;
    folded(&folded(&once, 27)?.mul(&bits.scalar(0x94d0_49bb_1331_11eb_u64)?)?, 31)
}
