//! The queues that the workers share, and pushing on them.

use std::cell::Cell;
use std::ptr;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::injectors::Injectors;
use super::join::AllJoins;
use super::pacing::BATCH;
use super::priority::Prioritised;
use super::queue::{Local, Stealer};
use super::sleep::Sleep;
use crate::host::current;
use crate::host::node::Node;
use crate::sync::{Counted, MODELLED, Ordering, count, fence, local};

local! {
    static WORKER: Cell<Option<(*const Pool, usize, *const OwnQueues)>> = Cell::new(None);
}

/// This thread's index among its scheduler's workers, if it is one.
pub fn worker_index() -> Option<usize> {
    WORKER.with(Cell::get).map(|(_, index, _)| index)
}

/// A worker's local queues, from either end.
pub(crate) struct Queues<Q> {
    /// New jobs, oldest first.
    pub(super) fifo: Q,
    /// Unblocked jobs and children, newest first.
    pub(super) lifo: Q,
    /// The rest of one job's many children, oldest first.
    pub(super) series: Q,
}

impl<Q> Queues<Q> {
    /// In the order in which they are served.
    #[inline]
    pub(super) fn all(&self) -> [&Q; 3] {
        [&self.lifo, &self.series, &self.fifo]
    }
}

/// So many of a job's children always go newest first.
const SERIES_AFTER: usize = if MODELLED { 1 } else { BATCH };

/// A worker's queues, as its own thread pushes on them.
pub(super) struct OwnQueues {
    pub queues: Queues<Local<Node>>,
    /// What the running job has submitted, and whether the rest of that goes oldest first.
    pub children: Cell<(usize, bool)>,
}

impl OwnQueues {
    /// Newest first keeps a recursion small. But a long series of children mostly depend on their elders, and
    /// would each be parked. Only one series at a time goes oldest first, or wide recursions would go by breadth.
    #[inline]
    fn for_child(&self) -> &Local<Node> {
        let Queues { lifo, series, .. } = &self.queues;
        let (before, is_series) = self.children.get();
        let is_series = is_series || (before == SERIES_AFTER && series.is_empty());
        self.children.set((before.wrapping_add(1), is_series));
        if is_series { series } else { lifo }
    }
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
                series: Local::new_fifo(),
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
                    series: local.series.stealer(),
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
    pub(super) fn as_worker(&self, index: usize, queue: &OwnQueues, code: impl FnOnce()) {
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
        self.push_on(node, priority, |own| &own.queues.lifo);
    }

    /// The same for one that has just been submitted, with no priority.
    #[inline]
    pub fn push_new(&self, node: Node) {
        self.push_on(node, 0, OwnQueues::for_child);
    }

    #[inline]
    fn push_on(&self, node: Node, priority: i32, queue: impl FnOnce(&OwnQueues) -> &Local<Node>) {
        let worker = WORKER.with(Cell::get);
        match (priority, worker.filter(|&(pool, ..)| ptr::eq(pool, self))) {
            (0, Some((_, index, own))) => {
                // SAFETY: `as_worker` clears the pointer before its borrow ends.
                queue(unsafe { &*own }).push(node);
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

    #[inline]
    pub fn has_above(&self, priority: i32) -> bool {
        self.prioritised.has_above(priority)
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
        let is_open = self.injectors.charge_of(worker).is_none();
        self.workers[worker]
            .all()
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
