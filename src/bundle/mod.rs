//! Reads and checks a pipeline's description.

mod port;

pub use port::{Axis, Port};
