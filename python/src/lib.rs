//! The module `spinal._native`: a thin skin over the Rust API. Its doc comments are Python's docstrings, and
//! `spinal/_native.pyi` has its types.
#![allow(clippy::unit_arg, reason = "`Ok(call())` keeps a closure to one line")]

mod arguments;
mod boundary;
mod columns;
mod control;
mod guards;
mod instance;
mod logs;
mod mailboxes;
mod pipeline;
mod recording;
mod records;
mod tensors;
mod trace;

/// The compiled part of Spinal. Use it through the package `spinal`.
#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        columns::read_recording,
        control::{Loop, Ticket},
        guards::Guards,
        instance::{Instance, Operation},
        logs::deliver_logs,
        mailboxes::{Reader, Writer},
        pipeline::{Pipeline, doctor, inspect},
        recording::Channel,
        trace::write_trace,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::logs::start();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
