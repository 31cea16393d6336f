//! How outputs leave a loop, and how the loop learns what other threads have seen of them.

use super::callbacks::Outputs;
use super::frame::{ChunkTimes, Notice};
use super::requests::Moment;
use super::ticker::{Phase, Tick, Ticker};
use crate::error::Status;
use crate::instance::{Action, Cause, Event, Guard};
use crate::telemetry::record::{Kind, Overruns};

impl Ticker {
    pub fn has_new_trip(&self) -> bool {
        self.shared.trips.count() > self.frame.header.trips_served
    }

    fn max_output_age(&self) -> Option<Guard<i64>> {
        let usual = self.shared.schedule.usual_max_age().map(|bound| Guard { bound, action: Action::Skip });
        self.instance.guards().settings.max_output_age_ns.or(usual).filter(|guard| guard.action != Action::Off)
    }

    /// Whether a reader could find the outputs stale by then, where that must latch.
    pub fn latches_stale_by(&self, time: i64) -> bool {
        let interlock = self.instance.interlock();
        let latching = self.max_output_age().filter(|guard| guard.action == Action::Latch);
        latching.zip(self.fresh_since).is_some_and(|(guard, since)| time - since > guard.bound)
            && !interlock.is_paused
            && interlock.fault.is_none()
    }

    /// Takes in what has happened outside the loop up to a moment: notices, the passing of time, and trips.
    /// Call it only between ticks.
    pub fn catch_up(&mut self, moment: Moment) {
        self.instance.set_time(Some(self.shared.time.now()));
        self.listen();
        let is_stale = self.latches_stale_by(moment.time);
        if is_stale {
            self.instance.raise(Cause::StaleOutput);
        }
        let is_tripped = moment.trips > self.frame.header.trips_served;
        if is_tripped {
            self.instance.trip();
            self.frame.header.trips_served = moment.trips;
        }
        if is_stale || is_tripped {
            self.is_fault_known = true;
            self.announce();
            self.shared.trips.serve(self.frame.header.trips_served, self.answer(Ok(())));
            self.listen();
        }
    }

    /// Makes what a consumer has got what last left.
    fn listen(&mut self) {
        let (notice, before) = (self.shared.notice(), *self.instance.interlock());
        if notice <= self.frame.header.heard {
            return;
        }
        self.frame.header.heard = notice;
        let takes_safe_values = notice.took_safe_values();
        // Notice of a fault is no news, unless good outputs have left since.
        if !notice.is_of_fault() || (self.frame.header.chunk.stopped_at.is_none() && !self.has_new_trip()) {
            self.instance.intervene(Event::Stale { takes_safe_values }, Kind::Stale);
        }
        if takes_safe_values {
            self.instance.give_safe_values();
        }
        if *self.instance.interlock() != before {
            self.announce();
            // That may have delivered safe values to the bound tensors or the callback.
            self.listen();
        }
    }

    /// Ends a period: its tick's outputs leave, unless something has overtaken them since the commit.
    #[inline(never)]
    pub fn release(&mut self, tick: Option<(Tick, Result<(), Status>)>, due: i64) {
        self.phase = Phase::Idle;
        let Some((mut tick, result)) = tick else {
            self.publish();
            return;
        };
        let now = self.shared.time.now();
        let expired = self.max_output_age().filter(|guard| now - tick.latch_time > guard.bound);
        let is_good = result.is_ok() && expired.is_none() && !self.latches_stale_by(now) && self.may_release();
        tick.timing.release_error_ns = (now - due).max(0);
        if is_good {
            self.instance.release();
            self.note_good_tick(&tick, now);
            // A callback that panics must not cost the tick its record.
            self.send_to_readers(now);
            self.send_to_fed_loop(tick.latch_time);
            self.record_tick(&tick);
            self.deliver(now);
        } else {
            if result.is_ok() {
                self.instance.withhold();
            }
            self.record_tick(&tick);
            self.hold(result, expired, now);
        }

        let counters = &self.shared.counters;
        counters.compute.record(tick.timing.compute_ns);
        counters.release_error.record(tick.timing.release_error_ns);
        counters.clamps.add(self.instance.take_clamps());
        if let Some(recording) = self.instance.recording() {
            counters.set_recording(recording);
        }
        counters.ticks.add(1);
    }

    #[inline]
    pub fn record_tick(&mut self, tick: &Tick) {
        let totals = [self.shared.counters.missed_deadlines.get(), self.shared.counters.skipped_periods.get()];
        let earlier = std::mem::replace(&mut self.overruns, totals);
        let [missed_deadlines, skipped_periods] =
            [0, 1].map(|at| (totals[at] - earlier[at]).try_into().unwrap_or(u32::MAX));
        self.instance.record_tick(tick.latch_time, tick.timing, Overruns { missed_deadlines, skipped_periods });
    }

    /// Whether no trip has come, and no consumer has got anything that the tick's rates and blends did not run from.
    fn may_release(&mut self) -> bool {
        let (header, notice) = (&mut self.frame.header, self.shared.notice());
        let is_stopped = header.chunk.stopped_at.is_some();
        let knows_all = !self.instance.guards().needs_past || (is_stopped && !self.instance.lacks_safe_values());
        let is_news = notice > header.heard && (notice.took_safe_values() || !is_stopped);
        let may = (knows_all || !is_news) && self.shared.trips.allow_release(header.trips_served);
        if may {
            header.heard = if knows_all { Notice::last_of(header.number) } else { notice.max(header.heard) };
        }
        may
    }

