//! The guards' settings.

use pyo3::prelude::*;
use pyo3::types::PyMapping;
use spinal::Values;

use crate::arguments::{PortKey, Seconds, choice, items};
use crate::boundary::Result;
use crate::pipeline::Pipeline;
use crate::tensors::helper;

/// A full set of guard settings, for `Instance.set_guards` or `Loop.set_guards`. It starts as the pipeline's instances do.
///
/// Each method changes one guard, and returns the settings. An action is "off", "clamp", "skip" or "latch". Values are
/// one number for all elements, a sequence in the port's order, or a mapping from the elements' names. Times are in
/// seconds. Ages and deadlines are judged only in a loop.
#[pyclass(module = "spinal")]
pub struct Guards {
    pipeline: spinal::Pipeline,
    pub settings: spinal::Guards,
}

struct Action(spinal::Action);

impl FromPyObject<'_, '_> for Action {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        use spinal::Action::*;
        let actions = [("off", Off), ("clamp", Clamp), ("skip", Skip), ("latch", Latch)];
        Ok(Self(choice("action", &object.extract::<String>()?, &actions)?))
    }
}

/// What [`Values`] borrow.
struct Numbers {
    names: Option<Vec<String>>,
    values: Vec<f64>,
}

impl FromPyObject<'_, '_> for Numbers {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyMapping>() {
            let (names, values) = items::<String, f64>(&object)?.into_iter().unzip();
            return Ok(Self { names: Some(names), values });
        }
        Ok(Self { names: None, values: helper(object.py(), "numbers")?.call1((object,))?.extract()? })
    }
}

impl Numbers {
    fn names(&self) -> Vec<&str> {
        self.names.iter().flatten().map(String::as_str).collect()
    }

    /// `names` are its own.
    fn values<'a>(&'a self, names: &'a [&'a str]) -> Values<'a> {
        match (&self.names, &self.values[..]) {
            (Some(_), values) => Values::Named(names, values),
            (None, &[value]) => Values::All(value),
            (None, values) => Values::Each(values),
        }
    }
}

/// The settings are borrowed only for the change itself, during which no Python code runs, and so no other thread.
type This<'py> = Bound<'py, Guards>;

fn change(
    this: This<'_>,
    change: impl for<'a> FnOnce(&'a mut spinal::Guards, &spinal::Pipeline) -> Result<&'a mut spinal::Guards>,
) -> Result<This<'_>> {
    {
        let Guards { pipeline, settings } = &mut *this.borrow_mut();
        change(settings, pipeline)?;
    }
    Ok(this)
}

#[pymethods]
impl Guards {
    #[new]
    fn new(pipeline: &Pipeline) -> Self {
        Self { pipeline: pipeline.0.clone(), settings: spinal::Guards::new(&pipeline.0) }
    }

    /// What to do when an input holds NaN or infinity. "off" suits a range sensor.
    fn non_finite_input(this: Bound<'_, Self>, input: PortKey, action: Action) -> Result<This<'_>> {
        change(this, |guards, ports| Ok(guards.non_finite_input(input.input(ports)?.0, action.0)?))
    }

    /// Keeps an input between `lowest` and `highest`. An infinity leaves that side open.
    fn input_limits(
        this: Bound<'_, Self>,
        input: PortKey,
        lowest: Numbers,
        highest: Numbers,
        action: Action,
    ) -> Result<This<'_>> {
        change(this, |guards, ports| {
            let (low, high) = (lowest.names(), highest.names());
            Ok(guards.input_limits(input.input(ports)?.0, lowest.values(&low), highest.values(&high), action.0)?)
        })
    }

    /// Keeps the length of an input's quaternion, or of its direction of gravity, within `tolerance` of 1.
    fn unit_length(this: Bound<'_, Self>, input: PortKey, tolerance: f64, action: Action) -> Result<This<'_>> {
        change(this, |guards, ports| Ok(guards.unit_length(input.input(ports)?.0, tolerance, action.0)?))
    }

    /// Limits the angle between the body's z axis and the vertical. The input is a quaternion, or the direction of
    /// gravity. A quaternion whose components have no names needs their `order`: "wxyz" or "xyzw".
    #[pyo3(signature = (input, radians, action, *, order=None))]
    fn max_tilt(
        this: Bound<'_, Self>,
        input: PortKey,
        radians: f64,
        action: Action,
        order: Option<String>,
    ) -> Result<This<'_>> {
        change(this, |guards, ports| Ok(guards.max_tilt(input.input(ports)?.0, radians, order.as_deref(), action.0)?))
    }

