//! What the guards are set to. Each executor applies these settings in its own way.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mapping::orders;
use super::ports::{Side, element_label, ensure_same_ports};
use crate::bundle::Port;
use crate::error::{Context, Result, ensure, error};
use crate::pipeline::Pipeline;

/// What a guard does about a breach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// The guard does not look.
    Off,
    /// The tick goes on with the nearest value that is allowed: the limit, or else the last good value.
    Clamp,
    /// The tick commits nothing, and the outputs hold. The next tick is tried as usual.
    Skip,
    /// The tick commits nothing, and the outputs take their safe values, or hold, until the fault is cleared.
    Latch,
}

/// Numbers for the elements of an output.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Values<'a> {
    /// One number for all of them.
    All(f64),
    /// In the port's order: one for each element, or one for each place along the last axis.
    Each(&'a [f64]),
    /// One for each of the robot's names, which are matched as in a [`Mapping`](super::Mapping).
    Named(&'a [&'a str], &'a [f64]),
}

/// A number that passes through JSON exactly, infinities included.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Real(pub f64);

impl From<Real> for String {
    fn from(real: Real) -> Self {
        format!("{:?}", real.0)
    }
}

impl TryFrom<String> for Real {
    type Error = std::num::ParseFloatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

/// A bound, and what happens beyond it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Guard<T> {
    pub bound: T,
    pub action: Action,
}

impl<T> Guard<T> {
    fn unless_off(bound: T, action: Action) -> Option<Self> {
        (action != Action::Off).then_some(Self { bound, action })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InputGuards {
    pub non_finite: Action,
    pub max_age_ns: Option<Guard<i64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Blend {
    pub duration_ns: i64,
    pub pose: Option<Vec<Real>>,
}

/// Every list has one entry for each element, in the port's order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OutputGuards {
    pub non_finite: Action,
    /// The lowest and highest values, both of which the port's type can hold.
    pub limits: Option<Guard<Vec<[Real; 2]>>>,
    pub change_per_second: Option<Guard<Vec<Real>>>,
    pub blend: Option<Blend>,
    pub safe_values: Option<Vec<Real>>,
}

impl OutputGuards {
    pub fn shapes(&self) -> bool {
        self.limits.is_some() || self.needs_period()
    }

    fn needs_period(&self) -> bool {
        self.change_per_second.is_some() || self.blend.is_some()
    }

    fn fits(&self, port: &Port) -> bool {
        let lists = [
            self.limits.as_ref().map(|limits| limits.bound.len()),
            self.change_per_second.as_ref().map(|rate| rate.bound.len()),
            self.blend.as_ref().and_then(|blend| blend.pose.as_ref()).map(Vec::len),
            self.safe_values.as_ref().map(Vec::len),
        ];
        lists.into_iter().flatten().all(|length| length == port.element_count())
    }
}

/// The settings alone. Their JSON is part of a recording's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub inputs: Vec<InputGuards>,
    pub outputs: Vec<OutputGuards>,
    pub non_finite_state: Action,
    pub failed_tick: Action,
    pub period_ns: Option<i64>,
    /// `None` leaves it to the loop's default.
    pub max_output_age_ns: Option<Guard<i64>>,
    pub max_misses: Option<Guard<u32>>,
}

/// Settings that are in force, with their JSON ready for the recorder.
#[derive(Debug)]
pub(crate) struct ActiveGuards {
    pub settings: Settings,
    pub json: Vec<u8>,
    /// Whether the caller chose them.
    pub is_custom: bool,
}

impl ActiveGuards {
    pub fn new(settings: Settings, is_custom: bool) -> Arc<Self> {
        let json = serde_json::to_vec(&settings).expect("settings are plain data");
        Arc::new(Self { settings, json, is_custom })
    }

    pub fn from_json(json: &[u8], pipeline: &Pipeline) -> Result<Arc<Self>> {
        let settings: Settings =
            serde_json::from_slice(json).map_err(|cause| error!(InvalidFile, "damaged guard settings: {cause}"))?;
        let fits = (settings.inputs.len(), settings.outputs.len())
            == (pipeline.inputs().len(), pipeline.outputs().len())
            && settings.outputs.iter().zip(pipeline.outputs()).all(|(guards, port)| guards.fits(port));
        ensure!(fits, InvalidFile, "the guard settings are for other ports");
        Ok(Self::new(settings, true))
    }

