//! Statuses, and the error that set-up calls return.

use std::any::Any;
use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Why a call failed. The numbers are those of `spinal_status` in C, and are never reused.
///
/// ```
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// assert_eq!(robot.step(), Err(Status::Unbound));
/// assert!(robot.message().contains("policy/obs"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
#[repr(i32)]
pub enum Status {
    /// An argument or option is null, out of range or contradictory.
    #[error("invalid argument")]
    InvalidArgument = 1,
    /// A file is missing or cannot be read or written.
    #[error("file error")]
    Io = 2,
    /// A file is damaged, wrongly hashed, or contradicts itself or another.
    #[error("invalid file")]
    InvalidFile = 3,
    /// The input is well formed, but uses something that Spinal does not run.
    #[error("unsupported")]
    Unsupported = 4,
    /// The input is larger than a stated limit, or than the memory that is available.
    #[error("limit exceeded")]
    LimitExceeded = 5,
    /// No port or element has that name, or several have.
    #[error("not found")]
    NotFound = 6,
    /// A tensor's type, shape or device does not fit its port.
    #[error("tensor mismatch")]
    TensorMismatch = 7,
    /// An input was neither bound nor written.
    #[error("unbound input")]
    Unbound = 8,
    /// No tick has succeeded yet, or none since a clear or a resume.
    #[error("not ready")]
    NotReady = 9,
    /// Another thread is using the object.
    #[error("busy")]
    Busy = 10,
    /// The tick met a value that it cannot compute with, such as an index out of range. Nothing was committed.
    #[error("tick failed")]
    TickFailed = 11,
    /// An earlier fault still stands.
    #[error("faulted")]
    Faulted = 12,
    /// The device that was asked for is absent.
    #[error("no such device")]
    NoDevice = 13,
    /// A defect in Spinal.
    #[error("internal error")]
    Internal = 14,
    /// A guard met NaN or infinity. Nothing was committed.
    #[error("non-finite value")]
    NonFinite = 15,
    /// An input or an output broke one of its limits. Nothing was committed.
    #[error("out of bounds")]
    OutOfBounds = 16,
    /// An input, or the outputs, are older than their maximum age.
    #[error("stale")]
    Stale = 17,
    /// Too many ticks in a row ended after their deadline.
    #[error("deadline missed")]
    DeadlineMissed = 18,
    /// The loop is paused, and its outputs hold.
    #[error("paused")]
    Paused = 19,
    /// The operation or request is so old that its result is no longer kept.
    #[error("expired")]
    Expired = 20,
    /// The operation or request is not complete yet. Nothing was cancelled.
    #[error("timed out")]
    Timeout = 21,
    /// The outputs differ from those of a trace.
    #[error("trace mismatch")]
    TraceMismatch = 22,
    /// The system refused a real-time setting that was required.
    #[error("permission denied")]
    PermissionDenied = 23,
    /// The device or its driver failed.
    #[error("device fault")]
    DeviceFault = 24,
    /// The robot's file does not let the present mode lead to that one.
    #[error("not allowed")]
    NotAllowed = 25,
}

impl Status {
    /// A result as C sees it: 0 for success.
    pub(crate) fn code(result: Result<(), Self>) -> i32 {
        result.err().map_or(0, |status| status as i32)
    }

    /// The reverse, for the results that a tick can have. Any other counts as a failed tick.
    pub(crate) fn of_tick(code: i32) -> Result<(), Self> {
        use Status::*;
        let known = [Unbound, Faulted, Internal, NonFinite, OutOfBounds, Stale, DeadlineMissed, DeviceFault];
        if code == 0 { Ok(()) } else { Err(known.into_iter().find(|&it| it as i32 == code).unwrap_or(TickFailed)) }
    }
}

/// A failed set-up call: a [`Status`], and a message that names the place, the cause and the remedy.
///
/// ```
/// # use spinal::*;
/// let error = Pipeline::load("no/such/folder").unwrap_err();
/// assert_eq!(error.status(), Status::Io);
/// assert!(error.to_string().contains("no/such/folder"));
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    status: Status,
    message: String,
    /// Whether it is a limit of Spinal's own engine, which another may not have.
    is_native_limit: bool,
}

/// The result of a set-up call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), is_native_limit: false }
    }

    pub(crate) fn native_limit(message: String) -> Self {
        Self { status: Status::LimitExceeded, message, is_native_limit: true }
    }

    pub(crate) fn is_native_limit(&self) -> bool {
        self.is_native_limit
    }

    /// The kind of failure.
    pub fn status(&self) -> Status {
        self.status
    }
}

/// Builds an [`Error`] from a status's name and a format string.
macro_rules! error {
    ($status:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::Status::$status, format!($($message)+))
    };
}

/// Returns an [`error!`].
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($error)+)
        }
    }};
}

/// [`ensure!`] for real-time calls: leaves the text in a [`Message`], and returns the bare [`Status`].
macro_rules! require {
    ($condition:expr, $message:expr, $status:ident, $($text:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($message.fail($crate::error::Status::$status, format_args!($($text)+)));
        }
    }};
}

pub(crate) use {bail, ensure, error, require};

/// The text of a panic that was caught.
pub(crate) struct Panic(Box<dyn Any + Send>);

/// The one guard against panics. Whoever calls it decides what becomes of the state that `work` was changing.
#[inline]
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(work)).map_err(Panic)
}

impl Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.downcast_ref::<String>().map(String::as_str).or(self.0.downcast_ref::<&str>().copied());
        write!(f, "a defect in Spinal or in a callback, which is worth reporting: {}", text.unwrap_or("a panic"))
    }
}

impl From<Panic> for Error {
    fn from(panic: Panic) -> Self {
        Self::new(Status::Internal, panic.to_string())
    }
}

/// Says where an error happened, outermost place first: `robot.yaml: node 'policy': ...`.
pub(crate) trait Context<T> {
    fn at(self, place: impl Display) -> Result<T>;
}

impl<T> Context<T> for Result<T> {
    fn at(self, place: impl Display) -> Result<T> {
        self.map_err(|error| Error { message: format!("{place}: {}", error.message), ..error })
    }
}

/// The text of a real-time failure. Writing to it never allocates; what does not fit is cut off.
#[derive(Clone, Debug, Default)]
pub(crate) struct Message(heapless::String<511>);

impl Message {
    /// Replaces the text, and hands `status` back so that a failure is one expression.
    #[cold]
    pub fn fail(&mut self, status: Status, text: fmt::Arguments<'_>) -> Status {
        self.0.clear();
        // An error only means that the text was cut off.
        let _ = fmt::write(self, text);
        status
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Runs real-time code in a set-up call, turning its failure into an [`Error`].
    pub fn capture<T>(call: impl FnOnce(&mut Self) -> Result<T, Status>) -> Result<T> {
        let mut message = Self::default();
        call(&mut message).map_err(|status| Error::new(status, message.as_str()))
    }
}

impl fmt::Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|character| self.0.push(character).map_err(|_| fmt::Error))
    }
}
