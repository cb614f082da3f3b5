//! The queues that the workers share, and pushing on them.

use std::cell::Cell;
use std::ptr;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::injectors::Injectors;
use super::join::AllJoins;
use super::priority::Prioritised;
use super::queue::{Local, Stealer};
use super::sleep::Sleep;
use crate::host::current;
use crate::host::node::Node;
use crate::sync::{Counted, Ordering, count, fence, local};

local! {
    static WORKER: Cell<Option<(*const Pool, usize, *const Local<Node>)>> = Cell::new(None);
}

/// This thread's index among its scheduler's workers, if it is one.
pub fn worker_index() -> Option<usize> {
    WORKER.with(Cell::get).map(|(_, index, _)| index)
}

/// A worker's two local queues, from either end.
pub(crate) struct Queues<Q> {
    /// New jobs, oldest first.
    pub(super) fifo: Q,
    /// Unblocked jobs and children, newest first.
    pub(super) lifo: Q,
}

pub(crate) struct Pool {
    pub(super) injectors: Injectors<Node>,
    pub(super) workers: Box<[Queues<Stealer<Node>>]>,
    /// Each worker's jobs, in rounds. They wrap, and no order rests on them.
    pub(super) rounds: Box<[CachePadded<std::sync::atomic::AtomicU32>]>,
    pub(super) joins: AllJoins,
    pub(super) prioritised: Prioritised,
    pub(super) sleep: Sleep,
}

impl Pool {
    pub fn new(workers: usize, injectors: usize) -> (Self, Vec<Queues<Local<Node>>>) {
        let locals: Vec<Queues<Local<Node>>> = (0..workers)
            .map(|_| Queues {
                fifo: Local::new_fifo(),
                lifo: Local::new_lifo(),
            })
            .collect();
        // More guests than half the workers would have no worker each.
        let guests = workers / 2;
        let pool = Self {
            injectors: Injectors::new(injectors, workers),
            workers: locals
                .iter()
                .map(|local| Queues {
                    fifo: local.fifo.stealer(),
                    lifo: local.lifo.stealer(),
                })
                .collect(),
            rounds: (0..workers).map(|_| CachePadded::default()).collect(),
            joins: AllJoins::new(workers, guests),
            prioritised: Prioritised::new(workers),
            sleep: Sleep::new(workers, guests),
        };
        (pool, locals)
    }

    /// Runs `code` as a worker of this pool, whose pushes go on its own queue.
    pub(super) fn as_worker(&self, index: usize, queue: &Local<Node>, code: impl FnOnce()) {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                WORKER.with(|worker| worker.set(None));
            }
        }
        let _leave = Leave;
        WORKER.with(|worker| worker.set(Some((self, index, queue))));
        code();
    }

    pub fn as_guest(&self, code: impl FnOnce()) {
        self.joins.as_guest(&self.sleep, code);
    }

    /// Queues a node, and makes sure that a worker will find it.
    #[inline]
    pub fn push(&self, node: Node, priority: i32) {
        let worker = WORKER.with(Cell::get);
        match (priority, worker.filter(|&(pool, ..)| ptr::eq(pool, self))) {
            (0, Some((_, index, queue))) => {
                // SAFETY: `as_worker` clears the pointer before its borrow ends.
                unsafe { &*queue }.push(node);
                self.publish(index);
            }
            (0, None) => {
                if self.injectors.push(current::thread_number(), node) {
                    self.sleep.notify_after_fence();
                }
            }
            (_, worker) => {
                let pusher = worker.map_or_else(current::thread_number, |(_, index, _)| index);
                self.prioritised.push(pusher, node, priority);
                self.sleep.notify_after_fence();
            }
        }
    }

    /// Makes sure that what a worker has put on its own queues is found, even if it gets stuck.
    #[inline]
    pub(super) fn publish(&self, worker: usize) {
        fence(Ordering::SeqCst);
        if self.injectors.charge_of(worker).is_none() {
            self.sleep.notify_after_fence();
        }
    }

    #[inline]
    pub fn set_awaited(&self, is_awaited: bool) {
        self.sleep.set_awaited(is_awaited);
    }

    pub fn note_result_due(&self) {
        self.sleep.note_result_due();
    }

    pub fn when_stuck(&self, waker: Waker) {
        self.sleep.when_stuck(waker);
    }

    /// Ends the workers. Nothing may be queued any more.
    pub fn stop(&self) {
        self.sleep.stop();
    }

    /// The workers that are awake, from any number on.
    pub(super) fn awake_from(&self, first: usize) -> impl Iterator<Item = usize> {
        self.without_guests(self.sleep.awake.from(first))
    }

    fn without_guests(&self, awake: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        awake.filter(|&index| index < self.workers.len())
    }

    /// Those of a worker's queues that have jobs which no napper answers for.
    pub(super) fn queues_with_work(&self, worker: usize) -> impl Iterator<Item = &Stealer<Node>> {
        count(Counted::Look);
        let Queues { fifo, lifo } = &self.workers[worker];
        let is_open = self.injectors.charge_of(worker).is_none();
        [lifo, fifo]
            .into_iter()
            .filter(move |queue| is_open && !queue.is_empty())
    }

    pub(super) fn has_work(&self) -> bool {
        self.injectors.have_work()
            || !self.prioritised.is_empty()
            || self
                .without_guests(self.sleep.awake.all())
                .any(|worker| self.queues_with_work(worker).next().is_some())
            || self.joins.has_half(&self.sleep)
    }
}
