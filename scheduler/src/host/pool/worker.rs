//! One worker's loop: what it runs next, and where it looks for more.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_deque::Steal;

use super::pace::{Pace, Peers};
use super::queue::Local;
use super::{Pool, Queues};
use crate::host::node::Node;
use crate::host::{Scheduler, current};
use crate::sync::{MODELLED, thread};

const BATCH: usize = 32;
/// A searcher yields for this long before it sleeps. A wake-up costs the pusher a system call.
const SEARCH_FOR: Duration = Duration::from_micros(50);
/// A worker stays with one lane for this many batches, so that workers mostly serve different lanes.
const BATCHES_PER_LANE: u32 = 32;
/// Every so many jobs the oldest work goes first, so that an endless chain starves nothing.
const FAIR_EVERY: u32 = 127;

pub(crate) struct Worker {
    pool: *const Pool,
    index: usize,
    queues: Queues<Local<Node>>,
    next_lane: Cell<u32>,
    /// Counts the batches taken from lanes.
    batches: Cell<u32>,
    pace: Pace,
}

/// Runs jobs until the pool stops.
pub(crate) fn work(scheduler: &Scheduler, index: usize, queues: Queues<Local<Node>>) {
    let pool = &scheduler.pool;
    let worker = Worker {
        pool,
        index,
        queues,
        next_lane: Cell::new(0),
        batches: Cell::new(0),
        pace: Pace::new(),
    };
    crate::wait::mark_runtime_thread();
    current::with(|current| current.worker.set(&worker));
    let (mut ticks, mut reported) = (0u32, 0u32);
    while let Some(first) = worker.search(pool) {
        let (mut next, mut needless) = (Some(first), false);
        while let Some(node) = next {
            // SAFETY: taking a node from a queue, or from `step`, passes on its ownership (N1).
            next = unsafe { scheduler.step(node) };
            ticks = ticks.wrapping_add(1);
            if ticks.is_multiple_of(FAIR_EVERY) {
                worker.publish(pool, &mut reported);
            }
            if pool.ranked.has_urgent() || ticks.is_multiple_of(FAIR_EVERY) {
                next = worker.reconsider(pool, next, ticks / FAIR_EVERY);
            }
            next = next.or_else(|| worker.pop_own());
            if next.is_none() {
                needless = worker.pace.may_stand_by(|| worker.peers(pool, true));
                next = (!needless).then(|| worker.refill(pool)).flatten();
            }
        }
        pool.sleep.start_searching();
        if needless {
            worker.pace.stand_by(|| worker.peers(pool, false));
        }
    }
    current::with(|current| current.worker.set(ptr::null()));
}

fn settled(mut attempt: impl FnMut() -> Steal<Node>) -> Option<Node> {
    loop {
        match attempt() {
            Steal::Retry => std::hint::spin_loop(),
            outcome => return outcome.success(),
        }
    }
}

impl Worker {
    #[inline]
    pub fn belongs_to(&self, pool: &Pool) -> bool {
        ptr::eq(self.pool, pool)
    }

    #[inline]
    pub fn push(&self, node: Node) {
        self.queues.stack.push(node);
    }

    #[inline]
    fn pop_own(&self) -> Option<Node> {
        self.queues.stack.pop().or_else(|| self.queues.intake.pop())
    }

    /// Lets an urgent or a long-waiting job go before the planned one.
    #[cold]
    fn reconsider(&self, pool: &Pool, planned: Option<Node>, round: u32) -> Option<Node> {
        let other = pool.ranked.pop_above(0).or_else(|| {
            // Without a chain in hand, the oldest work is next anyway.
            if planned.is_none() && self.queues.stack.is_empty() {
                return None;
            }
            // The bottom of the stack is the largest part of a recursion, so it is opened rarely.
            let bottom = round
                .is_multiple_of(64)
                .then(|| pool.workers[self.index].stack.steal().success());
            bottom
                .flatten()
                .or_else(|| self.queues.intake.pop())
                .or_else(|| self.take_batch(pool))
        });
        let Some(other) = other else { return planned };
        if let Some(planned) = planned {
            self.push(planned);
        }
        pool.notify();
        Some(other)
    }

    /// Takes more new jobs without becoming a searcher, which every submitter would have to notice.
    fn refill(&self, pool: &Pool) -> Option<Node> {
        self.pace.let_jobs_gather();
        let node = self.take_batch(pool)?;
        // The batch was in no queue for a moment, and a searcher may have gone to sleep in it.
        if !self.queues.intake.is_empty() {
            pool.notify();
        }
        Some(node)
    }

    /// Tells the peers of jobs that were run while this worker was serving lanes.
    fn publish(&self, pool: &Pool, reported: &mut u32) {
        if std::mem::replace(reported, self.batches.get()) != *reported {
            pool.served[self.index].fetch_add(FAIR_EVERY.into(), Relaxed);
        }
    }

    /// `counted` says whether this worker is among the running ones.
    fn peers(&self, pool: &Pool, counted: bool) -> Peers {
        let others = pool
            .served
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != self.index);
        let running =
            (pool.workers.len() as u32).saturating_sub(pool.sleep.idle() + u32::from(counted));
        let busy_lanes = pool
            .lanes_from(0)
            .filter(|&lane| !pool.lanes[lane as usize].is_empty());
        Peers {
            jobs: others.map(|(_, jobs)| jobs.load(Relaxed)).sum(),
            running,
            suffice: running as usize >= busy_lanes.count().max(1) && !pool.ranked.has_urgent(),
        }
    }

    fn take_batch(&self, pool: &Pool) -> Option<Node> {
        pool.lanes_from(self.next_lane.get()).find_map(|lane| {
            let queue = &pool.lanes[lane as usize];
            let node =
                settled(|| queue.steal_batch_with_limit_and_pop(&self.queues.intake, BATCH))?;
            self.batches.set(self.batches.get().wrapping_add(1));
            let move_on = self.batches.get().is_multiple_of(BATCHES_PER_LANE);
            self.next_lane.set((lane + u32::from(move_on)) % u64::BITS);
            let jobs = self.queues.intake.len() + 1;
            self.pace.note_batch(jobs, jobs >= BATCH);
            Some(node)
        })
    }

    fn steal(&self, pool: &Pool) -> Option<Node> {
        let (before, after) = pool.workers.split_at(self.index);
        let victims = after[1..].iter().chain(before);
        victims
            .flat_map(|victim| [&victim.stack, &victim.intake])
            .find_map(|queue| {
                if queue.is_empty() {
                    return None;
                }
                settled(|| queue.steal_batch_with_limit_and_pop(&self.queues.intake, BATCH))
            })
    }

    /// Looks everywhere, and sleeps when there is nothing. `None` once the pool has stopped.
    fn search(&self, pool: &Pool) -> Option<Node> {
        loop {
            let start = Instant::now();
            loop {
                let found = (pool.ranked.pop_above(0))
                    .or_else(|| self.take_batch(pool))
                    .or_else(|| self.steal(pool))
                    .or_else(|| pool.ranked.pop_above(i64::MIN));
                if found.is_some() {
                    pool.sleep.stop_searching(|| pool.has_work());
                    return found;
                }
                if !MODELLED {
                    thread::yield_now();
                }
                if MODELLED || start.elapsed() > SEARCH_FOR {
                    break;
                }
            }
            if !pool.sleep.sleep(|| pool.has_work()) {
                return None;
            }
        }
    }
}
