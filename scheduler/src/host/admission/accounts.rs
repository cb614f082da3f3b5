//! Each worker's share of a wait group's count, which spares that count a write for every job (L6).

use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicU64 as Statistic;

use crossbeam_utils::CachePadded;

use crate::host::node::WaitGroup;
use crate::sync::{AtomicI64, AtomicPtr, MODELLED, Mutex, Ordering};

const MOST_KEPT: i64 = 32;

pub(super) struct Accounts {
    all: Box<[CachePadded<Account>]>,
    /// The most that an account holds. All of them together hide only a small part of the limit.
    most_kept: i64,
}

#[derive(Default)]
struct Account {
    /// Its worker changes it, only while it holds nothing. Null while the worker is idle.
    group: AtomicPtr<WaitGroup>,
    /// Its worker changes it by one with no lock.
    counts: AtomicI64,
    /// Held while counts pass between here and the wait group.
    passing: Mutex<()>,
    /// All that its worker has admitted.
    children: Statistic,
}

impl Accounts {
    pub fn new(workers: usize, limit: i64) -> Self {
        Self {
            all: (0..workers).map(|_| CachePadded::default()).collect(),
            most_kept: match MODELLED {
                true => 2,
                false => (limit / (8 * workers.max(1) as i64)).min(MOST_KEPT),
            },
        }
    }

    pub fn workers(&self) -> Range<usize> {
        0..self.all.len()
    }

    /// The workers that may hold a completion which the caller can know of.
    pub fn busy(&self) -> impl Iterator<Item = usize> {
        let group = |worker: usize| self.all[worker].group.load(Ordering::Acquire);
        self.workers().filter(move |&own| !group(own).is_null())
    }

    /// Turns the worker's own account to a wait group, after `flush` if it was for another.
    #[inline]
    pub fn open(&self, worker: usize, group: &WaitGroup, flush: impl FnOnce()) {
        let (own, group) = (&self.all[worker].group, ptr::from_ref(group).cast_mut());
        let old = own.load(Ordering::Relaxed);
        if old != group {
            if !old.is_null() {
                flush();
            }
            own.store(group, Ordering::Relaxed);
        }
    }

    /// Follows the worker's own flush.
    pub fn close(&self, worker: usize) {
        (self.all[worker].group).store(ptr::null_mut(), Ordering::Release);
    }

    /// Counts a child of the job that the worker runs.
    #[inline]
    pub fn admit_child(&self, worker: usize, group: &WaitGroup) {
        let Account {
            counts,
            passing,
            children,
            ..
        } = &*self.all[worker];
        children.store(children.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        let take = |counts: i64| (counts > 0).then(|| counts - 1);
        if (counts.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)).is_err() {
            let _passing = passing.lock();
            let is_watched = group.is_watched.load(Ordering::Relaxed);
            let spare = if is_watched { 0 } else { self.most_kept / 2 };
            group.count.fetch_add(1 + spare, Ordering::Relaxed);
            counts.fetch_add(spare, Ordering::Relaxed);
        }
    }

    /// Counts the worker's job as finished. True if a flush must follow.
    #[inline]
    pub fn keep_completion(&self, worker: usize, group: &WaitGroup) -> bool {
        // As in L4, either a flush finds this, or this finds the group watched.
        let before = self.all[worker].counts.fetch_add(1, Ordering::AcqRel);
        before >= self.most_kept || group.is_watched.load(Ordering::Relaxed)
    }

    /// Empties an account into its wait group, and returns that if its waiters must be notified.
    pub fn settle(&self, worker: usize) -> Option<&WaitGroup> {
        let account = &self.all[worker];
        let _passing = account.passing.lock();
        let counts = account.counts.swap(0, Ordering::AcqRel);
        // SAFETY: L3. The group was set before these were counted, and changes only after a flush.
        let group = (counts > 0).then(|| unsafe { &*account.group.load(Ordering::Relaxed) })?;
        group.subtract(counts).then_some(group)
    }

    /// The sum of the wait groups' counts, less what the accounts hold of it.
    pub fn deduct_from(&self, sum: impl FnOnce() -> i64) -> i64 {
        // Emptied meanwhile, or a count that is read here could pass to a child, which could end.
        let held = Vec::from_iter(self.all.iter().map(|account| {
            let passing = account.passing.lock();
            (account, account.counts.swap(0, Ordering::AcqRel), passing)
        }));
        let mut rest = sum();
        for (account, counts, _passing) in held {
            account.counts.fetch_add(counts, Ordering::AcqRel);
            rest -= counts;
        }
        rest
    }

    pub fn children(&self) -> u64 {
        let children = self.all.iter().map(|account| &account.children);
        children.map(|own| own.load(Ordering::Relaxed)).sum()
    }
}
