//! Ready jobs whose priority is not zero. While there are none, workers only read one quiet line.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::host::node::Node;
use crate::sync::{AtomicI64, Mutex, Ordering};

#[derive(Default)]
pub(super) struct PriorityQueue {
    /// The highest priority, or zero if empty.
    top: AtomicI64,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    arrivals: u64,
    heap: BinaryHeap<(i32, Reverse<u64>, Node)>,
}

impl PriorityQueue {
    pub fn is_empty(&self) -> bool {
        self.top.load(Ordering::Relaxed) == 0
    }

    #[inline]
    pub fn has_urgent(&self) -> bool {
        self.top.load(Ordering::Relaxed) > 0
    }

    pub fn push(&self, node: Node, priority: i32) {
        let mut queue = self.queue.lock();
        queue.arrivals += 1;
        let entry = (priority, Reverse(queue.arrivals), node);
        queue.heap.push(entry);
        self.publish(&queue);
    }

    /// The first job of the highest priority, if that is above `floor`.
    pub fn pop_above(&self, floor: i64) -> Option<Node> {
        if self.is_empty() {
            return None;
        }
        let mut queue = self.queue.lock();
        queue
            .heap
            .peek()
            .filter(|(priority, ..)| i64::from(*priority) > floor)?;
        let (.., node) = queue.heap.pop()?;
        self.publish(&queue);
        Some(node)
    }

    fn publish(&self, queue: &Queue) {
        self.top.store(
            queue
                .heap
                .peek()
                .map_or(0, |(priority, ..)| (*priority).into()),
            Ordering::Relaxed,
        );
    }
}
