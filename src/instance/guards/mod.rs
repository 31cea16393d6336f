//! The guards' settings, as a caller builds them.

mod rotation;
mod section;
mod settings;
mod values;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::rotation::Rotation;
pub(crate) use self::settings::{ActiveGuards, Guard, InputGuards, OutputGuards, Real, Settings};
use self::settings::{Blend, Measured};
pub(crate) use self::values::MOST_INPUT_LIMITS;
pub use self::values::Values;
use super::ports::{Side, ensure_same_ports};
use crate::bundle::Port;
use crate::error::{Context, Result, ensure};
use crate::float_mode::StandardMode;
use crate::pipeline::Pipeline;

/// What a guard does about a breach.
///
/// ```
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// let (lowest, highest) = (Values::All(5.0), Values::All(6.0));
/// robot.set_guards(Guards::new(&pipeline).limits(0, lowest, highest, Action::Skip)?)?;
/// robot.write(0, &[0f32; 4])?;
/// assert_eq!(robot.step(), Err(Status::OutOfBounds));
///
/// robot.set_guards(Guards::new(&pipeline).limits(0, lowest, highest, Action::Clamp)?)?;
/// assert_eq!(robot.step(), Ok(()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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

/// A full set of guard settings, to be given to an instance or a loop.
///
/// New settings skip a tick whose inputs, outputs or feedback are not finite, and guard nothing else.
/// Ages and deadlines are judged only in a loop.
///
/// ```
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// let mut guards = Guards::new(&pipeline);
/// guards.limits(0, Values::All(-1.0), Values::All(1.0), Action::Clamp)?;
/// guards.safe_values(0, Some(Values::All(0.0)))?;
/// robot.set_guards(&guards)?;
///
/// let mut action = [f32::NAN];
/// robot.trip();
/// robot.read(0, &mut action)?;
/// assert_eq!(action, [0.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Guards {
    pipeline: Pipeline,
    settings: Settings,
}

/// A duration in the loop's unit. Anything over a century counts as one, so that sums cannot overflow.
pub(crate) fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().min(i64::MAX as u128 / 3) as i64
}

impl Guards {
    /// The settings that a pipeline's instances start with: the defaults, and those of a robot's file or of
    /// [`LoadOptions::guards`](crate::LoadOptions::guards).
    pub fn new(pipeline: &Pipeline) -> Self {
        Self::from_file(pipeline).expect("loading checked them")
    }

    /// The defaults alone.
    pub(crate) fn plain(pipeline: &Pipeline) -> Self {
        Self { pipeline: pipeline.clone(), settings: Settings::new(pipeline) }
    }

    /// What to do when an input holds NaN or infinity. [`Action::Off`] suits a range sensor.
    pub fn non_finite_input(&mut self, input: usize, action: Action) -> Result<&mut Self> {
        self.change_input(input, |guards, _| {
            guards.non_finite = action;
            Ok(())
        })
    }

    /// Keeps an input between `lowest` and `highest`. An infinity leaves that side open.
    pub fn input_limits(
        &mut self,
        input: usize,
        lowest: Values<'_>,
        highest: Values<'_>,
        action: Action,
    ) -> Result<&mut Self> {
        self.change_input(input, |guards, port| {
            guards.limits = Guard::unless_off(values::repeating_limits(port, lowest, highest)?, action);
            Ok(())
        })
    }

    /// Keeps the length of an input's quaternion, or of its direction of gravity, within `tolerance` of 1.
    /// [`Action::Clamp`] normalises it, and replaces one of no length with the last good one.
    pub fn unit_length(&mut self, input: usize, tolerance: f64, action: Action) -> Result<&mut Self> {
        self.change_input(input, |guards, port| {
            ensure!((0.0..1.0).contains(&tolerance), InvalidArgument, "the tolerance is {tolerance}, not 0 to under 1");
            if action != Action::Off && guards.rotation.is_none() {
                // The length is the same in either order.
                guards.rotation = Some(Rotation::find(port, Some("xyzw"))?);
            }
            guards.unit_length = Guard::unless_off(Real(tolerance), action);
            Ok(())
        })
    }

