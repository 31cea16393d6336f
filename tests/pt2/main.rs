//! What replaces LEAPP's own runtimes: PT2 archives, ONNX Runtime's custom operator, and the look at the machine.

#[path = "../common/allocations.rs"]
mod allocations;
#[path = "../common/archive.rs"]
mod archive;
mod archives;
#[path = "../common/mod.rs"]
mod common;
mod custom_op;
#[cfg(feature = "cli")]
mod doctor;
mod programs;
