//! Element types and DLPack descriptors.

mod codes;
mod dtype;
mod element;

pub use dtype::DType;
pub(crate) use element::{Bool, Scalar, with_scalar};
