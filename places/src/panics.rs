//! Turns a panic in a caller's code into a fault.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Fault, FaultKind, Result};

/// Runs `body`. A panic becomes a `Failed` fault that blames `culprit` and keeps the message.
pub(crate) fn contain<T>(culprit: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let text = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
            .unwrap_or("(not a string)");
        let fault = Fault::new(FaultKind::Failed, format!("{culprit} panicked: {text}"));
        // The payload's destructor is the caller's code too.
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            mem::forget(second);
        }
        Err(fault)
    })
}
