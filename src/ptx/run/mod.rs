//! Compiled kernels, and what they need while they run.

mod block;
mod jit;
pub(super) mod math;
mod printf;

use std::fmt;

pub(super) use self::block::{Combine, Exchange, Shuffle, ThreadState, Wait};
use self::jit::{Code, Jit};
use self::printf::Printer;
use super::space::{Layout, Store};
use super::translate::{Sites, Task, translate};
use super::{Launch, ParsedKernel};
use crate::error::{Result, ensure};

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
        write!(f, " (PTX line {})", self.line)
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

/// Compiles kernels for this processor.
pub(crate) struct Compiler(Jit);

impl Compiler {
    pub fn new() -> Result<Self> {
        Jit::new().map(Self)
    }

    pub fn compile(&mut self, program: &ParsedKernel, launch: &Launch) -> Result<Kernel> {
        launch.check()?;
        let fits = launch.arguments.as_ref().is_none_or(|arguments| arguments.len() == program.parameter_bytes());
        ensure!(fits, InvalidArgument, "the arguments do not fit the kernel's parameters");
        let layout = Layout::new(program, launch);
        let (function, sites) = translate(Task { program, launch, layout: &layout, signature: &self.0.signature })?;
        let waiting_threads = if program.cooperates { launch.threads_per_block() as usize } else { 0 };
        Ok(Kernel {
            code: self.0.compile(function)?,
            scratch_bytes: layout.states_at + waiting_threads * size_of::<ThreadState>() + sites.saved_bytes,
            data: program.data.clone(),
            blocks: launch.blocks() as u32,
            waiting_threads,
            layout,
            sites,
        })
    }
}

/// A kernel's machine code for one launch.
pub(crate) struct Kernel {
    code: Code,
    layout: Layout,
    sites: Sites,
    data: Vec<u8>,
    scratch_bytes: usize,
    blocks: u32,
    /// The threads of a block if they wait for each other, and else 0.
    waiting_threads: usize,
}

impl Kernel {
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// Addresses that the kernel may access as they stand, although they are not in its memory.
    pub fn stray_addresses(&self) -> &[u64] {
        &self.sites.stray_addresses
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
        let layout = &self.layout;
        let holds = |store: Store, bytes: &[u8]| layout.window(store).bytes <= bytes.len() as u64;
        assert!(holds(Store::Parameters, arguments) && holds(Store::Global, memory));
        let (variables, states) = scratch[..self.scratch_bytes].split_at_mut(layout.states_at);
        if !variables.is_empty() {
            // A kernel that reads what it never wrote must still give the same bits every time.
            variables.fill(0);
        }
        let (memory, variables) = (memory.as_mut_ptr(), variables.as_mut_ptr());
        let stores = Store::ALL.map(|store| match store {
            Store::Global => memory,
            Store::Local => variables.wrapping_add(layout.locals_at),
            Store::Shared => variables,
            Store::Data => self.data.as_ptr().cast_mut(),
            Store::Parameters => arguments.as_ptr().cast_mut(),
        });
        let printer = Printer::new(log);
        let mut frame =
            Frame { stores, states: states.as_mut_ptr(), budget: *budget, block: 0, fault_detail: 0, layout, printer };
        let result =
            if self.waiting_threads == 0 { self.call(&mut frame) } else { self.run_blocks(&mut frame, states) };
        frame.printer.flush();
        *budget = frame.budget;
        result
    }

    fn run_blocks(&self, frame: &mut Frame<'_>, states: &mut [u8]) -> Result<(), Fault> {
        fn threads(states: &mut [u8], count: usize) -> &mut [ThreadState] {
            bytemuck::cast_slice_mut(&mut states[..count * size_of::<ThreadState>()])
        }
        for index in 0..self.blocks {
            frame.block = index;
            let mut scheduler = block::Scheduler::start(threads(states, self.waiting_threads), &self.sites.waits);
            loop {
                frame.states = states.as_mut_ptr();
                self.call(frame)?;
                match scheduler.release(threads(states, self.waiting_threads)) {
                    block::Progress::Released => {}
                    block::Progress::Finished => break,
                    block::Progress::Stuck { line } => return Err(Fault { cause: Cause::Deadlock, line, offset: 0 }),
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn call(&self, frame: &mut Frame<'_>) -> Result<(), Fault> {
        // SAFETY: `run` made the frame from slices that are as large as the windows and the scratch that the code was
        // compiled for. The code keeps within those, and writes only to the stores that are writable.
        match unsafe { (self.code.entry)(frame) } {
            0 => Ok(()),
            site => Err(self.fault(site as usize - 1, frame.fault_detail)),
        }
    }

    #[cold]
    fn fault(&self, site: usize, detail: u64) -> Fault {
        let (cause, line) = self.sites.faults[site];
        let origin = if let Cause::Address { origin, .. } = cause { origin } else { 0 };
        let offset = detail.wrapping_add(origin).wrapping_sub(self.layout.window(Store::Global).origin) as i64;
        Fault { cause, line, offset }
    }
}

/// CUDA's `vprintf`, for a thread whose local memory starts at `local`.
///
/// # Safety
/// Only a running kernel calls this, with its own frame.
pub(super) unsafe extern "C" fn vprintf(frame: *mut Frame<'_>, local: *const u8, format: u64, values: u64) -> u64 {
    // SAFETY: the kernel does not touch its frame during the call.
    let Frame { stores, layout, printer, .. } = unsafe { &mut *frame };
    let bytes_from = |address: u64| {
        let found = Store::ALL.into_iter().find_map(|store| {
            let window = layout.window(store);
            let start = if store == Store::Local { local } else { stores[store as usize].cast_const() };
            // SAFETY: each store is as large as its window, and the kernel writes nothing during the call.
            let contents = unsafe { std::slice::from_raw_parts(start, window.bytes as usize) };
            contents.get(address.checked_sub(window.origin)? as usize..)
        });
        found.unwrap_or_default()
    };
    printer.print(bytes_from(format), bytes_from(values), &bytes_from)
}
