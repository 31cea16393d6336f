//! What the loop's thread, its handle, its readers and its writers all see.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use crossbeam::utils::CachePadded;

use super::clock::{Clock, Time};
use super::frame::Notice;
use super::lifecycle::Lifecycle;
use super::options::Schedule;
use super::requests::{Moment, QUEUE_LENGTH};
use super::statistics::Counters;
use super::trips::Trips;
use super::waiting::Quiet;
use super::wakeup::Wakeup;
use crate::instance::Instance;
use crate::pipeline::Pipeline;

pub(super) const NOT_TRIGGERED: i64 = i64::MIN;

/// What different threads write lies on different cache lines.
pub(super) struct Shared {
    /// The first instance's. Every later one has the same ports.
    pub pipeline: Pipeline,
    pub schedule: Schedule,
    pub time: Time,
    pub lifecycle: Lifecycle,
    pub injected_ns: AtomicI64,
    /// Whether it feeds another loop.
    pub is_feed: AtomicBool,
    /// Whether each input has ever been given a value.
    pub has_value: Box<[AtomicBool]>,
    /// That of the last sample, which says which row its consumer is on.
    pub sampling_offset_ns: AtomicI64,
    pub trips: CachePadded<Trips<QUEUE_LENGTH>>,
    faults: AtomicU64,
    notice: CachePadded<AtomicU64>,
    pub counters: CachePadded<Counters>,
    pub wakeup: CachePadded<Wakeup>,
    pub quiet: CachePadded<Quiet>,
    /// When the trigger that waits was given.
    pub trigger_time: CachePadded<AtomicI64>,
    /// The triggers that found another waiting.
    pub merged_triggers: AtomicU64,
}

impl Shared {
    pub fn new(instance: &Instance, schedule: Schedule, clock: Clock) -> Self {
        let has_value = |input| AtomicBool::new(instance.is_bound(input) || instance.is_written(input));
        Self {
            pipeline: instance.pipeline().clone(),
            schedule,
            time: Time::new(clock),
            lifecycle: Lifecycle::default(),
            injected_ns: AtomicI64::new(0),
            is_feed: AtomicBool::new(false),
            has_value: (0..instance.pipeline().inputs().len()).map(has_value).collect(),
            sampling_offset_ns: AtomicI64::new(0),
            trips: Trips::new().into(),
            faults: AtomicU64::new(0),
            notice: Default::default(),
            counters: Default::default(),
            wakeup: Default::default(),
            quiet: Default::default(),
            trigger_time: AtomicI64::new(NOT_TRIGGERED).into(),
            merged_triggers: AtomicU64::new(0),
        }
    }

    pub fn moment(&self) -> Moment {
        Moment { time: self.time.now(), trips: self.trips.count(), faults: self.faults.load(Ordering::Acquire) }
    }

    /// Call it before a fault is released, so that whoever has seen the fault has seen the count.
    pub fn count_fault(&self) {
        self.faults.fetch_add(1, Ordering::Release);
    }

    pub fn tell(&self, notice: Notice) {
        self.notice.fetch_max(notice.0, Ordering::Release);
    }

    /// The latest that any consumer has told.
    pub fn notice(&self) -> Notice {
        Notice(self.notice.load(Ordering::Acquire))
    }
}
