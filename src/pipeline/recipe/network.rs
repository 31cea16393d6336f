//! Feeds a recipe's model, and reads its action.

use super::observation::Observation;
use crate::bundle::same_elements;
use crate::error::{Context, Result, bail, ensure, error};
use crate::graph::Value;
use crate::import::{DeclaredInput, Importer, Length, Model};
use crate::pipeline::bare;
use crate::pipeline::load::Loader;
use crate::recipe::Recipe;
use crate::tensor::DType;

pub(super) const NODE: &str = "policy";
const USUAL_INPUT: &str = "obs";
const USUAL_OUTPUT: &str = "actions";
/// What a model that holds a motion takes, and gives.
const TIME: &str = "time_step";
const MOTION: [&str; 3] = ["joint_pos", "joint_vel", "body_quat_w"];

pub(super) struct Network<'a> {
    importer: &'a Importer<'a>,
    model: &'a dyn Model,
    recipe: &'a Recipe,
    place: String,
    inputs: Vec<DeclaredInput>,
    /// Each output that is fed back, and its input.
    feedback: Vec<(String, String)>,
}

impl<'a> Network<'a> {
    pub fn new(loader: &'a Loader<'a>, model: &'a dyn Model, recipe: &'a Recipe) -> Result<Self> {
        ensure!(
            loader.options.batch.unwrap_or(1) == 1,
            InvalidArgument,
            "a recipe drives one robot; leave out the option `batch`"
        );
        let (place, mut feedback) = (loader.files.describe(&recipe.model), recipe.feedback.clone());
        feedback.extend(loader.options.feedback.iter().cloned());
        let mut inputs = bare::shaped_inputs(loader, model).at(&place)?;
        // A module that was traced on a batch takes one robot's input too.
        for (input, declared) in inputs.iter_mut().zip(model.inputs()?) {
            let is_traced = declared.shape.is_none() && loader.options.shapes.iter().all(|given| given.0 != input.name);
            if let Some([first, _, ..]) = input.shape.as_deref_mut().filter(|_| is_traced) {
                *first = Length::Fixed(1);
            }
        }
        Ok(Self { importer: &loader.importer, model, recipe, place, inputs, feedback: feedback.into_iter().collect() })
    }

    pub fn feedback(&self) -> Vec<(String, String)> {
        self.feedback.clone()
    }

    /// The parts of the motion at a frame. They do not depend on the observation.
    pub fn motion(&self, time: &Value) -> Result<Vec<Value>> {
        self.position(TIME)?;
        let zero = time.scalar(0)?;
        let value = |input: &DeclaredInput| {
            if input.name == TIME { time } else { &zero }.cast(dtype(input))?.broadcast_to(&shape(input, 1))
        };
        self.import(&self.inputs.iter().map(value).collect::<Result<Vec<_>>>()?, |names| {
            MOTION.iter().map(|name| find(names, name)).collect()
        })
    }

