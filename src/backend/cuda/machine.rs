//! One arena on a GPU, and the stream that all work on it goes through.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

use super::driver::{Call, DeviceMemory, Queue, Stream};
use super::foreign::{BindForeign, Runner};
use super::records::{Failure, FailureKind, Frame};
use super::sequence::{Sequence, Stage};
use super::{Program, Work};
use crate::error::{Message, Result, Status};

pub(crate) struct Machine {
    runners: Vec<Runner>,
    pub stream: Arc<Stream>,
    pub arena: DeviceMemory,
    pub program: Arc<Program>,
}

impl Machine {
    /// `is_on_device` says whether the engine of the foreign calls works on device memory.
    pub fn new(program: Arc<Program>, is_on_device: bool, bind: BindForeign) -> Result<Self> {
        let (gpu, shared) = (&program.gpu, program.clone());
        let (stream, arena) =
            (Arc::new(Stream::new(&gpu.context)?), DeviceMemory::new(&gpu.context, program.arena_bytes)?);
        let mut machine = Self { runners: Vec::new(), stream, arena, program: shared };
        let (stream, arena) = (machine.stream.clone(), machine.arena.at(0));
        // An engine's own calls of the driver need the relaxed capture mode too.
        let (queue, descriptors) = (stream.enter()?, program.meshes.descriptors(arena, program.weights.at(0)));
        // SAFETY: the descriptors have their place in the arena, and the copy is waited for here.
        unsafe { queue.upload(machine.arena.at(program.meshes.start), &descriptors) }.and(queue.synchronize())?;
        machine.initialise(std::iter::once(0..program.meshes.start))?;
        for (index, call) in program.foreign.iter().enumerate() {
            machine.runners.push(match is_on_device {
                true => Runner::on_device(gpu, &machine.stream, &machine.arena, index, call, bind)?,
                false => Runner::on_host(gpu, &machine.arena, index, call, bind)?,
            });
        }
        Ok(machine)
    }

    pub(super) fn frame(&self) -> Frame {
        let (arena, failure) = (self.arena.at(0).into(), self.arena.at(self.program.layout.bytes).into());
        Frame { arena, weights: self.program.weights.at(0).into(), failure }
    }

    /// The parts of the arena that last from tick to tick: feedback, and then the segments' memory.
    pub fn lasting(&self) -> impl Iterator<Item = Range<usize>> {
        let layout = &self.program.layout;
        layout.feedback.iter().map(|feedback| &feedback.state).chain(&layout.segments).cloned()
    }

    /// Queues the return of feedback and segment memory to their initial values.
    pub fn reset(&self) -> Call<()> {
        self.initialise(self.lasting())
    }

    fn initialise(&self, mut zeroed: impl Iterator<Item = Range<usize>>) -> Call<()> {
        let queue = self.stream.enter()?;
        // SAFETY: all of it lies in the arena, whose buffers own the rest of their last word, or in the weights.
        // Dropping the machine waits for its stream.
        unsafe {
            zeroed.try_for_each(|range| queue.set_words(self.arena.at(range.start), 0, range.len().div_ceil(4)))?;
            self.program.initial.iter().try_for_each(|initial| {
                queue.copy(self.arena.at(initial.in_arena), self.program.weights.at(initial.in_weights), initial.bytes)
            })?;
            let mut ids = self.program.meshes.first_ids();
            ids.try_for_each(|(to, from)| queue.copy(self.arena.at(to), self.arena.at(from), size_of::<u64>()))
        }
    }

    /// Makes a copy of the arena from `start` on fit for a snapshot.
    pub fn export_ids(&self, start: usize, piece: &mut [u8]) {
        self.program.meshes.export_ids(self.arena.at(0), start, piece);
    }

    /// The reverse.
    pub fn import_ids(&self, start: usize, piece: &mut [u8]) {
        self.program.meshes.import_ids(self.arena.at(0), start, piece);
    }

    /// Queues a sequence. A foreign call that fails leaves its message in `failure`, and its mark on the device.
    ///
    /// # Safety
    /// The sequence was made for this machine. It, and all that its steps point at, lives until the work is
    /// complete.
    #[inline]
    pub unsafe fn launch(&mut self, queue: &Queue<'_>, sequence: &Sequence, failure: &mut Message) -> Call<()> {
        let mut has_failed = false;
        for stage in &sequence.stages {
            let call = match stage {
                Stage::Graph(graph) => {
                    // SAFETY: passed on from the caller.
                    unsafe { queue.launch_graph(graph) }?;
                    continue;
                }
                Stage::Foreign(_) if has_failed => continue,
                Stage::Foreign(call) => *call,
            };
            if let Err(error) = self.runners[call].run(queue)? {
                let is_call = |work: &Vec<Work>| matches!(work[..], [Work::Foreign(other)] if other == call);
                let step = self.program.work.iter().position(is_call).unwrap_or(0);
                self.explain_step(step, format_args!("{error}"), failure);
                let mark = self.frame().failure.0 + offset_of!(Failure, foreign_step) as u64;
                // SAFETY: the word lies in the arena.
                unsafe { queue.set_words(mark, step as u32 + 1, 1) }?;
                has_failed = true;
            }
        }
        Ok(())
    }

    /// Words the failure of a kernel. That of a foreign call has its message already.
    #[cold]
    pub fn explain(&self, failure: &Failure, message: &mut Message) {
        let Failure { step, kind, index, len, foreign_step, .. } = *failure;
        if step == 0 || (1..step).contains(&foreign_step) {
            return;
        }
        let cause = std::fmt::from_fn(|f| match kind {
            _ if kind == FailureKind::Division as u32 => write!(f, "an integer was divided by zero; check the inputs"),
            _ if kind == FailureKind::Index as u32 => {
                write!(f, "index {index} is outside an axis of length {len}; check the inputs")
            }
            _ if kind == FailureKind::Matrix as u32 => {
                write!(f, "it met an offset, a count or a column outside its matrix; check those")
            }
            _ => {
                debug_assert_eq!(kind, FailureKind::Budget as u32);
                write!(f, "a recorded 'while' ran past its loop budget; end the loop sooner, or raise the budget")
            }
        });
        self.explain_step(step as usize - 1, format_args!("{cause}"), message);
    }

    fn explain_step(&self, step: usize, cause: std::fmt::Arguments<'_>, failure: &mut Message) {
        // A Warp kernel that writes out of bounds may have left anything in `step`.
        let (node, name) = self.program.labels.get(step).map_or(("", ""), |label| (&label.node, &label.name));
        failure.fail(Status::TickFailed, format_args!("node '{node}': {name}: {cause}"));
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.stream.quiesce();
    }
}
