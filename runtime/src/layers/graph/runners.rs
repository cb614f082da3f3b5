//! Spreads a replay's ready nodes over the workers.
//!
//! Each worker has a queue of them, which gives the earliest first. A *runner* is a helper job that is started
//! for one queue. It moves up to half of that to its own worker's queue, and runs nodes until one is left there.
//!
//! - **R2.** A queue with nodes has one runner on its way, and an empty one has none. So no ready node waits while
//!   a worker is idle, the runners are few, and none is left in the pool when the replay ends.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;
use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::worker_index;

pub(super) type NodeList = SmallVec<[usize; 16]>;

/// A queue's own worker waits for the lock while a runner moves nodes out of it.
const MOST_MOVED: usize = 256;

/// A replay, as its runners see it.
pub(super) trait RunnerOwner: Sized + Send + Sync + 'static {
    fn ready_nodes(&self) -> &ReadyNodes;

    /// Has a worker do this as part of the replay.
    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) + Send + 'static);

    /// Runs that node, and then those that it [takes](ReadyNodes::take). It has finished so many already.
    fn run_shared(self: &Arc<Self>, first: Option<usize>, released: usize);
}

pub(super) struct ReadyNodes {
    workers: usize,
    /// A replay that stays serial needs none.
    queues: OnceLock<Box<[CachePadded<Mutex<Queue>>]>>,
}

type Queue = BinaryHeap<Reverse<usize>>;

impl ReadyNodes {
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            queues: OnceLock::new(),
        }
    }

    /// Any will do for a thread that is none of this context's workers.
    fn own(&self) -> usize {
        worker_index().unwrap_or(0) % self.workers
    }

    fn queue(&self, index: usize) -> &Mutex<Queue> {
        let make = || (0..self.workers).map(|_| CachePadded::default()).collect();
        &self.queues.get_or_init(make)[index]
    }

    /// The earliest in this worker's queue, unless it is the last, which is its runner's (R2).
    pub fn take(&self) -> Option<usize> {
        let mut queue = self.queues.get()?[self.own()].lock();
        (queue.len() > 1).then(|| Some(queue.pop()?.0))?
    }
}

/// Queues ready nodes on this worker.
pub(super) fn share<O: RunnerOwner>(owner: &Arc<O>, nodes: impl Iterator<Item = usize>) {
    let (ready, mut nodes) = (owner.ready_nodes(), nodes.peekable());
    if nodes.peek().is_some() {
        let own = ready.own();
        let mut queue = ready.queue(own).lock();
        let has_runner = !queue.is_empty();
        queue.extend(nodes.map(Reverse));
        drop(queue);
        if !has_runner {
            start_runner(owner, own);
        }
    }
}

fn start_runner<O: RunnerOwner>(owner: &Arc<O>, from: usize) {
    owner.spawn(move |owner| {
        let ready = owner.ready_nodes();
        let mut queue = ready.queue(from).lock();
        let count = match from == ready.own() {
            true => 1,
            false => queue.len().div_ceil(2).min(MOST_MOVED),
        };
        let taken: NodeList = (0..count).filter_map(|_| Some(queue.pop()?.0)).collect();
        let has_more = !queue.is_empty();
        drop(queue);
        if has_more {
            start_runner(owner, from);
        }
        share(owner, taken.iter().copied().skip(1));
        owner.run_shared(taken.first().copied(), 0);
    });
}
