//! The primitives on the CPU: AVX-512, AVX2+FMA, NEON or portable code, chosen at load.
//!
//! Kernels work on raw pointers. What makes that safe is in [`memory`]: a step only holds addresses whose whole
//! range the linker has checked against the blocks that a [`Machine`] then runs it on.

mod copy;
mod epilogue;
mod indexed;
mod isa;
mod layer;
mod machine;
mod map;
mod memory;
mod pass;
mod product;
mod program;
mod rearrange;
mod reduce;
mod repeat;
mod scalar_math;
mod segment;
mod vector;
mod vector_math;
mod workers;

pub(crate) use isa::Isa;
pub(crate) use machine::{ForeignRunner, Machine};
pub(crate) use program::Program;
pub(crate) use segment::SegmentCompiler;
pub(crate) use workers::Threads;