    /// Limits the angle between the body's z axis and the vertical. The input is the body's rotation as a quaternion,
    /// or the direction of gravity in its frame, which is (0, 0, -1) upright. A quaternion whose components have no
    /// names needs their `order`: `"wxyz"` or `"xyzw"`. [`Action::Clamp`] goes on with the last good rotation.
    pub fn max_tilt(&mut self, input: usize, radians: f64, order: Option<&str>, action: Action) -> Result<&mut Self> {
        self.change_input(input, |guards, port| {
            let is_angle = (0.0..=std::f64::consts::PI).contains(&radians);
            ensure!(is_angle, InvalidArgument, "the tilt is {radians}, not 0 to pi; give it in radians");
            if action != Action::Off {
                guards.rotation = Some(Rotation::find(port, order)?);
            }
            guards.tilt = Guard::unless_off(Real(radians.cos()), action);
            Ok(())
        })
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
            guards.limits = Guard::unless_off(values::limits(port, lowest, highest)?, action);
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

    /// Blends an output in linearly at every return to `Ok`. A start, clear or reset blends from `pose`; a resume, a
    /// swap and the end of staleness, like a blend with no pose, from the values that last left. A pose that is given
    /// while the outputs are not `Ok` says where the robot is: the next blend and the rate both start from it.
    /// A duration of zero turns the blend off.
    pub fn blend(&mut self, output: usize, duration: Duration, pose: Option<Values<'_>>) -> Result<&mut Self> {
        static POSES: AtomicU64 = AtomicU64::new(1);
        self.change_output(output, |guards, port| {
            let pose = pose.map(|pose| pose.spread_finite(port)).transpose()?;
            let (duration_ns, pose_id) = (nanoseconds(duration), POSES.fetch_add(1, Ordering::Relaxed));
            guards.blend = (duration_ns > 0).then_some(Blend { duration_ns, pose, pose_id, measured: None });
            Ok(())
        })
    }

    /// [`Guards::blend`], whose pose is what an input holds at the blend's first tick, such as the joints' positions.
    /// Elements are matched by name. It also serves after staleness in which the safe values left.
    pub fn blend_from_input(&mut self, output: usize, duration: Duration, input: usize) -> Result<&mut Self> {
        let source = Side::Input.find(&self.pipeline, input)?.clone();
        self.change_output(output, |guards, port| {
            let measured = Some(Measured { input, elements: values::matching_elements(port, &source)? });
            let duration_ns = nanoseconds(duration);
            guards.blend = (duration_ns > 0).then_some(Blend { duration_ns, pose: None, pose_id: 0, measured });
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
    /// It is also the most that a step with an elapsed time stands for. A loop that has a period uses that instead.
    pub fn period(&mut self, period: Duration) -> Result<&mut Self> {
        ensure!(!period.is_zero(), InvalidArgument, "the period must be longer than zero");
        self.settings.period_ns = Some(nanoseconds(period));
        Ok(self)
    }

    /// How old an input may be at a tick, counted from its last new value that the other guards accepted.
    /// [`Action::Clamp`] counts it, and goes on with the old value.
    pub fn max_input_age(&mut self, input: usize, age: Duration, action: Action) -> Result<&mut Self> {
        self.change_input(input, |guards, _| {
            (guards.max_age_ns, guards.is_age_given) = (Guard::unless_off(nanoseconds(age), action), true);
            Ok(())
        })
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

    fn change_input(
        &mut self,
        input: usize,
        change: impl FnOnce(&mut InputGuards, &Port) -> Result<()>,
    ) -> Result<&mut Self> {
        let (port, _mode) = (Side::Input.find(&self.pipeline, input)?, StandardMode::enter());
        change(&mut self.settings.inputs[input], port).at(format_args!("input '{}'", port.name))?;
        Ok(self)
    }

    fn change_output(
        &mut self,
        output: usize,
        change: impl FnOnce(&mut OutputGuards, &Port) -> Result<()>,
    ) -> Result<&mut Self> {
        let (port, _mode) = (Side::Output.find(&self.pipeline, output)?, StandardMode::enter());
        change(&mut self.settings.outputs[output], port).at(format_args!("output '{}'", port.name))?;
        Ok(self)
    }

    /// Prepares the settings for an instance that is stepped.
    pub(crate) fn activate(&self, pipeline: &Pipeline) -> Result<Arc<ActiveGuards>> {
        let active = self.activate_for_loop(pipeline, None)?;
        ensure!(
            self.settings.period_ns.is_some() || !active.needs_past,
            InvalidArgument,
            "rate limits and blends need a period, and the pipeline gives no frequency; set the guards' period"
        );
        Ok(active)
    }

    /// Prepares the settings for a loop. Its period also serves if the instance is later stepped.
    pub(crate) fn activate_for_loop(&self, pipeline: &Pipeline, period_ns: Option<i64>) -> Result<Arc<ActiveGuards>> {
        ensure_same_ports(pipeline, &self.pipeline).at("the guards were made for a pipeline with other ports")?;
        let settings = Settings { period_ns: self.settings.period_ns.or(period_ns), ..self.settings.clone() };
        Ok(ActiveGuards::new(settings, pipeline))
    }
}

impl fmt::Debug for Guards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guards").field("settings", &self.settings).finish_non_exhaustive()
    }
}
