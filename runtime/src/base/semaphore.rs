//! A weighted semaphore that serves by rank. Commute locks, classes and the memory budget are one each.
//!
//! A waiter whose turn has come gets an *offer*, and holds nothing until it runs and takes it. An offer
//! keeps worse ranks out, and a better rank revokes it. So nobody starves, and a waiter that has no
//! worker yet is in nobody's way who is more urgent.
//!
//! - **S1.** The offers go to the longest run of best ranks that fits beside what is held.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;
use taskweft_scheduler::Resource;
use taskweft_scheduler::sync::{Mutex, MutexGuard};

/// The lower goes first: by priority, and then in order of submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(Reverse<i32>, u64);

impl Rank {
    /// Behind every rank of this priority so far.
    pub fn next(priority: i32) -> Self {
        use std::sync::atomic::{AtomicU64, Ordering};
        static RANKS: AtomicU64 = AtomicU64::new(0);
        Self(Reverse(priority), RANKS.fetch_add(1, Ordering::Relaxed))
    }

    pub fn priority(self) -> i32 {
        self.0.0
    }
}

pub(crate) struct Semaphore {
    total: usize,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    held: usize,
    /// The sum of the offers.
    offered: usize,
    offers: BTreeMap<Rank, usize>,
    waiting: BTreeMap<Rank, Waiter>,
}

struct Waiter {
    amount: usize,
    /// `None` if it will look again anyway.
    waker: Option<Waker>,
}

type Wakers = SmallVec<[Waker; 4]>;

impl Queue {
    fn fits(&self, amount: usize, total: usize) -> bool {
        amount <= total.saturating_sub(self.held + self.offered)
    }

    fn is_first(&self, rank: Rank) -> bool {
        (self.waiting.first_key_value()).is_none_or(|(first, _)| rank < *first)
    }

    fn take_offer(&mut self, rank: Rank) -> bool {
        let offer = self.offers.remove(&rank);
        self.offered -= offer.unwrap_or(0);
        offer.is_some()
    }

    fn join(&mut self, rank: Rank, amount: usize) {
        if !self.offers.contains_key(&rank) {
            let waker = None;
            self.waiting.insert(rank, Waiter { amount, waker });
        }
    }

    /// Restores S1, and gives the wakers of the new offers.
    fn make_offers(&mut self, total: usize) -> Wakers {
        let mut wakers = Wakers::new();
        while let Some((&rank, &Waiter { amount, .. })) = self.waiting.first_key_value() {
            if self.fits(amount, total) {
                wakers.extend(self.waiting.pop_first().and_then(|(_, first)| first.waker));
                self.offers.insert(rank, amount);
                self.offered += amount;
            } else if let Some(worse) = self.offers.last_entry().filter(|last| *last.key() > rank) {
                let (worse, amount) = worse.remove_entry();
                self.offered -= amount;
                self.join(worse, amount);
            } else {
                break;
            }
        }
        wakers
    }
}

impl Resource for Semaphore {
    fn waiters(&self) -> (usize, Vec<Waker>) {
        let waiting = &self.queue.lock().waiting;
        let first = waiting.values().next().map_or(0, |first| first.amount);
        let wakers = waiting.values().filter_map(|own| own.waker.clone());
        (self.total - first, wakers.collect())
    }
}

impl Semaphore {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self {
            total,
            queue: Mutex::default(),
        })
    }

    /// No amount may be larger.
    pub fn total(&self) -> usize {
        self.total
    }

    /// Takes the amount, or else joins the queue, to be woken by an offer.
    pub fn take(&self, rank: Rank, amount: usize, waker: &Waker) -> bool {
        let mut queue = self.queue.lock();
        if queue.take_offer(rank) || (queue.fits(amount, self.total) && queue.is_first(rank)) {
            queue.held += amount;
            return true;
        }
        queue.join(rank, amount);
        let wakers = queue.make_offers(self.total);
        let taken = queue.take_offer(rank);
        match queue.waiting.get_mut(&rank) {
            Some(own) => own.waker = Some(waker.clone()),
            None => queue.held += amount,
        }
        drop(queue);
        wakers.into_iter().for_each(Waker::wake);
        taken
    }

    /// Gives back what was held, and is in the queue for `amount` without waiting to be woken.
    pub fn reserve(&self, rank: Rank, amount: usize, held: usize) {
        let mut queue = self.queue.lock();
        queue.held -= held;
        queue.join(rank, amount);
        self.pass_on(queue);
    }

    pub fn leave_queue(&self, rank: Rank) {
        let mut queue = self.queue.lock();
        queue.take_offer(rank);
        queue.waiting.remove(&rank);
        self.pass_on(queue);
    }

    pub fn give_back(&self, amount: usize) {
        let mut queue = self.queue.lock();
        queue.held -= amount;
        self.pass_on(queue);
    }

    fn pass_on(&self, mut queue: MutexGuard<'_, Queue>) {
        let wakers = queue.make_offers(self.total);
        drop(queue);
        wakers.into_iter().for_each(Waker::wake);
    }
}
