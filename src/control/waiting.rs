//! Waits for something that the loop will do.
//!
//! Waking a waiter would take a system call on the loop's thread. So the loop says until when it sleeps, and a waiter
//! sleeps as long and then polls.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use super::Shared;
use crate::instance::nanoseconds;
use crate::telemetry::monotonic_ns;

const POLL_NS: i64 = 50_000;

/// Until when nothing will be released, unless the loop is woken.
#[derive(Default)]
pub(super) struct Quiet {
    until_ns: AtomicI64,
    /// One more than the count of wakes that this holds for.
    wakes: AtomicU64,
}

impl Shared {
    /// Puts the loop's thread to sleep until `wake_ns`, with nothing to release before `due_ns`.
    pub(super) fn sleep(&self, wakes: u32, wake_ns: Option<i64>, due_ns: Option<i64>) {
        // Release, both: a waiter that sees this also sees all that the loop has done so far.
        self.quiet.until_ns.store(due_ns.unwrap_or(i64::MAX), Ordering::Release);
        self.quiet.wakes.store(u64::from(wakes) + 1, Ordering::Release);
        self.wakeup.sleep(wakes, wake_ns);
    }

    /// Calls `look` until it finds something, or the time is up. Its error is the latest time to look again.
    pub(super) fn wait<T>(&self, timeout: Duration, mut look: impl FnMut() -> Result<T, i64>) -> Option<T> {
        let deadline = monotonic_ns() + nanoseconds(timeout);
        loop {
            let wakes = self.wakeup.count();
            let is_quiet = self.quiet.wakes.load(Ordering::Acquire) == u64::from(wakes) + 1;
            let quiet_until = if is_quiet { self.quiet.until_ns.load(Ordering::Acquire) } else { 0 };
            let latest = match look() {
                Ok(found) => return Some(found),
                Err(latest) => latest,
            };
            let now = monotonic_ns();
            if now >= deadline {
                return None;
            }
            self.wakeup.sleep(wakes, Some(quiet_until.min(latest).max(now + POLL_NS).min(deadline)));
        }
    }
}
