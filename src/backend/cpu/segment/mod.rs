//! The interface of a compiled Warp segment. Kernels are not compiled yet.

use crate::error::{Message, Result, Status, bail};

pub(crate) struct SegmentCompiler;
pub(crate) enum CompiledSegment {}
impl SegmentCompiler {
    pub fn new(_: Option<u64>) -> Self {
        Self
    }
    pub fn compile(&mut self, _: &crate::warp::Segment) -> Result<CompiledSegment> {
        bail!(Unsupported, "Warp segments are not run yet")
    }
    pub fn module_times(&self) -> Vec<(String, std::time::Duration)> {
        Vec::new()
    }
}
impl CompiledSegment {
    pub fn scratch_bytes(&self) -> usize {
        match *self {}
    }
    pub fn run(
        &self,
        _: usize,
        _: &mut [u8],
        _: &mut [u8],
        _: &mut dyn FnMut(std::fmt::Arguments<'_>),
        _: &mut Message,
    ) -> Result<(), Status> {
        match *self {}
    }
}