    /// Lays the safe values over packed outputs. An output that has none keeps what it holds.
    pub fn make_safe(&self, ports: &[Port], mut outputs: &mut [u8]) {
        for (guards, port) in self.settings.outputs.iter().zip(ports) {
            let (bytes, rest) = outputs.split_at_mut(port.byte_count());
            guards.safe_values.iter().flatten().enumerate().for_each(|(at, value)| port.dtype.put(bytes, at, value.0));
            outputs = rest;
        }
    }
}

/// A full set of guard settings, to be given to an instance or a loop.
///
/// New settings skip a tick whose inputs, outputs or feedback are not finite, and guard nothing else.
/// Ages and deadlines are judged only in a loop.
#[derive(Clone)]
pub struct Guards {
    pipeline: Pipeline,
    pub(super) settings: Settings,
}

/// A duration in the loop's unit. Anything over a century counts as one, so that sums cannot overflow.
pub(crate) fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().min(i64::MAX as u128 / 3) as i64
}

impl Guards {
    /// The default settings for a pipeline's ports.
    pub fn new(pipeline: &Pipeline) -> Self {
        let non_finite = Action::Skip;
        let output = OutputGuards { non_finite, limits: None, change_per_second: None, blend: None, safe_values: None };
        let settings = Settings {
            inputs: vec![InputGuards { non_finite, max_age_ns: None }; pipeline.inputs().len()],
            outputs: vec![output; pipeline.outputs().len()],
            non_finite_state: non_finite,
            failed_tick: Action::Skip,
            period_ns: pipeline.period_ns(),
            max_output_age_ns: None,
            max_misses: None,
        };
        Self { pipeline: pipeline.clone(), settings }
    }

    /// What to do when an input holds NaN or infinity. [`Action::Off`] suits a range sensor.
    pub fn non_finite_input(&mut self, input: usize, action: Action) -> Result<&mut Self> {
        Side::Input.find(&self.pipeline, input)?;
        self.settings.inputs[input].non_finite = action;
        Ok(self)
    }

    /// What to do when an output holds NaN or infinity.
    pub fn non_finite_output(&mut self, output: usize, action: Action) -> Result<&mut Self> {
        self.change_output(output, |guards, _| {
            guards.non_finite = action;
            Ok(())
        })
    }

    /// What to do when feedback would become NaN or infinite.
    pub fn non_finite_state(&mut self, action: Action) -> &mut Self {
        self.settings.non_finite_state = action;
        self
    }

    /// Whether a computation that fails, as on an index out of range, skips the tick or latches.
    pub fn failed_tick(&mut self, action: Action) -> Result<&mut Self> {
        let is_possible = matches!(action, Action::Skip | Action::Latch);
        ensure!(is_possible, InvalidArgument, "a failed tick has no result to go on with; choose skip or latch");
        self.settings.failed_tick = action;
        Ok(self)
    }

    /// Keeps an output between `lowest` and `highest`. An infinity leaves that side open.
    pub fn limits(
        &mut self,
        output: usize,
        lowest: Values<'_>,
        highest: Values<'_>,
        action: Action,
    ) -> Result<&mut Self> {
        self.change_output(output, |guards, port| {
            let pairs = lowest.spread(port)?.into_iter().zip(highest.spread(port)?).enumerate();
            let narrow = |(element, (Real(low), Real(high))): (usize, (Real, Real))| {
                let bounds = [port.dtype.round_inwards(low, false), port.dtype.round_inwards(high, true)];
                ensure!(
                    bounds[0] <= bounds[1] && low != f64::INFINITY && high != f64::NEG_INFINITY,
                    InvalidArgument,
                    "{}: no finite {} lies between the limits {low} and {high}",
                    element_label(port, element),
                    port.dtype
                );
                Ok(bounds.map(Real))
            };
            guards.limits = Guard::unless_off(pairs.map(narrow).collect::<Result<_>>()?, action);
            Ok(())
        })
    }

    /// Limits how far an output moves in a second, from the values that last left. In a chunk, it holds from row to
    /// row.
    pub fn rate_limit(&mut self, output: usize, per_second: Values<'_>, action: Action) -> Result<&mut Self> {
        self.change_output(output, |guards, port| {
            let rates = per_second.spread(port)?;
            ensure!(rates.iter().all(|rate| rate.0 >= 0.0), InvalidArgument, "a limit on change cannot be negative");
            guards.change_per_second = Guard::unless_off(rates, action);
            Ok(())
        })
    }

    /// Blends an output in linearly after a start, reset, clear or swap: from `pose`, or else from the values that
    /// last left. A duration of zero turns it off.
    pub fn blend(&mut self, output: usize, duration: Duration, pose: Option<Values<'_>>) -> Result<&mut Self> {
        self.change_output(output, |guards, port| {
            let pose = pose.map(|pose| pose.spread_finite(port)).transpose()?;
            guards.blend = (!duration.is_zero()).then(|| Blend { duration_ns: nanoseconds(duration), pose });
            Ok(())
        })
    }

