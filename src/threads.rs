//! Spinal's own threads.

use std::mem::ManuallyDrop;
use std::thread::{self, JoinHandle};

use crate::error::{Result, catch_panic, ensure, error};

/// A thread that its own writes cannot kill the process from. Dropping this detaches it.
pub(crate) struct Thread<T> {
    name: &'static str,
    handle: ManuallyDrop<JoinHandle<Result<T>>>,
    process: u32,
}

impl<T: Send + 'static> Thread<T> {
    pub fn spawn(name: &'static str, work: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        let body = || {
            block_write_signals();
            catch_panic(work).map_err(|panic| panic.into())
        };
        let handle = thread::Builder::new().name(name.into()).spawn(body);
        let handle = handle.map_err(|cause| error!(LimitExceeded, "cannot start the thread {name}: {cause}"))?;
        Ok(Self { name, handle: ManuallyDrop::new(handle), process: std::process::id() })
    }
}

impl<T> Thread<T> {
    /// Whether this is a forked child, in which the thread does not exist.
    pub fn is_in_parent(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn join(self) -> Result<T> {
        let name = self.name;
        ensure!(!self.is_in_parent(), InvalidArgument, "the thread {name} runs in the parent process; end it there");
        // SAFETY: the wrapper is not dropped, so the handle is taken once.
        let handle = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).handle) };
        handle.join().unwrap_or_else(|_| Err(error!(Internal, "the thread {name} panicked")))
    }
}

impl<T> Drop for Thread<T> {
    fn drop(&mut self) {
        // In a forked child, the C library has already reused the thread's memory.
        if !self.is_in_parent() {
            // SAFETY: the handle is not used again.
            unsafe { ManuallyDrop::drop(&mut self.handle) };
        }
    }
}

/// A closed pipe or a limit on a file's size then fails the write, and raises nothing.
fn block_write_signals() {
    // SAFETY: a set of signals is plain bits, and it outlives the calls.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGPIPE);
        libc::sigaddset(&mut signals, libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
}