    /// The model's action, as a vector.
    pub fn act(&self, observation: &Observation, time: Option<&Value>) -> Result<Value> {
        let (graph, mut values) = (self.importer.graph, vec![None; self.inputs.len()]);
        let mut feed = |position: usize, value: Value| {
            let input = &self.inputs[position];
            let earlier = values[position].replace(value.cast(dtype(input))?.reshape(&shape(input, value.len()))?);
            ensure!(earlier.is_none(), InvalidFile, "the model's input '{}' is fed twice; feed it once", input.name);
            Ok(())
        };
        let mut states = Vec::new();
        for (_, name) in &self.feedback {
            let position = self.position(name)?;
            states.push(graph.input(dtype(&self.inputs[position]), &shape(&self.inputs[position], 1))?);
            feed(position, states[states.len() - 1].clone())?;
        }
        if let Some(time) = time {
            feed(self.position(TIME)?, time.clone())?;
        }
        for (into, value) in &observation.inputs {
            let position = into.as_deref().map_or_else(|| self.usual_input(), |name| self.position(name))?;
            let (input, given) = (&self.inputs[position], value.len());
            let taken = crate::limits::element_count(&shape(input, given))?;
            ensure!(
                taken == given,
                InvalidFile,
                "the observation has {given} elements ({}), but the model's input '{}' takes {taken}; use the config \
                 that was made for this model, or correct the terms",
                observation.describe(into),
                input.name
            );
            feed(position, value.clone())?;
        }

        let unfed = |input: &DeclaredInput| {
            let name = &input.name;
            error!(
                InvalidFile,
                "nothing feeds the model's input '{name}'; if it is state, pass --feedback OUTPUT={name} or add it to a \
                 recipe's `feedback`, and else give terms `into: {name}`"
            )
        };
        let values = values.into_iter().zip(&self.inputs).map(|(value, input)| value.ok_or_else(|| unfed(input)));
        let results = self.import(&values.collect::<Result<Vec<_>>>()?, |names| {
            let action = match &self.recipe.action.output {
                Some(name) => find(names, name),
                None => find(names, USUAL_OUTPUT).or_else(|_| find(names, names.first().unwrap_or(&USUAL_OUTPUT))),
            };
            [action].into_iter().chain(self.feedback.iter().map(|(output, _)| find(names, output))).collect()
        })?;
        for (((output, input), current), next) in self.feedback.iter().zip(&states).zip(&results[1..]) {
            let fits = next.dtype == current.dtype && same_elements(next.shape(), current.shape());
            ensure!(
                fits,
                InvalidFile,
                "'{output}' is {next} and cannot be fed back to '{input}', which is {current}; check `feedback`"
            );
            self.importer.keep_state(input, current, next, &graph.filled(current.dtype, current.shape(), 0)?)?;
        }
        results[0].cast(DType::F32)?.flatten()
    }

    fn import(&self, inputs: &[Value], choose: impl Fn(&[&str]) -> Result<Vec<usize>>) -> Result<Vec<Value>> {
        self.importer.graph.begin_node(NODE);
        let outputs = self.model.import(self.importer, inputs, &choose).at(&self.place)?;
        self.importer.graph.begin_node("observation");
        Ok(outputs.into_iter().map(|(_, value)| value).collect())
    }

    fn position(&self, input: &str) -> Result<usize> {
        let names: Vec<&str> = self.inputs.iter().map(|input| input.name.as_str()).collect();
        match names.iter().position(|&name| name == input) {
            Some(position) => Ok(position),
            None => bail!(InvalidFile, "the model has no input '{input}'; use one of {}", names.join(", ")),
        }
    }

    /// The input for terms that name none.
    fn usual_input(&self) -> Result<usize> {
        let is_free =
            |input: &DeclaredInput| input.name != TIME && self.feedback.iter().all(|(_, name)| *name != input.name);
        self.position(USUAL_INPUT).or_else(|error| self.inputs.iter().position(is_free).ok_or(error))
    }
}

fn find(outputs: &[&str], name: &str) -> Result<usize> {
    let absent = || error!(InvalidFile, "the model has no output '{name}'; it has {}", outputs.join(", "));
    outputs.iter().position(|&own| own == name).ok_or_else(absent)
}

fn dtype(input: &DeclaredInput) -> DType {
    input.dtype.unwrap_or(DType::F32)
}

/// An input's shape for one robot. If its last axis is open, that makes it hold `len` elements.
fn shape(input: &DeclaredInput, len: usize) -> Vec<usize> {
    let Some(lengths) = &input.shape else { return vec![1, len] };
    let mut shape: Vec<usize> =
        lengths.iter().map(|length| if let Length::Fixed(len) = length { *len } else { 1 }).collect();
    let others = shape.iter().fold(1usize, |product, &len| product.saturating_mul(len.max(1)));
    if let (Some(Length::Symbolic(_)), Some(last)) = (lengths.last(), shape.last_mut()) {
        *last = (len / others).max(1);
    }
    shape
}