    fn note_good_tick(&mut self, tick: &Tick, now: i64) {
        let (frame, chunk) = (&mut self.frame, ChunkTimes { latch_time: tick.latch_time, stopped_at: None });
        frame.previous.copy_from_slice(&frame.outputs[..frame.previous.len()]);
        let header = &mut frame.header;
        header.previous_chunk = (header.sequence > 0).then_some(header.chunk);
        (header.sequence, header.tick) = (header.sequence + 1, self.instance.ticks().wrapping_sub(1));
        (header.chunk, header.release_time) = (chunk, now);
        (self.chunk_start, self.fresh_since) = (tick.chunk_start, Some(tick.latch_time));
    }

    /// Releases what stands after a tick whose outputs do not leave. `expired` is the guard that they were too old for.
    #[cold]
    fn hold(&mut self, result: Result<(), Status>, expired: Option<Guard<i64>>, now: i64) {
        let expired = expired.filter(|_| result.is_ok());
        if self.latches_stale_by(now) || expired.is_some_and(|guard| guard.action == Action::Latch) {
            self.instance.raise(Cause::StaleOutput);
        } else if expired.is_some() || (result == Err(Status::Stale) && self.instance.fault().is_none()) {
            let takes_safe_values = expired.is_some_and(|guard| guard.action != Action::Clamp);
            self.instance.intervene(Event::Stale { takes_safe_values }, Kind::Stale);
        }
        // The release below stands for whatever this would deliver.
        let is_driven = std::mem::take(&mut self.is_driven);
        self.catch_up(self.shared.moment());
        self.is_driven = is_driven;
        self.publish();
    }

    /// Releases the outputs as they stand to the readers, the bound tensors and the callback.
    #[inline(never)]
    pub fn publish(&mut self) {
        let now = self.shared.time.now();
        self.send_to_readers(now);
        self.deliver(now);
    }

    /// [`Ticker::publish`] out of turn: the bound tensors and the callback get only another status.
    pub fn announce(&mut self) {
        let now = self.shared.time.now();
        self.send_to_readers(now);
        if self.delivered != self.instance.interlock().status() {
            self.deliver(now);
        }
    }

    fn send_to_readers(&mut self, now: i64) {
        self.refresh_frame(now);
        self.outboxes.iter_mut().flatten().for_each(|outbox| outbox.send(&self.frame));
        self.latest.send(|slot| slot.copy_from(&self.frame));
    }

    fn refresh_frame(&mut self, now: i64) {
        let (interlock, max_age) = (*self.instance.interlock(), self.max_output_age());
        if interlock.fault.is_some() && !self.is_fault_known {
            self.shared.count_fault();
        }
        self.is_fault_known = interlock.fault.is_some();

        let (frame, guards) = (&mut self.frame, self.instance.guards());
        let header = &mut frame.header;
        if interlock.is_halted() && header.chunk.stopped_at.is_none() {
            let first = now.min(self.shared.trips.time()).min(header.expires.unwrap_or(now));
            header.chunk.stopped_at = Some(first.max(header.release_time));
        }
        // A new, shorter age cannot have ended before it was set.
        let earliest = header.expires.map_or(now, |expiry| expiry.min(now));
        header.expires = max_age.zip(self.fresh_since).map(|(guard, since)| earliest.max(since + guard.bound));
        if interlock.is_paused && self.is_started && header.expires.is_some() {
            // Outputs that hold on purpose do not age as long as the loop lives, which only a periodic one shows.
            let (schedule, bound) = (self.shared.schedule, max_age.map_or(0, |guard| guard.bound));
            self.fresh_since = Some(now);
            header.expires = schedule.beat().and(schedule.usual_max_age()).map(|usual| now + usual.max(bound));
        }
        header.is_safe_when_stale = max_age.is_none_or(|guard| guard.action != Action::Clamp);
        (header.number, header.interlock, header.next_tick) = (header.number + 1, interlock, self.instance.ticks());

        frame.outputs.copy_from_slice(self.instance.packed_outputs());
        frame.safe_values.copy_from_slice(&guards.safe_values);
        frame.has_safe_values.copy_from_slice(&guards.has_safe_values);
        if self.instance.holds_safe_values() && !frame.previous.is_empty() {
            // Nothing fades into the safe values.
            for (range, _) in self.packing.ranges.iter().zip(&guards.has_safe_values).filter(|(_, has)| **has) {
                frame.previous[range.clone()].copy_from_slice(&guards.safe_values[range.clone()]);
            }
        }
    }

    fn deliver(&mut self, now: i64) {
        if !self.is_driven {
            return;
        }
        let Self { shared, frame, packing, instance, .. } = self;
        self.delivered = instance.interlock().status();
        let judgement = frame.judge(shared, now, Notice::default());
        instance
            .write_bound(|output| frame.output(&judgement, output, packing.range(output)), judgement.reading.status);
        let mut outputs =
            Outputs { pipeline: &shared.pipeline, packing, frame, judgement: &judgement, was_read: false };
        if judgement.reading.sequence > 0 || judgement.reading.fault.is_some() {
            self.callbacks.release(&mut outputs);
        }
        if let Some(notice) = judgement.notice.filter(|_| outputs.was_read || instance.has_bound_outputs()) {
            shared.tell(notice);
        }
    }
}
