//! The runtime's threads outside the pool, and one-time results that cross threads.

use std::sync::{Arc, OnceLock};

use taskweft_scheduler::sync::{Mutex, thread};
use taskweft_scheduler::{Signal, mark_runtime_thread};

use crate::{Error, ErrorKind, Result};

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
pub(crate) struct Pledge<T>(Arc<Promise<T>>, fn() -> T);

impl<T> Pledge<T> {
    pub fn new(promise: &Arc<Promise<T>>, fallback: fn() -> T) -> Self {
        Self(promise.clone(), fallback)
    }

    pub fn keep(self, value: T) {
        self.0.set(value);
    }
}

impl<T> Drop for Pledge<T> {
    fn drop(&mut self) {
        if self.0.peek().is_none() {
            self.0.set(self.1());
        }
    }
}

pub(crate) fn spawn_error(error: std::io::Error) -> Error {
    Error::new(
        ErrorKind::Unavailable,
        format!("cannot start a thread: {error}"),
    )
}

/// Threads that closing the context joins.
#[derive(Default)]
pub(crate) struct Threads(Mutex<Vec<thread::JoinHandle<()>>>);

impl Threads {
    pub fn spawn(&self, name: String, code: impl FnOnce() + Send + 'static) -> Result<()> {
        let thread = thread::Builder::new().name(name).spawn(|| {
            mark_runtime_thread();
            code();
        });
        let thread = thread.map_err(spawn_error)?;
        let mut threads = self.0.lock();
        // The model checkers' handles cannot tell.
        #[cfg(not(any(loom, shuttle)))]
        threads.retain(|thread| !thread.is_finished());
        threads.push(thread);
        Ok(())
    }

    /// Runs blocking code on a thread of its own.
    pub fn run<T: Send + Sync + Clone + 'static>(
        &self,
        name: &str,
        code: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Arc<Promise<Result<T>>> {
        let promise = Promise::new();
        let kept = promise.clone();
        if let Err(error) = self.spawn(name.to_owned(), move || kept.set(crate::error::catch(code)))
        {
            promise.set(Err(error));
        }
        promise
    }

    pub fn join(&self) {
        let threads = std::mem::take(&mut *self.0.lock());
        for thread in threads {
            // The panic hook has shown a panic, and there is nobody left to tell.
            let _ = thread.join();
        }
    }
}
