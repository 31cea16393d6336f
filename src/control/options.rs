//! A loop's options, and the schedule that they come to.

use std::time::Duration;

use super::clock::Clock;
use crate::error::{Result, ensure, error};
use crate::instance::nanoseconds;
use crate::pipeline::Pipeline;
use crate::scheduling::RealTimeOptions;

const DEFAULT_LEAD_NS: i64 = 2_000_000;
const PERIODS_NS: std::ops::RangeInclusive<i64> = 1_000..=86_400_000_000_000;

/// How a [`Loop`](super::Loop) keeps time.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// let options = LoopOptions::new().period(Duration::from_millis(20)).latency(Duration::from_millis(5));
/// let control = Loop::new(robot, &options.clock(Clock::Manual))?;
/// let mut reader = control.reader()?;
/// control.advance(Duration::from_millis(20))?;
/// let reading = reader.read();
/// assert_eq!(reading.release_time - reading.latch_time, 5_000_000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct LoopOptions {
    period: Option<Duration>,
    latency: Duration,
    lead: Option<Duration>,
    epoch_ns: Option<i64>,
    is_triggered: bool,
    pub(super) clock: Clock,
    pub(super) real_time: RealTimeOptions,
}

/// The options, resolved. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    /// Only a triggered loop may have none.
    pub(super) period: Option<i64>,
    pub(super) latency: i64,
    pub(super) lead: i64,
    pub(super) epoch: Option<i64>,
    pub(super) is_triggered: bool,
}

impl LoopOptions {
    /// The pipeline's own period, outputs as soon as they are ready, and no real-time settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time from one latch to the next, in place of the pipeline's frequency.
    pub fn period(self, period: Duration) -> Self {
        Self { period: Some(period), ..self }
    }

    /// The time from the latch to the release of the outputs: at most the period. Zero means as soon as they are ready.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// How long before each latch the loop wakes to warm the caches, busy all the while. The default is 2 ms, or a
    /// tenth of the period if that is less.
    pub fn lead(self, lead: Duration) -> Self {
        Self { lead: Some(lead), ..self }
    }

    /// Latches at this time on the loop's clock plus whole periods, and never before it.
    pub fn epoch(self, time_ns: i64) -> Self {
        Self { epoch_ns: Some(time_ns), ..self }
    }

    /// Ticks on each [`Loop::trigger`](super::Loop::trigger), and not by the clock.
    pub fn triggered(self, is_triggered: bool) -> Self {
        Self { is_triggered, ..self }
    }

    /// The clock that all times are on.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Runs under SCHED_FIFO at this priority, from 1 to 99.
    pub fn priority(mut self, priority: i32) -> Self {
        self.real_time.priority = Some(priority);
        self
    }

    /// Keeps the loop's thread on these CPUs.
    pub fn cpus(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.real_time.cpus = cpus.into_iter().collect();
        self
    }

    /// Locks the whole process's memory, present and future, into RAM. It stays locked after the loop.
    pub fn lock_memory(mut self, locks: bool) -> Self {
        self.real_time.locks_memory = locks;
        self
    }

    /// Makes it an error, and not a warning, if the priority, the CPUs or locked memory are refused.
    pub fn require_real_time(mut self, is_required: bool) -> Self {
        self.real_time.is_required = is_required;
        self
    }

    pub(super) fn schedule(&self, pipeline: &Pipeline) -> Result<Schedule> {
        self.real_time.check()?;
        let period = self.period.map(nanoseconds).or(pipeline.period_ns());
        let (latency, lead) = (nanoseconds(self.latency), self.lead.map(nanoseconds));
        let show = |nanoseconds: i64| Duration::from_nanos(nanoseconds as u64);
        if let Some(period) = period {
            ensure!(
                PERIODS_NS.contains(&period),
                InvalidArgument,
                "the period, {:?}, is not 1 µs to a day",
                show(period)
            );
            for (name, time) in [("latency", latency), ("lead", lead.unwrap_or(0))] {
                let (time_shown, period_shown) = (show(time), show(period));
                ensure!(
                    time <= period,
                    InvalidArgument,
                    "the {name}, {time_shown:?}, is longer than the period, {period_shown:?}"
                );
            }
        } else if !self.is_triggered {
            return Err(error!(InvalidArgument, "the pipeline gives no frequency; set the loop's period"));
        }
        if let Some(epoch) = self.epoch_ns {
            ensure!(!self.is_triggered, InvalidArgument, "a triggered loop has no use for an epoch");
            ensure!(
                epoch.unsigned_abs() < 1 << 60,
                InvalidArgument,
                "the epoch, {epoch} ns, is no time on the loop's clock"
            );
        }
        let lead = lead.unwrap_or(period.map_or(DEFAULT_LEAD_NS, |period| DEFAULT_LEAD_NS.min(period / 10)));
        Ok(Schedule { period, latency, lead, epoch: self.epoch_ns, is_triggered: self.is_triggered })
    }
}

impl Schedule {
    /// The period, if the clock starts the ticks.
    pub(super) fn beat(&self) -> Option<i64> {
        self.period.filter(|_| !self.is_triggered)
    }

    /// How old the outputs may be, unless the guards say.
    pub(super) fn usual_max_age(&self) -> Option<i64> {
        self.period.map(|period| self.latency + 3 * period)
    }

    /// How long after its latch a tick must be done.
    pub(super) fn deadline(&self) -> Option<i64> {
        if self.latency > 0 { Some(self.latency) } else { self.period }
    }
}
