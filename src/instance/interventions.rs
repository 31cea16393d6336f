//! What changes an instance between ticks: faults and their end, and new guards.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use log::Level;

use super::{Access, Action, ActiveGuards, Breach, Cause, Event, Fault, Guards, Instance};
use crate::backend::DeviceError;
use crate::error::{Panic, Result, Status};
use crate::telemetry::record::Kind;

impl Instance {
    /// Replaces the guard settings.
    pub fn set_guards(&mut self, guards: &Guards) -> Result<()> {
        self.exchange_guards(&mut guards.activate(&self.pipeline)?, true);
        self.has_own_guards = true;
        Ok(())
    }

    /// The fault that stands, if any. On a GPU, that is as of the last operation that is known to be complete.
    pub fn fault(&self) -> Option<Fault> {
        self.state.interlock.fault
    }

    /// Latches a fault on the caller's behalf. Every step and read then delivers the safe values, until a clear or a
    /// reset. Real-time.
    pub fn trip(&mut self) {
        self.is_tripped.store(true, Ordering::Relaxed);
        self.raise(Cause::Tripped);
    }

    /// Ends a fault, and starts the blends again. Feedback is as the last good tick left it. Real-time.
    pub fn clear(&mut self) -> Result<(), Status> {
        let was_tripped = self.take_trip();
        match self.synchronize(Access::Write).interlock.fault {
            Some(fault) if fault.needs_reset => {
                self.is_tripped.fetch_or(was_tripped, Ordering::Relaxed);
                return Err(self.explain(fault, Status::Faulted));
            }
            Some(_) => {
                self.enter_fault_mode();
                self.intervene(Event::Clear, Kind::Clear);
            }
            None => {}
        }
        Ok(())
    }

    /// Returns feedback and the segments' memory to their initial values, and ends any fault. There are no outputs
    /// until the next good tick. Bindings, written inputs and guards stay. Real-time.
    pub fn reset(&mut self) {
        self.take_trip();
        let state = self.synchronize(Access::Write);
        state.ports.iter_mut().for_each(|port| port.is_ready = 0);
        // With no outputs to read, the next fault must give them afresh.
        state.interlock.apply(Event::NewSafeValues);
        self.rewind(true);
    }

    /// A reset in a loop, where the robot still follows the last outputs.
    pub(crate) fn restart(&mut self, ends_fault: bool) {
        if ends_fault {
            self.take_trip();
        }
        self.rewind(ends_fault);
    }

    fn rewind(&mut self, ends_fault: bool) {
        let state = self.synchronize(Access::Write);
        state.has_accepted = false;
        let (was_faulted, kept) = (state.interlock.fault.is_some(), state.interlock.fault.filter(|_| !ends_fault));
        state.interlock.apply(Event::Reset);
        if let Some(fault) = kept {
            state.interlock.apply(Event::Latch(Fault { needs_reset: false, ..fault }));
        }
        self.executor.reset();
        if was_faulted {
            self.enter_fault_mode();
        }
        self.record_change(Kind::Reset);
    }

    /// Tells the interlock of an event, and the recorder of any change that it made.
    pub(crate) fn intervene(&mut self, event: Event, kind: Kind) {
        let interlock = &mut self.synchronize(Access::Write).interlock;
        let before = *interlock;
        interlock.apply(event);
        if *interlock != before {
            self.record_change(kind);
        }
    }

    /// Puts settings in force and hands back the old ones, so that the caller chooses where they are freed.
    /// A loop that has stopped is not `running`, although its outputs may not be stale yet.
    pub(crate) fn exchange_guards(&mut self, guards: &mut Arc<ActiveGuards>, is_running: bool) {
        let is_followed = self.synchronize(Access::Write).interlock.is_followed && is_running;
        let outputs = guards.settings.outputs.iter().zip(&self.guards.settings.outputs);
        for (port, (new, old)) in self.state.ports.iter_mut().zip(outputs) {
            if new.pose_id() != old.pose_id() {
                port.has_new_pose = (new.pose_id().is_some() && !is_followed).into();
            }
        }
        self.adopt_guards(guards);
        self.record_change(Kind::Guards);
    }

    pub(super) fn adopt_guards(&mut self, guards: &mut Arc<ActiveGuards>) {
        std::mem::swap(&mut self.guards, guards);
        for (output, guards) in self.guards.settings.outputs.iter().enumerate() {
            if guards.change_per_second.is_none() {
                self.state.carry[self.output_packing.elements(output)].fill(0.0);
            }
        }
        if (&self.guards.safe_values, &self.guards.has_safe_values) != (&guards.safe_values, &guards.has_safe_values) {
            self.state.interlock.apply(Event::NewSafeValues);
        }
    }

