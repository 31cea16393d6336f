//! Arguments that several classes take.

use std::time::Duration;

use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use spinal::{Mapping, Pipeline, Port, Status};

use crate::boundary::{Failure, Result};

/// A port, by its name or by its place.
pub enum PortKey {
    Name(String),
    Index(usize),
}

impl FromPyObject<'_, '_> for PortKey {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        (object.extract().map(Self::Name))
            .or_else(|_| object.extract().map(Self::Index))
            .map_err(|_| PyTypeError::new_err(format!("a port is given by its name or index, not as {object:?}")))
    }
}

impl PortKey {
    pub fn input<'a>(&self, pipeline: &'a Pipeline) -> Result<(usize, &'a Port)> {
        self.among(pipeline.inputs(), "input", |name| pipeline.find_input(name))
    }

    pub fn output<'a>(&self, pipeline: &'a Pipeline) -> Result<(usize, &'a Port)> {
        self.among(pipeline.outputs(), "output", |name| pipeline.find_output(name))
    }

    fn among<'a>(
        &self,
        ports: &'a [Port],
        side: &str,
        find: impl FnOnce(&str) -> spinal::Result<usize>,
    ) -> Result<(usize, &'a Port)> {
        let index = match self {
            Self::Name(name) => find(name)?,
            Self::Index(index) => *index,
        };
        let missing = || format!("there is no {side} {index}: the pipeline has {}", ports.len());
        Ok((index, ports.get(index).ok_or_else(|| Failure::new(Status::NotFound, missing()))?))
    }
}

/// A duration, which Python gives as a number of seconds.
#[derive(Clone, Copy, Default)]
pub struct Seconds(pub Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.extract::<f64>()? {
            seconds @ 0.0.. => Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))),
            other => Err(Failure::invalid(format!("{other} is no duration; give seconds, from 0 up")).into()),
        }
    }
}

/// Python's tensors convert wherever that is harmless: `Lent` refuses what would drop fractions.
pub fn mapping(names: Option<Vec<String>>) -> Mapping {
    names.map_or_else(Mapping::new, |names| Mapping::new().names(names)).convert(true)
}

/// The pairs of any mapping.
pub fn items<'py, K, V>(mapping: &Bound<'py, PyAny>) -> PyResult<Vec<(K, V)>>
where
    K: FromPyObjectOwned<'py>,
    V: FromPyObjectOwned<'py>,
{
    mapping.cast::<PyMapping>()?.items()?.extract()
}

/// Applies each keyword argument to some options. None stands for the default.
pub fn keywords<Options>(
    given: Option<&Bound<'_, PyDict>>,
    defaults: Options,
    apply: impl Fn(Options, &str, &Bound<'_, PyAny>) -> PyResult<Options>,
) -> PyResult<Options> {
    given.into_iter().flatten().filter(|(_, value)| !value.is_none()).try_fold(defaults, |options, (name, value)| {
        apply(options, &name.extract::<String>()?, &value).map_err(|error| {
            let named = format!("option '{name}': {}", error.value(name.py()));
            match error {
                _ if error.is_instance_of::<PyTypeError>(name.py()) => PyTypeError::new_err(named),
                _ if error.is_instance_of::<PyOverflowError>(name.py()) => Failure::invalid(named).into(),
                _ => error,
            }
        })
    })
}

/// The value that a word stands for.
pub fn choice<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|choice| format!("'{}'", choice.0)).collect();
        Failure::invalid(format!("there is no {what} '{word}'; use one of {}", words.join(", ")))
    })
}
