//! The product as its users meet it: the Rust API, the C ABI and the command.

mod abi;
#[path = "../common/allocations.rs"]
mod allocations;
mod analysis;
mod c;
mod command;
#[path = "../common/mod.rs"]
mod common;
mod control;
mod guards;
mod inputs;
mod instance;
mod manual;
mod mapped;
#[path = "../model/mod.rs"]
mod model;
mod probe;
mod recording;
mod recording_files;
mod released;
mod report;
mod robots;
mod rules;
mod tensors;
mod threads;
