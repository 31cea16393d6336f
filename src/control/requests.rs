//! What other threads ask of a loop, and how it is carried out between ticks.

use std::mem::swap;
use std::sync::{Arc, Mutex};

use super::feeds::Outlet;
use super::reader::Outbox;
use super::ticker::Ticker;
use super::warming::WarmingCost;
use super::writer::Inbox;
use crate::error::Status;
use crate::instance::{ActiveGuards, ActiveRecording, Event, Instance};
use crate::telemetry::record::Kind;

/// How many requests may wait, and how many keep their acknowledgements.
pub(super) const QUEUE_LENGTH: usize = 64;

/// Something that a loop does between two ticks.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// # let control = Loop::new(robot, &LoopOptions::new().period(Duration::from_millis(10)).clock(Clock::Manual))?;
/// let mut reader = control.reader()?;
/// control.request(Request::Trip)?;
/// assert_eq!(reader.read().status, Err(Status::Faulted));
///
/// control.request(Request::Clear)?;
/// control.advance(Duration::from_millis(10))?;
/// assert_eq!(reader.read().status, Ok(()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// Stops ticking. The outputs hold, with [`Status::Paused`].
    Pause,
    /// Ticks again, and blends in from what last left.
    Resume,
    /// As [`Instance::reset`], except that the outputs hold until the next good tick.
    Reset,
    /// As [`Instance::clear`]. Like a reset, it ends no fault that came after it was asked for.
    Clear,
    /// As [`Instance::trip`]. It is never refused, is safe in a signal handler, and holds for every read from then on.
    Trip,
}

/// Names a request, to ask whether it has been carried out.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// # let control = Loop::new(robot, &LoopOptions::new().period(Duration::from_millis(10)).clock(Clock::Manual))?;
/// control.advance(Duration::from_millis(20))?; // Ticks 0 and 1.
/// let ticket = control.request(Request::Reset)?;
/// assert_eq!(control.acknowledged(ticket), Err(Status::Timeout));
///
/// control.advance(Duration::from_millis(10))?;
/// assert_eq!(control.acknowledged(ticket), Ok(2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub(crate) u64);

/// What had happened when a request was made. Trips do not wait in the queue, and this puts them in order with it.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub time: i64,
    pub trips: u64,
    /// How many faults the guards had made known.
    pub faults: u64,
}

pub(super) type Sent = (Command, Moment);

pub(super) enum Command {
    Request(Request),
    Mode(usize),
    /// The requester keeps a second reference, so the loop's thread frees nothing. It also stays away until the loop
    /// has dropped this one, so the lock is never contended.
    Handover(Arc<Mutex<Handover>>),
}

/// Something that the loop exchanges with what it has.
pub(super) enum Handover {
    Guards(Arc<ActiveGuards>),
    /// An instance, the guards that it is to run with, and what warming it costs.
    Instance(Box<Instance>, Arc<ActiveGuards>, WarmingCost),
    Recording(Option<Box<ActiveRecording>>),
    Writer(Option<Inbox>),
    Outlet(Option<Box<Outlet>>),
    /// A place among the readers, its new holder, and empty places enough to include it.
    Reader(usize, Option<Outbox>, Vec<Option<Outbox>>),
}

/// What can become of a request. An answer holds the place of one, below the number of a tick.
const OUTCOMES: [Result<(), Status>; 5] =
    [Ok(()), Err(Status::Faulted), Err(Status::NotAllowed), Err(Status::Unbound), Err(Status::Stale)];

pub(super) fn outcome(answer: u64) -> Result<u64, Status> {
    OUTCOMES[answer as usize % 8].map(|()| answer / 8)
}

impl Ticker {
    /// Carries out the requests that wait. Call it only between ticks.
    #[inline(never)]
    pub fn serve_requests(&mut self) {
        // A flood of requests must not keep the tick waiting.
        for _ in 0..QUEUE_LENGTH {
            let Some((command, moment)) = self.next_request() else { break };
            let outcome = self.guarded(|this| {
                this.catch_up(moment);
                let outcome = match command {
                    Command::Request(request) => this.obey(request, moment),
                    Command::Mode(mode) => this.switch_to(mode),
                    Command::Handover(handover) => {
                        handover.try_lock().map(|mut it| this.exchange(&mut it)).or(Err(Status::Faulted))
                    }
                };
                this.announce();
                outcome
            });
            self.requests.answer(self.answer(outcome.unwrap_or(Err(Status::Faulted))));
        }
        self.guarded(|this| {
            this.catch_up(this.shared.moment());
            // What was served while nobody drove the loop has not been delivered yet.
            if this.is_driven && this.delivered != this.instance.interlock().status() {
                this.announce();
            }
        });
    }

