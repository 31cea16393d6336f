//! A stack of Spinal's own, since parsers and compilers recurse and the caller's thread may have little.

use corosensei::stack::DefaultStack;

use crate::error::{Result, error};

/// Enough for anything within the limits. Only the pages that are used take memory.
const BYTES: usize = 8 << 20;

/// Runs set-up work on the same thread, but not on its stack.
pub(crate) fn on_large_stack<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let no_room =
        |cause| error!(LimitExceeded, "no room for a stack of {} MiB ({cause}); free some memory", BYTES >> 20);
    corosensei::on_stack(DefaultStack::new(BYTES).map_err(no_room)?, work)
}
