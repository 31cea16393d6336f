//! What a loop needs from the instance that it drives, beyond the halves of a tick.

use std::mem::swap;
use std::sync::Arc;

use super::{ActiveGuards, Instance};
use crate::error::Status;
use crate::telemetry::record::Kind;
use crate::telemetry::{Collector, monotonic_ns};

impl Instance {
    /// The number of the next tick.
    pub(crate) fn ticks(&self) -> u64 {
        self.state.progress.ticks
    }

    pub(crate) fn take_clamps(&mut self) -> u64 {
        std::mem::take(&mut self.state.clamps)
    }

    pub(crate) fn armed(&self) -> &Arc<ActiveGuards> {
        &self.guards
    }

    pub(crate) fn collector(&self) -> Arc<Collector> {
        Arc::clone(self.events.collector())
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

    /// Writes what a loop releases to the bound tensors. One on a GPU that cannot be written latches a fault.
    pub(crate) fn release(&mut self, outputs: Option<&[u8]>, status: Result<(), Status>) {
        if let Err(cause) = self.bindings.set(0).deliver(&self.output_packing, outputs, status, |_| true) {
            self.fail_on(cause);
        }
    }

    pub(crate) fn start_blends(&mut self) {
        self.settle();
        self.state.restart_blends();
        self.record_change(Kind::Start);
    }

    /// How many nanoseconds one warming takes.
    pub(crate) fn time_warming(&mut self) -> i64 {
        let start = monotonic_ns();
        self.warm();
        monotonic_ns() - start
    }

    /// Takes the place of an instance with the same ports, between two ticks.
    ///
    /// What describes the robot moves over: its inputs, the outputs that it follows, and any fault, which a swap must
    /// not end. So do the bindings, the count of ticks and, unless this instance has its own, the recorder.
    pub(crate) fn take_over(&mut self, old: &mut Self) {
        self.settle();
        old.settle();
        swap(self.bindings.set_mut(0), old.bindings.set_mut(0));
        self.executor.copy_inputs(&old.executor);
        if self.recording.is_none() {
            swap(&mut self.recording, &mut old.recording);
        }
        self.state.outputs.copy_from_slice(&old.state.outputs);
        self.state.accepted.copy_from_slice(&old.state.accepted);
        // The old instance's segments stay with it, so here a clear is enough.
        let inherited = old.fault().map(|fault| super::Fault { needs_reset: false, ..fault });
        self.state.progress = super::state::Progress { fault: self.fault().or(inherited), ..old.state.progress };
        self.state.restart_blends();
        self.record_change(Kind::Swap);
    }
}
