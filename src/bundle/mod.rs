//! Reads and checks a pipeline's description: ports, labels, wiring, hashes and initial values.

mod description;
mod files;
mod labels;
mod paths;
mod port;
mod role;
mod wiring;
pub(crate) mod yaml;

pub(crate) use description::{Description, Format, Node};
pub(crate) use files::{Files, refuse_lfs_pointer};
pub(crate) use paths::{ancestors, join};
pub(crate) use port::same_elements;
pub use port::{Axis, Port};
pub use role::Role;
pub(crate) use wiring::{Feed, PortId};

/// What a model's author wrote into it, by key.
pub(crate) type Metadata = indexmap::IndexMap<String, String>;
