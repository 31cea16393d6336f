//! RNN, GRU and LSTM, as stacked layers and as single cells.

use super::Lowering::Several;
use super::activations::refuse_training;
use super::{Call, Table};
use crate::error::Result;
use crate::graph::ops::{self, Cell, Recurrence, fits};
use crate::graph::{Unary, Value};

/// A cell with torch's order of gates, and the activation of those.
type Kind = (Cell<'static>, Unary);

const TANH: Kind = (Cell::Plain, Unary::Tanh);
const RELU: Kind = (Cell::Plain, Unary::Relu);
const GRU: Kind = (Cell::Gru { reset: 0, update: 1, resets_after_product: true }, Unary::Sigmoid);
const LSTM: Kind =
    (Cell::Lstm { input: 0, forget: 1, candidate: 2, output: 3, peepholes: None, coupled: false }, Unary::Sigmoid);

pub(super) const TABLE: Table = &[
    ("rnn_tanh", Several(|call| layers(call, TANH))),
    ("rnn_relu", Several(|call| layers(call, RELU))),
    ("gru", Several(|call| layers(call, GRU))),
    ("lstm", Several(|call| layers(call, LSTM))),
    ("rnn_tanh_cell", Several(|call| single_step(call, TANH))),
    ("rnn_relu_cell", Several(|call| single_step(call, RELU))),
    ("gru_cell", Several(|call| single_step(call, GRU))),
    ("lstm_cell", Several(|call| single_step(call, LSTM))),
];

/// `weights` are those of the input and of the hidden value, their two biases, and an LSTM's projection.
fn run(
    (cell, gate_activation): Kind,
    weights: [Option<&Value>; 5],
    reverse: bool,
    sequence: &Value,
    state: Vec<Value>,
) -> Result<(Value, Vec<Value>)> {
    let [input_weight, hidden_weight, input_bias, hidden_bias, projection] =
        weights.map(|weight| weight.map(Value::widened).transpose());
    let recurrence = Recurrence {
        cell,
        input_weight: super::required(input_weight?, "w_ih")?,
        hidden_weight: super::required(hidden_weight?, "w_hh")?,
        input_bias: input_bias?,
        hidden_bias: hidden_bias?,
        projection: projection?,
        activate: &|role, x| x.unary(if role == 0 { gate_activation } else { Unary::Tanh }),
        reverse,
        lengths: None,
    };
    recurrence.run(sequence, state.iter().map(Value::widened).collect::<Result<_>>()?)
}

fn single_step(call: &Call, kind: Kind) -> Result<Vec<Value>> {
    let [input, hidden, input_bias, hidden_bias] = ["w_ih", "w_hh", "b_ih", "b_hh"].map(|name| call.optional(name));
    let weights = [input?, hidden?, input_bias?, hidden_bias?, None];
    Ok(run(kind, weights, false, &call.operand("input")?.unsqueeze(0)?, call.tensors("hx")?)?.1)
}

fn layers(call: &Call, kind: Kind) -> Result<Vec<Value>> {
    refuse_training(call.flag("train", false)? & (call.float("dropout", 0.0)? != 0.0))?;
    let (parameters, initial, has_biases) =
        (call.tensors("params")?, call.tensors("hx")?, call.flag("has_biases", true)?);
    let (layers, directions) = (call.length("num_layers")?, 1 + usize::from(call.flag("bidirectional", false)?));
    let (each, unprojected) = (parameters.len() / (layers * directions).max(1), if has_biases { 4 } else { 2 });
    fits!(
        (unprojected..=unprojected + 1).contains(&each) && each * layers * directions == parameters.len(),
        "{} tensors are not the weights of {layers} layers",
        parameters.len()
    );

    let batch_axis = call.flag("batch_first", false)?.into();
    let mut sequence = call.operand("input")?.swap_axes(0, batch_axis)?;
    let mut last_states = vec![Vec::new(); initial.len()];
    for (layer, parameters) in parameters.chunks(each * directions).enumerate() {
        let mut outputs = Vec::new();
        for (direction, own) in parameters.chunks(each).enumerate() {
            let bias = |position| own.get(position).filter(|_| has_biases);
            let weights = [own.first(), own.get(1), bias(2), bias(3), own.get(unprojected)];
            let state = initial.iter().map(|all| all.at(0, layer * directions + direction)).collect::<Result<_>>()?;
            let (output, state) = run(kind, weights, direction == 1, &sequence, state)?;
            outputs.push(output);
            last_states.iter_mut().zip(state).for_each(|(all, state)| all.push(state));
        }
        sequence = ops::concat(&outputs, 2)?;
    }
    [sequence.swap_axes(0, batch_axis)].into_iter().chain(last_states.iter().map(|all| ops::stack(all, 0))).collect()
}
