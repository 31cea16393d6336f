//! A kernel with its arguments: one pass over a number of independent items, which threads may share.

use std::ops::Range;

use super::isa::{Entry, Isa, Kernel};
use super::memory::Frame;

/// About the cycles of one task. Less would not pay for moving its data to another core.
const TASK_CYCLES: usize = 16_000;
/// A pass with fewer tasks' worth of work stays on one thread.
const FEWEST_TASKS: usize = 3;

/// An item is computed in the same way in whatever range it lies, so any number of threads gives the same bits.
pub(super) struct Pass {
    entry: unsafe fn(*const (), &Frame, Range<usize>) -> bool,
    arguments: Box<dyn Send + Sync>,
    items: usize,
    items_per_task: usize,
}

impl Pass {
    /// `cycles` is a rough cost of the whole pass.
    pub fn new<K>(kernel: K, isa: Isa, items: usize, cycles: usize) -> Self
    where
        K: Kernel<Arguments = K> + Send + Sync + 'static,
    {
        Self::with_entry(isa.entry::<K>(), kernel, items, cycles)
    }

    pub fn with_entry<A: Send + Sync + 'static>(entry: Entry<A>, arguments: A, items: usize, cycles: usize) -> Self {
        let tasks = Some(cycles / TASK_CYCLES).filter(|&tasks| tasks >= FEWEST_TASKS).unwrap_or(1);
        Self {
            // SAFETY: a reference is passed as a pointer is, and `run` passes one to these arguments.
            entry: unsafe {
                std::mem::transmute::<Entry<A>, unsafe fn(*const (), &Frame, Range<usize>) -> bool>(entry)
            },
            arguments: Box::new(arguments),
            items,
            items_per_task: items.div_ceil(tasks).max(1),
        }
    }

    pub fn tasks(&self) -> usize {
        self.items.div_ceil(self.items_per_task)
    }

    #[inline]
    pub fn is_shared(&self) -> bool {
        self.items > self.items_per_task
    }

    /// Runs one task, or else all. Returns false if an integer was divided by zero.
    ///
    /// # Safety
    /// `frame` holds the blocks that the pass was linked for, and its scratch memory is this thread's.
    #[inline]
    pub unsafe fn run(&self, frame: &Frame, task: Option<usize>) -> bool {
        let first = |task: usize| (task * self.items_per_task).min(self.items);
        let items = task.map_or(0..self.items, |task| first(task)..first(task + 1));
        // SAFETY: the linker checked the arguments, and the items are the pass's own.
        unsafe { (self.entry)((&raw const *self.arguments).cast(), frame, items) }
    }
}

/// The `nth` of `parts` stretches of `0..len`, whose lengths differ by one at most.
#[inline]
pub(super) fn share(len: usize, parts: usize, nth: usize) -> Range<usize> {
    len * nth / parts..len * (nth + 1) / parts
}
