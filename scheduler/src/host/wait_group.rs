//! A count of unfinished jobs, which [`admission`](super::admission) keeps.

use std::sync::Weak;
use std::sync::atomic::AtomicU64 as Statistic;

use crate::sync::{AtomicBool, AtomicI64};

/// The jobs that one shard admitted in one generation, and their descendants.
#[repr(C, align(256))]
pub(crate) struct WaitGroup<S: ?Sized> {
    pub count: AtomicI64,
    /// A completion that leaves the count at or below this notifies the waiters.
    pub threshold: AtomicI64,
    /// All the children that it has ever admitted, which use no cached permit.
    pub children: Statistic,
    /// Its jobs came after closing, so no worker is sure to be left for their children.
    pub closed: AtomicBool,
    /// A node finds its scheduler here, which saves it a pointer.
    pub scheduler: Weak<S>,
}

impl<S: ?Sized> WaitGroup<S> {
    pub fn new(scheduler: Weak<S>) -> Self {
        Self {
            count: AtomicI64::new(0),
            threshold: AtomicI64::new(0),
            children: Statistic::new(0),
            closed: AtomicBool::new(false),
            scheduler,
        }
    }
}
