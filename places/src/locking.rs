//! Locks that ignore poison.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock of a back end or of the compilers is held across code that can leave its contents half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