    /// What an output takes while a fault stands, or a reader finds it stale. With `None` it holds.
    pub fn safe_values(&mut self, output: usize, values: Option<Values<'_>>) -> Result<&mut Self> {
        self.change_output(output, |guards, port| {
            guards.safe_values = values.map(|values| values.spread_finite(port)).transpose()?;
            Ok(())
        })
    }

    /// The time that one `step` stands for, in rate limits and blends. The default is the pipeline's own period.
    /// A loop uses its period instead.
    pub fn period(&mut self, period: Duration) -> Result<&mut Self> {
        ensure!(!period.is_zero(), InvalidArgument, "the period must be longer than zero");
        self.settings.period_ns = Some(nanoseconds(period));
        Ok(self)
    }

    /// How old an input may be when it is latched. [`Action::Clamp`] counts it, and goes on with the old value.
    pub fn max_input_age(&mut self, input: usize, age: Duration, action: Action) -> Result<&mut Self> {
        Side::Input.find(&self.pipeline, input)?;
        self.settings.inputs[input].max_age_ns = Guard::unless_off(nanoseconds(age), action);
        Ok(self)
    }

    /// How long after their latch the outputs become stale. A reader is then told so, and gets the safe values;
    /// with [`Action::Clamp`], the last values. The default is the latency plus three periods, and [`Action::Skip`].
    pub fn max_output_age(&mut self, age: Duration, action: Action) -> &mut Self {
        self.settings.max_output_age_ns = Some(Guard { bound: nanoseconds(age), action });
        self
    }

    /// How many deadlines in a row may be missed. [`Action::Clamp`] releases further late outputs at once, as no
    /// guard does; the others withhold them.
    pub fn max_misses(&mut self, count: u32, action: Action) -> &mut Self {
        self.settings.max_misses = Guard::unless_off(count, action);
        self
    }

    fn change_output(
        &mut self,
        output: usize,
        change: impl FnOnce(&mut OutputGuards, &Port) -> Result<()>,
    ) -> Result<&mut Self> {
        let port = Side::Output.find(&self.pipeline, output)?;
        change(&mut self.settings.outputs[output], port).at(format_args!("output '{}'", port.name))?;
        Ok(self)
    }

    /// Prepares the settings for an instance that is stepped.
    pub(crate) fn arm(&self, pipeline: &Pipeline) -> Result<Arc<ActiveGuards>> {
        let armed = self.arm_for_loop(pipeline, None)?;
        ensure!(
            self.settings.period_ns.is_some() || !self.settings.outputs.iter().any(OutputGuards::needs_period),
            InvalidArgument,
            "rate limits and blends need a period, and the pipeline gives no frequency; set the guards' period"
        );
        Ok(armed)
    }

    /// Prepares the settings for a loop. Its period also serves if the instance is later stepped.
    pub(crate) fn arm_for_loop(&self, pipeline: &Pipeline, period_ns: Option<i64>) -> Result<Arc<ActiveGuards>> {
        ensure_same_ports(pipeline, &self.pipeline).at("the guards were made for a pipeline with other ports")?;
        Ok(ActiveGuards::new(
            Settings { period_ns: self.settings.period_ns.or(period_ns), ..self.settings.clone() },
            true,
        ))
    }
}

impl Values<'_> {
    /// One number for each of the port's elements.
    fn spread(self, port: &Port) -> Result<Vec<Real>> {
        let count = port.element_count();
        let spread: Vec<f64> = match self {
            Self::All(value) => vec![value; count],
            Self::Each(values) => {
                let (given, row) = (values.len(), port.shape.last().copied().unwrap_or(1));
                ensure!(
                    given == count || given == row,
                    TensorMismatch,
                    "shape {:?} does not take {given} values",
                    port.shape
                );
                values.iter().copied().cycle().take(count).collect()
            }
            Self::Named(names, values) => {
                ensure!(
                    names.len() == values.len(),
                    InvalidArgument,
                    "{} names for {} values",
                    names.len(),
                    values.len()
                );
                let order = orders(port, names)?.swap_remove(0);
                let stride: usize = port.shape[order.axis + 1..].iter().product();
                (0..count).map(|element| values[order.positions[element / stride % order.positions.len()]]).collect()
            }
        };
        ensure!(!spread.iter().any(|value| value.is_nan()), InvalidArgument, "one of the values is NaN");
        Ok(spread.into_iter().map(Real).collect())
    }

    /// The same, for numbers that will leave through the port.
    fn spread_finite(self, port: &Port) -> Result<Vec<Real>> {
        let values = self.spread(port)?;
        for &Real(value) in &values {
            let mut bytes = [0; 8];
            port.dtype.put(&mut bytes, 0, value);
            let stored = port.dtype.get(&bytes, 0);
            let fits = stored.is_finite() && (port.dtype.is_float() || stored == value);
            ensure!(fits, InvalidArgument, "{value} is not a finite {}", port.dtype);
        }
        Ok(values)
    }
}
