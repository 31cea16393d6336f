//! Parses PTX and compiles a kernel for this CPU.
//!
//! ```text
//! text ─▶ Module ─▶ ParsedKernel ─▶ Kernel
//!         (index)   (one entry, calls inlined)   (machine code for one Launch)
//! ```
//!
//! A kernel never sees a host address. Its pointers lie in the windows of [`space`], and each access is checked
//! against them: at load where the address's range is known, else when it happens.

mod builder;
mod flow;
mod isa;
mod parse;
mod program;
mod range;
mod run;
mod space;
mod translate;

#[cfg(test)]
mod tests;

pub(crate) use parse::Module;
pub(crate) use program::ParsedKernel;
pub(crate) use run::{Compiler, Kernel};
pub(crate) use space::GLOBAL_BASE;

use crate::error::{Result, ensure};

/// The threads of a warp.
const WARP_SIZE: u32 = 32;

/// What is fixed about a kernel's launch when it is compiled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// The address by which the kernel knows the first byte of global memory: [`GLOBAL_BASE`] or above.
    pub memory_base: u64,
    pub memory_bytes: usize,
    /// Arguments from [`ParsedKernel::pack`] to fold into the code. Without them, each run may bring its own.
    pub arguments: Option<Vec<u8>>,
}

impl Launch {
    const MAX_THREADS_PER_BLOCK: u64 = 1024;
    const MAX_THREADS: u64 = 1 << 31;
    const MAX_DYNAMIC_SHARED_BYTES: u32 = 1 << 20;

    fn blocks(&self) -> u64 {
        volume(self.grid)
    }

    fn threads_per_block(&self) -> u64 {
        volume(self.block)
    }

    fn check(&self) -> Result<()> {
        let (blocks, threads) = (self.blocks(), self.threads_per_block());
        ensure!(
            blocks > 0 && (1..=Self::MAX_THREADS_PER_BLOCK).contains(&threads),
            InvalidArgument,
            "no GPU can launch {blocks} blocks of {threads} threads"
        );
        ensure!(
            blocks.saturating_mul(threads) <= Self::MAX_THREADS,
            LimitExceeded,
            "{blocks} blocks of {threads} threads are more than the limit of {} threads; split the launch",
            Self::MAX_THREADS
        );
        ensure!(
            self.dynamic_shared_bytes <= Self::MAX_DYNAMIC_SHARED_BYTES,
            LimitExceeded,
            "no GPU has {} bytes of shared memory",
            self.dynamic_shared_bytes
        );
        ensure!(
            self.memory_base >= GLOBAL_BASE && self.memory_base.checked_add(self.memory_bytes as u64).is_some(),
            InvalidArgument,
            "global memory cannot start at address {:#x}",
            self.memory_base
        );
        Ok(())
    }
}

fn volume(extents: [u32; 3]) -> u64 {
    extents.into_iter().fold(1, |product, extent| product.saturating_mul(extent.into()))
}
