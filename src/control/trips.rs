//! A loop's emergency stop. Trips are counted and not queued, so that none can be refused.
//!
//! Whoever finds more trips here than the loop has served treats the outputs as faulted.

use super::queue::Answer;
use crate::sync::{AtomicI64, AtomicU64, Ordering};

/// It keeps the answers to the last `N`.
pub struct Trips<const N: usize> {
    count: AtomicU64,
    /// When the first trip since the last good release came, which is where a chunk stops.
    time: AtomicI64,
    served: AtomicU64,
    answers: [AtomicU64; N],
}

impl<const N: usize> Trips<N> {
    pub fn new() -> Self {
        let (zero, time) = (|| AtomicU64::new(0), AtomicI64::new(i64::MAX));
        Self { count: zero(), time, served: zero(), answers: std::array::from_fn(|_| zero()) }
    }

    /// Returns the trip's number, from 1. It never waits, and is safe in a signal handler.
    pub fn trip(&self, now: i64) -> u64 {
        let number = self.count.fetch_add(1, Ordering::AcqRel) + 1;
        self.time.fetch_min(now, Ordering::AcqRel);
        number
    }

    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }

    /// The far future if there has been no trip, or if one is still under way.
    pub fn time(&self) -> i64 {
        self.time.load(Ordering::Acquire)
    }

    /// Whether good outputs may leave, given how many trips have been served. If so, the last trip's time is forgotten.
    pub fn allow_release(&self, served: u64) -> bool {
        if self.count() == served && self.time() != i64::MAX {
            // Acquire: if this erases a new trip's time, the count below has that trip.
            self.time.swap(i64::MAX, Ordering::AcqRel);
        }
        self.count() == served
    }

    /// Answers all trips up to `number`. Only the loop calls it.
    pub fn serve(&self, number: u64, answer: u64) {
        let first = self.served.load(Ordering::Relaxed).max(number.saturating_sub(N as u64)) + 1;
        // Release, both: they pair with the loads in `answer`.
        (first..=number).for_each(|each| self.answers[each as usize % N].store(answer, Ordering::Release));
        self.served.store(number, Ordering::Release);
    }

    pub fn answer(&self, number: u64) -> Answer {
        let is_served = number <= self.served.load(Ordering::Acquire);
        let answer = self.answers[number as usize % N].load(Ordering::Acquire);
        match self.count().checked_sub(number).filter(|_| number > 0) {
            None => Answer::Unknown,
            Some(_) if !is_served => Answer::Pending,
            Some(later) if later >= N as u64 => Answer::Expired,
            Some(_) => Answer::Given(answer),
        }
    }
}
