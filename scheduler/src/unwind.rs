//! Keeps panics in user code from unwinding through the scheduler.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs user code that has nobody to report to, such as a waker. The panic hook still sees a panic.
#[inline]
pub fn contain(code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(code)) {
        // A payload's own drop may panic too, and so on without end.
        if let Err(nested) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            std::mem::forget(nested);
        }
    }
}

/// Drops a user's value, whatever its `Drop` does.
#[inline]
pub fn discard<T>(value: T) {
    contain(|| drop(value));
}
