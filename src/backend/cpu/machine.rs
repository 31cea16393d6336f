//! One arena, and the loop that runs a program's steps over it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::indexed::OutOfRange;
use super::memory::{Block, Frame};
use super::program::{Action, Program, Step};
use super::workers::Workers;
use crate::error::{Message, Result, Status};
use crate::float_mode::{FloatMode, SavedMode};
use crate::plan::Foreign;

/// Runs a foreign call on the arena that it was bound to.
pub(crate) trait ForeignRunner: Send {
    fn run(&mut self) -> Result<()>;
}

/// Binds a foreign call to an arena, given its start. The arena outlives the runner and never moves, and
/// nothing else uses it during [`ForeignRunner::run`].
pub(crate) type BindForeign<'a> = &'a dyn Fn(usize, &Foreign, *mut u8) -> Result<Box<dyn ForeignRunner>>;

/// Why a tick stopped.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub status: Status,
    /// Whether a Warp operation had begun, so that its segment's memory may hold half a tick.
    pub segments_changed: bool,
}

pub(crate) struct Machine {
    // Declared first, so that they are dropped before the arena.
    runners: Vec<Box<dyn ForeignRunner>>,
    workers: Option<Workers>,
    arena: Block,
    program: Arc<Program>,
    /// Lowers the segments' loop budget.
    pub most_turns: u64,
}

impl Machine {
    pub fn new(program: Arc<Program>, bind: BindForeign) -> Result<Self> {
        let mut arena = Block::new(program.machine_bytes())?;
        arena.touch();
        for (offset, data) in &program.initial {
            arena[*offset..][..data.len()].copy_from_slice(data);
        }
        let runners = program.foreign.iter().enumerate().map(|(index, call)| bind(index, call, arena.base_mut()));
        let runners = runners.collect::<Result<_>>()?;
        let workers = (program.threads.count > 1).then(|| Workers::start(&program.threads)).transpose()?;
        Ok(Self { runners, workers, arena, program, most_turns: u64::MAX })
    }

    #[inline]
    pub fn memory(&self) -> &[u8] {
        &self.arena
    }

    #[inline]
    pub fn memory_mut(&mut self) -> &mut [u8] {
        &mut self.arena
    }

    /// Returns feedback and segment memory to their initial values. Inputs stay.
    pub fn reset(&mut self) {
        let layout = &self.program.layout;
        let kept = layout.feedback.iter().map(|feedback| &feedback.state).chain(&layout.segments);
        kept.for_each(|range| self.arena[range.clone()].fill(0));
        for (offset, data) in &self.program.initial {
            self.arena[*offset..][..data.len()].copy_from_slice(data);
        }
    }

    /// Computes the layout's outputs and next states from its inputs and states, which it leaves as they are.
    #[inline]
    pub fn run(&mut self, log: &mut dyn FnMut(fmt::Arguments<'_>), message: &mut Message) -> Result<(), Failure> {
        self.run_observed(log, message, |_| ())
    }

    /// [`Self::run`], calling `after_step` with a step's position in the plan after each of its parts.
    pub fn run_observed(
        &mut self,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
        message: &mut Message,
        after_step: impl FnMut(usize),
    ) -> Result<(), Failure> {
        let outcome = self.run_steps(log, message, after_step);
        if let Some(workers) = &self.workers {
            workers.rest();
        }
        outcome
    }

    #[inline(always)]
    fn run_steps(
        &mut self,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
        message: &mut Message,
        mut after_step: impl FnMut(usize),
    ) -> Result<(), Failure> {
        let program = &*self.program;
        let frame = &Frame::new(&mut self.arena, &program.weights, &program.scratch);
        let caller_mode = SavedMode::new();
        for (index, Step { label, mode, action }) in program.steps.iter().enumerate() {
            if let Some(mode) = *mode {
                caller_mode.switch_to(mode);
            }
            let mut fail = |cause: fmt::Arguments<'_>| explain(program, *label as usize, cause, message);
            // SAFETY: the steps were linked for this program's weights, and for a block of `machine_bytes`.
            // A segment's memory and each thread's scratch memory are separate ranges of that block.
            let outcome = unsafe {
                match action {
                    Action::Pass(pass) => {
                        let computed = match &mut self.workers {
                            Some(workers) if pass.is_shared() => {
                                let task =
                                    |thread, task| pass.run(&frame.of_thread(thread, &program.scratch), Some(task));
                                workers.share(pass.tasks(), FloatMode::FlushToZero, &task)
                            }
                            _ => pass.run(frame, None),
                        };
                        if computed {
                            Ok(())
                        } else {
                            Err(fail(format_args!("an integer was divided by zero; check the inputs")))
                        }
                    }
                    Action::Indexed(indexed) => indexed.run(frame).map_err(|OutOfRange(index, len)| {
                        fail(format_args!("index {index} is outside an axis of length {len}; check the inputs"))
                    }),
                    Action::Foreign(call) => self.runners[*call].run().map_err(|error| fail(format_args!("{error}"))),
                    Action::Warp { segment, operation } => {
                        let part = |range: &Range<usize>| {
                            std::slice::from_raw_parts_mut(frame.arena().add(range.start), range.len())
                        };
                        let (memory, scratch) = (
                            part(&program.layout.segments[*segment]),
                            part(&(program.scratch.start..program.machine_bytes())),
                        );
                        program.segments[*segment].run_with(
                            *operation,
                            self.most_turns,
                            [memory, scratch],
                            self.workers.as_mut(),
                            log,
                            message,
                        )
                    }
                }
            };
            if let Err(status) = outcome {
                let segments_changed =
                    program.steps[..=index].iter().any(|step| matches!(step.action, Action::Warp { .. }));
                return Err(Failure { status, segments_changed });
            }
            after_step(*label as usize);
        }
        Ok(())
    }
}

#[cold]
fn explain(program: &Program, step: usize, cause: fmt::Arguments<'_>, message: &mut Message) -> Status {
    let label = &program.labels[step];
    message.fail(Status::TickFailed, format_args!("node '{}': {}: {cause}", label.node, label.name))
}
