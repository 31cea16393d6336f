//! The C ABI: a thin skin over the Rust API. `scripts/header` makes each file below a section of `include/spinal.h`.
//!
//! SAFETY: one reason covers every unsafe operation here. Each pointer is null, which is checked, or is what the
//! function's comment in the header says it is.
#![allow(non_camel_case_types, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

mod boundary;
mod control;
mod custom_op;
mod errors;
mod guards;
mod inspection;
mod instance;
mod mailboxes;
mod operations;
mod pipeline;
mod profiling;
mod recording;
mod robots;
mod tensors;