    /// A policy that is asked for after the coming tick was warmed would start cold, so it waits for the next, and
    /// so do the requests behind it.
    fn next_request(&mut self) -> Option<Sent> {
        if self.postponed.is_some() {
            return self.postponed.take_if(|(_, has_waited)| *has_waited || !self.is_warm).map(|(sent, _)| sent);
        }
        let (sent, robot) = (self.requests.take()?, self.instance.pipeline().robot());
        if self.is_warm
            && let (Command::Mode(mode), Some(robot)) = (&sent.0, robot)
            && robot.modes[*mode].policy.is_some()
        {
            self.postponed = Some((sent, false));
            return None;
        }
        Some(sent)
    }

    /// The first tick that a request affects, and what became of it.
    pub fn answer(&self, outcome: Result<(), Status>) -> u64 {
        self.instance.ticks().wrapping_mul(8) + OUTCOMES.iter().position(|&known| known == outcome).unwrap_or(1) as u64
    }

    fn switch_to(&mut self, mode: usize) -> Result<(), Status> {
        let Self { instance, ages, inboxes, shared, .. } = self;
        inboxes.iter_mut().flatten().for_each(|inbox| inbox.empty_into(instance, ages));
        let outcome = instance.switch_to(mode, |instance, input| ages.check(instance, input, shared.time.now()));
        outcome.inspect_err(|_| instance.warn_of_last_failure())
    }

    fn obey(&mut self, request: Request, asked: Moment) -> Result<(), Status> {
        let holds = |this: &Self| this.instance.interlock().is_paused || this.instance.fault().is_some();
        let was_held = holds(self);
        let is_overtaken = asked.trips < self.frame.header.trips_served || asked.faults < self.shared.moment().faults;
        let keeps_fault = is_overtaken && self.instance.fault().is_some();
        match request {
            Request::Pause => self.instance.intervene(Event::Pause, Kind::Pause),
            Request::Resume => self.instance.intervene(Event::Resume, Kind::Resume),
            Request::Reset => self.instance.restart(!keeps_fault),
            Request::Clear if !keeps_fault => self.instance.clear()?,
            Request::Clear | Request::Trip => {}
        }
        if was_held && !holds(self) {
            // Time spent holding on purpose counts against no guard.
            self.fresh_since = self.fresh_since.map(|_| self.shared.time.now());
            self.misses_in_a_row = 0;
        }
        if keeps_fault && matches!(request, Request::Clear | Request::Reset) { Err(Status::Faulted) } else { Ok(()) }
    }

    fn exchange(&mut self, handover: &mut Handover) {
        let is_running = self.is_started && !self.shared.lifecycle.is_stopping();
        if matches!(handover, Handover::Guards(_) | Handover::Instance(..)) && self.instance.fault().is_some() {
            // The safe values may be about to change, and no tick need follow to deliver them.
            self.delivered = Ok(());
        }
        match handover {
            Handover::Guards(guards) => self.instance.exchange_guards(guards, is_running),
            Handover::Instance(instance, guards, cost) => {
                self.warming = *cost;
                instance.set_time(Some(self.shared.time.now()));
                instance.take_over(&mut self.instance, guards, is_running);
                swap(&mut **instance, &mut self.instance);
                self.is_fault_known = true;
            }
            Handover::Writer(inbox) => {
                let place = inbox.as_ref().map_or(0, |inbox| inbox.inputs()[0]);
                swap(&mut self.inboxes[place], inbox);
                // A writer that has gone may have left a last set, which is older than any from the new one.
                for other in self
                    .inboxes
                    .iter_mut()
                    .enumerate()
                    .filter(|(at, _)| *at != place)
                    .flat_map(|(_, other)| other)
                    .chain(inbox)
                {
                    other.empty_into(&mut self.instance, &mut self.ages);
                }
            }
            Handover::Recording(recording) => self.instance.exchange_recording(recording),
            Handover::Outlet(outlet) => swap(&mut self.outlet, outlet),
            Handover::Reader(place, outbox, places) => {
                if places.len() > self.outboxes.len() {
                    places[..self.outboxes.len()].swap_with_slice(&mut self.outboxes);
                    swap(places, &mut self.outboxes);
                }
                if let Some(outbox) = outbox {
                    outbox.send(&self.frame);
                }
                swap(&mut self.outboxes[*place], outbox);
            }
        }
    }
}
