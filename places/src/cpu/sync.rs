//! All that a `cpu` stream blocks on, so that shuttle can schedule its thread in models.

#[cfg(shuttle)]
use shuttle as base;
#[cfg(not(shuttle))]
use std as base;

pub(super) use base::sync::{Condvar, Mutex, MutexGuard};
pub(super) use base::{thread, thread_local};
#[cfg(not(shuttle))]
pub(super) use std::sync::OnceLock;

/// Stands in for the standard one, whose `wait` would block the checker itself.
#[cfg(shuttle)]
pub(super) struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    lock: Mutex<()>,
    bell: Condvar,
}

#[cfg(shuttle)]
impl<T> OnceLock<T> {
    pub fn new() -> Self {
        Self {
            value: std::sync::OnceLock::new(),
            lock: Mutex::default(),
            bell: Condvar::default(),
        }
    }

    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let _guard = self.lock.lock();
        self.bell.notify_all();
        self.value.get_or_init(make)
    }

    pub fn wait(&self) -> &T {
        let guard = self.lock.lock().expect("nothing panics under it");
        drop(self.bell.wait_while(guard, |()| self.get().is_none()));
        self.value.wait()
    }
}
