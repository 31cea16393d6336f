//! Element types and DLPack descriptors.

mod codes;
mod descriptor;
pub mod dlpack;
mod dtype;
mod element;
mod positions;
mod values;
mod view;

pub(crate) use descriptor::Memory;
pub use descriptor::{Element, Tensor};
pub use dtype::DType;
pub(crate) use element::{Bool, Scalar, with_scalar};
pub(crate) use positions::Positions;
pub(crate) use view::{Footprint, Order, Sink, Source, Target, View, Walk};
