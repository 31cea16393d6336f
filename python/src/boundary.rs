//! What every call shares: exceptions, leaving the GIL, waits that Ctrl-C ends, and objects that threads take turns on.
//!
//! One rule keeps threads from deadlock: a lock is taken only without the GIL, and is given up before the GIL is
//! taken again. So no Python code runs under a lock, and a thread that Python abandons at its exit holds none.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use spinal::Status;

use crate::logs::deliver_logs;

/// How long a wait may go without looking for a signal.
pub const SLICE: Duration = Duration::from_millis(20);

/// What becomes a `spinal.Error`. It can be made without the GIL.
pub struct Failure {
    pub status: Status,
    message: String,
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Status::InvalidArgument, message)
    }
}

impl From<spinal::Error> for Failure {
    fn from(error: spinal::Error) -> Self {
        Self::new(error.status(), error.to_string())
    }
}

impl From<Failure> for PyErr {
    fn from(Failure { status, message }: Failure) -> Self {
        Python::attach(|py| {
            let error = py.import("spinal._errors")?.call_method1("error_for", (message, status as i32))?;
            Ok(Self::from_value(error))
        })
        .unwrap_or_else(|error: PyErr| error)
    }
}

/// Does some work without the GIL, and then delivers what it logged.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let result = py.detach(|| {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
            Err(Failure::new(Status::Internal, "a defect in Spinal, which is worth reporting; standard error has more"))
        })
    });
    deliver_logs(py)?;
    Ok(result?)
}

/// Repeats a short wait until it ends with anything but a timeout, or the whole time is up, or a signal's handler raises.
pub fn wait<T: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    what: &str,
    wait_for: impl Fn(Duration) -> Result<T> + Sync,
) -> PyResult<T> {
    let start = Instant::now();
    loop {
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(start.elapsed()));
        let found = detached(py, || match wait_for(left.min(SLICE)) {
            Err(failure) if failure.status == Status::Timeout => Ok(None),
            result => result.map(Some),
        });
        match (found?, timeout) {
            (Some(found), _) => return Ok(found),
            (None, Some(timeout)) if left <= SLICE => {
                return Err(Failure::new(Status::Timeout, format!("waited {timeout:?} for {what}")).into());
            }
            (None, _) => py.check_signals()?,
        }
    }
}

/// Has `spinal._background` deliver a loop's log lines, or end a recording when Python exits.
pub fn watch(object: &Bound<'_, PyAny>, function: &str) -> PyResult<()> {
    object.py().import("spinal._background")?.call_method1(function, (object,)).map(drop)
}

/// A panic is reported to its own caller, and leaves the data behind these locks whole.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An object that one thread at a time may use, until it is closed.
pub struct Exclusive<T> {
    /// Held by the thread that is next. Without it, one that calls in a loop would take the object again and again.
    turn: Mutex<()>,
    object: Mutex<Option<T>>,
    /// What to say once it is closed.
    absence: &'static str,
}

impl<T: Send> Exclusive<T> {
    pub fn new(object: T, absence: &'static str) -> Self {
        Self { turn: Mutex::new(()), object: Mutex::new(Some(object)), absence }
    }

    /// Call it without the GIL.
    pub fn place(&self) -> MutexGuard<'_, Option<T>> {
        let _turn = lock(&self.turn);
        lock(&self.object)
    }

    /// [`Exclusive::place`], unless that would wait.
    pub fn place_if_free(&self) -> Option<MutexGuard<'_, Option<T>>> {
        self.object.try_lock().ok()
    }

    pub fn present<'a>(&self, place: &'a mut Option<T>) -> Result<&'a mut T> {
        place.as_mut().ok_or_else(|| Failure::invalid(self.absence))
    }

    /// Call it without the GIL.
    pub fn using<R>(&self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        work(self.present(&mut self.place())?)
    }

    pub fn with<R: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut T) -> Result<R> + Send) -> PyResult<R> {
        detached(py, || self.using(work))
    }

    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || {
            *self.place() = None;
            Ok(())
        })
    }
}
