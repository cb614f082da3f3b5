//! One worker's loop: what it runs next, and where it looks for more.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::join::Joiner;
use super::pacing::{BATCH, Pacing, Trial};
use super::priority::NONE;
use super::queue::{Local, Stealer, steal_retrying};
use super::shared::{OwnQueues, Pool, Queues};
use super::sleep::{Nap, Slept};
use crate::host::node::Node;
use crate::idle::{Awaited, Idling};
use crate::wait::mark_runtime_thread;

/// A worker stays with one injector for this many batches, so that workers mostly serve different ones.
const BATCHES_PER_INJECTOR: u32 = 32;
/// Every so many jobs the oldest work goes first, so that an endless chain starves nothing.
const FAIR_EVERY: u32 = 127;
/// A peer that ends no round of that many jobs while this worker ends these may be stuck in a long job.
const STUCK_AFTER: u32 = 3;

/// What the pool calls on a worker's thread.
pub(crate) trait Runner {
    /// Takes a queued node, and may put another in `next`. False if the job has to wait for others.
    fn step(&self, worker: usize, node: Node, next: &mut Option<Node>) -> bool;
    /// The worker's own queues are empty.
    fn run_dry(&self, worker: usize);
}

/// The peer that a busy worker keeps an eye on.
#[derive(Clone, Copy, Default)]
struct Watched {
    index: usize,
    its_rounds: u32,
    own_rounds: u32,
}

struct Worker<'a> {
    pool: &'a Pool,
    index: usize,
    own: OwnQueues,
    next_injector: Cell<usize>,
    /// Counts the batches taken from injectors.
    batches: Cell<u32>,
    /// The peer that it has just stolen from, which may be submitting more.
    victim: Cell<Option<usize>>,
    watched: Cell<Watched>,
    random: Cell<u32>,
    pacing: Pacing,
}

/// Passes nodes to the runner until the pool stops. The hooks come before and after that.
pub(crate) fn work(
    pool: &Pool,
    index: usize,
    queues: Queues<Local<Node>>,
    runner: &impl Runner,
    [on_start, on_exit]: [&dyn Fn(usize); 2],
) {
    let worker = Worker {
        pool,
        index,
        own: OwnQueues {
            queues,
            children: Cell::default(),
        },
        next_injector: Cell::new(index),
        batches: Cell::new(0),
        victim: Cell::new(None),
        watched: Cell::default(),
        random: Cell::new((index as u32 + 1).wrapping_mul(0x9E37_79B9)),
        pacing: Pacing::new(),
    };
    mark_runtime_thread();
    let joiner = Joiner::new(&pool.joins, index, &pool.sleep);
    pool.as_worker(index, &worker.own, || {
        on_start(index);
        joiner.install(|| worker.run(&joiner, runner));
        on_exit(index);
    });
}

