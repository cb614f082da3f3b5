//! Admission control: counts unfinished jobs, for the limit, for `wait_all` and for closing.
//!
//! Each submitting thread uses a shard. A shard reserves permits in batches, counts them in its open
//! wait group and caches them. So an ordinary submission is one compare-and-swap on the shard's own
//! line. A worker keeps its completions in an *account* of its own, admits children from there, and
//! settles it with the wait group in batches. Everything else happens under one lock.
//!
//! - **L1.** A wait group's count is its unfinished jobs plus its shard's cached permits, plus what
//!   workers' accounts hold of it.
//! - **L2.** A job's children join its wait group, so a sealed one at zero stays there.
//! - **L3.** Wait groups are reused but never freed before the scheduler, so the thread that took one
//!   to zero may still read its threshold. A stale threshold only causes a needless notification.
//! - **L4.** A threshold is stored before a read-modify-write of the count, and loaded after one. So
//!   either the waiter sees the completion, or the completion sees the threshold.
//! - **L5.** The oldest sealed groups may be *tallied*: every completion there notifies, and brings the
//!   tally up to date. So a count of free permits looks at few groups, however many waits there are. It
//!   learns of a tallied group's new children only at that group's next completion.
//! - **L6.** An account holds counts of a wait group only while its worker runs a job of that group, or is
//!   between two jobs, so it never delays a drain. A submitter flushes the accounts before it is refused. A waiter
//!   for any permit first marks the groups as watched, and a worker that then uses its account flushes it.

mod accounts;
mod registry;

use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64 as Statistic;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use self::accounts::Accounts;
use self::registry::Registry;
use super::current;
use super::deadlock::Deadlock;
use super::node::{Schedule, WaitGroup};
use crate::idle::Awaited;
use crate::signal::Signal;
use crate::sync::{AtomicPtr, Mutex, Ordering};
use crate::wait::{block_for, inside_task};

/// A shard counts its cached permits in the low bits of its wait group's address.
const CACHED: usize = align_of::<WaitGroup>() - 1;
/// How long a blocked submitter holds out for a batch of permits before it takes any.
const BATCH_TIMEOUT: Duration = Duration::from_millis(1);

/// What to do at the limit, and once closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Refuse with [`Refusal::Full`], unless a task submits.
    Limited,
    /// Go past the limit.
    Unlimited,
    /// Go past the limit, even once closed. Only for inline jobs, which need no worker.
    Always,
}

/// Why a job was not admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The limit on pending jobs is reached.
    Full,
    /// The scheduler is closed or closing.
    Closed,
}

/// The right to submit one job. Waits and `close` cover it from now on; dropping it gives it back.
pub struct Permit<'a> {
    group: NonNull<WaitGroup>,
    control: &'a AdmissionControl,
}

impl fmt::Debug for Permit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}

impl Permit<'_> {
    /// The cache line of its wait group's count.
    #[cfg(all(test, not(any(loom, shuttle))))]
    pub(crate) fn line(&self) -> usize {
        self.group.addr().get() / 64
    }

    /// Passes the permit's count on to a job.
    #[inline]
    pub(crate) fn into_wait_group(self) -> NonNull<WaitGroup> {
        std::mem::ManuallyDrop::new(self).group
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.control.returned.fetch_add(1, Ordering::Relaxed);
        // SAFETY: L3, and the permit borrows the scheduler.
        self.control.finish(None, unsafe { self.group.as_ref() });
    }
}

pub(crate) struct AdmissionControl {
    scheduler: Weak<dyn Schedule>,
    limit: i64,
    shards: Box<[CachePadded<AtomicPtr<WaitGroup>>]>,
    accounts: Accounts,
    registry: CachePadded<Mutex<Registry>>,
    permits_freed: Signal,
    drained: Signal,
    /// Permits that were dropped.
    returned: Statistic,
}

/// How many permits a submitter wants, and whether it will wait for them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// Any, right now.
    Now,
    /// Any, and otherwise a notification at the next completion.
    Any,
    /// A batch, and otherwise a notification when a wait group is half done. Hovering just under
    /// the limit would take the lock for every job.
    Batch,
}

