//! What the lock-free code is built from. The model checker substitutes its own.

pub(crate) use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU32, AtomicU64, Ordering};

/// `UnsafeCell`, with the interface that lets the model checker see each access.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Sleeps while a word has a value: until a time on CLOCK_MONOTONIC, a wake or a signal, whichever is first.
pub(crate) fn futex_wait(word: &AtomicU32, value: u32, until_ns: Option<i64>) {
    let until = until_ns.map(|time| libc::timespec { tv_sec: time / 1_000_000_000, tv_nsec: time % 1_000_000_000 });
    let until = until.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    let operation = libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word and the time outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, until, 0, libc::FUTEX_BITSET_MATCH_ANY) };
}

/// Wakes all that sleep on a word. It is safe in a signal handler.
pub(crate) fn futex_wake(word: &AtomicU32) {
    // SAFETY: the word outlives the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, i32::MAX) };
}

/// Tells this thread from others. Unlike `thread::current`, it allocates nothing.
pub(crate) fn thread_id() -> u64 {
    // SAFETY: the call takes nothing.
    unsafe { libc::pthread_self() }
}
