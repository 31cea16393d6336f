//! Runs a Warp segment's operations on this CPU.

mod arrays;
mod compile;
mod sort;
mod sparse;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;

pub(crate) use self::compile::SegmentCompiler;
use super::workers::Workers;
use crate::error::{Message, Status};
use crate::float_mode::FloatMode;
use crate::ptx::{Fault, Kernel};
use crate::warp::ArrayOperation;

/// A segment that is ready to run. Its code is freed with the last segment that shares it.
pub(crate) struct CompiledSegment {
    steps: Vec<Step>,
    scratch_bytes: usize,
    loop_budget: u64,
}

enum Step {
    Launch {
        name: String,
        kernel: Arc<Kernel>,
        arguments: Vec<u8>,
        cost: u64,
    },
    Array(ArrayOperation),
    If {
        condition: usize,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    /// Each turn takes `cost` from the budget. `name` says what is in the body.
    While {
        condition: usize,
        body: Vec<Step>,
        cost: u64,
        name: String,
    },
}

/// One top-level operation as it runs.
struct Run<'a> {
    memory: &'a mut [u8],
    scratch: &'a mut [u8],
    workers: Option<&'a mut Workers>,
    budget: u64,
    log: &'a mut dyn FnMut(fmt::Arguments<'_>),
    message: &'a mut Message,
}

impl CompiledSegment {
    /// The scratch memory that [`Self::run`] needs, starting at a multiple of 64. Its contents do not matter.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// Runs the top-level operation `index`, with the processor in IEEE mode.
    /// Makes no allocation, lock or system call, even when it fails.
    #[cfg(any(test, fuzzing))]
    pub fn run(
        &self,
        index: usize,
        memory: &mut [u8],
        scratch: &mut [u8],
        log: &mut dyn FnMut(fmt::Arguments<'_>),
        message: &mut Message,
    ) -> Result<(), Status> {
        self.run_with(index, u64::MAX, [memory, scratch], None, log, message)
    }

    /// With workers, `scratch` has an equal part for each thread.
    pub(super) fn run_with(
        &self,
        index: usize,
        most_turns: u64,
        [memory, scratch]: [&mut [u8]; 2],
        workers: Option<&mut Workers>,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
        message: &mut Message,
    ) -> Result<(), Status> {
        Run { memory, scratch, workers, budget: self.loop_budget.min(most_turns), log, message }
            .step(&self.steps[index])
    }
}

impl Run<'_> {
    fn step(&mut self, step: &Step) -> Result<(), Status> {
        match step {
            Step::Launch { name, kernel, arguments, .. } => self
                .launch(kernel, arguments)
                .map_err(|fault| self.message.fail(Status::TickFailed, format_args!("kernel '{name}' {fault}"))),
            Step::Array(operation) => arrays::run(operation, self.memory, self.scratch, self.message),
            Step::If { condition, then, otherwise } => {
                self.steps(if self.holds(*condition) { then } else { otherwise })
            }
            Step::While { condition, body, cost, name } => {
                while self.holds(*condition) {
                    self.budget = self.budget.checked_sub(*cost).ok_or_else(|| {
                        let remedy = "end the loop sooner, or raise the budget";
                        self.message.fail(Status::TickFailed, format_args!("{name} ran past its loop budget; {remedy}"))
                    })?;
                    self.steps(body)?;
                }
                Ok(())
            }
        }
    }

    #[inline(always)]
    fn launch(&mut self, kernel: &Kernel, arguments: &[u8]) -> Result<(), Fault> {
        struct Shared(*mut [u8]);
        // SAFETY: tasks use different parts.
        unsafe impl Sync for Shared {}

        let Some(workers) = self.workers.as_mut().filter(|_| kernel.tasks() > 1) else {
            return kernel.run(arguments, self.memory, self.scratch, &mut self.budget, self.log);
        };
        let (own_bytes, tasks) = (self.scratch.len() / workers.threads(), kernel.tasks());
        let (memory, scratch) = (&Shared(self.memory), &Shared(self.scratch));
        let (spent, fault, whole_budget) = (AtomicU64::new(0), OnceLock::new(), self.budget);
        workers.share(tasks, FloatMode::Ieee, &|thread, task| {
            let before = whole_budget.saturating_sub(spent.load(Relaxed));
            let mut budget = before;
            // SAFETY: this is the thread's own scratch memory, and the kernel's tasks are independent and print nothing.
            let outcome = unsafe {
                let scratch = std::slice::from_raw_parts_mut(scratch.0.cast::<u8>().add(thread * own_bytes), own_bytes);
                kernel.run_task(Some(task), arguments, memory.0, scratch, &mut budget, &mut |_| ())
            };
            spent.fetch_add(before - budget, Relaxed);
            outcome.map_err(|cause| fault.set(cause)).is_ok()
        });
        let left = whole_budget.checked_sub(spent.into_inner());
        self.budget = left.unwrap_or(0);
        fault.into_inner().or(left.is_none().then_some(Fault::PAST_BUDGET)).map_or(Ok(()), Err)
    }

    fn steps(&mut self, steps: &[Step]) -> Result<(), Status> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn holds(&self, condition: usize) -> bool {
        read::<i32>(self.memory, condition) != 0
    }
}

fn read<T: Pod>(memory: &[u8], at: usize) -> T {
    bytemuck::pod_read_unaligned(&memory[at..][..size_of::<T>()])
}

fn write<T: Pod>(memory: &mut [u8], at: usize, value: T) {
    memory[at..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
}
