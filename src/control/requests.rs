//! What other threads ask of a loop, and how it is carried out between ticks.

use std::mem::swap;
use std::sync::{Arc, Mutex};

use super::reader::Outbox;
use super::ticker::Ticker;
use super::writer::Inbox;
use crate::error::Status;
use crate::instance::{ActiveGuards, Instance};
use crate::telemetry::record::Kind;

/// How many requests may wait, and how many keep their acknowledgements.
pub(super) const QUEUE_LENGTH: usize = 64;

/// Something that a loop does between two ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// Stops ticking. The outputs hold, with [`Status::Paused`].
    Pause,
    /// Ticks again.
    Resume,
    /// As [`Instance::reset`], except that the outputs hold until the next good tick.
    Reset,
    /// As [`Instance::clear`].
    Clear,
    /// As [`Instance::trip`]. The safe values are released at once.
    Trip,
}

/// Names a request, to ask whether it has been carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub(crate) u64);

pub(super) enum Command {
    Request(Request),
    /// The requester keeps a second reference, so the loop's thread frees nothing. It also stays away until the loop
    /// has dropped this one, so the lock is never contended.
    Handover(Arc<Mutex<Handover>>),
}

/// Something that the loop exchanges with what it has.
pub(super) enum Handover {
    Guards(Arc<ActiveGuards>),
    /// An instance, the guards that it is to run with, and about how many nanoseconds its tick takes.
    Instance(Box<Instance>, Arc<ActiveGuards>, i64),
    Writer(Option<Inbox>),
    /// A place among the readers, its new holder, and empty places enough to include it.
    Reader(usize, Option<Outbox>, Vec<Option<Outbox>>),
}

impl Ticker {
    /// Carries out the requests that wait. Call it only between ticks.
    #[inline(never)]
    pub fn serve_requests(&mut self) {
        // A flood of requests must not keep the tick waiting.
        for _ in 0..QUEUE_LENGTH {
            let Some(command) = self.requests.take() else { break };
            self.instance.set_time(Some(self.shared.time.now()));
            let is_done = match command {
                Command::Request(request) => self.obey(request).is_ok(),
                Command::Handover(handover) => {
                    handover.try_lock().map(|mut handover| self.unpack(&mut handover)).is_ok()
                }
            };
            self.requests.answer(self.instance.ticks() << 1 | u64::from(is_done));
        }
    }

    fn obey(&mut self, request: Request) -> Result<(), Status> {
        let was_held = self.is_paused || self.instance.fault().is_some();
        match request {
            Request::Pause | Request::Resume => {
                self.is_paused = request == Request::Pause;
                self.instance.record_change(if self.is_paused { Kind::Pause } else { Kind::Resume });
            }
            Request::Reset => self.instance.restart(true),
            Request::Clear => self.instance.clear()?,
            Request::Trip => {
                self.instance.trip();
                self.stage(Err(Status::Faulted), None);
                self.publish();
            }
        }
        if was_held {
            // Time spent holding on purpose counts against no guard.
            self.fresh_since = self.fresh_since.map(|_| self.shared.time.now());
            self.misses_in_a_row = 0;
        }
        Ok(())
    }

    fn unpack(&mut self, handover: &mut Handover) {
        match handover {
            Handover::Guards(guards) => self.instance.exchange_guards(guards),
            Handover::Instance(instance, guards, cost) => {
                self.last_compute = *cost;
                instance.set_time(Some(self.shared.time.now()));
                instance.exchange_guards(guards);
                instance.take_over(&mut self.instance);
                swap(&mut **instance, &mut self.instance);
                instance.set_time(None);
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
                    other.empty_into(&mut self.instance, &mut self.arrivals);
                }
            }
            Handover::Reader(place, outbox, places) => {
                if places.len() > self.outboxes.len() {
                    places[..self.outboxes.len()].swap_with_slice(&mut self.outboxes);
                    swap(places, &mut self.outboxes);
                }
                outbox.iter_mut().for_each(|outbox| outbox.send(&self.frame));
                swap(&mut self.outboxes[*place], outbox);
            }
        }
    }
}
