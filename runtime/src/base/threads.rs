//! The runtime's threads outside the pool.

use std::sync::Arc;

use taskweft_scheduler::mark_runtime_thread;
use taskweft_scheduler::sync::{Mutex, thread};

use crate::base::error::{Error, ErrorKind, Result, catch};
use crate::base::promise::Promise;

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
        if let Err(error) = self.spawn(name.to_owned(), move || kept.set(catch(code))) {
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
