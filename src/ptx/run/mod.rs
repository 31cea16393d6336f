//! Compiled kernels, and what they need while they run.

mod block;
mod compiler;
pub(super) mod jit;
pub(super) mod math;
mod printf;

use std::fmt;
use std::sync::Arc;

pub(super) use self::block::{Combine, Exchange, Progress, Scheduler, Shuffle, ThreadState, Wait};
pub(crate) use self::compiler::Compiler;
use self::jit::Code;
pub(super) use self::printf::Printer;
use super::lanes::{self, Machine};
use super::space::{Layout, Store};
use super::translate::Sites;

/// Why a kernel stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    /// The fault's detail is the address less `origin`.
    Address {
        origin: u64,
        bytes: u32,
        writes: bool,
    },
    Trap,
    Budget,
    Deadlock,
}

/// A kernel's failure. Its text completes a sentence that starts with the kernel's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fault {
    cause: Cause,
    line: u32,
    /// An address's distance from the start of global memory.
    offset: i64,
}

impl Fault {
    /// That of tasks which passed the budget only together.
    pub const PAST_BUDGET: Self = Self { cause: Cause::Budget, line: 0, offset: 0 };

    pub(super) fn new(cause: Cause, line: u32) -> Self {
        Self { cause, line, offset: 0 }
    }

    pub(super) fn at(cause: Cause, line: u32, address: u64, layout: &Layout) -> Self {
        Self { cause, line, offset: address.wrapping_sub(layout.window(Store::Global).origin) as i64 }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause {
            Cause::Address { bytes, writes, .. } => {
                let verb = if writes { "write" } else { "read" };
                write!(
                    f,
                    "tried to {verb} {bytes} bytes outside its memory, at offset {}; check its indices",
                    self.offset
                )
            }
            Cause::Trap => f.write_str("trapped, or failed an assertion"),
            Cause::Budget => f.write_str("ran past its loop budget; end the loop sooner, or raise the budget"),
            Cause::Deadlock => f.write_str("has threads that wait for others that never come"),
        }?;
        if self.line > 0 { write!(f, " (PTX line {})", self.line) } else { Ok(()) }
    }
}

/// The one argument of a compiled function.
pub(super) struct Frame<'a> {
    /// Where each [`Store`] starts. For local memory, that is the first thread's.
    pub stores: [*mut u8; Store::ALL.len()],
    /// Each thread's [`ThreadState`], and then the rows of saved registers.
    pub states: *mut u8,
    pub budget: u64,
    pub block: u32,
    pub fault_detail: u64,
    layout: &'a Layout,
    printer: Printer<'a>,
}

/// A kernel that is ready for one launch.
pub(crate) struct Kernel {
    engine: Engine,
    layout: Layout,
    sites: Sites,
    data: Vec<u8>,
    meshes: Arc<[u8]>,
    scratch_bytes: usize,
}

enum Engine {
    /// `waiting_threads` are those of a block if they wait for each other, and else 0.
    Threads {
        code: Code,
        blocks: u32,
        waiting_threads: usize,
    },
    Lanes {
        lanes: lanes::Program,
        batches_per_task: u64,
    },
}

impl Kernel {
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// Addresses that the kernel may access as they stand, although they are not in its memory.
    pub fn stray_addresses(&self) -> &[u64] {
        &self.sites.stray_addresses
    }

    /// For each array that it reads pointers from and follows them, where the first would be.
    pub fn pointer_arrays(&self) -> &[u64] {
        &self.sites.pointer_arrays
    }

    /// How many parts it has that may run at the same time.
    pub fn tasks(&self) -> usize {
        if let Engine::Lanes { lanes, batches_per_task } = &self.engine {
            lanes.batches().div_ceil(*batches_per_task) as usize
        } else {
            1
        }
    }

    /// Runs every thread. Each turn of a loop takes from `budget`, and each line that is printed goes to `log`.
    /// Makes no allocation, lock or system call.
    ///
    /// # Panics
    /// If `arguments`, `memory` or `scratch` is smaller than the kernel was compiled for, or `scratch` is not aligned
    /// to 8 bytes.
    pub fn run(
        &self,
        arguments: &[u8],
        memory: &mut [u8],
        scratch: &mut [u8],
        budget: &mut u64,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
    ) -> Result<(), Fault> {
        // SAFETY: nothing else has the memory.
        unsafe { self.run_task(None, arguments, memory, scratch, budget, log) }
    }

