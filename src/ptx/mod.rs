//! Parses PTX and compiles a kernel for this CPU.
//!
//! ```text
//! text ─▶ Module ─▶ ParsedKernel ─▶ Kernel
//!         (index)   (one entry, calls inlined)   (for one Launch: machine code, or operations on lanes)
//! ```
//!
//! A kernel never sees a host address. Its pointers lie in the windows of [`space`], and each access is checked
//! against them: at load where the address's range is known, else when it happens.

mod builder;
mod flow;
mod isa;
mod lanes;
mod overlap;
mod parse;
mod program;
mod range;
mod run;
mod space;
mod translate;

#[cfg(test)]
mod tests;

pub(crate) use lanes::Vectors;
pub(crate) use parse::Module;
pub(crate) use parse::refuse_textures;
pub(crate) use program::ParsedKernel;
pub(crate) use run::{Compiler, Fault, Kernel};
pub(crate) use space::{GLOBAL_BASE, MAX_MESH_BYTES, MESH_BASE};
pub(crate) use translate::Way;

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
    pub meshes: MeshMemory,
}

/// What a kernel can read from [`MESH_BASE`] on. Only a clone is equal to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct MeshMemory(pub std::sync::Arc<[u8]>);

impl PartialEq for MeshMemory {
    fn eq(&self, other: &Self) -> bool {
        std::sync::Arc::ptr_eq(&self.0, &other.0) || self.0.is_empty() && other.0.is_empty()
    }
}

impl Eq for MeshMemory {}

impl std::hash::Hash for MeshMemory {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.len().hash(state);
    }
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
