//! What a loop measures about itself.

use std::time::Duration;

use crate::telemetry::{Counter, Distribution, Histogram, RecordingStatistics};

/// A loop's figures since it was created.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// # let control = Loop::new(robot, &LoopOptions::new().period(Duration::from_millis(10)).clock(Clock::Manual))?;
/// control.inject_compute(Duration::from_millis(15))?; // The period is 10 ms.
/// control.advance(Duration::from_millis(40))?;
/// let statistics = control.statistics();
/// assert_eq!((statistics.ticks, statistics.missed_deadlines), (2, 2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Statistics {
    /// The ticks that were attempted.
    pub ticks: u64,
    /// Those of them that committed nothing.
    pub failed_ticks: u64,
    /// Those that ended after their release time or, with no latency, after their period.
    pub missed_deadlines: u64,
    /// The periods, or triggers, that got no tick because of an overrun.
    pub skipped_periods: u64,
    /// How often an input was older than its maximum age at a latch.
    pub stale_inputs: u64,
    /// How many values the guards have clamped.
    pub clamps: u64,
    /// The time spent busy before latches and releases: warming, and waiting for the exact moment.
    pub warming: Duration,
    /// From when the thread should have woken for a tick to when it did.
    pub wake_delay: Distribution,
    /// From the latch to the commit.
    pub compute: Distribution,
    /// From when the outputs should have left to when they did.
    pub release_error: Distribution,
    /// The recorder's counts, as of the last tick that was recorded.
    pub recording: RecordingStatistics,
}

/// The live figures. Only the thread that ticks writes them.
#[derive(Default)]
pub(super) struct Counters {
    pub ticks: Counter,
    pub failed_ticks: Counter,
    pub missed_deadlines: Counter,
    pub skipped_periods: Counter,
    pub stale_inputs: Counter,
    pub clamps: Counter,
    pub warming_ns: Counter,
    pub wake_delay: Histogram,
    pub compute: Histogram,
    pub release_error: Histogram,
    written_records: Counter,
    dropped_records: Counter,
    recording_failed: Counter,
}

impl Counters {
    pub fn set_recording(&self, recording: RecordingStatistics) {
        self.written_records.set(recording.written);
        self.dropped_records.set(recording.dropped);
        self.recording_failed.set(recording.has_failed.into());
    }

    pub fn read(&self) -> Statistics {
        Statistics {
            ticks: self.ticks.get(),
            failed_ticks: self.failed_ticks.get(),
            missed_deadlines: self.missed_deadlines.get(),
            skipped_periods: self.skipped_periods.get(),
            stale_inputs: self.stale_inputs.get(),
            clamps: self.clamps.get(),
            warming: Duration::from_nanos(self.warming_ns.get()),
            wake_delay: self.wake_delay.distribution(),
            compute: self.compute.distribution(),
            release_error: self.release_error.distribution(),
            recording: RecordingStatistics {
                written: self.written_records.get(),
                dropped: self.dropped_records.get(),
                has_failed: self.recording_failed.get() != 0,
            },
        }
    }
}