impl AdmissionControl {
    pub fn new(scheduler: Weak<dyn Schedule>, shards: usize, workers: usize, limit: usize) -> Self {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        Self {
            scheduler,
            limit,
            shards: (0..shards)
                .map(|_| CachePadded::new(AtomicPtr::new(ptr::null_mut())))
                .collect(),
            accounts: Accounts::new(workers, limit),
            registry: CachePadded::new(Mutex::new(Registry {
                open: vec![None; shards],
                ..Registry::default()
            })),
            permits_freed: Signal::default(),
            drained: Signal::default(),
            returned: Statistic::new(0),
        }
    }

    #[inline]
    fn permit(&self, group: NonNull<WaitGroup>) -> Permit<'_> {
        Permit {
            group,
            control: self,
        }
    }

    #[inline]
    fn shard(&self) -> usize {
        current::thread_number() & (self.shards.len() - 1)
    }

    #[inline]
    fn take_cached(&self, shard: usize) -> Option<Permit<'_>> {
        let cache = self.shards[shard]
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, |cache| {
                (cache.addr() & CACHED != 0).then(|| cache.map_addr(|address| address - 1))
            })
            .ok()?;
        NonNull::new(cache.map_addr(|address| address & !CACHED)).map(|group| self.permit(group))
    }

    /// Admits a child of the running job, or takes a cached permit. Takes no lock.
    #[inline(always)]
    pub fn admit_quickly(&self) -> Option<Permit<'_>> {
        let child = current::with_wait_group(|parent| {
            let joins =
                parent.scheduler.ptr_eq(&self.scheduler) && !parent.closed.load(Ordering::Relaxed);
            joins.then(|| {
                self.count_child(parent);
                self.permit(parent.into())
            })
        });
        match child.flatten() {
            None => self.take_cached(self.shard()),
            permit => permit,
        }
    }

    #[inline(never)]
    fn count_child(&self, group: &WaitGroup) {
        match current::worker() {
            Some(worker) => self.accounts.admit_child(worker, group),
            None => {
                group.count.fetch_add(1, Ordering::Relaxed);
                group.children.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    /// Where the limit applies, it takes none of the last `leave` permits.
    pub fn try_admit(&self, admission: Admission, leave: usize) -> Result<Permit<'_>, Refusal> {
        let leave = i64::try_from(leave).unwrap_or(i64::MAX);
        self.admit_quickly()
            .map_or_else(|| self.reserve_exactly(admission, Need::Now, leave), Ok)
    }

    /// Near the limit it waits a moment for a batch of permits, and otherwise takes any.
    pub fn admit_soon(&self, before_pausing: impl FnOnce()) -> Result<Permit<'_>, Refusal> {
        if self.batch_size() > 1 {
            if let Some(outcome) = self.attempt(Need::Batch) {
                return outcome;
            }
            before_pausing();
            let batch = self.permits_freed.until(|| self.attempt(Need::Batch));
            if let Ok(outcome) =
                block_for(Awaited::Permit, batch, Some(Instant::now() + BATCH_TIMEOUT))
            {
                return outcome;
            }
        }
        self.try_admit(Admission::Limited, 0)
    }

    pub async fn admit_eventually(
        &self,
        before_blocking: impl Fn(),
    ) -> Result<Permit<'_>, Refusal> {
        let check = move || {
            let outcome = self.attempt(Need::Any);
            if outcome.is_none() {
                before_blocking();
            }
            outcome
        };
        self.permits_freed.until(check).await
    }

    fn attempt(&self, need: Need) -> Option<Result<Permit<'_>, Refusal>> {
        match self
            .admit_quickly()
            .map_or_else(|| self.reserve_exactly(Admission::Limited, need, 0), Ok)
        {
            Err(Refusal::Full) => None,
            outcome => Some(outcome),
        }
    }

    fn batch_size(&self) -> i64 {
        (self.limit / 8).max(1)
    }

    /// It is refused only if the accounts hide no permit, or it waits for a batch (L6).
    fn reserve_exactly(
        &self,
        admission: Admission,
        need: Need,
        leave: i64,
    ) -> Result<Permit<'_>, Refusal> {
        match self.reserve(admission, need, leave) {
            Err(Refusal::Full) if need != Need::Batch && !self.accounts.workers().is_empty() => {
                match need {
                    Need::Any => self
                        .accounts
                        .workers()
                        .for_each(|worker| self.flush(worker)),
                    _ => self.flush_busy(),
                }
                self.reserve(admission, need, leave)
            }
            outcome => outcome,
        }
    }

    fn reserve(&self, admission: Admission, need: Need, leave: i64) -> Result<Permit<'_>, Refusal> {
        let shard = self.shard();
        let mut registry = self.registry.lock();
        if registry.closed && admission != Admission::Always {
            return Err(Refusal::Closed);
        }
        // A thread of this shard may have reserved meanwhile. Only the lock's holder adds permits.
        if let Some(permit) = self.take_cached(shard) {
            return Ok(permit);
        }
        let limited = admission == Admission::Limited && !inside_task();
        if limited
            && registry.available <= leave
            && !self.count_available(&mut registry, need, leave)
        {
            return Err(Refusal::Full);
        }
        let most = if registry.closed {
            1
        } else {
            (self.limit / 64).clamp(1, CACHED as i64)
        };
        let reserved = registry.available.saturating_sub(leave).clamp(1, most);
        registry.available -= reserved;
        registry.reserved += reserved as u64;
        let Registry {
            open,
            spare,
            closed,
            ..
        } = &mut *registry;
        let group = open[shard].get_or_insert_with(|| {
            spare
                .pop()
                .unwrap_or_else(|| Arc::new(WaitGroup::new(self.scheduler.clone())))
        });
        if *closed {
            group.closed.store(true, Ordering::Relaxed);
        }
        group.count.fetch_add(reserved, Ordering::Relaxed);
        let group = NonNull::from(&**group);
        let cache = group
            .as_ptr()
            .map_addr(|address| address | (reserved - 1) as usize);
        self.shards[shard].store(cache, Ordering::Release);
        Ok(self.permit(group))
    }

    fn count_available(&self, registry: &mut Registry, need: Need, leave: i64) -> bool {
        if leave >= self.limit {
            return false;
        }
        let wanted = if need == Need::Batch {
            self.batch_size()
        } else {
            leave + 1
        };
        registry.tally_the_oldest();
        let left = self.limit - registry.tally.sum;
        let pending: i64 = registry
            .untallied()
            .map(|group| group.count.load(Ordering::Relaxed))
            .sum();
        let mut available = left - pending;
        if available < wanted {
            if need != Need::Batch {
                self.reclaim_cached(registry);
            }
            available = left;
            for group in registry.untallied() {
                let count = group.count.load(Ordering::Relaxed);
                let threshold = match need {
                    Need::Now => 0,
                    Need::Any => {
                        group.is_watched.store(true, Ordering::Relaxed);
                        count - 1
                    }
                    Need::Batch => count / 2,
                };
                group.threshold.store(
                    threshold.max(group.threshold.load(Ordering::Relaxed)),
                    Ordering::Relaxed,
                );
                // L4. A child that came since the load would end without reaching the threshold.
                available -= group.count.fetch_add(0, Ordering::AcqRel).min(count);
            }
        }
        registry.available = if available < wanted { 0 } else { available };
        registry.available > 0
    }

    fn reclaim_cached(&self, registry: &mut Registry) {
        for (shard, group) in self.shards.iter().zip(&registry.open) {
            if let Some(group) = group {
                let cached = shard.swap(ptr::null_mut(), Ordering::Relaxed).addr() & CACHED;
                group.count.fetch_sub(cached as i64, Ordering::AcqRel);
                registry.reserved -= cached as u64;
                registry.available += cached as i64;
            }
        }
    }

    /// A worker is about to run a job of the wait group.
    #[inline]
    pub fn begin(&self, worker: usize, group: &WaitGroup) {
        self.accounts.open(worker, group, || self.flush(worker));
    }

    /// The worker has no more jobs for now.
    pub fn end(&self, worker: usize) {
        self.flush(worker);
        self.accounts.close(worker);
    }

    /// Counts one job of the wait group as finished, by the worker that [began](Self::begin) it if any did.
    #[inline]
    pub fn finish(&self, worker: Option<usize>, group: &WaitGroup) {
        let Some(worker) = worker else {
            if group.subtract(1) {
                self.notify_waiters(group);
            }
            return;
        };
        if self.accounts.keep_completion(worker, group) {
            self.flush(worker);
        }
    }

    /// Gives a wait group what a worker's account holds of it. Any thread may, under no lock.
    pub fn flush(&self, worker: usize) {
        if let Some(group) = self.accounts.settle(worker) {
            self.notify_waiters(group);
        }
    }

    /// Flushes all completions that the caller can know of.
    fn flush_busy(&self) {
        self.accounts.busy().for_each(|worker| self.flush(worker));
    }

    #[cold]
    fn notify_waiters(&self, group: &WaitGroup) {
        let mut registry = self.registry.lock();
        if !registry.tally.update(group) {
            group.stop_watching();
        }
        let generation = registry.drained_through();
        drop(registry);
        self.permits_freed.notify();
        self.drained.notify_through(generation);
    }

    /// Marks off all that was admitted so far, for [`Self::drained`], and perhaps admits no more.
    pub fn seal(&self, close: bool) -> u64 {
        self.flush_busy();
        let mut registry = self.registry.lock();
        registry.closed |= close;
        self.reclaim_cached(&mut registry);
        registry.generation += 1;
        let Registry {
            open,
            sealed,
            generation,
            ..
        } = &mut *registry;
        sealed.extend(
            open.iter_mut()
                .filter_map(Option::take)
                .map(|group| (*generation, group)),
        );
        if registry.sealed.len() > 2 * registry.swept {
            registry.sweep();
        }
        let generation = registry.generation;
        drop(registry);
        // Blocked submitters must learn of the reclaimed permits, or of the closing.
        self.permits_freed.notify();
        generation
    }

    /// Ends when every job before that seal has finished, with its descendants, or when one of them polls it.
    pub async fn drained(&self, generation: u64) -> Result<(), Deadlock> {
        let check = || {
            let mut registry = self.registry.lock();
            if registry.drained_through() >= generation {
                return Some(Ok(()));
            }
            let mut awaited = (registry.sealed.iter()).take_while(|(own, _)| *own <= generation);
            current::with_wait_group(|own| awaited.any(|(_, group)| ptr::eq(own, &**group)))?
                .then_some(Err(Deadlock))
        };
        self.drained.until_point(generation, check).await
    }

    /// The unfinished jobs, with those being submitted.
    pub fn pending(&self) -> usize {
        let registry = self.registry.lock();
        let counts = registry
            .live()
            .map(|group| group.count.load(Ordering::Relaxed));
        let unfinished = self.accounts.deduct_from(|| counts.sum());
        (unfinished.max(0) as usize).saturating_sub(self.cached_permits())
    }

    /// The jobs admitted so far, with those being submitted.
    pub fn admitted(&self) -> u64 {
        let registry = self.registry.lock();
        let groups = registry.live().chain(&registry.spare);
        let children = groups.map(|group| group.children.load(Ordering::Relaxed));
        let children = children.sum::<u64>() + self.accounts.children();
        let unused = self.cached_permits() as u64 + self.returned.load(Ordering::Relaxed);
        (registry.reserved + children).saturating_sub(unused)
    }

    fn cached_permits(&self) -> usize {
        let shards = self.shards.iter();
        shards
            .map(|shard| shard.load(Ordering::Relaxed).addr() & CACHED)
            .sum()
    }
}

