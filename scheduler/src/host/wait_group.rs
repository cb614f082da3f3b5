//! A count of unfinished jobs, which [`admission`](super::admission) keeps.

use std::sync::Weak;
use std::sync::atomic::AtomicU64 as Statistic;

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicBool, AtomicI64, Ordering};

/// The jobs that one shard admitted in one generation, and their descendants.
#[repr(C, align(256))]
pub(crate) struct WaitGroup<S: ?Sized> {
    pub count: AtomicI64,
    /// All the children that it has ever admitted with no account. They use no cached permit.
    pub children: Statistic,
    /// Every completion reads what follows, so that has a cache line of its own.
    _padding: CachePadded<()>,
    /// A completion that leaves the count at or below this notifies the waiters.
    pub threshold: AtomicI64,
    /// A waiter cannot do without any completion, so no worker keeps one back (L6).
    pub is_watched: AtomicBool,
    /// Its jobs came after closing, so no worker is sure to be left for their children.
    pub closed: AtomicBool,
    /// A node finds its scheduler here, which saves it a pointer.
    pub scheduler: Weak<S>,
}

impl<S: ?Sized> WaitGroup<S> {
    pub fn new(scheduler: Weak<S>) -> Self {
        Self {
            count: AtomicI64::new(0),
            _padding: CachePadded::new(()),
            threshold: AtomicI64::new(0),
            is_watched: AtomicBool::new(false),
            children: Statistic::new(0),
            closed: AtomicBool::new(false),
            scheduler,
        }
    }

    /// True if the waiters must be notified (L4).
    #[inline]
    pub fn subtract(&self, counts: i64) -> bool {
        let left = self.count.fetch_sub(counts, Ordering::AcqRel) - counts;
        left <= self.threshold.load(Ordering::Relaxed)
    }

    /// Only its draining notifies from now on.
    pub fn stop_watching(&self) {
        self.threshold.store(0, Ordering::Relaxed);
        self.is_watched.store(false, Ordering::Relaxed);
    }
}
