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

/// Threads that are all joined in the end, so that none is left in a shared library that is unloaded.
#[derive(Default)]
struct Started(Mutex<Vec<thread::JoinHandle<()>>>);

impl Started {
    fn spawn(&self, builder: thread::Builder, code: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut threads = self.0.lock();
        // The new thread joins these, since it holds no lock that their thread-locals' drops may need.
        #[cfg(not(any(loom, shuttle)))]
        let finished = Vec::from_iter(threads.extract_if(.., |thread| thread.is_finished()));
        // The model checkers' handles cannot tell.
        #[cfg(any(loom, shuttle))]
        let finished = Vec::new();
        let thread = builder.spawn(unpinned(|| {
            code();
            join_all(finished);
        }));
        threads.push(thread.map_err(spawn_error)?);
        Ok(())
    }

    /// On one of these threads it joins none, since two could wait for each other.
    fn join(&self) {
        let mut threads = self.0.lock();
        let is_current = |own: &thread::JoinHandle<()>| own.thread().id() == thread::current().id();
        if !threads.iter().any(is_current) {
            let all = std::mem::take(&mut *threads);
            drop(threads);
            join_all(all);
        }
    }
}

fn join_all(threads: Vec<thread::JoinHandle<()>>) {
    for thread in threads {
        // The panic hook has shown a panic, and there is nobody left to tell.
        let _ = thread.join();
    }
}

/// Starts a context's threads, and keeps those that closing joins.
pub(crate) struct Threads {
    /// `None` for the default.
    stack_size: Option<usize>,
    running: Started,
    closers: Started,
}

impl Threads {
    /// The threads' stacks are no smaller than the workers', nor than the default.
    pub fn new(worker_stack: Option<usize>) -> Self {
        Self {
            stack_size: worker_stack.filter(|&bytes| bytes > DEFAULT_STACK),
            running: Started::default(),
            closers: Started::default(),
        }
    }

    pub fn stack_size(&self) -> Option<usize> {
        self.stack_size
    }

    /// Any thread may come to run user code, such as a hook or a `Drop`, so every one starts here.
    pub fn builder(&self, name: impl Into<String>) -> thread::Builder {
        let builder = thread::Builder::new().name(name.into());
        match self.stack_size {
            Some(bytes) => builder.stack_size(bytes),
            None => builder,
        }
    }

    /// Starts a thread that closing joins.
    pub fn spawn(&self, name: String, code: impl FnOnce() + Send + 'static) -> Result<()> {
        self.running.spawn(self.builder(name), || {
            mark_runtime_thread();
            code();
        })
    }

    /// Starts a thread that closes the context, for a caller that must not block.
    pub fn spawn_closer(&self, code: impl FnOnce() + Send + 'static) -> Result<()> {
        self.closers.spawn(self.builder("weft-closer"), code)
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
        self.running.join();
    }

    pub fn join_closers(&self) {
        self.closers.join();
    }
}
