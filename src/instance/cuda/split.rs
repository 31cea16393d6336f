//! A tick that the device computes and the host commits: in a loop, and while recording.

use std::time::Instant;

use bytemuck::Zeroable;

use super::ring::{Job, RingSlot};
use super::{Executor, Host, UNORDERED};
use crate::backend::cuda::records::Request;
use crate::instance::fault::{Breach, Cause};
use crate::instance::guards::ActiveGuards;
use crate::instance::pace::Pace;
use crate::instance::state::State;

/// One that is complete, and not yet committed.
pub(super) struct Computation {
    /// It holds the outputs, and the inputs that blends start from.
    slot: RingSlot,
    /// How many values of the feedback will be kept as they were, or its breach. One of an output comes first.
    feedback: Result<u64, Breach>,
}

impl Executor {
    /// Whether the device is still at a computation that a loop has given up. Nothing may then wait for it.
    pub(super) fn is_overdue(&self) -> bool {
        self.is_in_loop && !self.ring.pending.is_empty()
    }

    /// Nothing is in flight.
    pub fn compute(&mut self, guards: &ActiveGuards, state: &mut State) -> Result<(), Breach> {
        self.fetch_history(state);
        let _only_a_lost_device_refuses =
            self.enqueue_computation(Host { guards, state }, UNORDERED, |this, queue, slot| {
                let inputs = this.ring.input_address(slot).into();
                this.post(Request { computes: 1, inputs, ..Request::zeroed() }, true, slot);
                this.launch_tick(queue).map(|()| Job::Part)
            });
        self.lost().map_or(Ok(()), Err)?;
        self.segments_changed = self.has_segments();
        if self.is_in_loop { Ok(()) } else { self.await_computation(state, None).expect("it has no deadline") }
    }

    pub fn await_computation(&mut self, state: &mut State, deadline: Option<Instant>) -> Option<Result<(), Breach>> {
        if !self.ring.pending.is_empty() && !self.is_complete(1, deadline) {
            return None;
        }
        // Only a failure of the device takes it out of the ring sooner.
        let Some(operation) = self.ring.pending.pop_front() else { return self.lost().map(Err) };
        let feedback = match self.absorb(operation.slot, state) {
            Err(breach) if breach.cause != Cause::NonFiniteState => return Some(Err(breach)),
            result => result.map(|report| report.output_clamps.into()),
        };
        self.computation = Some(Computation { slot: operation.slot, feedback });
        Some(Ok(()))
    }

    pub fn commit(&mut self, guards: &ActiveGuards, state: &mut State, pace: &Pace) -> Result<(), Breach> {
        let Computation { slot, feedback } = self.computation.take().expect("a commit follows a computation");
        self.host_has_committed = true;
        let shaped = self.outputs.stage(self.ring.ports(slot), &guards.settings, state, pace)?;
        state.clamps += feedback?;
        self.outputs.commit(guards, state, pace, shaped);
        (self.feedback_due, self.segments_changed) = (Some(guards.settings.non_finite_state), false);
        Ok(())
    }

    /// Does now what the next launch would. Nothing is in flight.
    pub(super) fn take_over_feedback(&mut self) {
        if self.feedback_due.is_some() {
            self.with_queue(|this, queue| {
                this.post(Request::zeroed(), false, this.ring.next_slot());
                // SAFETY: as in `launch_tick`.
                unsafe { this.machine.launch(queue, &this.feed, &mut this.failure) }.and(queue.synchronize())
            });
        }
    }
}
