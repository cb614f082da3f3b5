//! What the tracker keeps for one datum.

use std::ptr::NonNull;

use super::completions::Completions;
use crate::host::access::RawAccess;
use crate::sync::{AtomicU64, AtomicUsize, Cell, MODELLED};

/// The epoch key of an exclusive access, which nothing joins.
pub(super) const EXCLUSIVE_KEY: u64 = u64::MAX;

/// The order of the accesses to one datum.
#[repr(C)]
pub(super) struct DependencyState {
    pub submissions: Submissions,
    pub completions: Completions,
}

// SAFETY: the cells are used only under the ticket lock (T1), or by the last handle.
unsafe impl Sync for DependencyState {}
// SAFETY: nothing in it belongs to a thread.
unsafe impl Send for DependencyState {}

/// The submitters' half.
#[repr(C)]
pub(super) struct Submissions {
    pub handles: AtomicU64,
    /// The ticket lock: zero, or the address of the accesses of the job that holds it.
    pub lock: AtomicUsize,
    /// Which of those accesses took the lock.
    pub locked_by: Cell<usize>,
    pub issued: Cell<u64>,
    pub epoch_start: Cell<u64>,
    pub epoch_key: Cell<u64>,
    pub scheduler_id: u64,
    /// Drops the datum. Called once, when it has neither a handle nor an unreleased access.
    pub destroy: unsafe fn(NonNull<()>),
}

const _: () = assert!(
    MODELLED || size_of::<Submissions>() <= 64,
    "it has one cache line"
);

impl DependencyState {
    /// With one handle.
    pub fn new(scheduler_id: u64, destroy: unsafe fn(NonNull<()>)) -> Self {
        Self {
            submissions: Submissions {
                handles: AtomicU64::new(1),
                lock: AtomicUsize::new(0),
                locked_by: Cell::new(0),
                issued: Cell::new(0),
                epoch_start: Cell::new(0),
                epoch_key: Cell::new(EXCLUSIVE_KEY),
                scheduler_id,
                destroy,
            },
            completions: Completions::new(),
        }
    }

    /// # Safety
    /// T3 holds for `'a`.
    #[inline]
    pub unsafe fn of<'a>(access: RawAccess) -> &'a Self {
        // SAFETY: the state is the first field of the datum's slot, and the caller promises the rest.
        unsafe { access.datum().cast().as_ref() }
    }
}
