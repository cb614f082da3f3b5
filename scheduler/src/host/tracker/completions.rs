//! The workers' half of a dependency state: the count of released accesses, and who waits for it.

use std::num::NonZero;
use std::sync::Arc;

use smallvec::SmallVec;

use super::join::Join;
use crate::host::node::{JobRef, Node, Nodes};
use crate::sync::{AtomicU64, Mutex, Ordering};
use crate::wait_queue::WaitQueue;

/// The high half of the word is the count and the low half the awaited ticket, both doubled and
/// wrapping. An odd low half therefore awaits nothing.
const ONE_RELEASED: u64 = 2 << 32;
const NOBODY: u32 = 1;
/// No datum has this many unreleased accesses: their jobs would fill over 100 GB.
const MOST_PENDING: u64 = 1 << 30;
/// An emptied queue that grew past this gives its memory back.
const KEPT_CAPACITY: usize = 1024;
const KEPT_AFTER_JOINS: usize = 8;

#[repr(C)]
pub(super) struct Completions {
    word: AtomicU64,
    /// Tickets up to this one are granted, although the count may have wrapped past them.
    known_granted: AtomicU64,
    waiters: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    queue: Option<Box<WaitQueue<u64, Waiter>>>,
    /// The ticket at which the datum is to be dropped. It is the highest of all, and needs no queue.
    end: Option<NonZero<u64>>,
}

impl Waiters {
    fn first(&self) -> Option<u64> {
        let queued = self.queue.as_ref().and_then(|queue| queue.first());
        (queued.map(|(&ticket, _)| ticket)).or(self.end.map(u64::from))
    }
}

pub(super) enum Waiter {
    Job(Node),
    /// With a share in the datum's memory (T4).
    Join(Arc<Join>),
}

/// A waiter, as the search for deadlocks sees it.
#[derive(Clone)]
pub(crate) enum Parked {
    Job(JobRef),
    Join(Arc<Join>),
}

pub(super) type Joins = SmallVec<[Arc<Join>; 4]>;

impl From<Node> for Waiter {
    fn from(node: Node) -> Self {
        Self::Job(node)
    }
}

fn doubled(ticket: u64) -> u32 {
    (ticket as u32) << 1
}

#[inline]
fn reached(word: u64, ticket: u64) -> bool {
    doubled(ticket).wrapping_sub((word >> 32) as u32) as i32 <= 0
}

fn awaiting(word: u64, low: u32) -> u64 {
    word >> 32 << 32 | u64::from(low)
}

impl Completions {
    pub fn new() -> Self {
        Self {
            word: AtomicU64::new(NOBODY.into()),
            known_granted: AtomicU64::new(0),
            waiters: Mutex::default(),
        }
    }

    /// If true, the ticket is granted. If false, [`Completions::wait`] decides.
    #[inline]
    pub fn has_reached(&self, ticket: u64) -> bool {
        reached(self.word.load(Ordering::Acquire), ticket)
    }

    /// Whether the first `count` accesses are released, however long ago. The rest of the `issued` ones
    /// cannot start before that.
    pub fn has_released(&self, count: u64, issued: u64) -> bool {
        issued - count >= MOST_PENDING || self.has_reached(count)
    }

    /// One stalled reader can be overtaken by any number of others, and must still be granted.
    #[cold]
    pub fn note_long_epoch(&self, start: u64, issued: u64) {
        if issued - start >= MOST_PENDING * 3 / 4 {
            self.known_granted.store(start, Ordering::Relaxed);
        }
    }

    /// Keeps the waiter until the ticket is granted, or gives it back if it already is.
    pub fn wait<W: Into<Waiter>>(&self, ticket: u64, waiter: W) -> Result<(), W> {
        let mut waiters = self.waiters.lock();
        if !self.arm(&waiters, ticket) {
            return Err(waiter);
        }
        (waiters.queue.get_or_insert_default()).push(ticket, waiter.into());
        Ok(())
    }

    /// Has the last of all `issued` accesses ask for the datum's drop. False if it is released already.
    pub fn wait_for_end(&self, issued: u64) -> bool {
        let mut waiters = self.waiters.lock();
        let is_pending = self.arm(&waiters, issued);
        waiters.end = NonZero::new(issued).filter(|_| is_pending);
        is_pending
    }

