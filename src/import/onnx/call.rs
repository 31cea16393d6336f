//! One node's inputs and attributes, as its lowering sees them.

use std::cell::{Cell, RefCell};

use super::proto;
use super::scope::Item;
use crate::error::{Result, bail, ensure, error};
use crate::graph::{Graph, Value, ops};
use crate::tensor::Scalar;

type Attributes<'a> = Vec<(&'a str, &'a proto::Attribute)>;

/// It notes what the lowering asks for. An attribute or input that was never asked for could change the
/// result, so the node is then refused.
pub(super) struct Call<'a> {
    pub graph: &'a Graph,
    pub opset: i64,
    pub output_count: usize,
    inputs: Vec<Option<Item>>,
    attributes: Attributes<'a>,
    inputs_seen: Cell<usize>,
    attributes_seen: RefCell<Vec<&'static str>>,
}

impl<'a> Call<'a> {
    pub fn new(
        graph: &'a Graph,
        node: &proto::Node,
        opset: i64,
        inputs: Vec<Option<Item>>,
        attributes: Attributes<'a>,
    ) -> Self {
        let output_count = node.outputs.len();
        Self {
            graph,
            opset,
            output_count,
            inputs,
            attributes,
            inputs_seen: Cell::new(0),
            attributes_seen: RefCell::default(),
        }
    }

    pub fn into_arguments(self) -> (Vec<Option<Item>>, Attributes<'a>) {
        (self.inputs, self.attributes)
    }

    pub fn check_all_understood(&self) -> Result<()> {
        if let Some((name, _)) = self.attributes.iter().find(|(name, _)| !self.attributes_seen.borrow().contains(name))
        {
            bail!(Unsupported, "its attribute '{name}' is not supported");
        }
        let given = self.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        ensure!(given <= self.inputs_seen.get(), Unsupported, "its input {} is not supported", given - 1);
        Ok(())
    }

    fn item(&self, position: usize) -> Option<&Item> {
        self.inputs_seen.set(self.inputs_seen.get().max(position + 1));
        self.inputs.get(position)?.as_ref()
    }

    pub fn optional(&self, position: usize) -> Result<Option<&Value>> {
        match self.item(position) {
            Some(Item::Sequence(_)) => bail!(Unsupported, "a sequence as its input {position} is not supported"),
            Some(Item::Tensor(value)) => Ok(Some(value)),
            None => Ok(None),
        }
    }

    pub fn input(&self, position: usize) -> Result<&Value> {
        self.optional(position)?.ok_or_else(|| error!(InvalidFile, "it lacks input {position}; export the model again"))
    }

    pub fn sequence(&self, position: usize) -> Result<&[Value]> {
        match self.item(position) {
            Some(Item::Sequence(values)) => Ok(values),
            _ => bail!(InvalidFile, "its input {position} is not a sequence; export the model again"),
        }
    }

    /// At least one.
    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position).cloned()).collect()
    }

    /// The inputs from a position on, sequences among them.
    pub fn items_from(&self, first: usize) -> Result<Vec<Item>> {
        (first..self.inputs.len()).map(|position| required(self.item(position).cloned(), "an input")).collect()
    }

    /// The elements of an optional input that decides a shape.
    pub fn known<T: Scalar>(&self, position: usize) -> Result<Option<Vec<T>>> {
        let Some(value) = self.optional(position)? else { return Ok(None) };
        let varies =
            || error!(Unsupported, "its input {position} is not known at load, so neither is its result's shape");
        value.constant()?.ok_or_else(varies).map(Some)
    }

    pub fn known_scalar<T: Scalar>(&self, position: usize) -> Result<Option<T>> {
        let Some(elements) = self.known(position)? else { return Ok(None) };
        ops::fits!(elements.len() == 1, "its input {position} is not a single number");
        Ok(Some(elements[0]))
    }

    /// Integers that older opsets give as an attribute, and newer ones as an input.
    pub fn ints_or_input(&self, name: &'static str, position: usize) -> Result<Option<Vec<i64>>> {
        self.ints(name).map_or_else(|| self.known(position), |ints| Ok(Some(ints.to_vec())))
    }

    pub fn attribute(&self, name: &'static str) -> Option<&'a proto::Attribute> {
        self.attributes_seen.borrow_mut().push(name);
        self.attributes.iter().find(|attribute| attribute.0 == name).map(|attribute| attribute.1)
    }

    /// Accepts attributes that cannot change the result of inference.
    pub fn ignore(&self, names: &[&'static str]) {
        self.attributes_seen.borrow_mut().extend(names);
    }

    pub fn optional_int(&self, name: &'static str) -> Option<i64> {
        self.attribute(name).map(|attribute| attribute.int.unwrap_or(0))
    }

    pub fn int(&self, name: &'static str, default: i64) -> i64 {
        self.optional_int(name).unwrap_or(default)
    }

    /// Engines disagree on a flag that is neither 0 nor 1, so that one stays unseen.
    pub fn flag(&self, name: &'static str, default: bool) -> bool {
        let number = self.int(name, default.into());
        if !matches!(number, 0 | 1) {
            self.attributes_seen.borrow_mut().pop();
        }
        number != 0
    }

    pub fn ints(&self, name: &'static str) -> Option<&'a [i64]> {
        self.attribute(name).map(|attribute| &attribute.ints[..])
    }

    pub fn optional_float(&self, name: &'static str) -> Option<f64> {
        self.attribute(name).map(|attribute| attribute.float.map_or(attribute.int.unwrap_or(0) as f64, f64::from))
    }

    pub fn float(&self, name: &'static str, default: f64) -> f64 {
        self.optional_float(name).unwrap_or(default)
    }

    pub fn text(&self, name: &'static str, default: &str) -> Result<String> {
        let Some(attribute) = self.attribute(name) else { return Ok(default.into()) };
        String::from_utf8(attribute.text.as_deref().unwrap_or_default().to_vec())
            .map_err(|_| error!(InvalidFile, "its attribute '{name}' is not text; export the model again"))
    }

    /// The attribute `axis`, as an axis of the first input.
    pub fn axis(&self, default: i64) -> Result<usize> {
        self.input(0)?.axis(self.int("axis", default))
    }
}

pub(super) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| error!(InvalidFile, "it lacks '{name}'; export the model again"))
}

pub(super) fn lengths(numbers: &[i64]) -> Result<Vec<usize>> {
    numbers.iter().map(|&number| ops::length(number)).collect()
}

pub(super) fn axes(numbers: &[i64], rank: usize) -> Result<Vec<usize>> {
    numbers.iter().map(|&number| ops::resolve_axis(number, rank)).collect()
}
