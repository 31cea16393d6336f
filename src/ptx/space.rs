//! Where each state space lies, as a kernel sees it.
//!
//! The windows are disjoint, and all but the global one fit in 32 bits. So an address in a space is also its generic
//! address, and `cvta` has nothing to do.

use super::{Launch, ParsedKernel};

/// Static shared variables grow down from here, and dynamic shared memory up.
pub(super) const DYNAMIC_SHARED: u64 = 0x0200_0000;
pub(super) const LOCAL_BASE: u64 = 0x0400_0000;
pub(super) const DATA_BASE: u64 = 0x0800_0000;
pub(super) const PARAMETER_BASE: u64 = 0x0c00_0000;
pub(crate) const MESH_BASE: u64 = 0x1000_0000;
pub(crate) const MAX_MESH_BYTES: usize = (GLOBAL_BASE - MESH_BASE) as usize - (1 << 20);
/// The lowest address for global memory. It also gives the shortest code, since it fits in an immediate.
pub(crate) const GLOBAL_BASE: u64 = 0x4000_0000;

/// The most that the variables of one space may take.
pub(super) const MAX_SPACE_BYTES: u64 = 1 << 24;

/// The places that hold what a kernel can address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Store {
    Global,
    /// One thread's local variables, and the arguments of its calls.
    Local,
    Shared,
    /// The module's `.const` and `.global` variables, which are read-only.
    Data,
    Parameters,
    /// Global memory that is read-only, and that instances share.
    Meshes,
}

impl Store {
    pub const ALL: [Self; 6] = [Self::Global, Self::Local, Self::Shared, Self::Data, Self::Parameters, Self::Meshes];

    pub fn is_writable(self) -> bool {
        matches!(self, Self::Global | Self::Local | Self::Shared)
    }
}

/// The addresses of one [`Store`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub origin: u64,
    pub bytes: u64,
}

/// The windows of a launch, and the layout of its scratch memory: shared memory, each thread's local memory, and
/// then, out of any window, the threads' states and saved registers.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    windows: [Window; Store::ALL.len()],
    pub locals_at: usize,
    pub local_stride: usize,
    pub states_at: usize,
}

impl Layout {
    pub fn new(program: &ParsedKernel, launch: &Launch) -> Self {
        let shared_bytes = program.shared_bytes + u64::from(launch.dynamic_shared_bytes);
        let windows = Store::ALL.map(|store| match store {
            Store::Global => Window { origin: launch.memory_base, bytes: launch.memory_bytes as u64 },
            Store::Local => Window { origin: LOCAL_BASE, bytes: program.local_bytes },
            Store::Shared => Window { origin: DYNAMIC_SHARED - program.shared_bytes, bytes: shared_bytes },
            Store::Data => Window { origin: DATA_BASE, bytes: program.data.len() as u64 },
            Store::Parameters => Window { origin: PARAMETER_BASE, bytes: program.parameter_bytes() as u64 },
            Store::Meshes => Window { origin: MESH_BASE, bytes: launch.meshes.0.len() as u64 },
        });
        let locals_at = (shared_bytes as usize).next_multiple_of(64);
        let local_stride = (program.local_bytes as usize).next_multiple_of(16);
        // Threads that never wait run one after another, in the same local memory.
        let locals = if program.cooperates { launch.threads_per_block() as usize } else { 1 };
        Self { windows, locals_at, local_stride, states_at: locals_at + locals * local_stride }
    }

    pub fn window(&self, store: Store) -> Window {
        self.windows[store as usize]
    }
}
