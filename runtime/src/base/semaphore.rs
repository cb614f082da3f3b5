//! A weighted semaphore that serves by rank. Commute locks, classes and the memory budget are one each.
//!
//! A waiter whose turn has come gets an *offer*, and holds nothing until it runs and takes it. An offer
//! keeps worse ranks out, and a better rank revokes it. So nobody starves, and a waiter that has no
//! worker yet is in nobody's way who is more urgent.
//!
//! What a task leaves to its result is *kept*, and comes back only if somebody consumes that. The semaphore
//! is *stalled* while nothing else keeps its first waiter out, and all its holders await other tasks.
//!
//! A series of large tasks could revoke a crowd of small ones' offers again and again. So once many are
//! revoked at a time, offers are *rationed* until the queue is empty: each that is taken brings the next.
//! An offer for a *reservation* may lie untaken for long, so it does not count.
//!
//! - **S1.** The offers go to the longest run of best ranks that fits beside what is held and kept, and
//!   within the ration.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use smallvec::SmallVec;
use taskweft_scheduler::Resource;
use taskweft_scheduler::sync::{Mutex, MutexGuard};

/// How many offers are out while they are rationed.
const RATION: usize = 64;

/// The lower goes first: by priority, and then in order of submission. Odd numbers are those of consumers
/// that make room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Rank(Reverse<i32>, u64);

impl Rank {
    /// Behind every rank of this priority so far.
    pub fn next(priority: i32) -> Self {
        use std::sync::atomic::{AtomicU64, Ordering};
        static RANKS: AtomicU64 = AtomicU64::new(0);
        Self(Reverse(priority), RANKS.fetch_add(2, Ordering::Relaxed))
    }

    pub fn priority(self) -> i32 {
        self.0.0
    }

    /// The rank of a task that consumes a result of this one's. It goes before the tasks that would make
    /// more. It `makes_room` for them unless its own result keeps more than its inputs do.
    pub fn of_consumer(self, consumer: Self, makes_room: bool) -> Self {
        let Self(priority, number) = self.min(consumer);
        Self(priority, number & !1 | u64::from(makes_room))
    }

    fn makes_room(self) -> bool {
        self.1 & 1 == 1
    }
}

pub(crate) struct Semaphore {
    total: usize,
    queue: Mutex<Queue>,
    /// Woken when a stall begins.
    on_stall: Waker,
}

/// The sums are wide, since overdrafts have no bound.
#[derive(Default)]
struct Queue {
    held: u128,
    kept: u128,
    offered: u128,
    /// Of what is held, how much the last search for deadlocks found with tasks that await others.
    suspended: u128,
    stalled_since: Option<Instant>,
    is_rationed: bool,
    offers: BTreeMap<Rank, Request>,
    /// How many of them are not for reservations.
    prompt_offers: usize,
    waiting: BTreeMap<Rank, Waiter>,
}

#[derive(Clone, Copy)]
struct Request {
    amount: usize,
    is_reservation: bool,
}

struct Waiter {
    request: Request,
    /// `None` if it will look again anyway.
    waker: Option<Waker>,
}

type Wakers = SmallVec<[Waker; 4]>;

impl Queue {
    /// A consumer need not wait for results, of which its own may be the very ones in its way.
    fn fits(&self, rank: Rank, amount: usize, total: usize) -> bool {
        let in_use = self.held + self.offered;
        in_use + self.kept + amount as u128 <= total as u128 || (rank.makes_room() && in_use == 0)
    }

    fn is_stalled(&self, total: usize) -> bool {
        let only_results_in_way =
            |first: &Waiter| self.held + first.request.amount as u128 <= total as u128;
        (self.offered == 0 && self.held <= self.suspended)
            && (self.waiting.values().next()).is_some_and(only_results_in_way)
    }

    fn is_first(&self, rank: Rank) -> bool {
        (self.waiting.first_key_value()).is_none_or(|(first, _)| rank < *first)
    }

    fn take_offer(&mut self, rank: Rank) -> Option<Request> {
        let request = self.offers.remove(&rank)?;
        self.offered -= request.amount as u128;
        self.prompt_offers -= usize::from(!request.is_reservation);
        Some(request)
    }

    fn join(&mut self, rank: Rank, request: Request) {
        if !self.offers.contains_key(&rank) {
            let waker = None;
            self.waiting.insert(rank, Waiter { request, waker });
        }
    }

    fn offer_to_first(&mut self) -> Option<Waker> {
        let (rank, Waiter { request, waker }) = self.waiting.pop_first()?;
        self.offers.insert(rank, request);
        self.offered += request.amount as u128;
        self.prompt_offers += usize::from(!request.is_reservation);
        waker
    }

    /// Restores S1, and gives the wakers of the new offers.
    fn make_offers(&mut self, total: usize) -> Wakers {
        let (mut wakers, mut revoked) = (Wakers::new(), 0);
        while let Some((&rank, &Waiter { request, .. })) = self.waiting.first_key_value() {
            let may_offer =
                !self.is_rationed || request.is_reservation || self.prompt_offers < RATION;
            if may_offer && self.fits(rank, request.amount, total) {
                wakers.extend(self.offer_to_first());
            } else if let Some(&worse) = self.offers.keys().next_back().filter(|last| **last > rank)
                && let Some(revoked_request) = self.take_offer(worse)
            {
                self.join(worse, revoked_request);
                revoked += 1;
            } else {
                break;
            }
        }
        self.is_rationed = (self.is_rationed || revoked > RATION) && !self.waiting.is_empty();
        wakers
    }
}

