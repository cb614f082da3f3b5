//! Counts unfinished jobs, for the limit, for `wait_all` and for closing.
//!
//! Each submitting thread uses a lane. A lane buys credit in batches and pays it into its open
//! cohort, so an ordinary submission is one compare-and-swap on the lane's own line, and an ordinary
//! completion one subtraction on the cohort. Everything else happens under the `books` lock.
//!
//! - **L1.** A cohort's count is its unfinished jobs plus its lane's unspent credit.
//! - **L2.** A job's children join its cohort, so a sealed cohort at zero stays there.
//! - **L3.** Cohorts are reused but never freed before the scheduler, so the thread that took one to
//!   zero may still read its alarm. A stale alarm only causes a needless look at the books.
//! - **L4.** An alarm is stored before a read-modify-write of the count, and loaded after one. So
//!   either the waiter sees the completion, or the completion sees the alarm.

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64 as Statistic;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::host::Scheduler;
use crate::host::current;
use crate::signal::Signal;
use crate::sync::{AtomicBool, AtomicI64, AtomicPtr, Mutex, Ordering};
use crate::wait::block_on;

/// A lane keeps its credit in the low bits of its cohort's address.
const CREDIT: usize = align_of::<Cohort>() - 1;
/// How long a blocked submitter holds out for a batch of room before it takes any.
const PATIENCE: Duration = Duration::from_millis(1);

/// The jobs that one lane admitted between two calls of `wait_all`, and their descendants.
#[derive(Debug)]
#[repr(C, align(256))]
pub(crate) struct Cohort {
    count: AtomicI64,
    /// A completion that leaves the count at or below this looks at the books.
    alarm: AtomicI64,
    /// All the children that it has ever admitted, which spend no credit.
    children: Statistic,
    /// Its jobs came after closing, so no worker is sure to be left for their children.
    closed: AtomicBool,
    pub scheduler: Weak<Scheduler>,
}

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

/// Room for one job. Waits and `close` cover it from now on; dropping it gives the room back.
#[derive(Debug)]
pub struct Permit<'a> {
    cohort: NonNull<Cohort>,
    ledger: &'a Ledger,
}

impl Permit<'_> {
    #[inline]
    pub(crate) fn spend(self) -> NonNull<Cohort> {
        std::mem::ManuallyDrop::new(self).cohort
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.ledger.unspent.fetch_add(1, Ordering::Relaxed);
        // SAFETY: L3, and the permit borrows the ledger.
        self.ledger.finish(unsafe { self.cohort.as_ref() });
    }
}

#[derive(Debug)]
pub(crate) struct Ledger {
    scheduler: Weak<Scheduler>,
    limit: i64,
    lanes: Box<[CachePadded<AtomicPtr<Cohort>>]>,
    books: CachePadded<Mutex<Books>>,
    room: Signal,
    drained: Signal,
    /// Permits that were dropped.
    unspent: Statistic,
}

#[derive(Debug, Default)]
struct Books {
    closed: bool,
    /// Room that the last count found and no lane has bought yet.
    room: i64,
    /// All the credit ever bought, less what was taken back.
    bought: u64,
    generation: u64,
    open: Vec<Option<Arc<Cohort>>>,
    sealed: VecDeque<(u64, Arc<Cohort>)>,
    spare: Vec<Arc<Cohort>>,
}

/// How much room a submitter wants, and whether it will wait for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// Any, right now.
    Now,
    /// Any, and otherwise an alarm at the next completion.
    Any,
    /// A batch, and otherwise an alarm when a cohort is half done. Hovering just under the limit
    /// would take the lock for every job.
    Batch,
}

impl Books {
    fn live(&self) -> impl Iterator<Item = &Arc<Cohort>> {
        self.open
            .iter()
            .flatten()
            .chain(self.sealed.iter().map(|(_, cohort)| cohort))
    }

    fn recycle(&mut self) {
        let spare = &mut self.spare;
        self.sealed.retain(|(_, cohort)| {
            let drained = cohort.count.load(Ordering::Acquire) == 0;
            if drained {
                spare.push(cohort.clone());
            }
            !drained
        });
    }
}

impl Ledger {
    pub fn new(scheduler: Weak<Scheduler>, lanes: usize, limit: usize) -> Self {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        Self {
            scheduler,
            limit,
            lanes: (0..lanes)
                .map(|_| CachePadded::new(AtomicPtr::new(ptr::null_mut())))
                .collect(),
            books: CachePadded::new(Mutex::new(Books {
                open: vec![None; lanes],
                ..Books::default()
            })),
            room: Signal::default(),
            drained: Signal::default(),
            unspent: Statistic::new(0),
        }
    }