    /// Sees to it that somebody takes the lock once the ticket is granted. False if it already is.
    fn arm(&self, waiters: &Waiters, ticket: u64) -> bool {
        let lowest = waiters.first().is_none_or(|first| ticket < first);
        let mut word = self.word.load(Ordering::Acquire);
        loop {
            if reached(word, ticket) || ticket <= self.known_granted.load(Ordering::Relaxed) {
                return false;
            }
            // Otherwise the count cannot pass this ticket before whoever unblocks a lower or equal one
            // takes the lock.
            if !lowest {
                return true;
            }
            let armed = awaiting(word, doubled(ticket));
            match self
                .word
                .compare_exchange(word, armed, Ordering::AcqRel, Ordering::Acquire)
            {
                Ok(_) => return true,
                Err(changed) => word = changed,
            }
        }
    }

    /// The jobs and joins that wait, in order of their tickets.
    pub fn parked(&self) -> Vec<(u64, Parked)> {
        let guard = self.waiters.lock();
        let waiters = guard.queue.iter().flat_map(|queue| queue.iter());
        let jobs = waiters.map(|(&ticket, waiter)| match waiter {
            Waiter::Job(node) => (ticket, Parked::Job(node.job_ref())),
            Waiter::Join(join) => (ticket, Parked::Join(join.clone())),
        });
        jobs.collect()
    }

    /// Counts one access as released. If true, [`Completions::unblock`] must follow (T4).
    #[inline]
    pub fn increment(&self) -> bool {
        let before = self.word.fetch_add(ONE_RELEASED, Ordering::AcqRel);
        let word = before.wrapping_add(ONE_RELEASED);
        (word >> 32) as u32 == word as u32
    }

    /// Takes out the waiters whose tickets are granted. True if the datum is to be dropped.
    pub fn unblock(&self, unblocked: &mut Nodes, joins: &mut Joins) -> bool {
        let mut waiters = self.waiters.lock();
        let (mut granted, mut destroy) = (waiters.first(), false);
        while let Some(ticket) = granted {
            while let Some(waiter) =
                (waiters.queue.as_mut()).and_then(|own| own.pop_through(&ticket))
            {
                match waiter {
                    Waiter::Job(node) => unblocked.push(node),
                    Waiter::Join(join) => joins.push(join),
                }
            }
            destroy |= waiters.end.take_if(|end| end.get() <= ticket).is_some();
            // A join of another datum holds back no access here, so the count may be at the next ticket too.
            let next = waiters.first();
            let arm = |word| match next {
                Some(next) if reached(word, next) => None,
                _ => Some(awaiting(word, next.map_or(NOBODY, doubled))),
            };
            let armed = (self.word).fetch_update(Ordering::AcqRel, Ordering::Acquire, arm);
            granted = next.filter(|_| armed.is_err());
        }
        // One task can leave a join with each of many views, which would all keep that room.
        let kept = if joins.is_empty() {
            KEPT_CAPACITY
        } else {
            KEPT_AFTER_JOINS
        };
        (waiters.queue).take_if(|queue| queue.is_empty() && queue.capacity() > kept);
        destroy
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn tickets_compare_across_the_wrap() {
        let word = |count: u64| count.wrapping_mul(ONE_RELEASED) | u64::from(NOBODY);
        let edge = 1 << 31;
        assert!(!reached(word(edge - 1), edge + 5));
        assert!(reached(word(edge + 5), edge + 5));
        assert!(reached(word(edge + 5), edge - 1));
    }

    #[test]
    fn a_reader_that_the_count_wrapped_past_does_not_wait() {
        let completions = Completions::new();
        let count: u64 = 7 + MOST_PENDING + 100;
        completions.word.store(
            count.wrapping_mul(ONE_RELEASED) | u64::from(NOBODY),
            Ordering::Relaxed,
        );
        assert!(!completions.has_reached(7));
        assert!(completions.has_released(7, count));
        completions.note_long_epoch(7, 7 + MOST_PENDING);
        assert!(!completions.wait_for_end(7));
        assert!(completions.wait_for_end(count + 1));
    }
}
