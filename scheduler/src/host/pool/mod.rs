//! The work-stealing pool.
//!
//! A submitter pushes on its own lane. A worker moves a batch from a lane to its intake, which it
//! runs in order, and pushes what it releases or spawns on its own stack. All of these can be stolen
//! from, so a long job hides nothing.

mod pace;
#[cfg_attr(any(loom, shuttle), path = "queue_model.rs")]
mod queue;
mod ranked;
mod sleep;
mod worker;

use crossbeam_utils::CachePadded;
pub(crate) use worker::{Worker, work};

use self::queue::{Injector, Local, Stealer};
use self::ranked::Ranked;
use self::sleep::Sleep;
use crate::host::current;
use crate::host::node::Node;
use crate::sync::{AtomicU64, Ordering};

/// A worker's two queues, from either end.
pub(crate) struct Queues<Q> {
    /// New jobs, oldest first.
    intake: Q,
    /// Released jobs and children, newest first.
    stack: Q,
}

pub(crate) struct Pool {
    lanes: Box<[Injector<Node>]>,
    /// One bit for each lane that was ever used.
    used_lanes: AtomicU64,
    workers: Box<[Queues<Stealer<Node>>]>,
    /// For each worker, the jobs that it has run while serving lanes. No order rests on it.
    served: Box<[CachePadded<std::sync::atomic::AtomicU64>]>,
    ranked: Ranked,
    sleep: CachePadded<Sleep>,
}

impl Pool {
    pub fn new(workers: usize, lanes: usize) -> (Self, Vec<Queues<Local<Node>>>) {
        let locals: Vec<Queues<Local<Node>>> = (0..workers)
            .map(|_| Queues {
                intake: Local::new_fifo(),
                stack: Local::new_lifo(),
            })
            .collect();
        let pool = Self {
            lanes: (0..lanes).map(|_| Injector::new()).collect(),
            used_lanes: AtomicU64::new(0),
            workers: locals
                .iter()
                .map(|local| Queues {
                    intake: local.intake.stealer(),
                    stack: local.stack.stealer(),
                })
                .collect(),
            served: (0..workers).map(|_| CachePadded::default()).collect(),
            ranked: Ranked::default(),
            sleep: CachePadded::new(Sleep::new(workers)),
        };
        (pool, locals)
    }

    #[inline]
    pub fn push_new(&self, node: Node) {
        self.push_quietly(node, 0);
        self.notify();
    }

    /// Queues a node. [`Pool::notify`] must follow.
    #[inline]
    pub fn push_quietly(&self, node: Node, priority: i32) {
        if priority != 0 {
            return self.ranked.push(node, priority);
        }
        current::with(|current| {
            // SAFETY: `work` clears the pointer before its worker goes.
            match unsafe { current.worker.get().as_ref() } {
                Some(worker) if worker.belongs_to(self) => worker.push(node),
                _ => self.push_on_lane(current.number(), node),
            }
        });
    }

    #[inline]
    fn push_on_lane(&self, number: usize, node: Node) {
        let lane = number & (self.lanes.len() - 1);
        if self.used_lanes.load(Ordering::Relaxed) & 1 << lane == 0 {
            self.used_lanes.fetch_or(1 << lane, Ordering::Relaxed);
        }
        self.lanes[lane].push(node);
    }

    /// Makes sure that a worker will find what was queued.
    #[inline]
    pub fn notify(&self) {
        self.sleep.notify();
    }

    /// Ends the workers. Nothing may be queued any more.
    pub fn stop(&self) {
        self.sleep.stop();
    }

    /// The lanes in use, starting at `first`.
    fn lanes_from(&self, first: u32) -> impl Iterator<Item = u32> + use<> {
        let mut left = self.used_lanes.load(Ordering::Relaxed).rotate_right(first);
        std::iter::from_fn(move || {
            let bit = (left != 0).then(|| left.trailing_zeros())?;
            left &= left - 1;
            Some((bit + first) % u64::BITS)
        })
    }

    fn has_work(&self) -> bool {
        !self.ranked.is_empty()
            || self
                .lanes_from(0)
                .any(|lane| !self.lanes[lane as usize].is_empty())
            || self
                .workers
                .iter()
                .any(|queues| !queues.intake.is_empty() || !queues.stack.is_empty())
    }
}
