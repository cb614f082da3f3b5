//! The queues that the workers share, and pushing on them.

use std::cell::Cell;
use std::ptr;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::join::AllJoins;
use super::priority::PriorityQueue;
use super::queue::{Injector, Local, Stealer};
use super::sleep::Sleep;
use crate::host::current;
use crate::host::node::Node;
use crate::sync::{AtomicU64, Ordering, local};

local! {
    static WORKER: Cell<Option<(*const Pool, *const Local<Node>)>> = Cell::new(None);
}

/// A worker's two local queues, from either end.
pub(crate) struct Queues<Q> {
    /// New jobs, oldest first.
    pub(super) fifo: Q,
    /// Unblocked jobs and children, newest first.
    pub(super) lifo: Q,
}

/// What a worker tells its peers now and then. No order rests on it.
#[derive(Default)]
pub(super) struct Progress {
    /// The jobs that it has run while serving injectors.
    pub injected: std::sync::atomic::AtomicU64,
    /// All its jobs, in rounds. It wraps.
    pub rounds: std::sync::atomic::AtomicU32,
}

pub(crate) struct Pool {
    pub(super) injectors: Box<[Injector<Node>]>,
    /// One bit for each injector that was ever used.
    used_injectors: AtomicU64,
    pub(super) workers: Box<[Queues<Stealer<Node>>]>,
    pub(super) progress: Box<[CachePadded<Progress>]>,
    pub(super) joins: AllJoins,
    pub(super) prioritised: PriorityQueue,
    pub(super) sleep: CachePadded<Sleep>,
}

impl Pool {
    pub fn new(workers: usize, injectors: usize) -> (Self, Vec<Queues<Local<Node>>>) {
        let locals: Vec<Queues<Local<Node>>> = (0..workers)
            .map(|_| Queues {
                fifo: Local::new_fifo(),
                lifo: Local::new_lifo(),
            })
            .collect();
        let pool = Self {
            injectors: (0..injectors).map(|_| Injector::new()).collect(),
            used_injectors: AtomicU64::new(0),
            workers: locals
                .iter()
                .map(|local| Queues {
                    fifo: local.fifo.stealer(),
                    lifo: local.lifo.stealer(),
                })
                .collect(),
            progress: (0..workers).map(|_| CachePadded::default()).collect(),
            joins: AllJoins::new(workers),
            prioritised: PriorityQueue::default(),
            sleep: CachePadded::new(Sleep::new(workers)),
        };
        (pool, locals)
    }

    /// Runs `code` as a worker of this pool, whose pushes go on its own queue.
    pub(super) fn as_worker(&self, queue: &Local<Node>, code: impl FnOnce()) {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                WORKER.with(|worker| worker.set(None));
            }
        }
        let _leave = Leave;
        WORKER.with(|worker| worker.set(Some((self, queue))));
        code();
    }

    pub fn as_guest(&self, code: impl FnOnce()) {
        self.joins.as_guest(&self.sleep, code);
    }

    /// Queues a node without a priority. [`Pool::notify`] must follow.
    #[inline]
    pub fn push(&self, node: Node) {
        match WORKER.with(Cell::get) {
            // SAFETY: `as_worker` clears the pointer before its borrow ends.
            Some((pool, queue)) if ptr::eq(pool, self) => unsafe { &*queue }.push(node),
            _ => self.inject(current::thread_number(), node),
        }
    }

    /// Queues a node. [`Pool::notify`] must follow.
    #[inline]
    pub fn push_with_priority(&self, node: Node, priority: i32) {
        match priority {
            0 => self.push(node),
            _ => self.prioritised.push(node, priority),
        }
    }

    #[inline]
    fn inject(&self, number: usize, node: Node) {
        let injector = number & (self.injectors.len() - 1);
        if self.used_injectors.load(Ordering::Relaxed) & 1 << injector == 0 {
            self.used_injectors
                .fetch_or(1 << injector, Ordering::Relaxed);
        }
        self.injectors[injector].push(node);
    }

    /// Makes sure that a worker will find what was queued.
    #[inline]
    pub fn notify(&self) {
        self.sleep.notify();
    }

    #[inline]
    pub fn set_awaited(&self, is_awaited: bool) {
        self.sleep.set_awaited(is_awaited);
    }

    pub fn when_stuck(&self, waker: Waker) {
        self.sleep.when_stuck(waker);
    }

    /// Ends the workers. Nothing may be queued any more.
    pub fn stop(&self) {
        self.sleep.stop();
    }

    /// The injectors in use, starting at `first`.
    pub(super) fn injectors_from(&self, first: u32) -> impl Iterator<Item = u32> + use<> {
        let mut left = self
            .used_injectors
            .load(Ordering::Relaxed)
            .rotate_right(first);
        std::iter::from_fn(move || {
            let bit = (left != 0).then(|| left.trailing_zeros())?;
            left &= left - 1;
            Some((bit + first) % u64::BITS)
        })
    }

    pub(super) fn has_work(&self) -> bool {
        !self.prioritised.is_empty()
            || self
                .injectors_from(0)
                .any(|injector| !self.injectors[injector as usize].is_empty())
            || self
                .workers
                .iter()
                .any(|queues| !queues.fifo.is_empty() || !queues.lifo.is_empty())
            || self.joins.has_half()
    }
}
