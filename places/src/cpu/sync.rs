//! All that a `cpu` stream blocks on, so that shuttle can schedule its thread in models.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

#[cfg(shuttle)]
use shuttle as base;
#[cfg(not(shuttle))]
use std as base;

pub(super) use base::sync::atomic::AtomicU64;
pub(super) use base::sync::{Condvar, Mutex, MutexGuard};
pub(super) use base::{thread, thread_local};

/// Keeps a value off its neighbours' cache lines, which processors fetch in pairs.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Padded<T>(pub T);

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn sleep<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(guard).unwrap_or_else(PoisonError::into_inner)
}

/// Gives way to other threads until `is_ready`, for about as long as a sleep and its wake-up would
/// take. It yields rather than spins, since the thread that it waits for may need this core.
pub(super) fn yield_briefly(is_ready: impl Fn() -> bool) {
    const LIMIT: Duration = Duration::from_micros(50);
    if cfg!(shuttle) || is_ready() {
        return;
    }
    let start = Instant::now();
    loop {
        thread::yield_now();
        if is_ready() || start.elapsed() > LIMIT {
            return;
        }
    }
}
