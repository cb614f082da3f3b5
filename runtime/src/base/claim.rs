//! All that one task needs of [semaphores](super::semaphore), which it takes together or not at all.
//!
//! A claim goes round its shares. Where one is not to be had it gives back the others and waits there,
//! so a busy datum or a full class holds up no other. After a few laps in vain it *insists*: it stays in
//! every queue that it passes. All queues have one order, so the best rank then waits only for holders.
//!
//! A holder may in turn wait for a task that the claim keeps out. So a claim insists only for a while, and
//! then *relents* until its turn has come where it waits. The while doubles, so it outlasts any other holder.

use std::future::poll_fn;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::semaphore::{Rank, Semaphore};
use super::timer::{Alarm, Timer};

/// The laps after which a claim insists. They also bound the work that it wastes.
const PATIENCE: usize = 3;
const FIRST_INSISTENCE: Duration = Duration::from_millis(100);
/// So few commute locks are tried in the order given.
const FEW_LOCKS: usize = 8;

/// Dropping it gives back what it holds, and leaves the queues.
pub(crate) struct Claim {
    rank: Rank,
    /// The commute locks come first.
    shares: SmallVec<[Share; 1]>,
    locks: usize,
    /// How many shares it has taken only to give them back. The next lap starts where those end.
    wasted: usize,
    is_held: bool,
    relented: u8,
    /// For when it is to relent.
    alarm: Option<Alarm>,
}

struct Share {
    semaphore: Arc<Semaphore>,
    amount: usize,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Outside,
    Queued,
    Holding,
}

impl Share {
    fn take(&mut self, rank: Rank, waker: &Waker) -> bool {
        let taken = self.semaphore.take(rank, self.amount, waker);
        self.standing = if taken {
            Standing::Holding
        } else {
            Standing::Queued
        };
        taken
    }

    fn reserve(&mut self, rank: Rank) {
        match std::mem::replace(&mut self.standing, Standing::Queued) {
            Standing::Outside => self.semaphore.reserve(rank, self.amount, 0),
            Standing::Queued => {}
            Standing::Holding => self.semaphore.reserve(rank, self.amount, self.amount),
        }
    }

    fn leave(&mut self, rank: Rank) {
        match std::mem::replace(&mut self.standing, Standing::Outside) {
            Standing::Outside => {}
            Standing::Queued => self.semaphore.leave_queue(rank),
            Standing::Holding => self.semaphore.give_back(self.amount),
        }
    }
}

impl Claim {
    /// Its rank is fixed now, however late it is first polled.
    pub fn new(priority: i32, commute_locks: impl IntoIterator<Item = Arc<Semaphore>>) -> Self {
        let mut claim = Self {
            rank: Rank::next(priority),
            shares: SmallVec::new(),
            locks: 0,
            wasted: 0,
            is_held: false,
            relented: 0,
            alarm: None,
        };
        (commute_locks.into_iter()).for_each(|lock| claim.add(lock, 1));
        claim.locks = claim.shares.len();
        if claim.locks > FEW_LOCKS {
            claim.shuffle();
        }
        claim
    }

    /// Each wake has a task look at all its accesses. If locks came free in the order of its lap, it would
    /// be woken for every one. In an unrelated order the wakes are about the logarithm of their number.
    #[cold]
    fn shuffle(&mut self) {
        let random = BuildHasherDefault::<DefaultHasher>::default();
        for index in 1..self.shares.len() {
            let other = random.hash_one((self.rank, index)) as usize % (index + 1);
            self.shares.swap(index, other);
        }
    }

    /// For the runtime's own work, which tasks of any priority may be waiting for.
    pub async fn acquire(semaphore: Arc<Semaphore>, amount: usize) -> Self {
        let mut claim = Self::new(i32::MAX, []);
        claim.add(semaphore, amount);
        poll_fn(|cx| claim.poll(cx.waker())).await;
        claim
    }

