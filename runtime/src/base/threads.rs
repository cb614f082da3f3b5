//! The runtime's threads outside the pool.

use std::sync::Arc;

use taskweft_places::affinity::unpinned;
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

/// What the standard library gives a thread. Drivers and compilers may count on that much.
const DEFAULT_STACK: usize = 2 << 20;

/// Starts a context's threads, and keeps those that closing joins.
pub(crate) struct Threads {
    /// `None` for the default.
    stack_size: Option<usize>,
    running: Mutex<Vec<thread::JoinHandle<()>>>,
}

impl Threads {
    /// The threads' stacks are no smaller than the workers', nor than the default.
    pub fn new(worker_stack: Option<usize>) -> Self {
        Self {
            stack_size: worker_stack.filter(|&bytes| bytes > DEFAULT_STACK),
            running: Mutex::default(),
        }
    }

    /// Any thread may come to run user code, such as a hook or a `Drop`, so every one starts here.
    pub fn stack_size(&self) -> Option<usize> {
        self.stack_size
    }

    pub fn builder(&self, name: impl Into<String>) -> thread::Builder {
        let builder = thread::Builder::new().name(name.into());
        match self.stack_size {
            Some(bytes) => builder.stack_size(bytes),
            None => builder,
        }
    }

    /// Starts a thread that closing joins.
    pub fn spawn(&self, name: String, code: impl FnOnce() + Send + 'static) -> Result<()> {
        let thread = self.builder(name).spawn(unpinned(|| {
            mark_runtime_thread();
            code();
        }));
        let thread = thread.map_err(spawn_error)?;
        let mut threads = self.running.lock();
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
        let threads = std::mem::take(&mut *self.running.lock());
        for thread in threads {
            // The panic hook has shown a panic, and there is nobody left to tell.
            let _ = thread.join();
        }
    }
}
