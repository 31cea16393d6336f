//! Who drives a loop, and when that ends. Start, run, advance, stop and free all go through one word.
//!
//! ```text
//! idle ── claim ─▶ claimed ── attach ─▶ driven ── end ─▶ idle
//! ```
//!
//! A stop marks the word in any state. Callbacks run only in a run that was attached before that.

use super::wakeup::Wakeup;
use crate::sync::{AtomicU64, Ordering, thread_id};

const CLAIMED: u64 = 1;
const DRIVEN: u64 = 2;
const STOP: u64 = 4;
/// The rest of the word counts the runs that have ended.
const RUN: u64 = 8;

#[derive(Default)]
pub struct Lifecycle {
    word: AtomicU64,
    /// The thread that drives, while the word says that one does.
    driver: AtomicU64,
    ended: Wakeup,
}

/// What a new run does about a stop that came while there was none.
#[derive(Clone, Copy, PartialEq)]
pub enum EarlierStop {
    Forget,
    Obey,
}

impl Lifecycle {
    /// Takes the right to drive, and returns whether a stop had come first. `None` if another run has that right.
    /// One that has been told to stop is waited for, unless stops are to be obeyed: its end would use up a later one.
    pub fn claim(&self, earlier: EarlierStop) -> Option<bool> {
        let obeys = earlier == EarlierStop::Obey;
        let kept = if obeys { !0 } else { !STOP };
        loop {
            let claim = |word| (word & CLAIMED == 0).then_some(word & kept | CLAIMED);
            match self.word.fetch_update(Ordering::AcqRel, Ordering::Acquire, claim) {
                Ok(word) => return Some(word & STOP != 0),
                Err(word) if obeys || word & STOP == 0 || self.is_driver(word) => return None,
                Err(word) => self.wait_for_end(word),
            }
        }
    }

    /// Makes this thread the driver. Returns false if a stop came first, and then no callback may run.
    pub fn attach(&self) -> bool {
        self.driver.store(thread_id(), Ordering::Relaxed);
        self.word.fetch_or(DRIVEN, Ordering::AcqRel) & STOP == 0
    }

    /// Gives up the claim, and uses up any stop.
    pub fn end(&self) {
        let _ = self.word.fetch_update(Ordering::AcqRel, Ordering::Acquire, |word| Some((word / RUN + 1) * RUN));
        self.ended.wake();
    }

    pub fn is_stopping(&self) -> bool {
        self.word.load(Ordering::Acquire) & STOP != 0
    }

    pub fn is_idle(&self) -> bool {
        self.word.load(Ordering::Acquire) & CLAIMED == 0
    }

    pub fn is_driven_by_this_thread(&self) -> bool {
        self.is_driver(self.word.load(Ordering::Acquire))
    }

    /// Tells the run to end, and does not wait.
    pub fn ask_to_stop(&self) -> u64 {
        self.word.fetch_or(STOP, Ordering::AcqRel)
    }

    /// Tells the run to end, and waits until no callback of it can run, unless this thread is its driver.
    pub fn stop(&self, driver: &Wakeup) {
        let word = self.ask_to_stop();
        driver.wake();
        if word & DRIVEN != 0 && !self.is_driver(word) {
            self.wait_for_end(word);
        }
    }

    fn is_driver(&self, word: u64) -> bool {
        word & DRIVEN != 0 && self.driver.load(Ordering::Relaxed) == thread_id()
    }

    fn wait_for_end(&self, word: u64) {
        loop {
            let count = self.ended.count();
            if self.word.load(Ordering::Acquire) / RUN != word / RUN {
                return;
            }
            self.ended.sleep(count, None);
        }
    }
}
