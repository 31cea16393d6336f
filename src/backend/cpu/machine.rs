//! One arena, and the loop that runs a program's steps over it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::copy::OutOfRange;
use super::memory::{Block, Frame};
use super::program::{Program, Step};
use crate::error::{Message, Result, Status};
use crate::float_mode::SavedMode;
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
    arena: Block,
    program: Arc<Program>,
}

impl Machine {
    pub fn new(program: Arc<Program>, bind: BindForeign) -> Result<Self> {
        let mut arena = Block::new(program.machine_bytes())?;
        arena.touch();
        for (offset, data) in &program.initial {
            arena[*offset..][..data.len()].copy_from_slice(data);
        }
        let runners = program.foreign.iter().enumerate().map(|(index, call)| bind(index, call, arena.base_mut()));
        Ok(Self { runners: runners.collect::<Result<_>>()?, arena, program })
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

    /// [`Self::run`], calling `after_step` with the index of each step that is done.
    pub fn run_observed(
        &mut self,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
        message: &mut Message,
        mut after_step: impl FnMut(usize),
    ) -> Result<(), Failure> {
        let program = &*self.program;
        let frame = Frame { arena: self.arena.base_mut(), weights: program.weights.base() };
        let caller_mode = SavedMode::new();
        for (index, (mode, step)) in program.steps.iter().enumerate() {
            if let Some(mode) = *mode {
                caller_mode.switch_to(mode);
            }
            let mut fail = |cause: fmt::Arguments<'_>| explain(program, index, cause, message);
            let mut check = |computed: bool| match computed {
                true => Ok(()),
                false => Err(fail(format_args!("an integer was divided by zero; check the inputs"))),
            };
            // SAFETY: the steps were linked for this program's weights, and for an arena of `machine_bytes`.
            // A segment's memory and the scratch memory are separate ranges of that arena.
            let outcome = unsafe {
                match step {
                    Step::Copy(copy) => check(copy.run(frame)),
                    Step::Product(product) => check(product.run(frame)),
                    Step::Reduce(reducer) => check(reducer.run(frame)),
                    Step::Map(map) => check(map.run(frame)),
                    Step::Indexed(indexed) => indexed.run(frame).map_err(|OutOfRange(index, len)| {
                        fail(format_args!("index {index} is outside an axis of length {len}; check the inputs"))
                    }),
                    Step::Foreign(call) => self.runners[*call].run().map_err(|error| fail(format_args!("{error}"))),
                    Step::Warp { segment, operation } => {
                        let part = |range: Range<usize>| {
                            std::slice::from_raw_parts_mut(frame.arena.add(range.start), range.len())
                        };
                        let memory = part(program.layout.segments[*segment].clone());
                        let scratch = part(program.layout.bytes..program.machine_bytes());
                        program.segments[*segment].run(*operation, memory, scratch, log, message)
                    }
                }
            };
            if let Err(status) = outcome {
                let segments_changed =
                    program.steps[..=index].iter().any(|(_, step)| matches!(step, Step::Warp { .. }));
                return Err(Failure { status, segments_changed });
            }
            after_step(index);
        }
        Ok(())
    }
}

#[cold]
fn explain(program: &Program, step: usize, cause: fmt::Arguments<'_>, message: &mut Message) -> Status {
    let label = &program.labels[step];
    message.fail(Status::TickFailed, format_args!("node '{}': {}: {cause}", label.node, label.name))
}