    #[inline]
    pub(super) fn has_unnoticed_trip(&self) -> bool {
        self.is_tripped.load(Ordering::Relaxed) && self.fault().is_none()
    }

    /// Latches a trip that came from another thread.
    #[inline]
    pub(crate) fn notice_trip(&mut self) {
        if self.has_unnoticed_trip() {
            self.raise(Cause::Tripped);
        }
    }

    /// Turns any trip into a fault that can be ended. It comes first in a clear or reset, which may wait for a GPU,
    /// so that a trip from another thread in the meantime stands.
    pub(super) fn take_trip(&mut self) -> bool {
        let was_tripped = self.is_tripped.swap(false, Ordering::Relaxed);
        if was_tripped {
            self.raise(Cause::Tripped);
        }
        was_tripped
    }

    /// Latches a fault between ticks. An earlier one keeps its record.
    #[cold]
    pub(crate) fn raise(&mut self, cause: Cause) {
        if self.synchronize(Access::Write).interlock.fault.is_none() {
            self.refuse(Some(Breach::new(cause, Action::Latch)));
            self.record_change(Kind::Trip);
        }
    }

    /// Latches a fault that only a reset ends, since nobody knows how far the tick had come.
    #[cold]
    pub(crate) fn latch_panic(&mut self, panic: &Panic) -> Status {
        self.executor.failure().fail(Status::Internal, format_args!("{panic}"));
        self.synchronize(Access::Write);
        self.refuse(Some(Breach::new(Cause::Panic, Action::Latch)));
        self.record_change(Kind::Trip);
        Status::Internal
    }

    /// Whether safe values that a consumer got would differ from what is known to have left.
    pub(crate) fn lacks_safe_values(&self) -> bool {
        self.state.lacks_safe_values(&self.guards)
    }

    /// Notes that a consumer is getting the safe values.
    #[cold]
    pub(crate) fn give_safe_values(&mut self) {
        if self.lacks_safe_values() {
            self.synchronize(Access::Write);
            self.state.take_safe_values(&self.guards, &self.output_packing);
            // Whatever ends a fault records the state anyway.
            if self.fault().is_none() {
                self.record_change(Kind::Snapshot);
            }
        }
    }

    pub(super) fn give_safe_values_if_faulted(&mut self) {
        if self.fault().is_some() {
            self.give_safe_values();
        }
    }

    /// Deals with a tick that was not committed: for a breach, or else for a fault that stands.
    #[cold]
    pub(super) fn refuse(&mut self, breach: Option<Breach>) -> Status {
        let Some(breach) = breach else {
            let status =
                |fault: Fault| if fault.cause == Cause::DeviceFault { Status::DeviceFault } else { Status::Faulted };
            return self.fault().map_or(Status::Faulted, |fault| self.explain(fault, status(fault)));
        };
        let fault = breach.at(self.state.ticks, self.executor.segments_changed() || breach.cause == Cause::Panic);
        let latches = breach.latches || fault.needs_reset;
        if latches {
            self.state.interlock.apply(Event::Latch(fault));
        }
        let status = self.explain(fault, breach.status());
        if latches || self.last_result != Err(status) {
            let (level, kind) = if latches { (Level::Error, Kind::Fault) } else { (Level::Warn, Kind::Skip) };
            self.events.log(level, format_args!("{}", self.message.as_str()));
            self.record_refusal(kind, fault);
        }
        status
    }

    pub(super) fn explain(&mut self, fault: Fault, status: Status) -> Status {
        let outcome = if self.fault().is_some() { fault.remedy() } else { "the tick was skipped" };
        let what = fault.describe(&self.pipeline, self.executor.failure().as_str());
        self.message.fail(status, format_args!("{what} ({outcome})"))
    }

    /// Latches the failure of a driver call, whose text the executor holds. It outranks any other fault.
    #[cold]
    pub(super) fn lose_device(&mut self) -> Status {
        let is_known = self.fault().is_some_and(|fault| fault.cause == Cause::DeviceFault);
        self.refuse((!is_known).then(|| Breach::new(Cause::DeviceFault, Action::Latch)))
    }

    /// [`Instance::lose_device`] for a call that copied a tensor, outside the executor.
    #[cold]
    pub(super) fn fail_on(&mut self, cause: DeviceError) -> Status {
        self.executor.abandon(cause);
        self.lose_device()
    }
}
