//! What runs a plan.

pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod ort;
