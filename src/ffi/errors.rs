//! Version, statuses and the log

use std::ffi::{c_char, c_void};
use std::sync::{OnceLock, PoisonError, RwLock};

use log::{LevelFilter, Metadata, Record};

use super::boundary::{c_string, last_error, setup};
use crate::error::{bail, ensure};

/// What a call came to: 0 is success. Later versions add numbers, and never reuse one.
pub type spinal_status = i32;
/// The call succeeded.
pub const SPINAL_OK: spinal_status = 0;
/// An argument or option is null, out of range or contradictory.
pub const SPINAL_INVALID_ARGUMENT: spinal_status = 1;
/// A file is missing or cannot be read or written.
pub const SPINAL_IO_ERROR: spinal_status = 2;
/// A file is damaged, wrongly hashed, or contradicts itself or another.
pub const SPINAL_INVALID_FILE: spinal_status = 3;
/// The input is well formed, but uses something that Spinal does not run.
pub const SPINAL_UNSUPPORTED: spinal_status = 4;
/// The input is larger than a stated limit, or than the memory that is available.
pub const SPINAL_LIMIT_EXCEEDED: spinal_status = 5;
/// No port or element has that name, or several have.
pub const SPINAL_NOT_FOUND: spinal_status = 6;
/// A tensor's type, shape or device does not fit its port.
pub const SPINAL_TENSOR_MISMATCH: spinal_status = 7;
/// An input was neither bound nor written.
pub const SPINAL_UNBOUND: spinal_status = 8;
/// No tick has succeeded yet, or none since a clear or a resume.
pub const SPINAL_NOT_READY: spinal_status = 9;
/// Another thread is using the object.
pub const SPINAL_BUSY: spinal_status = 10;
/// The tick met a value that it cannot compute with, such as an index out of range. Nothing was committed.
pub const SPINAL_TICK_FAILED: spinal_status = 11;
/// An earlier fault still stands.
pub const SPINAL_FAULTED: spinal_status = 12;
/// The device that was asked for is absent.
pub const SPINAL_NO_DEVICE: spinal_status = 13;
/// A defect in Spinal.
pub const SPINAL_INTERNAL_ERROR: spinal_status = 14;
/// A guard met NaN or infinity. Nothing was committed.
pub const SPINAL_NON_FINITE: spinal_status = 15;
/// An input or an output broke one of its limits. Nothing was committed.
pub const SPINAL_OUT_OF_BOUNDS: spinal_status = 16;
/// An input, or the outputs, are older than their maximum age.
pub const SPINAL_STALE: spinal_status = 17;
/// Too many ticks in a row ended after their deadline.
pub const SPINAL_DEADLINE_MISSED: spinal_status = 18;
/// The loop is paused, and its outputs hold.
pub const SPINAL_PAUSED: spinal_status = 19;
/// The operation or request is so old that its result is no longer kept.
pub const SPINAL_EXPIRED: spinal_status = 20;
/// The operation or request is not complete yet. Nothing was cancelled.
pub const SPINAL_TIMEOUT: spinal_status = 21;
/// The outputs differ from those of a trace.
pub const SPINAL_TRACE_MISMATCH: spinal_status = 22;
/// The system refused a real-time setting that was required.
pub const SPINAL_PERMISSION_DENIED: spinal_status = 23;
/// The device or its driver failed.
pub const SPINAL_DEVICE_FAULT: spinal_status = 24;
/// The robot's file does not let the present mode lead to that one.
pub const SPINAL_NOT_ALLOWED: spinal_status = 25;

/// How much a log line matters.
pub type spinal_log_level = i32;
/// A fault has latched, or something was lost.
pub const SPINAL_LOG_ERROR: spinal_log_level = 1;
/// Something is probably not as intended.
pub const SPINAL_LOG_WARNING: spinal_log_level = 2;
/// What a Warp kernel prints, and other news.
pub const SPINAL_LOG_INFO: spinal_log_level = 3;
/// Details for Spinal's own developers.
pub const SPINAL_LOG_DEBUG: spinal_log_level = 4;

/// Receives one line, with no newline, that is valid during the call. It must not set the log callback.
pub type spinal_log_callback =
    Option<unsafe extern "C" fn(user_data: *mut c_void, level: spinal_log_level, line: *const c_char)>;

