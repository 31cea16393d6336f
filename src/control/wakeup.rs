//! Lets threads sleep until an absolute time, and any thread or signal handler wake them sooner.

use crate::sync::{AtomicU32, Ordering, futex_wait, futex_wake};

#[derive(Default)]
pub struct Wakeup {
    count: AtomicU32,
    sleepers: AtomicU32,
}

impl Wakeup {
    /// Read this before looking for a reason to stay awake, and pass it to [`Wakeup::sleep`]: no wake is then lost.
    pub fn count(&self) -> u32 {
        // Acquire: the reason for each wake counted here is visible.
        self.count.load(Ordering::Acquire)
    }

    /// It may return early.
    pub fn sleep(&self, count: u32, until_ns: Option<i64>) {
        self.sleepers.fetch_add(1, Ordering::AcqRel);
        futex_wait(&self.count, count, until_ns);
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
    }

    /// It makes a system call only if a thread sleeps.
    pub fn wake(&self) {
        self.count.fetch_add(1, Ordering::Release);
        // An exchange, not a load: either it sees a sleeper, or that sleeper's own exchange sees the new count.
        if self.sleepers.fetch_add(0, Ordering::AcqRel) > 0 {
            futex_wake(&self.count);
        }
    }
}
