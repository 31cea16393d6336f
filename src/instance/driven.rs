//! What a loop needs from the instance that it drives, beyond the parts of a tick.

use std::fmt;
use std::mem::swap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use log::Level;

use super::interlock::{Freshness, Safety};
use super::screening::screen;
use super::{Access, ActiveGuards, Breach, Event, Fault, Instance, Interlock, Verdict};
use crate::error::Status;
use crate::telemetry::record::Kind;
use crate::telemetry::{Collector, monotonic_ns};

impl Instance {
    /// The number of the next tick.
    pub(crate) fn ticks(&self) -> u64 {
        self.state.ticks
    }

    /// A replay keeps the recorded numbers.
    pub(crate) fn set_ticks(&mut self, ticks: u64) {
        self.synchronize(Access::Write).ticks = ticks;
    }

    pub(crate) fn interlock(&self) -> &Interlock {
        &self.state.interlock
    }

    /// Whether the safe values that are in force are what last left.
    pub(crate) fn holds_safe_values(&self) -> bool {
        self.state.interlock.safety == Safety::Safe
    }

    /// All outputs as they last left, packed.
    pub(crate) fn packed_outputs(&self) -> &[u8] {
        &self.state.outputs
    }

    pub(crate) fn take_clamps(&mut self) -> u64 {
        std::mem::take(&mut self.state.clamps)
    }

    pub(crate) fn guards(&self) -> &Arc<ActiveGuards> {
        &self.guards
    }

    /// Its guards, if the caller gave it any.
    pub(crate) fn own_guards(&self) -> Option<Arc<ActiveGuards>> {
        self.has_own_guards.then(|| Arc::clone(&self.guards))
    }

    pub(crate) fn collector(&self) -> Arc<Collector> {
        Arc::clone(self.events.collector())
    }

    pub(crate) fn warn(&mut self, text: fmt::Arguments<'_>) {
        self.events.log(Level::Warn, text);
    }

    pub(crate) fn warn_of_last_failure(&mut self) {
        self.events.log(Level::Warn, format_args!("{}", self.message.as_str()));
    }

    pub(crate) fn is_bound(&self, input: usize) -> bool {
        self.bindings.set(0).inputs[input].is_some()
    }

    pub(crate) fn is_written(&self, input: usize) -> bool {
        self.executor.is_written(input)
    }

    pub(crate) fn has_bindings(&self) -> bool {
        !self.bindings.set(0).is_empty()
    }

    pub(crate) fn has_bound_outputs(&self) -> bool {
        self.bindings.set(0).outputs.iter().any(Option::is_some)
    }

    /// What the guards have against an input that was sampled on the host, with no older value to fall back on.
    pub(crate) fn breach_of(&mut self, input: usize) -> Option<Breach> {
        let (guards, dtype) = (&self.guards.settings.inputs[input], self.pipeline.inputs()[input].dtype);
        let (values, screened) =
            (self.executor.input(input), &mut self.state.screened[self.input_packing.range(input)]);
        if !guards.needs_screening(dtype, values) {
            return None;
        }
        screened.copy_from_slice(values);
        screen(guards, dtype, screened, None).err().map(|breach| breach.port(input))
    }

    /// Writes what a loop releases to the bound tensors. One on a GPU that cannot be written latches a fault.
    pub(crate) fn write_bound<'a>(&mut self, outputs: impl Fn(usize) -> Option<&'a [u8]>, status: Result<(), Status>) {
        if let Err(cause) = self.bindings.set(0).deliver(outputs, status, |_| true) {
            self.synchronize(Access::Write);
            self.fail_on(cause);
        }
    }

    /// A loop's consumers have had none of the outputs that it gave when it was stepped.
    pub(crate) fn enter_loop(&mut self) {
        self.synchronize(Access::Write).interlock.freshness = Freshness::Awaited;
        self.executor.set_in_loop(true);
    }

    /// Makes it fit to be stepped again.
    pub(crate) fn leave_loop(&mut self, has_own_guards: bool) {
        self.executor.set_in_loop(false);
        self.has_own_guards = has_own_guards;
        self.set_time(None);
        self.intervene(Event::Resume, Kind::Resume);
    }

    pub(crate) fn start(&mut self) {
        self.synchronize(Access::Write).interlock.apply(Event::Start);
        self.record_change(Kind::Start);
    }

    /// How a computation on a GPU ended, unless the deadline came first. A tick may also be concluded without it.
    pub(crate) fn await_computation(&mut self, deadline: Option<Instant>) -> Option<Verdict> {
        let computed = self.executor.await_computation(&mut self.state, deadline)?;
        Some(computed.map_or_else(Verdict::Refused, |()| Verdict::Computed))
    }

    /// How many nanoseconds one warming takes, at most.
    pub(crate) fn time_warming(&mut self) -> i64 {
        let start = monotonic_ns();
        self.warm_all();
        monotonic_ns() - start
    }

    /// Takes the place of an instance with the same ports, between two ticks, and exchanges its guards for `guards`.
    ///
    /// What describes the robot moves over: its inputs, the outputs that it follows, and any fault, which a swap must
    /// not end. So do the bindings, the count of ticks and, unless this instance has its own, the recorder.
    pub(crate) fn take_over(&mut self, old: &mut Self, guards: &mut Arc<ActiveGuards>, is_running: bool) {
        let own_fault = self.synchronize(Access::Write).interlock.fault;
        let is_followed = old.synchronize(Access::Write).interlock.is_followed && is_running;
        self.executor.set_in_loop(true);
        swap(self.bindings.set_mut(0), old.bindings.set_mut(0));
        self.executor.copy_inputs(&old.executor);
        if self.recorder().is_none() {
            swap(&mut self.recording, &mut old.recording);
        }
        if self.has_own_guards {
            // Its pose says where the robot is only if no good tick has gone by since it was given.
            for (loops, own) in old.state.ports.iter_mut().zip(&self.state.ports) {
                loops.has_new_pose = own.has_new_pose & u16::from(!is_followed);
            }
        }
        self.state.copy_from(&old.state);
        self.adopt_guards(guards);
        self.state.interlock.apply(Event::NewSafeValues);
        self.is_tripped.fetch_or(old.is_tripped.swap(false, Ordering::Relaxed), Ordering::Relaxed);

        // The old instance's segments stay with it, so for its fault a clear is enough here.
        let needs_reset = own_fault.is_some_and(|fault| fault.needs_reset);
        if let Some(fault) = old.fault().or(own_fault) {
            self.state.interlock.apply(Event::Latch(Fault { needs_reset, ..fault }));
        }
        self.state.interlock.apply(Event::Swap);
        self.record_change(Kind::Swap);
    }

    /// Rids an instance that a swap replaced of what stays with the loop: the fault, and all guards but its `own`.
    pub(crate) fn retire(&mut self, own: Option<Arc<ActiveGuards>>) {
        self.leave_loop(own.is_some());
        if self.clear().is_err() {
            self.reset();
        }
        self.state.ports.iter_mut().for_each(|port| port.has_new_pose = 0);
        self.adopt_guards(&mut own.unwrap_or_else(|| ActiveGuards::defaults(&self.pipeline)));
        self.record_change(Kind::Guards);
    }
}
