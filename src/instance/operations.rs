//! Operation ids, and how submitted work is ordered against the caller's CUDA work.

use std::ffi::c_void;

use crate::error::{Message, Status, require};

/// How many operations keep their results.
const KEPT: usize = 64;

/// Names submitted work, until 64 later operations have replaced it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation(pub(crate) u64);

/// A CUDA stream, a CUDA event, both or neither.
///
/// Going in, it says what must finish before Spinal touches the data. Coming out, the stream is made to wait for the
/// results, and the event is recorded after them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CudaSync {
    pub(crate) stream: Option<*mut c_void>,
    pub(crate) event: Option<*mut c_void>,
}

impl CudaSync {
    /// Neither: the data is complete already, or nothing on a GPU waits for it.
    pub const NONE: Self = Self { stream: None, event: None };

    /// Adds a `CUstream`. Null is CUDA's default stream.
    ///
    /// # Safety
    /// The stream is valid during every call that is given this value.
    pub unsafe fn stream(self, stream: *mut c_void) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Adds a `CUevent`.
    ///
    /// # Safety
    /// The event is valid during every call that is given this value.
    pub unsafe fn event(self, event: *mut c_void) -> Self {
        Self { event: Some(event), ..self }
    }

    /// Refuses an ordering that cannot be honoured.
    pub(super) fn require_none(self, message: &mut Message) -> Result<(), Status> {
        require!(
            self == Self::NONE,
            message,
            NoDevice,
            "a CUDA stream or event was given, and no CUDA device is in use"
        );
        Ok(())
    }
}

/// The results of the latest operations. Ids count from 1.
pub(super) struct Operations {
    results: [Result<(), Status>; KEPT],
    latest: u64,
}

impl Operations {
    pub fn new() -> Self {
        Self { results: [Ok(()); KEPT], latest: 0 }
    }

    pub fn complete(&mut self, result: Result<(), Status>) -> Operation {
        self.latest += 1;
        self.results[self.latest as usize % KEPT] = result;
        Operation(self.latest)
    }

    pub fn result(&self, Operation(id): Operation, message: &mut Message) -> Result<(), Status> {
        require!((1..=self.latest).contains(&id), message, InvalidArgument, "this instance issued no operation {id}");
        require!(self.latest - id < KEPT as u64, message, Expired, "operation {id} is older than the last {KEPT}");
        match self.results[id as usize % KEPT] {
            // The latest operation's own message is still there.
            Err(status) if id != self.latest => Err(message.fail(status, format_args!("operation {id}: {status}"))),
            result => result,
        }
    }
}
