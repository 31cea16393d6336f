//! Asking a robot for a mode.

use super::executor::Executor;
use super::{BINDING_SETS, Breach, Cause, Instance};
use crate::error::{Status, require};
use crate::telemetry::record::Kind;

impl Instance {
    /// A robot's present mode, as its place among [the pipeline's](crate::Pipeline::modes). While a fault stands, and
    /// after its end, that is the file's `on_fault`. Real-time.
    pub fn mode(&self) -> Option<usize> {
        let (Executor::Robot(executor), Some(robot)) = (&self.executor, self.pipeline.robot()) else { return None };
        Some(if self.fault().is_some() { robot.on_fault } else { executor.mode() })
    }

    /// Switches a robot to a mode from the next tick on. Asking for the present one changes nothing. Real-time.
    ///
    /// It fails with [`Status::NotAllowed`] if the file forbids the switch, with [`Status::Faulted`] while a fault
    /// stands, and with [`Status::Unbound`] if the mode needs an input that has no value.
    pub fn request_mode(&mut self, name: &str) -> Result<(), Status> {
        let mode = self.pipeline.find_mode(name, &mut self.message)?;
        self.switch_to(mode, |this, input| {
            let is_bound = (0..BINDING_SETS).any(|set| this.bindings.set(set).inputs[input].is_some());
            if is_bound || this.is_written(input) { Ok(()) } else { Err(Status::Unbound) }
        })
    }

    /// `check` judges each input that only the new mode needs. A robot is better off in its old mode than faulted.
    pub(crate) fn switch_to(
        &mut self,
        mode: usize,
        check: impl Fn(&Self, usize) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let (Some(robot), Some(present)) = (self.pipeline.robot(), self.mode()) else { return Err(Status::NotFound) };
        if mode == present {
            return Ok(());
        }
        let (from, to, wanted) = (&robot.mode_names[present], &robot.mode_names[mode], &robot.modes[mode]);
        require!(
            self.fault().is_none(),
            self.message,
            Faulted,
            "a fault stands; clear it before asking for mode '{to}'"
        );
        require!(
            wanted.is_allowed_from[present],
            self.message,
            NotAllowed,
            "mode '{to}' cannot follow '{from}'; ask first for one that its `from` lists"
        );
        for input in (0..wanted.needs.len()).filter(|&input| wanted.needs[input] && !self.needs_input(input)) {
            if let Err(status) = check(self, input) {
                let (name, state) = (
                    &self.pipeline.inputs()[input].name,
                    if status == Status::Stale { "is too old" } else { "has no value" },
                );
                return Err(self.message.fail(status, format_args!("mode '{to}' needs input '{name}', which {state}")));
            }
        }
        self.enter_mode(mode);
        self.record_change(Kind::Mode);
        Ok(())
    }

    pub(crate) fn enter_mode(&mut self, mode: usize) {
        if let Executor::Robot(executor) = &mut self.executor {
            executor.enter(mode);
        }
    }

    /// A robot never goes from a fault back to a policy by itself.
    pub(super) fn enter_fault_mode(&mut self) {
        if let Some(robot) = self.pipeline.robot() {
            self.enter_mode(robot.on_fault);
        }
    }

    /// Whether the next tick goes by an input. A robot can damp its joints with its camera off.
    #[inline]
    pub(crate) fn needs_input(&self, input: usize) -> bool {
        let (Executor::Robot(executor), Some(robot)) = (&self.executor, self.pipeline.robot()) else { return true };
        robot.modes[executor.mode()].needs[input] || self.guards.settings.inputs[input].judges_values()
    }

    /// What remains of a sample's breach, once the inputs that are not needed are left out.
    #[cold]
    pub(super) fn among_needed_inputs(&self, set: usize, breach: Breach) -> Result<(), Breach> {
        if breach.cause != Cause::UnboundInput || self.pipeline.robot().is_none() {
            return Err(breach);
        }
        let bound = &self.bindings.set(set).inputs;
        let is_missing = |&input: &usize| self.needs_input(input) && bound[input].is_none() && !self.is_written(input);
        (0..bound.len()).find(is_missing).map_or(Ok(()), |input| Err(Breach::unbound(input)))
    }
}
