//! Reads and checks a pipeline's description: ports, labels, wiring, hashes and initial values.

mod description;
mod files;
mod labels;
mod locate;
mod port;
mod wiring;
mod yaml;

pub(crate) use description::{Description, Format, Node};
pub(crate) use files::Files;
pub(crate) use locate::{Entry, locate, locate_in};
pub(crate) use port::same_elements;
pub use port::{Axis, Port};
pub(crate) use wiring::{Feed, PortId};
