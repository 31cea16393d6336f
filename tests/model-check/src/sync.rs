//! loom's twin of `src/sync.rs`.

use std::hash::{DefaultHasher, Hash, Hasher};

pub use loom::cell::UnsafeCell;
pub use loom::sync::Arc;
pub use loom::sync::atomic::{AtomicI64, AtomicU8, AtomicU32, AtomicU64, Ordering};
use loom::sync::{Condvar, Mutex};

loom::lazy_static! {
    /// The kernel's queue, which all words share here. No sleep times out, so a lost wake is a deadlock.
    static ref FUTEX: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
}

/// Call it before any thread is spawned.
pub fn start_kernel() {
    drop(FUTEX.0.lock());
}

pub fn futex_wait(word: &AtomicU32, value: u32, _until_ns: Option<i64>) {
    let queue = FUTEX.0.lock().unwrap();
    if word.load(Ordering::Relaxed) == value {
        drop(FUTEX.1.wait(queue));
    }
}

pub fn futex_wake(_word: &AtomicU32) {
    let _queue = FUTEX.0.lock().unwrap();
    FUTEX.1.notify_all();
}

pub fn thread_id() -> u64 {
    let mut hasher = DefaultHasher::new();
    loom::thread::current().id().hash(&mut hasher);
    hasher.finish()
}
