//! Recurrent layers, unrolled over their sequence.

use super::{fits, stack};
use crate::error::Result;
use crate::graph::Value;

/// What a layer computes at each step. The numbers give each gate's position in the weights.
#[derive(Clone, Copy)]
pub(crate) enum Cell<'a> {
    Plain,
    Gru {
        update: usize,
        reset: usize,
        resets_after_product: bool,
    },
    /// `peepholes` are those of the input, output and forget gates. `coupled` forgets what the input gate replaces.
    Lstm {
        input: usize,
        output: usize,
        forget: usize,
        candidate: usize,
        peepholes: Option<&'a Value>,
        coupled: bool,
    },
}

/// One direction of one layer. All values are in the wide type.
pub(crate) struct Recurrence<'a> {
    pub cell: Cell<'a>,
    /// `[gates × hidden, features]`.
    pub input_weight: Value,
    /// `[gates × hidden, hidden]`.
    pub hidden_weight: Value,
    pub input_bias: Option<Value>,
    pub hidden_bias: Option<Value>,
    /// `[projected, hidden]`: an LSTM's hidden value goes through it, and then has that length.
    pub projection: Option<Value>,
    /// Applies the activation of the gates (0), the candidate (1) or an LSTM's output (2). A plain cell has only 0.
    pub activate: &'a dyn Fn(usize, &Value) -> Result<Value>,
    pub reverse: bool,
    /// The steps that each sequence of the batch has. Past them its state stays and its output is zero.
    pub lengths: Option<&'a Value>,
}

impl Recurrence<'_> {
    /// Runs over `[steps, batch, features]` from a state: the hidden value, then an LSTM's cell, each
    /// `[batch, hidden]`. Returns every step's hidden value and the last state.
    pub fn run(&self, sequence: &Value, mut state: Vec<Value>) -> Result<(Value, Vec<Value>)> {
        let (gates, state_count) = match self.cell {
            Cell::Plain => (1, 1),
            Cell::Gru { .. } => (3, 1),
            Cell::Lstm { .. } => (4, 2),
        };
        let width = |weight: &Value| weight.shape().last().copied().unwrap_or(0);
        let (fed_back, size) =
            (width(&self.hidden_weight), width(self.projection.as_ref().unwrap_or(&self.hidden_weight)));
        fits!(
            sequence.rank() == 3
                && self.hidden_weight.shape() == [gates * size, fed_back]
                && self.input_weight.shape() == [gates * size, sequence.shape()[2]]
                && state.len() == state_count
                && state.iter().zip([fed_back, size]).all(|(state, len)| state.shape() == [sequence.shape()[1], len]),
            "the weights or the state of a recurrent layer do not fit its input, {sequence}"
        );
        // Biases that are simply added are added to each other at load.
        let adds_biases = !matches!(self.cell, Cell::Gru { resets_after_product: true, .. });
        let bias = match (&self.input_bias, &self.hidden_bias) {
            (Some(input), Some(hidden)) if adds_biases => Some(input.add(hidden)?),
            (None, hidden) if adds_biases => hidden.clone(),
            (input, _) => input.clone(),
        };
        let projected = sequence.linear(&self.input_weight, bias.as_ref())?;

        let steps = sequence.shape()[0];
        let (mut outputs, first_state) = (Vec::new(), state.clone());
        for nth in 0..steps {
            let step = if self.reverse { steps - 1 - nth } else { nth };
            let mut next = self.step(&projected.at(0, step)?, &state, size)?;
            if let Some(projection) = &self.projection {
                next[0] = next[0].linear(projection, None)?;
            }
            let mut output = next[0].clone();
            if let Some(lengths) = self.lengths {
                let running = lengths.scalar(step as u64)?.less(lengths)?.unsqueeze(1)?;
                output = running.select(&output, &output.scalar(0)?)?;
                next = next.iter().zip(&state).map(|(new, old)| running.select(new, old)).collect::<Result<_>>()?;
            }
            outputs.push(output);
            state = next;
        }
        sequence.graph.note_recurrence(steps, &first_state, &state);
        let outputs = stack(&outputs, 0)?;
        Ok((if self.reverse { outputs.flip(0)? } else { outputs }, state))
    }

    fn step(&self, projected: &Value, state: &[Value], size: usize) -> Result<Vec<Value>> {
        let (hidden, activate) = (&state[0], self.activate);
        let gate = |gates: &Value, position: usize| gates.narrow(1, position * size, size);
        match self.cell {
            Cell::Plain => Ok(vec![activate(0, &hidden.linear(&self.hidden_weight, Some(projected))?)?]),
            Cell::Gru { update, reset, resets_after_product } => {
                let gate_inputs = projected.narrow(1, 0, 2 * size)?;
                let (gates, candidate);
                if resets_after_product {
                    let recurrent = hidden.linear(&self.hidden_weight, self.hidden_bias.as_ref())?;
                    gates = activate(0, &recurrent.narrow(1, 0, 2 * size)?.add(&gate_inputs)?)?;
                    candidate = gate(&gates, reset)?.mul(&gate(&recurrent, 2)?)?;
                } else {
                    let weights = self.hidden_weight.split(0, &[2 * size, size])?;
                    gates = activate(0, &hidden.linear(&weights[0], Some(&gate_inputs))?)?;
                    candidate = gate(&gates, reset)?.mul(hidden)?.linear(&weights[1], None)?;
                }
                let candidate = activate(1, &candidate.add(&gate(projected, 2)?)?)?;
                Ok(vec![hidden.sub(&candidate)?.mul(&gate(&gates, update)?)?.add(&candidate)?])
            }
            Cell::Lstm { input, output, forget, candidate, peepholes, coupled } => {
                let gates = hidden.linear(&self.hidden_weight, Some(projected))?;
                let open = |position: usize, peephole: usize, cell: &Value| {
                    let peeped = peepholes.map(|all| all.narrow(0, peephole * size, size)?.mul(cell)).transpose()?;
                    activate(0, &gate(&gates, position)?.add_optional(peeped.as_ref())?)
                };
                let input = open(input, 0, &state[1])?;
                let forget = if coupled { input.scalar(1)?.sub(&input)? } else { open(forget, 2, &state[1])? };
                let cell = forget.mul(&state[1])?.add(&input.mul(&activate(1, &gate(&gates, candidate)?)?)?)?;
                Ok(vec![open(output, 1, &cell)?.mul(&activate(2, &cell)?)?, cell])
            }
        }
    }
}