impl Resource for Semaphore {
    fn waiters(&self) -> (usize, Vec<Waker>) {
        let waiting = &self.queue.lock().waiting;
        let first = waiting
            .values()
            .next()
            .map_or(0, |first| first.request.amount);
        let wakers = waiting.values().filter_map(|own| own.waker.clone());
        (self.total - first, wakers.collect())
    }
}

impl Semaphore {
    pub fn new(total: usize) -> Arc<Self> {
        Self::telling_of_stalls(total, Waker::noop().clone())
    }

    pub fn telling_of_stalls(total: usize, on_stall: Waker) -> Arc<Self> {
        Arc::new(Self {
            total,
            queue: Mutex::default(),
            on_stall,
        })
    }

    /// No amount may be larger.
    pub fn total(&self) -> usize {
        self.total
    }

    /// Takes the amount, or else joins the queue, to be woken by an offer.
    pub fn take(&self, rank: Rank, amount: usize, waker: &Waker) -> bool {
        let (mut queue, mut wakers) = (self.queue.lock(), Wakers::new());
        let mut taken = queue.take_offer(rank).is_some()
            || (queue.fits(rank, amount, self.total) && queue.is_first(rank));
        if !taken {
            queue.join(
                rank,
                Request {
                    amount,
                    is_reservation: false,
                },
            );
            wakers = queue.make_offers(self.total);
            taken = queue.take_offer(rank).is_some();
        }
        if taken {
            queue.held += amount as u128;
        } else if let Some(own) = queue.waiting.get_mut(&rank) {
            own.waker = Some(waker.clone());
        }
        if queue.is_rationed {
            wakers.extend(queue.make_offers(self.total));
        }
        self.unlock(queue, wakers);
        taken
    }

    /// Gives back what was held, and is in the queue for `amount` without waiting to be woken.
    pub fn reserve(&self, rank: Rank, amount: usize, held: usize) {
        self.change(|queue| {
            queue.held -= held as u128;
            queue.join(
                rank,
                Request {
                    amount,
                    is_reservation: true,
                },
            );
        });
    }

    pub fn leave_queue(&self, rank: Rank) {
        self.change(|queue| {
            queue.take_offer(rank);
            queue.waiting.remove(&rank);
        });
    }

    pub fn give_back(&self, amount: usize) {
        self.change(|queue| queue.held -= amount as u128);
    }

    /// Of what is held, this much is kept from now on.
    pub fn keep(&self, amount: usize) {
        self.change(|queue| {
            queue.held -= amount as u128;
            queue.kept += amount as u128;
        });
    }

    /// The reverse of [`keep`](Self::keep).
    pub fn hold_kept(&self, amount: usize) {
        self.change(|queue| {
            queue.kept -= amount as u128;
            queue.held += amount as u128;
        });
    }

    pub fn set_suspended(&self, amount: u128) {
        self.change(|queue| queue.suspended = amount);
    }

    pub fn stalled_since(&self) -> Option<Instant> {
        self.queue.lock().stalled_since
    }

    /// Ends a stall by an offer that does not fit.
    pub fn overdraw(&self) {
        let mut queue = self.queue.lock();
        let waker = queue.stalled_since.and_then(|_| queue.offer_to_first());
        self.unlock(queue, waker.into_iter().collect());
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue.lock();
        change(&mut queue);
        let wakers = queue.make_offers(self.total);
        self.unlock(queue, wakers);
    }

    #[inline]
    fn unlock(&self, mut queue: MutexGuard<'_, Queue>, mut wakers: Wakers) {
        if !queue.is_stalled(self.total) {
            queue.stalled_since = None;
        } else if queue.stalled_since.is_none() {
            queue.stalled_since = Some(Instant::now());
            wakers.push(self.on_stall.clone());
        }
        drop(queue);
        wakers.into_iter().for_each(Waker::wake);
    }
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use std::sync::mpsc;
    use std::task::Wake;

    use super::*;

    struct Bell(Rank, mpsc::Sender<Rank>);

    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            self.1.send(self.0).unwrap();
        }
    }

    #[test]
    fn large_tasks_do_not_each_revoke_a_crowd_of_offers() {
        const CROWD: usize = 2000;
        let (semaphore, (sender, woken)) = (Semaphore::new(CROWD), mpsc::channel());
        let take = |rank, amount| {
            semaphore.take(rank, amount, &Arc::new(Bell(rank, sender.clone())).into())
        };
        assert!(take(Rank::next(1), CROWD));
        assert!((0..CROWD).all(|_| !take(Rank::next(0), 1)));
        let mut revoked = 0;
        for _ in 0..100 {
            semaphore.give_back(CROWD);
            revoked += semaphore.queue.lock().offers.len();
            assert!(take(Rank::next(1), CROWD));
        }
        assert!(revoked <= CROWD + 100 * RATION, "{revoked}");

        // All of them still get in beside each other, although the last look first.
        semaphore.give_back(CROWD);
        let first_woken = Vec::from_iter(woken.try_iter());
        let looks = first_woken.into_iter().rev().chain(woken.try_iter());
        assert_eq!(looks.filter(|&rank| take(rank, 1)).count(), CROWD);
        assert!(!semaphore.queue.lock().is_rationed);
    }

    #[test]
    fn reservations_do_not_use_up_the_ration() {
        const TOTAL: usize = 4 * RATION;
        let semaphore = Semaphore::new(TOTAL);
        (1..TOTAL).for_each(|_| semaphore.reserve(Rank::next(0), 1, 0));
        assert!(semaphore.take(Rank::next(1), TOTAL, Waker::noop()));
        semaphore.give_back(TOTAL);
        assert!(semaphore.take(Rank::next(0), 1, Waker::noop()));
    }
}
