//! RNN, GRU and LSTM.

use super::Lowering::Several;
use super::elementwise::thresholded;
use super::{Call, Table};
use crate::error::{Result, bail};
use crate::graph::ops::{self, Cell, Recurrence, fits};
use crate::graph::{Unary, Value};

pub(super) const TABLE: Table = &[
    ("RNN", Several(|call| layer(call, Kind::Plain, &["Tanh"]))),
    ("GRU", Several(|call| layer(call, Kind::Gru, &["Sigmoid", "Tanh"]))),
    ("LSTM", Several(|call| layer(call, Kind::Lstm, &["Sigmoid", "Tanh", "Tanh"]))),
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Gru,
    Lstm,
}

type Activation = Box<dyn Fn(&Value) -> Result<Value>>;

fn layer(call: &Call, kind: Kind, default_activations: &[&str]) -> Result<Vec<Value>> {
    let reversals: &[bool] = match call.text("direction", "forward")?.as_str() {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => bail!(Unsupported, "the direction '{other}' is not supported"),
    };
    let activations = activations(call, &default_activations.repeat(reversals.len()))?;
    // With the batch first, it trades places with the steps or the directions.
    let batch_first = call.flag("layout", false);
    let relaid = |value: &Value| value.swap_axes(0, batch_first.into());
    let (dtype, sequence, hidden_weights) = (call.input(0)?.dtype, relaid(call.input(0)?)?.widened()?, call.input(2)?);
    let size = hidden_weights.shape()[hidden_weights.axis(2)?];
    fits!(sequence.rank() == 3, "{sequence} is not a batch of sequences");
    fits!(call.int("hidden_size", size as i64) == size as i64, "hidden_size does not fit {hidden_weights}");

    let (mut outputs, mut last_states) = (Vec::new(), vec![Vec::new(); if kind == Kind::Lstm { 2 } else { 1 }]);
    for (direction, &reverse) in reversals.iter().enumerate() {
        let own = |value: &Value| value.at(0, direction)?.widened();
        let biases = call.optional(3)?.map(|both| own(both)?.reshape_inferring(&[2, -1])).transpose()?;
        let peepholes = if kind == Kind::Lstm { call.optional(7)?.map(own).transpose()? } else { None };
        let clip = call.optional_float("clip");
        let activate = |role: usize, x: &Value| {
            let activation = &activations[direction * default_activations.len() + role];
            clip.filter(|_| role < 2).map_or_else(|| activation(x), |clip| activation(&x.clamp(-clip, clip)?))
        };
        let recurrence = Recurrence {
            cell: match kind {
                Kind::Plain => Cell::Plain,
                Kind::Gru => {
                    Cell::Gru { update: 0, reset: 1, resets_after_product: call.flag("linear_before_reset", false) }
                }
                Kind::Lstm => {
                    let (peepholes, coupled) = (peepholes.as_ref(), call.flag("input_forget", false));
                    Cell::Lstm { input: 0, output: 1, forget: 2, candidate: 3, peepholes, coupled }
                }
            },
            input_weight: own(call.input(1)?)?,
            hidden_weight: own(hidden_weights)?,
            input_bias: biases.as_ref().map(|biases| biases.at(0, 0)).transpose()?,
            hidden_bias: biases.as_ref().map(|biases| biases.at(0, 1)).transpose()?,
            projection: None,
            activate: &activate,
            reverse,
            lengths: call.optional(4)?,
        };
        let initial = |nth: usize| match call.optional(5 + nth)? {
            Some(given) => own(&relaid(given)?),
            None => call.graph.filled(sequence.dtype, &[sequence.shape()[1], size], 0),
        };
        let (output, state) = recurrence.run(&sequence, (0..last_states.len()).map(initial).collect::<Result<_>>()?)?;
        outputs.push(output);
        last_states.iter_mut().zip(state).for_each(|(all, state)| all.push(state));
    }

    let output = ops::stack(&outputs, 1)?.permute(if batch_first { &[2, 0, 1, 3] } else { &[0, 1, 2, 3] });
    let states = last_states.iter().map(|directions| relaid(&ops::stack(directions, 0)?));
    [output].into_iter().chain(states).map(|result| result?.cast(dtype)).collect()
}

/// Each activation takes the next alpha and beta, if it has any.
fn activations(call: &Call, defaults: &[&str]) -> Result<Vec<Activation>> {
    let names: Vec<String> = match call.attribute("activations") {
        Some(given) => given.texts.iter().map(|name| String::from_utf8_lossy(name).to_lowercase()).collect(),
        None => defaults.iter().map(|name| name.to_lowercase()).collect(),
    };
    fits!(names.len() >= defaults.len(), "it needs {} activations", defaults.len());
    let numbers =
        |name| call.attribute(name).into_iter().flat_map(|list| &list.floats).map(|&number| f64::from(number));
    let (mut alphas, mut betas) = (numbers("activation_alpha"), numbers("activation_beta"));
    let mut activations: Vec<Activation> = Vec::new();
    for name in &names {
        let (alpha, beta) = match name.as_str() {
            "leakyrelu" => (alphas.next().unwrap_or(0.01), 0.0),
            "thresholdedrelu" | "elu" => (alphas.next().unwrap_or(1.0), 0.0),
            "hardsigmoid" => (alphas.next().unwrap_or(0.2), betas.next().unwrap_or(0.5)),
            "affine" => (alphas.next().unwrap_or(1.0), betas.next().unwrap_or(0.0)),
            "scaledtanh" => (alphas.next().unwrap_or(1.0), betas.next().unwrap_or(1.0)),
            _ => (0.0, 0.0),
        };
        activations.push(match name.as_str() {
            "relu" => Box::new(|x| x.unary(Unary::Relu)),
            "tanh" => Box::new(|x| x.unary(Unary::Tanh)),
            "sigmoid" => Box::new(|x| x.unary(Unary::Sigmoid)),
            "softplus" => Box::new(|x| x.unary(Unary::Softplus)),
            "softsign" => Box::new(Value::softsign),
            "leakyrelu" => Box::new(move |x| x.leaky_relu(&x.scalar(alpha)?)),
            "thresholdedrelu" => Box::new(move |x| thresholded(x, alpha)),
            "elu" => Box::new(move |x| x.elu(alpha, 1.0, 1.0)),
            "hardsigmoid" => Box::new(move |x| x.hard_sigmoid(alpha, beta)),
            "affine" => Box::new(move |x| x.times(alpha)?.plus(beta)),
            "scaledtanh" => Box::new(move |x| x.times(beta)?.unary(Unary::Tanh)?.times(alpha)),
            other => bail!(Unsupported, "the activation '{other}' is not supported"),
        });
    }
    Ok(activations)
}