    #[inline]
    fn permit(&self, cohort: NonNull<Cohort>) -> Permit<'_> {
        Permit {
            cohort,
            ledger: self,
        }
    }

    #[inline]
    fn lane(&self) -> usize {
        current::with(|current| current.number()) & (self.lanes.len() - 1)
    }

    #[inline]
    fn spend_credit(&self, lane: usize) -> Option<Permit<'_>> {
        let grant = self.lanes[lane]
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, |grant| {
                (grant.addr() & CREDIT != 0).then(|| grant.map_addr(|address| address - 1))
            })
            .ok()?;
        NonNull::new(grant.map_addr(|address| address & !CREDIT)).map(|cohort| self.permit(cohort))
    }

    /// Admits a child of the running job, or spends the lane's credit. Takes no lock.
    #[inline]
    pub fn admit_quickly(&self) -> Option<Permit<'_>> {
        if let Some(cohort) = NonNull::new(current::with(|current| current.cohort.get()).cast_mut())
        {
            // SAFETY: the running job is unfinished (`Parent::enter`), so its scheduler is alive.
            let parent = unsafe { cohort.as_ref() };
            if parent.scheduler.ptr_eq(&self.scheduler) && !parent.closed.load(Ordering::Relaxed) {
                parent.count.fetch_add(1, Ordering::Relaxed);
                parent.children.fetch_add(1, Ordering::Relaxed);
                return Some(self.permit(cohort));
            }
        }
        self.spend_credit(self.lane())
    }

    pub fn try_admit(&self, admission: Admission) -> Result<Permit<'_>, Refusal> {
        self.admit_quickly()
            .map_or_else(|| self.buy(admission, Need::Now), Ok)
    }

    /// Blocks at the limit, calling `before_blocking` once it is really reached.
    #[cold]
    pub fn admit_blocking(&self, before_blocking: &dyn Fn()) -> Result<Permit<'_>, Refusal> {
        let first = if self.batch_of_room() > 1 {
            Need::Batch
        } else {
            Need::Now
        };
        if let Some(outcome) = self.attempt(first) {
            return outcome;
        }
        if first == Need::Batch {
            let batch = self.room.until(|| self.attempt(Need::Batch));
            if let Ok(outcome) = block_on(batch, Some(Instant::now() + PATIENCE)) {
                return outcome;
            }
        }
        block_on(self.admit_eventually(before_blocking), None).unwrap_or(Err(Refusal::Full))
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
        self.room.until(check).await
    }

    fn attempt(&self, need: Need) -> Option<Result<Permit<'_>, Refusal>> {
        match self
            .admit_quickly()
            .map_or_else(|| self.buy(Admission::Limited, need), Ok)
        {
            Err(Refusal::Full) => None,
            outcome => Some(outcome),
        }
    }

    fn batch_of_room(&self) -> i64 {
        (self.limit / 8).max(1)
    }

    fn buy(&self, admission: Admission, need: Need) -> Result<Permit<'_>, Refusal> {
        let lane = self.lane();
        let mut books = self.books.lock();
        if books.closed && admission != Admission::Always {
            return Err(Refusal::Closed);
        }
        // Another thread of this lane may have bought meanwhile. Only the lock's holder adds credit.
        if let Some(permit) = self.spend_credit(lane) {
            return Ok(permit);
        }
        let limited = admission == Admission::Limited && !crate::wait::inside_task();
        if limited && books.room <= 0 && !self.find_room(&mut books, need) {
            return Err(Refusal::Full);
        }
        let most = if books.closed {
            1
        } else {
            (self.limit / 64).clamp(1, CREDIT as i64)
        };
        let bought = books.room.clamp(1, most);
        books.room -= bought;
        books.bought += bought as u64;
        let Books {
            open,
            spare,
            closed,
            ..
        } = &mut *books;
        let cohort = open[lane].get_or_insert_with(|| {
            spare.pop().unwrap_or_else(|| {
                Arc::new(Cohort {
                    count: AtomicI64::new(0),
                    alarm: AtomicI64::new(0),
                    children: Statistic::new(0),
                    closed: AtomicBool::new(false),
                    scheduler: self.scheduler.clone(),
                })
            })
        });
        if *closed {
            cohort.closed.store(true, Ordering::Relaxed);
        }
        cohort.count.fetch_add(bought, Ordering::Relaxed);
        let cohort = NonNull::from(&**cohort);
        let grant = cohort
            .as_ptr()
            .map_addr(|address| address | (bought - 1) as usize);
        self.lanes[lane].store(grant, Ordering::Release);
        Ok(self.permit(cohort))
    }

    fn find_room(&self, books: &mut Books, need: Need) -> bool {
        let wanted = if need == Need::Batch {
            self.batch_of_room()
        } else {
            1
        };
        let pending: i64 = books
            .live()
            .map(|cohort| cohort.count.load(Ordering::Relaxed))
            .sum();
        let mut room = self.limit - pending;
        if room < wanted {
            if need != Need::Batch {
                self.reclaim_credit(books);
            }
            room = self.limit;
            for cohort in books.live() {
                let count = cohort.count.load(Ordering::Relaxed);
                let alarm = match need {
                    Need::Now => 0,
                    Need::Any => count - 1,
                    Need::Batch => count / 2,
                };
                cohort.alarm.store(
                    alarm.max(cohort.alarm.load(Ordering::Relaxed)),
                    Ordering::Relaxed,
                );
                // L4. A child that came since the load would end without reaching the alarm.
                room -= cohort.count.fetch_add(0, Ordering::AcqRel).min(count);
            }
        }
        books.room = if room < wanted { 0 } else { room };
        books.room > 0
    }

    fn reclaim_credit(&self, books: &mut Books) {
        for (lane, cohort) in self.lanes.iter().zip(&books.open) {
            if let Some(cohort) = cohort {
                let credit = lane.swap(ptr::null_mut(), Ordering::Relaxed).addr() & CREDIT;
                cohort.count.fetch_sub(credit as i64, Ordering::AcqRel);
                books.bought -= credit as u64;
            }
        }
    }

    /// Counts one job of the cohort as finished.
    #[inline]
    pub fn finish(&self, cohort: &Cohort) {
        let left = cohort.count.fetch_sub(1, Ordering::AcqRel) - 1;
        if left <= cohort.alarm.load(Ordering::Relaxed) {
            self.ring();
        }
    }

    #[cold]
    fn ring(&self) {
        for cohort in self.books.lock().live() {
            cohort.alarm.store(0, Ordering::Relaxed);
        }
        self.room.notify();
        self.drained.notify();
    }

    /// Marks off all that was admitted so far, for [`Ledger::drained`], and perhaps admits no more.
    pub fn seal(&self, close: bool) -> u64 {
        let mut books = self.books.lock();
        books.closed |= close;
        self.reclaim_credit(&mut books);
        books.generation += 1;
        let Books {
            open,
            sealed,
            generation,
            ..
        } = &mut *books;
        sealed.extend(
            open.iter_mut()
                .filter_map(Option::take)
                .map(|cohort| (*generation, cohort)),
        );
        books.recycle();
        let generation = books.generation;
        drop(books);
        // Blocked submitters must learn of the reclaimed credit, or of the closing.
        self.room.notify();
        generation
    }

    /// Ends when every job before that seal has finished, with its descendants.
    pub async fn drained(&self, generation: u64) {
        let check = || {
            let mut books = self.books.lock();
            books.recycle();
            books
                .sealed
                .front()
                .is_none_or(|(oldest, _)| *oldest > generation)
                .then_some(())
        };
        self.drained.until(check).await;
    }

    /// The unfinished jobs, with those being submitted.
    pub fn pending(&self) -> usize {
        let books = self.books.lock();
        let counted: i64 = books
            .live()
            .map(|cohort| cohort.count.load(Ordering::Relaxed))
            .sum();
        (counted as usize).saturating_sub(self.credit())
    }

    /// The jobs admitted so far, with those being submitted.
    pub fn admitted(&self) -> u64 {
        let books = self.books.lock();
        let cohorts = books.live().chain(&books.spare);
        let children: u64 = cohorts
            .map(|cohort| cohort.children.load(Ordering::Relaxed))
            .sum();
        let unused = self.credit() as u64 + self.unspent.load(Ordering::Relaxed);
        (books.bought + children).saturating_sub(unused)
    }

    fn credit(&self) -> usize {
        let lanes = self.lanes.iter();
        lanes
            .map(|lane| lane.load(Ordering::Relaxed).addr() & CREDIT)
            .sum()
    }
}