/// The library's version, such as "0.1.0". The text is static. Real-time.
#[unsafe(no_mangle)]
pub extern "C" fn spinal_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The name of a status, such as "SPINAL_BUSY". The text is static. Real-time.
#[unsafe(no_mangle)]
pub extern "C" fn spinal_status_name(status: spinal_status) -> *const c_char {
    let name = match status {
        SPINAL_OK => c"SPINAL_OK",
        SPINAL_INVALID_ARGUMENT => c"SPINAL_INVALID_ARGUMENT",
        SPINAL_IO_ERROR => c"SPINAL_IO_ERROR",
        SPINAL_INVALID_FILE => c"SPINAL_INVALID_FILE",
        SPINAL_UNSUPPORTED => c"SPINAL_UNSUPPORTED",
        SPINAL_LIMIT_EXCEEDED => c"SPINAL_LIMIT_EXCEEDED",
        SPINAL_NOT_FOUND => c"SPINAL_NOT_FOUND",
        SPINAL_TENSOR_MISMATCH => c"SPINAL_TENSOR_MISMATCH",
        SPINAL_UNBOUND => c"SPINAL_UNBOUND",
        SPINAL_NOT_READY => c"SPINAL_NOT_READY",
        SPINAL_BUSY => c"SPINAL_BUSY",
        SPINAL_TICK_FAILED => c"SPINAL_TICK_FAILED",
        SPINAL_FAULTED => c"SPINAL_FAULTED",
        SPINAL_NO_DEVICE => c"SPINAL_NO_DEVICE",
        SPINAL_INTERNAL_ERROR => c"SPINAL_INTERNAL_ERROR",
        SPINAL_NON_FINITE => c"SPINAL_NON_FINITE",
        SPINAL_OUT_OF_BOUNDS => c"SPINAL_OUT_OF_BOUNDS",
        SPINAL_STALE => c"SPINAL_STALE",
        SPINAL_DEADLINE_MISSED => c"SPINAL_DEADLINE_MISSED",
        SPINAL_PAUSED => c"SPINAL_PAUSED",
        SPINAL_EXPIRED => c"SPINAL_EXPIRED",
        SPINAL_TIMEOUT => c"SPINAL_TIMEOUT",
        SPINAL_TRACE_MISMATCH => c"SPINAL_TRACE_MISMATCH",
        SPINAL_PERMISSION_DENIED => c"SPINAL_PERMISSION_DENIED",
        SPINAL_DEVICE_FAULT => c"SPINAL_DEVICE_FAULT",
        SPINAL_NOT_ALLOWED => c"SPINAL_NOT_ALLOWED",
        _ => c"an unknown status",
    };
    name.as_ptr()
}

/// Explains the last set-up call that failed on this thread. The text is valid until the next one does. Set-up.
#[unsafe(no_mangle)]
pub extern "C" fn spinal_last_error() -> *const c_char {
    last_error()
}

/// Sends log lines up to `level` to a callback, for the whole process; null stops them. It is called from set-up,
/// collect and free calls, on their threads, and never from a tick. Once this returns, the old one is not called again.
/// Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_set_log_callback(
    callback: spinal_log_callback,
    user_data: *mut c_void,
    level: spinal_log_level,
) -> spinal_status {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    setup(|| {
        let filter = match level {
            _ if callback.is_none() => LevelFilter::Off,
            SPINAL_LOG_ERROR => LevelFilter::Error,
            SPINAL_LOG_WARNING => LevelFilter::Warn,
            SPINAL_LOG_INFO => LevelFilter::Info,
            SPINAL_LOG_DEBUG => LevelFilter::Debug,
            _ => bail!(InvalidArgument, "{level} is not a log level"),
        };
        let is_installed = *IS_INSTALLED.get_or_init(|| log::set_logger(&LOGGER).is_ok());
        ensure!(is_installed, Busy, "the program has a Rust logger of its own, and Spinal's lines go there");
        *LOGGER.0.write().unwrap_or_else(PoisonError::into_inner) = (callback, user_data.expose_provenance());
        log::set_max_level(filter);
        Ok(())
    })
}

struct Logger(RwLock<(spinal_log_callback, usize)>);

static LOGGER: Logger = Logger(RwLock::new((None, 0)));

impl log::Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("spinal")
    }

    fn log(&self, record: &Record<'_>) {
        let target = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if let (Some(callback), true) = (target.0, self.enabled(record.metadata())) {
            let line = c_string(&record.args().to_string());
            // SAFETY: the host gave this callback for this data, and cannot replace it while the lock is held.
            unsafe { callback(std::ptr::with_exposed_provenance_mut(target.1), record.level() as i32, line.as_ptr()) };
        }
    }

    fn flush(&self) {}
}
