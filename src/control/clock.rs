//! The loop's time.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::telemetry::monotonic_ns;

/// What a loop's times are measured on.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// let options = LoopOptions::new().period(Duration::from_millis(10)).clock(Clock::Manual);
/// let control = Loop::new(robot, &options)?;
/// control.advance(Duration::from_secs(1))?; // A simulated second, as fast as the machine allows.
/// assert_eq!((control.now(), control.statistics().ticks), (1_000_000_000, 100));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// CLOCK_MONOTONIC.
    #[default]
    Monotonic,
    /// A clock that starts at 0 and moves only in [`Loop::advance`](super::Loop::advance).
    Manual,
}

/// A clock and, if it is the caller's, its reading.
pub(super) struct Time {
    pub clock: Clock,
    manual_ns: AtomicI64,
}

impl Time {
    pub fn new(clock: Clock) -> Self {
        Self { clock, manual_ns: AtomicI64::new(0) }
    }

    #[inline]
    pub fn now(&self) -> i64 {
        match self.clock {
            Clock::Monotonic => monotonic_ns(),
            // Acquire: a reader that sees a time also sees what was released before it.
            Clock::Manual => self.manual_ns.load(Ordering::Acquire),
        }
    }

    /// Moves the caller's clock on. It never goes back.
    pub fn advance_to(&self, time_ns: i64) {
        self.manual_ns.fetch_max(time_ns, Ordering::Release);
    }
}