    /// What to do when an output holds NaN or infinity.
    fn non_finite_output(this: Bound<'_, Self>, output: PortKey, action: Action) -> Result<This<'_>> {
        change(this, |guards, ports| Ok(guards.non_finite_output(output.output(ports)?.0, action.0)?))
    }

    /// What to do when feedback would become NaN or infinite.
    fn non_finite_state(this: Bound<'_, Self>, action: Action) -> Result<This<'_>> {
        change(this, |guards, _| Ok(guards.non_finite_state(action.0)))
    }

    /// Whether a computation that fails, as on an index out of range, skips the tick or latches.
    fn failed_tick(this: Bound<'_, Self>, action: Action) -> Result<This<'_>> {
        change(this, |guards, _| Ok(guards.failed_tick(action.0)?))
    }

    /// Keeps an output between `lowest` and `highest`. An infinity leaves that side open.
    fn limits(
        this: Bound<'_, Self>,
        output: PortKey,
        lowest: Numbers,
        highest: Numbers,
        action: Action,
    ) -> Result<This<'_>> {
        change(this, |guards, ports| {
            let (low, high) = (lowest.names(), highest.names());
            Ok(guards.limits(output.output(ports)?.0, lowest.values(&low), highest.values(&high), action.0)?)
        })
    }

    /// Limits how far an output moves in a second, from the values that last left.
    fn rate_limit(this: Bound<'_, Self>, output: PortKey, per_second: Numbers, action: Action) -> Result<This<'_>> {
        change(this, |guards, ports| {
            Ok(guards.rate_limit(output.output(ports)?.0, per_second.values(&per_second.names()), action.0)?)
        })
    }

    /// Blends an output in at every return to OK: after a start, clear or reset from `pose`, and else from the values
    /// that last left. A duration of 0 turns the blend off.
    #[pyo3(signature = (output, duration, pose=None))]
    fn blend(this: Bound<'_, Self>, output: PortKey, duration: Seconds, pose: Option<Numbers>) -> Result<This<'_>> {
        change(this, |guards, ports| {
            let names = pose.as_ref().map(Numbers::names).unwrap_or_default();
            Ok(guards.blend(output.output(ports)?.0, duration.0, pose.as_ref().map(|pose| pose.values(&names)))?)
        })
    }

    /// `blend`, whose pose is what an input holds at the blend's first tick, such as the joints' positions.
    fn blend_from_input(this: Bound<'_, Self>, output: PortKey, duration: Seconds, input: PortKey) -> Result<This<'_>> {
        change(this, |guards, ports| {
            Ok(guards.blend_from_input(output.output(ports)?.0, duration.0, input.input(ports)?.0)?)
        })
    }

    /// What an output takes while a fault stands, or a reader finds it stale. With None it holds.
    fn safe_values(this: Bound<'_, Self>, output: PortKey, values: Option<Numbers>) -> Result<This<'_>> {
        change(this, |guards, ports| {
            let names = values.as_ref().map(Numbers::names).unwrap_or_default();
            Ok(guards.safe_values(output.output(ports)?.0, values.as_ref().map(|safe| safe.values(&names)))?)
        })
    }

    /// The time that one step stands for, in rate limits and blends. The default is the pipeline's own period.
    fn period(this: Bound<'_, Self>, period: Seconds) -> Result<This<'_>> {
        change(this, |guards, _| Ok(guards.period(period.0)?))
    }

    /// How old an input may be at a tick, counted from its last new value that the other guards accepted.
    fn max_input_age(this: Bound<'_, Self>, input: PortKey, age: Seconds, action: Action) -> Result<This<'_>> {
        change(this, |guards, ports| Ok(guards.max_input_age(input.input(ports)?.0, age.0, action.0)?))
    }

    /// How long after their latch the outputs become stale. The default is the latency plus three periods.
    fn max_output_age(this: Bound<'_, Self>, age: Seconds, action: Action) -> Result<This<'_>> {
        change(this, |guards, _| Ok(guards.max_output_age(age.0, action.0)))
    }

    /// How many deadlines in a row may be missed.
    fn max_misses(this: Bound<'_, Self>, count: u32, action: Action) -> Result<This<'_>> {
        change(this, |guards, _| Ok(guards.max_misses(count, action.0)))
    }
}
