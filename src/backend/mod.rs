//! What runs a plan.

pub(crate) mod cpu;
pub(crate) mod ort;
