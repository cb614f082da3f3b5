//! Ready jobs whose priority is not zero, in a heap for each worker.
//!
//! A *bound* is at least the highest priority of all, but for the moment in which it is lowered. A worker whose own heap reaches it looks at no other.
//! It only saves looks: a search, and the last look before a sleep, go by the heaps themselves.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crossbeam_utils::CachePadded;

use super::bits::Bits;
use crate::host::node::Node;
use crate::sync::{AtomicI64, Mutex, Ordering, fence};

/// Below every priority.
pub(super) const NONE: i64 = i64::MIN;
/// One pop in so many starts at another heap, so that none starves behind a worker's own.
const ELSEWHERE_EVERY: usize = 8;

pub(super) struct Prioritised {
    heaps: Box<[CachePadded<Heap>]>,
    /// A heap enters and leaves under its lock. It leaves only when a look finds it empty.
    used: Bits,
    /// It is written only when the highest priority changes.
    bound: CachePadded<AtomicI64>,
}

struct Heap {
    top: AtomicI64,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    arrivals: u64,
    jobs: BinaryHeap<(i32, Reverse<u64>, Node)>,
}

impl Queue {
    fn top(&self) -> i64 {
        (self.jobs.peek()).map_or(NONE, |(priority, ..)| (*priority).into())
    }
}

impl Heap {
    fn top(&self) -> i64 {
        self.top.load(Ordering::Relaxed)
    }

    fn pop_at_least(&self, priority: i64) -> Option<Node> {
        let mut queue = self.queue.lock();
        let (.., node) = (queue.top() >= priority).then(|| queue.jobs.pop())??;
        self.top.store(queue.top(), Ordering::Relaxed);
        Some(node)
    }
}

impl Prioritised {
    pub fn new(workers: usize) -> Self {
        let heap = |_| Heap {
            top: AtomicI64::new(NONE),
            queue: Mutex::default(),
        };
        let heaps = workers.max(1);
        Self {
            heaps: (0..heaps).map(heap).map(CachePadded::new).collect(),
            used: Bits::new(0, heaps),
            bound: CachePadded::new(AtomicI64::new(NONE)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.used.all().all(|own| self.heaps[own].top() == NONE)
    }

    #[inline]
    pub fn has_above(&self, priority: i32) -> bool {
        self.bound.load(Ordering::Relaxed) > priority.into()
    }

    /// `pusher` is a worker's index, or any number.
    pub fn push(&self, pusher: usize, node: Node, priority: i32) {
        let index = pusher % self.heaps.len();
        let heap = &self.heaps[index];
        let mut queue = heap.queue.lock();
        queue.arrivals += 1;
        let entry = (priority, Reverse(queue.arrivals), node);
        queue.jobs.push(entry);
        heap.top.store(queue.top(), Ordering::Relaxed);
        if !self.used.contains(index) {
            self.used.insert(index);
        }
        drop(queue);
        // Either this sees a bound that was just lowered, or whoever lowered it sees this job.
        fence(Ordering::SeqCst);
        self.raise_bound(priority.into());
    }

    fn raise_bound(&self, priority: i64) {
        if self.bound.load(Ordering::Relaxed) < priority {
            self.bound.fetch_max(priority, Ordering::Relaxed);
        }
    }

    /// A job of the highest priority, if that is above `floor`. `draw` is a random number.
    pub fn pop_above(&self, floor: i64, worker: usize, draw: usize) -> Option<Node> {
        let (own, bound) = (&self.heaps[worker], self.bound.load(Ordering::Relaxed));
        let first = match draw % ELSEWHERE_EVERY {
            0 => draw / ELSEWHERE_EVERY % self.heaps.len(),
            _ if bound > floor && own.top() >= bound => match own.pop_at_least(bound) {
                None => worker,
                found => return found,
            },
            _ => worker,
        };
        loop {
            let (top, index) = self.highest(first);
            if top < self.bound.load(Ordering::Relaxed) {
                self.bound.store(top, Ordering::Relaxed);
                fence(Ordering::SeqCst);
                self.raise_bound(self.highest(first).0);
            } else {
                self.raise_bound(top);
            }
            if top <= floor {
                return None;
            } else if let Some(node) = self.heaps[index].pop_at_least(top) {
                return Some(node);
            }
        }
    }

    /// The highest priority, and the first heap from `first` on that has it.
    fn highest(&self, first: usize) -> (i64, usize) {
        let mut best = (NONE, first);
        for index in self.used.from(first) {
            let top = self.heaps[index].top();
            if top > best.0 {
                best = (top, index);
            } else if top == NONE
                && let Some(queue) = self.heaps[index].queue.try_lock()
                && queue.jobs.is_empty()
            {
                self.used.remove(index);
            }
        }
        best
    }
}
