//! One-time results that cross threads.

use std::sync::{Arc, OnceLock};

use taskweft_scheduler::Signal;

/// A value that one thread sets and any number await.
#[derive(Debug)]
pub(crate) struct Promise<T> {
    value: OnceLock<T>,
    signal: Signal,
}

impl<T> Promise<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            value: OnceLock::new(),
            signal: Signal::default(),
        })
    }

    /// The first value stays.
    pub fn set(&self, value: T) {
        let _ = self.value.set(value);
        self.signal.notify();
    }

    pub fn peek(&self) -> Option<&T> {
        self.value.get()
    }

    pub async fn get(&self) -> &T {
        self.signal.until(|| self.peek()).await
    }
}

/// Makes sure that a promise is kept: if this is dropped first, it sets a fallback.
pub(crate) struct PromiseGuard<T>(Arc<Promise<T>>, fn() -> T);

impl<T> PromiseGuard<T> {
    pub fn new(promise: &Arc<Promise<T>>, fallback: fn() -> T) -> Self {
        Self(promise.clone(), fallback)
    }

    pub fn set(self, value: T) {
        self.0.set(value);
    }
}

impl<T> Drop for PromiseGuard<T> {
    fn drop(&mut self) {
        if self.0.peek().is_none() {
            self.0.set(self.1());
        }
    }
}
