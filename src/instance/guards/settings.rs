//! What the guards are set to. Each executor applies these settings in its own way.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rotation::Rotation;
use super::{Action, MOST_INPUT_LIMITS};
use crate::bundle::Port;
use crate::error::{Result, ensure, error};
use crate::float_mode::StandardMode;
use crate::instance::ports::Packing;
use crate::pipeline::Pipeline;
use crate::tensor::DType;

/// A number that passes through JSON exactly, infinities included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
    pub fn unless_off(bound: T, action: Action) -> Option<Self> {
        (action != Action::Off).then_some(Self { bound, action })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InputGuards {
    pub non_finite: Action,
    pub max_age_ns: Option<Guard<i64>>,
    /// Whether that was set, if only to be off.
    #[serde(skip)]
    pub is_age_given: bool,
    /// The lowest and highest values: pairs that repeat over the elements.
    pub limits: Option<Guard<Vec<[Real; 2]>>>,
    /// Where the components of the two guards below are.
    pub rotation: Option<Rotation>,
    /// How far from 1 the length may be.
    pub unit_length: Option<Guard<Real>>,
    /// The cosine of the largest tilt.
    pub tilt: Option<Guard<Real>>,
}

impl InputGuards {
    pub const DEFAULT: Self = Self {
        non_finite: Action::Skip,
        max_age_ns: None,
        is_age_given: false,
        limits: None,
        rotation: None,
        unit_length: None,
        tilt: None,
    };

    /// Whether these values need more than a glance.
    #[inline]
    pub fn needs_screening(&self, dtype: DType, values: &[u8]) -> bool {
        self.judges_values() || (self.non_finite != Action::Off && !dtype.all_finite(values))
    }

    /// Whether finite values can break it.
    #[inline]
    pub fn judges_values(&self) -> bool {
        self.limits.is_some() || self.unit_length.is_some() || self.tilt.is_some()
    }

    /// Whether it may put the last good values in place of new ones.
    pub fn falls_back(&self) -> bool {
        let clamps = |guard: Option<Guard<Real>>| guard.is_some_and(|guard| guard.action == Action::Clamp);
        self.non_finite == Action::Clamp || clamps(self.unit_length) || clamps(self.tilt)
    }

    fn fits(&self, port: &Port) -> bool {
        self.limits.as_ref().is_none_or(|limits| {
            let count = limits.bound.len();
            count <= MOST_INPUT_LIMITS.min(port.element_count()) && port.element_count().is_multiple_of(count)
        }) && self.rotation.as_ref().is_none_or(|rotation| rotation.fits(port))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Blend {
    pub duration_ns: i64,
    pub pose: Option<Vec<Real>>,
    /// Tells a pose that was given anew from one that only came along with other settings.
    #[serde(skip)]
    pub pose_id: u64,
    pub measured: Option<Measured>,
}

/// The input that a blend starts from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Measured {
    pub input: usize,
    /// Its element for each of the output's.
    pub elements: Vec<usize>,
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
    pub const DEFAULT: Self =
        Self { non_finite: Action::Skip, limits: None, change_per_second: None, blend: None, safe_values: None };

    pub fn shapes(&self) -> bool {
        self.limits.is_some() || self.needs_past()
    }

    /// Whether it goes by what last left, and by the time since.
    pub fn needs_past(&self) -> bool {
        self.change_per_second.is_some() || self.blend.is_some()
    }

    pub fn pose(&self) -> Option<&[Real]> {
        self.blend.as_ref()?.pose.as_deref()
    }

    pub fn pose_id(&self) -> Option<u64> {
        self.blend.as_ref().filter(|blend| blend.pose.is_some()).map(|blend| blend.pose_id)
    }

    pub fn measured(&self) -> Option<&Measured> {
        self.blend.as_ref()?.measured.as_ref()
    }

    /// Whether a blend or a rate has values to start from.
    pub fn has_start(&self, has_left: bool) -> bool {
        has_left || self.pose().is_some() || self.measured().is_some()
    }

    /// The duration of a blend that starts now.
    pub fn blend_ns(&self, has_left: bool) -> i64 {
        self.blend.as_ref().filter(|_| self.has_start(has_left)).map_or(0, |blend| blend.duration_ns)
    }

    fn fits(&self, port: &Port, inputs: &[Port]) -> bool {
        let lists = [
            self.limits.as_ref().map(|limits| limits.bound.len()),
            self.change_per_second.as_ref().map(|rate| rate.bound.len()),
            self.pose().map(<[_]>::len),
            self.measured().map(|measured| measured.elements.len()),
            self.safe_values.as_ref().map(Vec::len),
        ];
        let is_within = |Measured { input, elements }: &Measured| {
            inputs.get(*input).is_some_and(|input| elements.iter().all(|&element| element < input.element_count()))
        };
        lists.into_iter().flatten().all(|length| length == port.element_count())
            && self.measured().is_none_or(is_within)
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

impl Settings {
    pub fn new(pipeline: &Pipeline) -> Self {
        Self {
            inputs: vec![InputGuards::DEFAULT; pipeline.inputs().len()],
            outputs: vec![OutputGuards::DEFAULT; pipeline.outputs().len()],
            non_finite_state: Action::Skip,
            failed_tick: Action::Skip,
            period_ns: pipeline.period_ns(),
            max_output_age_ns: None,
            max_misses: None,
        }
    }
}

/// Settings that are in force, with all that ticks would otherwise work out from them.
#[derive(Debug)]
pub(crate) struct ActiveGuards {
    pub settings: Settings,
    /// The settings, for the recorder.
    pub json: Vec<u8>,
    /// Packed as the outputs are.
    pub safe_values: Box<[u8]>,
    pub has_safe_values: Box<[bool]>,
    /// Whether the last good inputs must be kept.
    pub falls_back: bool,
    /// Whether any output has a rate or a blend.
    pub needs_past: bool,
}

impl ActiveGuards {
    pub fn new(settings: Settings, pipeline: &Pipeline) -> Arc<Self> {
        let (packing, _mode) = (Packing::of(pipeline.outputs()), StandardMode::enter());
        let mut safe_values = vec![0; packing.bytes];
        for ((guards, port), range) in settings.outputs.iter().zip(pipeline.outputs()).zip(packing.ranges) {
            for (element, value) in guards.safe_values.iter().flatten().enumerate() {
                port.dtype.put(&mut safe_values[range.clone()], element, value.0);
            }
        }
        Arc::new(Self {
            json: serde_json::to_vec(&settings).expect("settings are plain data"),
            safe_values: safe_values.into(),
            has_safe_values: settings.outputs.iter().map(|guards| guards.safe_values.is_some()).collect(),
            falls_back: settings.inputs.iter().any(InputGuards::falls_back),
            needs_past: settings.outputs.iter().any(OutputGuards::needs_past),
            settings,
        })
    }

    pub fn defaults(pipeline: &Pipeline) -> Arc<Self> {
        Self::new(super::Guards::new(pipeline).settings, pipeline)
    }

    pub fn from_json(json: &[u8], pipeline: &Pipeline) -> Result<Arc<Self>> {
        let settings: Settings =
            serde_json::from_slice(json).map_err(|cause| error!(InvalidFile, "damaged guard settings: {cause}"))?;
        let (inputs, outputs) = (pipeline.inputs(), pipeline.outputs());
        let fits = (settings.inputs.len(), settings.outputs.len()) == (inputs.len(), outputs.len())
            && settings.inputs.iter().zip(inputs).all(|(guards, port)| guards.fits(port))
            && settings.outputs.iter().zip(outputs).all(|(guards, port)| guards.fits(port, inputs));
        ensure!(fits, InvalidFile, "the guard settings are for other ports");
        Ok(Self::new(settings, pipeline))
    }

    /// These settings, but an output that they give no safe values keeps those of `earlier`.
    pub fn keeping_safe_values(&self, earlier: &Self, pipeline: &Pipeline) -> Arc<Self> {
        let mut settings = self.settings.clone();
        for (guards, earlier) in settings.outputs.iter_mut().zip(&earlier.settings.outputs) {
            guards.safe_values = guards.safe_values.take().or_else(|| earlier.safe_values.clone());
        }
        Self::new(settings, pipeline)
    }
}
