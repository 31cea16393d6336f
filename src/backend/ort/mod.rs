//! Foreign calls, run by ONNX Runtime. Its library is opened only when a pipeline needs it.

mod library;
mod session;

pub(crate) use library::Settings;
pub(crate) use session::Session;