    /// [`Self::run`] for one of its tasks, or else for all.
    ///
    /// # Safety
    /// `memory` is valid, and meanwhile only other tasks of this launch use it.
    #[inline(always)]
    pub unsafe fn run_task(
        &self,
        task: Option<usize>,
        arguments: &[u8],
        memory: *mut [u8],
        scratch: &mut [u8],
        budget: &mut u64,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
    ) -> Result<(), Fault> {
        let (layout, scratch, printer) = (&self.layout, &mut scratch[..self.scratch_bytes], Printer::new(log));
        let holds = |store: Store, bytes: usize| layout.window(store).bytes <= bytes as u64;
        assert!(holds(Store::Parameters, arguments.len()) && holds(Store::Global, memory.len()));
        let stores = |variables: *mut u8| {
            Store::ALL.map(|store| match store {
                Store::Global => memory.cast(),
                Store::Local => variables.wrapping_add(layout.locals_at),
                Store::Shared => variables,
                Store::Data => self.data.as_ptr().cast_mut(),
                Store::Parameters => arguments.as_ptr().cast_mut(),
                Store::Meshes => self.meshes.as_ptr().cast_mut(),
            })
        };
        let result;
        match &self.engine {
            Engine::Lanes { lanes, batches_per_task } => {
                let (scratch, first) =
                    (scratch.as_mut_ptr(), |task: usize| (task as u64 * batches_per_task).min(lanes.batches()));
                // SAFETY: the stores and the scratch memory have the sizes that were just checked.
                let mut machine = unsafe { Machine::new(lanes, layout, stores(scratch), scratch, printer, *budget) };
                result = machine.run(task.map_or(0..lanes.batches(), |task| first(task)..first(task + 1)));
                *budget = machine.budget;
            }
            Engine::Threads { code, blocks, waiting_threads } => {
                let (variables, states) = scratch.split_at_mut(layout.states_at);
                if !variables.is_empty() {
                    // A kernel that reads what it never wrote must still give the same bits every time.
                    variables.fill(0);
                }
                let stores = stores(variables.as_mut_ptr());
                let mut frame = Frame {
                    stores,
                    states: states.as_mut_ptr(),
                    budget: *budget,
                    block: 0,
                    fault_detail: 0,
                    layout,
                    printer,
                };
                result = match waiting_threads {
                    0 => self.call(code, &mut frame),
                    _ => (0..*blocks)
                        .try_for_each(|block| self.run_block(code, block, *waiting_threads, &mut frame, states)),
                };
                frame.printer.flush();
                *budget = frame.budget;
            }
        }
        result
    }

    fn run_block(
        &self,
        code: &Code,
        block: u32,
        count: usize,
        frame: &mut Frame<'_>,
        states: &mut [u8],
    ) -> Result<(), Fault> {
        fn threads(states: &mut [u8], count: usize) -> &mut [ThreadState] {
            bytemuck::cast_slice_mut(&mut states[..count * size_of::<ThreadState>()])
        }
        frame.block = block;
        let mut scheduler = Scheduler::start(threads(states, count), &self.sites.waits);
        loop {
            frame.states = states.as_mut_ptr();
            self.call(code, frame)?;
            match scheduler.release(threads(states, count)) {
                Progress::Released => {}
                Progress::Finished => return Ok(()),
                Progress::Stuck { line } => return Err(Fault::new(Cause::Deadlock, line)),
            }
        }
    }

    #[inline]
    fn call(&self, code: &Code, frame: &mut Frame<'_>) -> Result<(), Fault> {
        // SAFETY: the frame was made from slices that are as large as the windows and the scratch that the code was
        // compiled for. The code keeps within those, and writes only to the stores that are writable.
        match unsafe { (code.entry)(frame) } {
            0 => Ok(()),
            site => Err(self.fault(site as usize - 1, frame.fault_detail)),
        }
    }

    #[cold]
    fn fault(&self, site: usize, detail: u64) -> Fault {
        match self.sites.faults[site] {
            (cause @ Cause::Address { origin, .. }, line) => {
                Fault::at(cause, line, detail.wrapping_add(origin), &self.layout)
            }
            (cause, line) => Fault::new(cause, line),
        }
    }
}

/// The bytes from an address to the end of its window, or none.
///
/// # Safety
/// Each store is as large as its window, and is not written while the result is in use.
pub(super) unsafe fn bytes_from<'a>(stores: &[*mut u8; Store::ALL.len()], layout: &Layout, address: u64) -> &'a [u8] {
    let found = Store::ALL.into_iter().find_map(|store| {
        let window = layout.window(store);
        // SAFETY: the caller's promise.
        let contents = unsafe { std::slice::from_raw_parts(stores[store as usize], window.bytes as usize) };
        contents.get(address.checked_sub(window.origin)? as usize..)
    });
    found.unwrap_or_default()
}

/// CUDA's `vprintf`, for a thread whose local memory starts at `local`.
///
/// # Safety
/// Only a running kernel calls this, with its own frame.
pub(super) unsafe extern "C" fn vprintf(frame: *mut Frame<'_>, local: *mut u8, format: u64, values: u64) -> u64 {
    // SAFETY: the kernel does not touch its frame during the call.
    let frame = unsafe { &mut *frame };
    let (mut stores, layout) = (frame.stores, frame.layout);
    stores[Store::Local as usize] = local;
    // SAFETY: each store is as large as its window, and the kernel writes nothing during the call.
    let bytes_from = |address: u64| unsafe { bytes_from(&stores, layout, address) };
    frame.printer.print(bytes_from(format), bytes_from(values), &bytes_from)
}
