//! The workers' side of a track: counting finished accesses, and the jobs that wait for a count.

use std::collections::VecDeque;
use std::ptr::NonNull;

use super::{Link, Track};
use crate::host::node::{Node, Nodes};
use crate::sync::{AtomicU64, Mutex, Ordering};
use crate::unwind::contain;

/// The high half of the word is the count and the low half the awaited ticket, both doubled and
/// wrapping. An odd low half therefore awaits nothing.
const ONE_FINISHED: u64 = 2 << 32;
const NOBODY: u32 = 1;
/// No datum has this many unfinished accesses: their jobs would fill over 100 GB.
const MOST_PENDING: u64 = 1 << 30;

#[repr(C)]
pub(super) struct Progress {
    word: AtomicU64,
    /// Tickets up to this one are due, although the count may have lapped them.
    lapped: AtomicU64,
    pub waiters: Mutex<Option<Box<Waiters>>>,
}

#[derive(Default)]
pub(super) struct Waiters {
    /// Sorted by ticket. `None` stands for the drop of the datum.
    parked: VecDeque<(u64, Option<Node>)>,
    pub turn_taken: bool,
    pub turn_queue: VecDeque<Node>,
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

impl Progress {
    pub fn new() -> Self {
        Self {
            word: AtomicU64::new(NOBODY.into()),
            lapped: AtomicU64::new(0),
            waiters: Mutex::new(None),
        }
    }

    /// One stalled reader can be overtaken by any number of others, and must still see its turn.
    #[cold]
    pub fn note_long_run(&self, start: u64, issued: u64) {
        if issued - start >= MOST_PENDING * 3 / 4 {
            self.lapped.store(start, Ordering::Relaxed);
        }
    }

    /// Leaves the waiter until the ticket is due. False if it already is.
    fn park(&self, ticket: u64, waiter: Option<Node>) -> bool {
        let mut guard = self.waiters.lock();
        let parked = &mut guard.get_or_insert_default().parked;
        let lowest = parked.front().is_none_or(|&(first, _)| ticket < first);
        let mut word = self.word.load(Ordering::Acquire);
        loop {
            if reached(word, ticket) || ticket <= self.lapped.load(Ordering::Relaxed) {
                return false;
            }
            // Otherwise the count cannot pass this ticket before the waker of a lower or equal one
            // takes the lock.
            if !lowest {
                break;
            }
            let armed = awaiting(word, doubled(ticket));
            match self
                .word
                .compare_exchange(word, armed, Ordering::AcqRel, Ordering::Acquire)
            {
                Ok(_) => break,
                Err(changed) => word = changed,
            }
        }
        if parked.back().is_none_or(|&(last, _)| last <= ticket) {
            parked.push_back((ticket, waiter));
        } else {
            parked.insert(
                parked.partition_point(|&(other, _)| other <= ticket),
                (ticket, waiter),
            );
        }
        true
    }

    /// Moves the waiters of the lowest ticket to `due`. True if the datum is to be dropped.
    fn unpark(&self, due: &mut Nodes) -> bool {
        let mut guard = self.waiters.lock();
        let parked = &mut guard.get_or_insert_default().parked;
        let lowest = parked.front().map(|&(ticket, _)| ticket);
        let mut abandoned = false;
        while let Some(&(_, waiter)) = parked.front().filter(|(ticket, _)| Some(*ticket) == lowest)
        {
            parked.pop_front();
            due.extend(waiter);
            abandoned |= waiter.is_none();
        }
        // The next ticket is not due yet: it counts the accesses that were just taken out.
        let next = parked
            .front()
            .map_or(NOBODY, |&(ticket, _)| doubled(ticket));
        let _ = self
            .word
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, |word| {
                Some(awaiting(word, next))
            });
        if parked.is_empty() && parked.capacity() > 1024 {
            *parked = VecDeque::new();
        }
        abandoned
    }
}

impl Link {
    /// True if the access may start. Otherwise the track now owns the node, and the caller must not
    /// touch it.
    ///
    /// # Safety
    /// The link is a tracked, unfinished access of `node`.
    #[inline]
    pub(crate) unsafe fn due_or_park(self, node: Node) -> bool {
        // SAFETY: T3, by this access.
        let progress = unsafe { &self.track().progress };
        reached(progress.word.load(Ordering::Acquire), self.number())
            || !progress.park(self.number(), Some(node))
    }

    /// Ends the access, and adds the jobs that waited for that to `due`.
    ///
    /// # Safety
    /// The link is a tracked access that was due, and this is the only call for it.
    #[inline]
    pub(crate) unsafe fn finish(self, due: &mut Nodes) {
        // SAFETY: T3, by this access.
        let before = unsafe { self.track() }
            .progress
            .word
            .fetch_add(ONE_FINISHED, Ordering::AcqRel);
        let word = before.wrapping_add(ONE_FINISHED);
        // SAFETY: T4.
        if (word >> 32) as u32 == word as u32 && unsafe { self.track() }.progress.unpark(due) {
            // SAFETY: the last handle is gone, and this was the last access.
            contain(|| unsafe { (self.track().intake.release)(self.pointer()) });
        }
    }
}

impl Track {
    /// Drops the datum now, or after its last access.
    ///
    /// # Safety
    /// Called once, by the last handle.
    #[cold]
    pub(super) unsafe fn abandon(pointer: NonNull<Self>) {
        // SAFETY: T3, by that handle.
        let track = unsafe { pointer.as_ref() };
        let (issued, release) = (track.intake.issued.get(), track.intake.release);
        let idle = reached(track.progress.word.load(Ordering::Acquire), issued);
        if idle || !track.progress.park(issued, None) {
            // SAFETY: every access has finished, and by T4 none touches the track again.
            unsafe { release(pointer) };
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn tickets_compare_across_the_wrap() {
        let word = |count: u64| count.wrapping_mul(ONE_FINISHED) | u64::from(NOBODY);
        let edge = 1 << 31;
        assert!(!reached(word(edge - 1), edge + 5));
        assert!(reached(word(edge + 5), edge + 5));
        assert!(reached(word(edge + 5), edge - 1));
    }

    #[test]
    fn a_lapped_reader_is_not_parked() {
        let progress = Progress::new();
        let count: u64 = 7 + MOST_PENDING + 100;
        progress.word.store(
            count.wrapping_mul(ONE_FINISHED) | u64::from(NOBODY),
            Ordering::Relaxed,
        );
        assert!(!reached(progress.word.load(Ordering::Relaxed), 7));
        progress.note_long_run(7, 7 + MOST_PENDING);
        assert!(!progress.park(7, None));
        assert!(progress.park(count + 1, None));
    }
}
