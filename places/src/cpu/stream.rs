//! A `cpu` stream: a queue of commands and the thread that empties it.

use std::cell::Cell;
use std::mem;
use std::sync::{Arc, PoisonError};

use super::Shared;
use super::command::{Batch, Command, Executor};
use super::event::{Completion, YIELDS_BEFORE_SLEEP};
use super::sync::{Condvar, Mutex, MutexGuard, thread, thread_local};
use crate::{Fault, FaultKind, Result};

thread_local! {
    static IS_STREAM_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// What a [`Stream`](crate::Stream) of a `cpu` device holds.
pub(super) struct ThreadStream {
    pub device: Arc<Shared>,
    ordinal: u64,
    queue: Arc<Queue>,
}

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    batch: Batch,
    thread: Option<thread::JoinHandle<()>>,
    /// Set by the thread before it sleeps, and cleared by whoever then owes it a wake-up.
    asleep: bool,
    closed: bool,
}

impl ThreadStream {
    pub fn new(device: Arc<Shared>, ordinal: u64) -> Self {
        Self {
            device,
            ordinal,
            queue: Arc::default(),
        }
    }

    /// Adds a command to the current operation.
    pub fn push(&self, command: Command) -> Result<()> {
        self.started()?.batch.commands.push_back(command);
        Ok(())
    }

    /// Adds a command and its arguments to the current operation.
    pub fn append(&self, fill: impl FnOnce(&mut Batch)) -> Result<()> {
        fill(&mut self.started()?.batch);
        Ok(())
    }

    /// Ends the operation and sets it going, so that a failed `flush` strands nobody.
    pub fn record(&self) -> Arc<Completion> {
        let completion = Arc::new(Completion::new(self.device.info.domain));
        let mut state = self.queue.lock();
        if state.thread.is_none() {
            completion.complete(Ok(()));
            return completion;
        }
        (state.batch.commands).push_back(Command::Record(completion.clone()));
        self.queue.unlock_and_wake(state);
        completion
    }

    fn started(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.queue.lock();
        if state.thread.is_none() {
            let health = &self.device.health;
            let stream = (self.device.info.index as u64) << 32 | self.ordinal;
            let seed = health.simulation.seed ^ fastrand::Rng::with_seed(stream).u64(..);
            let executor = Executor::new(self.device.clone(), seed);
            let queue = self.queue.clone();
            let spawned = thread::Builder::new()
                .name(format!("weft-{}.{}", health.name, self.ordinal))
                .spawn(move || queue.serve(executor));
            state.thread = Some(spawned.map_err(|error| {
                let message = format!("cannot start a stream's thread on {}: {error}", health.name);
                Fault::new(FaultKind::Failed, message)
            })?);
        }
        Ok(state)
    }
}

impl Drop for ThreadStream {
    fn drop(&mut self) {
        let mut state = self.queue.lock();
        state.closed = true;
        let thread = state.thread.take();
        self.queue.unlock_and_wake(state);
        // A stream's thread joins none: the other may be itself, or be waiting for it.
        if let Some(thread) = thread.filter(|_| !IS_STREAM_THREAD.with(Cell::get)) {
            // The thread catches its kernels' panics, so there is no outcome to report.
            let _ = thread.join();
        }
    }
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unlock_and_wake(&self, mut state: MutexGuard<'_, State>) {
        let asleep = mem::take(&mut state.asleep);
        drop(state);
        if asleep {
            self.wake.notify_one();
        }
    }

    fn serve(&self, mut executor: Executor) {
        IS_STREAM_THREAD.with(|flag| flag.set(true));
        let mut batch = Batch::default();
        while self.refill(&mut batch) {
            executor.run(&mut batch);
        }
    }

    /// Swaps an empty batch for all that is queued. False once the stream is closed and drained.
    fn refill(&self, empty: &mut Batch) -> bool {
        let mut yields = 0;
        let mut state = self.lock();
        while state.batch.commands.is_empty() {
            if state.closed {
                return false;
            }
            if yields < YIELDS_BEFORE_SLEEP {
                yields += 1;
                drop(state);
                thread::yield_now();
                state = self.lock();
            } else {
                state.asleep = true;
                state = (self.wake.wait(state)).unwrap_or_else(PoisonError::into_inner);
            }
        }
        mem::swap(&mut state.batch, empty);
        true
    }
}