    /// More than the total is granted when nothing else is held.
    pub fn add(&mut self, semaphore: Arc<Semaphore>, amount: usize) {
        self.shares.push(Share {
            amount: amount.min(semaphore.total()),
            semaphore,
            standing: Standing::Outside,
        });
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// Its task consumes a result that keeps memory. It is in no queue yet.
    pub fn follow(&mut self, producer: Rank, makes_room: bool) {
        self.rank = producer.of_consumer(self.rank, makes_room);
    }

    /// Leaves up to this much of what it holds to its task's result, and says how much that is.
    pub fn keep(&mut self, semaphore: &Arc<Semaphore>, most: usize) -> usize {
        let is_held = |share: &&mut Share| {
            share.standing == Standing::Holding && Arc::ptr_eq(&share.semaphore, semaphore)
        };
        self.shares.iter_mut().rfind(is_held).map_or(0, |share| {
            let kept = most.min(share.amount);
            share.amount -= kept;
            semaphore.keep(kept);
            kept
        })
    }

    pub fn commutes(&self) -> bool {
        self.locks > 0
    }

    /// Its class and its memory.
    pub fn declared(&self) -> impl Iterator<Item = (Arc<Semaphore>, usize)> {
        (self.shares[self.locks..].iter()).map(|share| (share.semaphore.clone(), share.amount))
    }

    /// Takes every share. While it is pending it holds none.
    pub fn poll(&mut self, waker: &Waker) -> Poll<()> {
        if self.is_held {
            return Poll::Ready(());
        }
        let (rank, count) = (self.rank, self.shares.len());
        let lap = (self.wasted..self.wasted + count).map(|step| step % count);
        let Some(taken) = (lap.clone()).position(|index| !self.shares[index].take(rank, waker))
        else {
            (self.is_held, self.alarm) = (true, None);
            return Poll::Ready(());
        };
        self.wasted += taken;
        for index in lap.take(taken) {
            if self.wasted < PATIENCE * count {
                self.shares[index].leave(rank);
            } else {
                self.shares[index].reserve(rank);
            }
        }
        Poll::Pending
    }

    /// Follows a poll that was pending.
    pub fn relent_in_time(&mut self, timer: &Arc<Timer>, waker: &Waker) {
        let (rank, awaited) = (self.rank, self.wasted % self.shares.len());
        let mut others = (self.shares.iter_mut().enumerate())
            .filter(|(index, share)| *index != awaited && share.standing == Standing::Queued)
            .peekable();
        if self.alarm.take_if(|alarm| alarm.is_due()).is_some() {
            others.for_each(|(_, share)| share.leave(rank));
            self.relented += 1;
        } else if self.alarm.is_none() && others.peek().is_some() {
            let end = Instant::now() + FIRST_INSISTENCE * 2u32.pow(self.relented.into());
            let waker = waker.clone();
            self.alarm = timer.at(end, || waker.wake()).ok();
        }
    }

    /// The task cannot start after all. It keeps its rank in every queue, and holds nothing.
    pub fn stand_back(&mut self) {
        self.reserve_first(self.shares.len());
    }

    /// The same, but it leaves all queues other than those of its commute locks.
    pub fn keep_only_commute_turns(&mut self) {
        self.reserve_first(self.locks);
    }

    fn reserve_first(&mut self, count: usize) {
        let (rank, (kept, rest)) = (self.rank, self.shares.split_at_mut(count));
        kept.iter_mut().for_each(|share| share.reserve(rank));
        rest.iter_mut().for_each(|share| share.leave(rank));
        self.is_held = false;
    }

    /// The task goes on without its data.
    pub fn unlock(&mut self) {
        let locks = self.shares.drain(..std::mem::take(&mut self.locks));
        locks.for_each(|mut lock| lock.leave(self.rank));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.reserve_first(0);
    }
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    #[test]
    fn a_claim_on_many_locks_is_woken_for_few_of_them() {
        const LOCKS: usize = 10_000;
        for stride in [1, 77, LOCKS - 1] {
            let locks = Vec::from_iter((0..LOCKS).map(|_| Semaphore::new(1)));
            let holders = Vec::from_iter((0..LOCKS).map(|step| {
                let mut holder = Claim::new(0, [locks[step * stride % LOCKS].clone()]);
                assert!(holder.poll(Waker::noop()).is_ready());
                holder
            }));
            let (mut wide, woken) = (Claim::new(0, locks), Arc::<Woken>::default());
            let waker = Waker::from(woken.clone());
            let mut polls = vec![wide.poll(&waker)];
            for holder in holders {
                drop(holder);
                polls.extend(woken.0.swap(false, Relaxed).then(|| wide.poll(&waker)));
            }
            assert_eq!(polls.last(), Some(&Poll::Ready(())));
            assert!(polls.len() < 60, "{}", polls.len());
        }
    }

    /// Or the second would be woken for each lock that the first gives back.
    #[test]
    fn two_claims_go_round_the_same_locks_in_different_orders() {
        let locks = Vec::from_iter((0..100).map(|_| Semaphore::new(1)));
        let [first, second] = [(); 2].map(|()| {
            let claim = Claim::new(0, locks.clone());
            Vec::from_iter(claim.shares.iter().map(|own| Arc::as_ptr(&own.semaphore)))
        });
        assert_ne!(first, second);
    }
}
