//! Operation ids, and how submitted work is ordered against the caller's CUDA work.

use std::ffi::c_void;

use crate::backend::StreamOrder;
use crate::error::{Message, Status, require};

/// How many operations keep their results.
pub(super) const KEPT: usize = 64;

/// Names submitted work, until 64 later operations have replaced it.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// robot.write(0, &[f32::NAN; 4])?;
/// let tick: Operation = robot.submit(0, CudaSync::NONE, CudaSync::NONE)?; // It is accepted...
/// assert_eq!(robot.wait(tick, Duration::MAX), Err(Status::NonFinite)); // ...and then fails.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation(pub(crate) u64);

/// A CUDA stream, a CUDA event, both or neither.
///
/// Going in, it says what must finish before Spinal touches the data. Coming out, the stream is made to wait for the
/// results, and the event is recorded after them.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// // Data in host memory has no stream or event to wait for.
/// let tick = robot.submit(0, CudaSync::NONE, CudaSync::NONE)?;
/// assert_eq!(robot.wait(tick, Duration::MAX), Ok(()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CudaSync(pub(crate) StreamOrder);

impl CudaSync {
    /// Neither: the data is complete already, or nothing on a GPU waits for it.
    pub const NONE: Self = Self(StreamOrder { stream: None, event: None });

    /// Adds a `CUstream`. Null is CUDA's default stream.
    ///
    /// # Safety
    /// The stream is valid during every call that is given this value.
    pub unsafe fn stream(self, stream: *mut c_void) -> Self {
        Self(StreamOrder { stream: Some(stream), ..self.0 })
    }

    /// Adds a `CUevent`.
    ///
    /// # Safety
    /// The event is valid during every call that is given this value.
    pub unsafe fn event(self, event: *mut c_void) -> Self {
        Self(StreamOrder { event: Some(event), ..self.0 })
    }
}

/// The results of the latest operations. Ids count from 1.
pub(super) struct Operations {
    /// `None` for one that is unfinished.
    results: [Option<Result<(), Status>>; KEPT],
    latest: u64,
    /// The one that finished last, and so left the instance's message.
    explained: u64,
}

impl Operations {
    pub fn new() -> Self {
        Self { results: [Some(Ok(())); KEPT], latest: 0, explained: 0 }
    }

    /// Whether the next id would take the place of one that is unfinished.
    pub fn is_full(&self) -> bool {
        self.results[(self.latest + 1) as usize % KEPT].is_none()
    }

    pub fn begin(&mut self) -> Operation {
        self.latest += 1;
        self.results[self.latest as usize % KEPT] = None;
        Operation(self.latest)
    }

    pub fn finish(&mut self, Operation(id): Operation, result: Result<(), Status>) {
        (self.results[id as usize % KEPT], self.explained) = (Some(result), id);
    }

    pub fn complete(&mut self, result: Result<(), Status>) -> Operation {
        let operation = self.begin();
        self.finish(operation, result);
        operation
    }

    pub fn result(&self, Operation(id): Operation, message: &mut Message) -> Result<(), Status> {
        require!((1..=self.latest).contains(&id), message, InvalidArgument, "this instance issued no operation {id}");
        require!(self.latest - id < KEPT as u64, message, Expired, "operation {id} is older than the last {KEPT}");
        match self.results[id as usize % KEPT] {
            None => Err(message
                .fail(Status::Timeout, format_args!("operation {id} is not complete yet; nothing was cancelled"))),
            Some(Err(status)) if id != self.explained => {
                Err(message.fail(status, format_args!("operation {id}: {status}")))
            }
            Some(result) => result,
        }
    }
}
