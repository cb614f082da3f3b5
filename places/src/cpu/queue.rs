//! Hands whole batches to one thread, which sleeps while there are none.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::sync::{Condvar, Mutex, MutexGuard, lock, sleep, yield_briefly};

pub(super) struct Queue<T> {
    state: Mutex<State<T>>,
    wake: Condvar,
    /// Lets the consumer look for news without taking the lock from a producer. Only a hint.
    has_news: AtomicBool,
}

struct State<T> {
    items: Vec<T>,
    /// Set by the consumer before it sleeps, and cleared by whoever then owes it a wake-up.
    asleep: bool,
    closed: bool,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self {
            state: Mutex::new(State {
                items: Vec::new(),
                asleep: false,
                closed: false,
            }),
            wake: Condvar::new(),
            has_news: AtomicBool::new(false),
        }
    }

    /// Lets `fill` add items under the lock.
    pub fn append(&self, fill: impl FnOnce(&mut Vec<T>)) {
        let mut state = lock(&self.state);
        fill(&mut state.items);
        self.unlock_and_wake(state);
    }

    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        self.unlock_and_wake(state);
    }

    /// Swaps an empty vector for all that is queued. False once the queue is closed and drained.
    pub fn take(&self, empty: &mut Vec<T>) -> bool {
        yield_briefly(|| self.has_news.load(Relaxed));
        let mut state = lock(&self.state);
        while state.items.is_empty() {
            if state.closed {
                return false;
            }
            state.asleep = true;
            state = sleep(&self.wake, state);
        }
        self.has_news.store(state.closed, Relaxed);
        mem::swap(&mut state.items, empty);
        true
    }

    fn unlock_and_wake(&self, mut state: MutexGuard<'_, State<T>>) {
        let asleep = mem::take(&mut state.asleep);
        self.has_news.store(true, Relaxed);
        drop(state);
        if asleep {
            self.wake.notify_one();
        }
    }
}
