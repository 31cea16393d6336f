//! A simulated CUDA driver: the calls that Spinal, its tests and its example make, with no GPU.
//!
//! It is as unforgiving as the driver's documentation allows. Device memory cannot be read from the host, starts as
//! garbage and is poisoned when freed. Work runs only when something waits for it, or when the seed says so.
//! Kernels run through Spinal's own PTX compiler, one thread at a time, in an order that the seed picks. So few races
//! within a kernel can show here, and no time that is measured here says anything about a GPU.
//!
//! `SIMULATED_CUDA_SEED` (0 runs nothing early) and `SIMULATED_CUDA_VERSION` (such as 11040) set it up. Tests steer it
//! through the functions of [`control`].

mod api;
mod control;
mod driver;
#[path = "../../../src/error.rs"]
#[allow(dead_code, unused, reason = "only the PTX compiler uses it")]
mod error;
mod graphs;
mod kernels;
mod memory;
#[path = "../../../src/ptx/mod.rs"]
#[allow(dead_code, unused, reason = "Spinal uses the rest")]
mod ptx;
#[path = "../../../src/sorting.rs"]
#[allow(dead_code, reason = "Spinal uses the rest")]
mod sorting;
mod streams;
