//! The loop's time, and sleeping on it.

use std::sync::atomic::{AtomicI64, AtomicU32, Ordering};

use crate::telemetry::monotonic_ns;

/// What a loop's times are measured on.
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

/// Lets the loop's thread sleep until an absolute time, and another thread wake it sooner.
#[derive(Default)]
pub(super) struct Bell(AtomicU32);

impl Bell {
    /// Read this before looking for a reason to stay awake, and pass it to [`Bell::sleep`]: no ring is then lost.
    pub fn rings(&self) -> u32 {
        // Acquire: the reason for each ring counted here is visible.
        self.0.load(Ordering::Acquire)
    }

    /// Sleeps until a time on CLOCK_MONOTONIC, a ring or a signal, whichever is first.
    pub fn sleep(&self, rings: u32, until_ns: Option<i64>) {
        let until = until_ns.map(|time| libc::timespec { tv_sec: time / 1_000_000_000, tv_nsec: time % 1_000_000_000 });
        let until = until.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        let operation = libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word and the time outlive the call.
        unsafe {
            libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, rings, until, 0, libc::FUTEX_BITSET_MATCH_ANY)
        };
    }

    pub fn ring(&self) {
        self.0.fetch_add(1, Ordering::Release);
        // SAFETY: the word outlives the call.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1) };
    }
}
