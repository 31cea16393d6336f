//! The interface of a Warp segment. Captures are not read yet.

use crate::error::{Result, bail};

#[derive(Debug)]
pub(crate) struct Segment {
    pub memory_bytes: usize,
    pub initial: Vec<(usize, bytes::Bytes)>,
    pub inputs: Vec<Option<Binding>>,
    pub outputs: Vec<Option<Binding>>,
    pub operations: Vec<Operation>,
    pub warnings: Vec<String>,
    pub format: u32,
    pub warp_version: Option<String>,
}
#[derive(Debug)]
pub(crate) struct Binding {
    pub offset: usize,
    pub dtype: crate::DType,
    pub shape: Vec<usize>,
}
#[derive(Debug)]
pub(crate) enum Operation {}
pub(crate) enum OperationKind {
    Kernel,
    Copy,
    Fill,
    Other,
}
pub(crate) struct KernelSummary {
    pub name: String,
    pub module: String,
    pub threads: u64,
    pub block_dim: u32,
}
impl Operation {
    pub fn name(&self) -> String {
        match *self {}
    }
    pub fn kind(&self) -> OperationKind {
        match *self {}
    }
}
impl Segment {
    pub fn parse(_: &bytes::Bytes, _: &str) -> Result<Self> {
        bail!(Unsupported, "Warp segments are not run yet")
    }
    pub fn kernels(&self) -> Vec<KernelSummary> {
        Vec::new()
    }
}
