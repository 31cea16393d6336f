//! The primitives on the CPU: AVX-512, AVX2+FMA, NEON or portable code, chosen at load.
//!
//! Kernels work on raw pointers. What makes that safe is in [`memory`]: a step only holds addresses whose whole
//! range the linker has checked against the blocks that a [`Machine`] then runs it on.

mod copy;
mod isa;
mod machine;
mod map;
mod memory;
mod product;
mod program;
mod reduce;
mod scalar_math;
mod segment;
mod vector_math;

pub(crate) use isa::Isa;
pub(crate) use machine::{ForeignRunner, Machine};
use memory::Frame;
pub(crate) use program::Program;
pub(crate) use segment::SegmentCompiler;
