//! A slow loop whose outputs are a fast one's inputs.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::requests::Handover;
use super::setup::busy;
use super::ticker::Ticker;
use super::{Clock, Loop, LoopOptions, Writer, lock};
use crate::error::{Context, Result, Status, ensure, error};
use crate::instance::{Instance, Side};
use crate::pipeline::{MOST_FEEDS, Pipeline};

/// The slow loop's end.
pub(super) struct Outlet {
    writer: Writer,
    /// Each output, with the input that it becomes.
    links: Vec<(usize, usize)>,
}

impl Ticker {
    /// Hands on the outputs that have just been released.
    pub fn send_to_fed_loop(&mut self, latch_time: i64) {
        let Some(Outlet { writer, links }) = self.outlet.as_deref_mut() else { return };
        for &(output, input) in &*links {
            writer.write_bytes(input, &self.instance.packed_outputs()[self.packing.range(output)]);
        }
        let committed = writer.commit(Some(self.ages.oldest().unwrap_or(latch_time)));
        debug_assert!(committed.is_ok(), "every input was written");
    }
}

impl Loop {
    /// The loops of the feeds that a robot's file has.
    pub(crate) fn create_feeds(pipeline: &Pipeline, options: &LoopOptions) -> Result<Vec<Loop>> {
        let create = |feed: &crate::pipeline::Feed| {
            let [period, latency] = [feed.period_ns, feed.latency_ns].map(|time| Duration::from_nanos(time as u64));
            // Warming a slow pipeline would only take time from the fast one.
            let mut own = LoopOptions::new().period(period).latency(latency).lead(Duration::ZERO).clock(options.clock);
            own.real_time = feed.real_time.clone();
            own.real_time.is_required = options.real_time.is_required;
            Instance::new(&feed.part.pipeline).and_then(|instance| Self::new(instance, &own)).at(&feed.part.place)
        };
        pipeline.robot().iter().flat_map(|robot| &robot.feeds).map(create).collect()
    }

    /// Has each good tick of a slow loop give some of this one's inputs. `links` are pairs of its output and this
    /// one's input; with none, every output goes to the input of its short name, if there is one.
    ///
    /// The values count as being as old as the oldest measurement behind them, so
    /// [a maximum age](crate::Guards::max_input_age) finds a dead sensor. From now on this loop starts, stops, advances,
    /// clears, resets and collects the slow one along with itself. Neither may be running.
    pub fn add_feed(&self, slow: impl Into<Arc<Loop>>, links: &[(usize, usize)]) -> Result<()> {
        let slow = slow.into();
        let (ours, theirs) = (self.pipeline(), slow.pipeline());
        let namesake = |output: usize| Some((output, ours.find_input(&theirs.outputs()[output].short_name).ok()?));
        let links =
            if links.is_empty() { (0..theirs.outputs().len()).filter_map(namesake).collect() } else { links.to_vec() };
        ensure!(!links.is_empty(), NotFound, "no output of the feed has the name of an input; list the links");
        for &(output, input) in &links {
            Side::Output.find(theirs, output)?.ensure_fits(Side::Input.find(ours, input)?)?;
        }
        let is_flat = !std::ptr::eq(self, &*slow) && slow.feeds().next().is_none() && !self.is_feed();
        ensure!(is_flat && !slow.is_feed(), InvalidArgument, "a feed serves one loop, and has no feeds of its own");
        let clock = self.shared.time.clock;
        ensure!(
            slow.shared.time.clock == clock && (clock != Clock::Manual || slow.now() <= self.now()),
            InvalidArgument,
            "a feed must be on the same clock as its loop, and not ahead of it"
        );
        let are_idle = self.shared.lifecycle.is_idle() && slow.shared.lifecycle.is_idle();
        ensure!(are_idle, Busy, "a feed is added before either loop starts; stop them first");
        ensure!(self.feeds().count() < MOST_FEEDS, LimitExceeded, "a loop has at most {MOST_FEEDS} feeds");

        let writer = self.writer(&Vec::from_iter(links.iter().map(|link| link.1)))?;
        // Until the first result, it is the feed's own inputs that `check_inputs` should name.
        let inputs = Vec::from_iter(links.iter().map(|link| link.1));
        slow.post(&mut lock(&slow.setup), Handover::Outlet(Some(Outlet { writer, links }.into()))).map_err(busy)?;
        inputs.into_iter().for_each(|input| self.shared.has_value[input].store(true, Ordering::Relaxed));
        slow.shared.is_feed.store(true, Ordering::Relaxed);
        slow.serve_if_idle();
        slow.catch_up_to(self.now(), false);
        let is_kept = self.feeds.iter().any(|place| place.set(Arc::clone(&slow)).is_ok());
        is_kept.then_some(()).ok_or_else(|| error!(LimitExceeded, "a loop has at most {MOST_FEEDS} feeds"))
    }

    /// The slow loops that feed it: first those of a robot's file, in its order. Give their inputs writers. Real-time.
    pub fn feeds(&self) -> impl Iterator<Item = &Arc<Loop>> {
        self.feeds.iter().map_while(|place| place.get())
    }

    pub(super) fn is_feed(&self) -> bool {
        self.shared.is_feed.load(Ordering::Relaxed)
    }

    /// One that is running already is left so.
    pub(super) fn start_feeds(&self) -> Result<()> {
        let start = |feed: &Arc<Loop>| {
            feed.start().or_else(|error| if error.status() == Status::Busy { Ok(()) } else { Err(error) })
        };
        self.feeds().try_for_each(start).at("a feed").inspect_err(|_| self.stop_feeds())
    }

    pub(super) fn stop_feeds(&self) {
        self.feeds().for_each(|feed| feed.stop());
    }

    /// On the caller's clock, runs all that falls due before a time; and with `is_inclusive`, at it.
    pub(super) fn catch_up_to(&self, time: i64, is_inclusive: bool) {
        let Ok(behind) = u64::try_from(time - self.now()) else { return };
        if self.shared.time.clock == Clock::Manual {
            // It fails only if the caller is advancing the feed itself.
            let steps = [(behind > 0).then_some(behind), is_inclusive.then_some(0)];
            let _ = steps.into_iter().flatten().try_for_each(|step| self.advance(Duration::from_nanos(step)));
        }
    }
}
