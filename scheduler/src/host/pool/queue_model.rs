//! Stands in for crossbeam's queues under a model checker.
//!
//! Emptiness is a relaxed load, so the sleep protocol gets no ordering here that the real queues
//! would not give it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crossbeam_deque::Steal;

use crate::sync::{AtomicUsize, Ordering};

pub(crate) type Injector<T> = Queue<T>;
pub(crate) type Stealer<T> = Queue<T>;
pub(crate) type Local<T> = Queue<T>;

pub(crate) struct Queue<T> {
    /// The checker sees the length alone.
    shared: Arc<(Mutex<VecDeque<T>>, AtomicUsize)>,
    lifo: bool,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self {
            shared: Arc::new((Mutex::new(VecDeque::new()), AtomicUsize::new(0))),
            lifo: false,
        }
    }

    pub fn new_fifo() -> Self {
        Self::new()
    }

    pub fn new_lifo() -> Self {
        Self {
            lifo: true,
            ..Self::new()
        }
    }

    pub fn stealer(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            lifo: false,
        }
    }

    pub fn len(&self) -> usize {
        self.shared.1.load(Ordering::Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.shared.1.load(Ordering::Relaxed) == 0
    }

    pub fn push(&self, item: T) {
        self.shared.0.lock().unwrap().push_back(item);
        self.shared.1.fetch_add(1, Ordering::Release);
    }

    /// It never reads a stale length. That would be the same as having looked earlier, and would
    /// multiply the schedules.
    pub fn pop(&self) -> Option<T> {
        let (items, length) = &*self.shared;
        let mut seen = 1;
        while let Err(now) =
            length.compare_exchange(seen, seen - 1, Ordering::Acquire, Ordering::Relaxed)
        {
            seen = Some(now).filter(|&now| now > 0)?;
        }
        let mut items = items.lock().unwrap();
        if self.lifo {
            items.pop_back()
        } else {
            items.pop_front()
        }
    }

    pub fn steal(&self) -> Steal<T> {
        self.pop().map_or(Steal::Empty, Steal::Success)
    }

    pub fn steal_batch_with_limit_and_pop(&self, to: &Self, _limit: usize) -> Steal<T> {
        let first = self.steal();
        if let Some(second) = first.is_success().then(|| self.pop()).flatten() {
            to.push(second);
        }
        first
    }
}