impl Drop for AdmissionControl {
    /// Keeps N4 for a job that was admitted after closing and outlives the scheduler, never to finish.
    fn drop(&mut self) {
        let mut registry = self.registry.lock();
        self.reclaim_cached(&mut registry);
        for group in registry.live() {
            if group.count.load(Ordering::Relaxed) != 0 {
                std::mem::forget(group.clone());
            }
        }
    }
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use super::registry::UNTALLIED;
    use super::*;
    use crate::Scheduler;

    #[test]
    fn the_limit_is_exact_behind_many_waits_and_few_groups_are_looked_at() {
        const WAITS: usize = 10 * UNTALLIED;
        let control = AdmissionControl::new(Weak::<Scheduler>::new(), 1, 0, 2 * WAITS);
        let admit = || control.try_admit(Admission::Limited, 0);
        let mut permits = Vec::new();
        for _ in 0..WAITS {
            permits.extend([admit().unwrap(), admit().unwrap()]);
            control.seal(false);
        }
        for turn in 0..4 * WAITS {
            assert_eq!(admit().unwrap_err(), Refusal::Full);
            assert!(control.registry.lock().untallied().count() <= UNTALLIED + 1);
            drop(permits.swap_remove(turn * 7 % (2 * WAITS)));
            permits.push(admit().unwrap());
            if turn % 3 == 0 {
                control.seal(false);
            }
        }
        permits.clear();
        assert_eq!(control.pending(), 0);
        assert_eq!(control.registry.lock().tally.sum, 0);
    }
}
