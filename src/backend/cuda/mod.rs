//! The primitives and segments on an NVIDIA GPU.
#![allow(dead_code, unused_imports)]

mod driver;

pub(crate) use driver::Driver;