impl Worker<'_> {
    fn run(&self, joiner: &Joiner<'_>, runner: &impl Runner) {
        let (pool, mut ticks, mut trial) = (self.pool, 0u32, None);
        while let Some(first) = self.search(joiner, trial.take()) {
            let (mut next, mut parked) = (Some(first), 0);
            while let Some(node) = next.take() {
                self.own.children.take();
                parked += usize::from(!runner.step(self.index, node, &mut next));
                ticks = ticks.wrapping_add(1);
                if ticks.is_multiple_of(FAIR_EVERY) {
                    pool.rounds[self.index].store(ticks / FAIR_EVERY, Relaxed);
                    next = self.reconsider(next, Some(ticks / FAIR_EVERY));
                } else if pool.has_above(0) {
                    next = self.reconsider(next, None);
                }
                next = next.or_else(|| self.pop_own());
                if next.is_none() {
                    runner.run_dry(self.index);
                    // What those wait for is likely to be in another submitter's injector.
                    if std::mem::take(&mut parked) > BATCH / 2 {
                        self.next_injector
                            .set(pool.injectors.after(self.next_injector.get()));
                    }
                    trial = self.pacing.end_batch(|own| pool.injectors.taken(own));
                    next = trial.is_none().then(|| self.refill()).flatten();
                }
            }
        }
    }

    #[inline]
    fn pop_own(&self) -> Option<Node> {
        let Queues { fifo, lifo, series } = &self.own.queues;
        lifo.pop().or_else(|| series.pop()).or_else(|| fifo.pop())
    }

    /// Marsaglia's xorshift.
    fn draw(&self) -> usize {
        let mut bits = self.random.get();
        bits ^= bits << 13;
        bits ^= bits >> 17;
        bits ^= bits << 5;
        self.random.replace(bits) as usize
    }

    fn pop_above(&self, floor: i64) -> Option<Node> {
        (self.pool.prioritised).pop_above(floor, self.index, self.draw())
    }

    /// Lets an urgent job go before the planned one or, at the end of a round, a long-waiting one.
    #[cold]
    fn reconsider(&self, planned: Option<Node>, round: Option<u32>) -> Option<Node> {
        let waiting = |round: u32| {
            self.relieve_peer().or_else(|| {
                let Queues { fifo, lifo, series } = &self.own.queues;
                // Without a chain in hand, the oldest work is next anyway.
                if planned.is_none() && lifo.is_empty() && series.is_empty() {
                    return None;
                }
                // The oldest children are the largest parts of a recursion, so they are opened rarely.
                let child = match round % 64 {
                    0 => self.pool.workers[self.index].lifo.steal().success(),
                    32 => series.pop(),
                    _ => None,
                };
                child.or_else(|| fifo.pop()).or_else(|| self.take_batch())
            })
        };
        let Some(other) = self.pop_above(0).or_else(|| waiting(round?)) else {
            return planned;
        };
        if let Some(planned) = planned {
            self.own.queues.lifo.push(planned);
        }
        self.pool.publish(self.index);
        Some(other)
    }

    /// A job from behind a peer's long one. Under a steady load no worker searches, and so none steals.
    fn relieve_peer(&self) -> Option<Node> {
        let rounds_of = |index: usize| self.pool.rounds[index].load(Relaxed);
        let mut watched = self.watched.get();
        let queues = &self.pool.workers[watched.index];
        watched.own_rounds += 1;
        let moves_on = watched.its_rounds != rounds_of(watched.index)
            || watched.own_rounds > STUCK_AFTER + BATCH as u32
            || queues.all().into_iter().all(Stealer::is_empty);
        if moves_on {
            let next = self.pool.awake_from(watched.index + 1).next();
            let index = next.unwrap_or(self.index);
            watched = Watched {
                index,
                its_rounds: rounds_of(index),
                own_rounds: 0,
            };
        }
        self.watched.set(watched);
        // Oldest first: a series follows the children in the LIFO queue.
        let steal = |queue: &Stealer<Node>| steal_retrying(|| queue.steal());
        (watched.own_rounds >= STUCK_AFTER).then(|| {
            [&queues.fifo, &queues.lifo, &queues.series]
                .into_iter()
                .find_map(steal)
        })?
    }

    /// Takes more new jobs without becoming a searcher, which every submitter would have to notice.
    fn refill(&self) -> Option<Node> {
        self.pacing.let_batch_fill();
        let again = || {
            self.victim
                .take()
                .and_then(|victim| self.steal_from(victim))
        };
        let node = self.take_batch().or_else(again)?;
        // The batch was in no queue for a moment, and the last searcher may have gone to sleep in it.
        if !self.own.queues.fifo.is_empty() {
            self.pool.publish(self.index);
        }
        Some(node)
    }

    fn take_batch(&self) -> Option<Node> {
        let (injectors, first) = (&self.pool.injectors, self.next_injector.get());
        let (node, batch) = injectors.take(self.index, first, &self.own.queues.fifo)?;
        self.batches.set(self.batches.get().wrapping_add(1));
        self.next_injector.set(
            match self.batches.get().is_multiple_of(BATCHES_PER_INJECTOR) {
                true => injectors.after(batch.injector),
                false => batch.injector,
            },
        );
        self.pacing.note_batch(&batch);
        Some(node)
    }

    fn steal(&self) -> Option<Node> {
        let victims = self.pool.awake_from(self.draw() % self.pool.workers.len());
        (victims.filter(|&victim| victim != self.index)).find_map(|victim| self.steal_from(victim))
    }

    fn steal_from(&self, victim: usize) -> Option<Node> {
        let own = &self.own.queues.fifo;
        let node = (self.pool.queues_with_work(victim)).find_map(|queue| {
            steal_retrying(|| queue.steal_batch_with_limit_and_pop(own, BATCH))
        })?;
        // A thief gets half of what there is.
        self.pacing.note_arrivals(2 * own.len() + 1);
        self.victim.set(Some(victim));
        Some(node)
    }

    /// Looks everywhere, and sleeps when there is nothing. `None` once the pool has stopped.
    fn search(&self, joiner: &Joiner<'_>, mut trial: Option<Trial>) -> Option<Node> {
        let (pool, sleep) = (self.pool, &self.pool.sleep);
        // It counts as running in each pass's beginning, and may have queued jobs.
        'running: loop {
            if let Some(node) = self.pop_own() {
                return Some(node);
            }
            let mut slept = match sleep.start_searching() {
                true => trial.take().and_then(|trial| self.nap(trial)),
                false => Some(self.sleep()),
            };
            let mut idling = Idling::begin(Awaited::Result);
            loop {
                match slept.take() {
                    Some(Slept::Stopped) => return None,
                    Some(Slept::Stuck(waker)) => {
                        waker.wake();
                        continue 'running;
                    }
                    Some(Slept::Woken) | None => {}
                }
                let found = (self.pop_above(0))
                    .or_else(|| self.take_batch())
                    .or_else(|| self.steal())
                    .or_else(|| self.pop_above(NONE));
                if found.is_some() {
                    sleep.stop_searching(|| pool.has_work());
                    return found;
                } else if let Some(half) = joiner.steal(self.draw()) {
                    sleep.stop_searching(|| pool.has_work());
                    joiner.run(half);
                    continue 'running;
                } else if !idling.pause_unless_due(|start| sleep.awaited_after(start)) {
                    slept = Some(self.sleep());
                    idling = Idling::begin(Awaited::Result);
                }
            }
        }
    }

    fn sleep(&self) -> Slept {
        let Pool {
            injectors, sleep, ..
        } = self.pool;
        // Or the next job there would wait for the end of a nap.
        if let Some(injector) = injectors.charge_of(self.index) {
            injectors.take_back(injector, self.index);
        }
        injectors.forget_empty();
        sleep.sleep(self.index, None, || self.pool.has_work())
    }

    /// Leaves an injector to a peer, for as long as that does no harm. `None` if it cannot.
    fn nap(&self, mut trial: Trial) -> Option<Slept> {
        let (pool, injectors) = (self.pool, &self.pool.injectors);
        let (injector, peer) = (trial.injector, trial.peer);
        if injectors.charge_of(self.index).is_some()
            || pool.awake_from(peer).next() != Some(peer)
            || !injectors.leave_to(injector, peer)
        {
            return None;
        }
        let nap = Nap {
            period: trial.period,
            goes_on: &mut || {
                trial.goes_on(injectors.taken(injector), injectors.waiting(injector))
                    && injectors.charge_of(peer) == Some(injector)
            },
        };
        let slept = (pool.sleep).sleep(self.index, Some(nap), || pool.has_work());
        injectors.take_back(injector, peer);
        self.pacing.end_trial(&trial);
        Some(slept)
    }
}
