//! The queues that submitters push on, one for each shard.
//!
//! An injector can be *left to* one worker by another, which then naps. Pushes there and on the one's own
//! queues wake nobody, and no third worker looks at them. The napper answers for those jobs: it takes the
//! injector back when it wakes, for whatever reason, and then searches. It keeps no other job from a sleeper.

use std::sync::atomic::AtomicUsize as Statistic;

use crossbeam_utils::CachePadded;

use super::bits::Bits;
use super::pacing::{BATCH, Batch};
use super::queue::{Injector, Local, steal_retrying};
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicUsize, fence};

const NOBODY: usize = usize::MAX;

struct Shard<T> {
    queue: Injector<T>,
    /// The worker that it is left to.
    left_to: CachePadded<AtomicUsize>,
    /// The jobs that were ever taken, and the worker that took the last. No order rests on them.
    taken: Statistic,
    last_taker: Statistic,
}

pub(crate) struct Injectors<T> {
    shards: Box<[Shard<T>]>,
    /// Those that may have jobs.
    used: Bits,
    /// By worker, the injector that is left to it.
    charges: Box<[AtomicUsize]>,
}

impl<T> Injectors<T> {
    /// `count` is a power of two.
    pub fn new(count: usize, workers: usize) -> Self {
        let shard = |_| Shard {
            queue: Injector::new(),
            left_to: CachePadded::new(AtomicUsize::new(NOBODY)),
            taken: Statistic::new(0),
            last_taker: Statistic::new(NOBODY),
        };
        Self {
            shards: (0..count).map(shard).collect(),
            used: Bits::new(0, count),
            charges: (0..workers).map(|_| AtomicUsize::new(NOBODY)).collect(),
        }
    }

    /// Queues a job and fences. False if a napper answers for it, so that nobody need be woken.
    #[inline]
    pub fn push(&self, thread_number: usize, node: T) -> bool {
        let index = thread_number & (self.shards.len() - 1);
        let shard = &self.shards[index];
        shard.queue.push(node);
        fence(SeqCst);
        if !self.used.contains(index) {
            self.used.insert(index);
            fence(SeqCst);
        }
        shard.left_to.load(Relaxed) == NOBODY
    }

    /// Takes those that are empty out of use, but for the first, which a lone submitter would only put back.
    /// The caller is a searcher, so no other is the last meanwhile.
    pub fn forget_empty(&self) {
        for index in self.used.from(0).skip(1) {
            let queue = &self.shards[index].queue;
            if queue.is_empty() {
                self.used.remove(index);
                // Either a pusher sees that, or this sees its job.
                fence(SeqCst);
                if !queue.is_empty() {
                    self.used.insert(index);
                }
            }
        }
    }

    fn open_to(&self, worker: usize, index: usize) -> Option<&Shard<T>> {
        let shard = &self.shards[index];
        ([NOBODY, worker].contains(&shard.left_to.load(Relaxed))).then_some(shard)
    }

    /// Whether one that is left to nobody has a job.
    pub fn have_work(&self) -> bool {
        let mut shards = (self.used.all()).filter_map(|index| self.open_to(NOBODY, index));
        shards.any(|shard| !shard.queue.is_empty())
    }

    /// Takes a job and puts more on an empty queue, from the first injector from `first` on that has any.
    pub fn take(&self, worker: usize, first: usize, to: &Local<T>) -> Option<(T, Batch)> {
        self.used.from(first).find_map(|injector| {
            let shard = self.open_to(worker, injector)?;
            let node = steal_retrying(|| shard.queue.steal_batch_with_limit_and_pop(to, BATCH))?;
            let (jobs, before) = (to.len() + 1, shard.last_taker.swap(worker, Relaxed));
            shard.taken.fetch_add(jobs, Relaxed);
            let batch = Batch {
                injector,
                jobs,
                peer: Some(before).filter(|&before| before != worker && before != NOBODY),
            };
            Some((node, batch))
        })
    }

    /// The next one in use, in a cycle of all.
    pub fn after(&self, injector: usize) -> usize {
        self.used.from(injector + 1).next().unwrap_or(0)
    }

    pub fn taken(&self, injector: usize) -> usize {
        self.shards[injector].taken.load(Relaxed)
    }

    pub fn waiting(&self, injector: usize) -> usize {
        self.shards[injector].queue.len()
    }

    /// False if either is taken. Otherwise the caller must call [`Injectors::take_back`], and then search.
    pub fn leave_to(&self, injector: usize, worker: usize) -> bool {
        let claim = |cell: &AtomicUsize, value| {
            (cell.compare_exchange(NOBODY, value, Relaxed, Relaxed)).is_ok()
        };
        let left_to = &self.shards[injector].left_to;
        let is_left = claim(left_to, worker);
        if is_left && !claim(&self.charges[worker], injector) {
            // The caller answers for what was pushed meanwhile, since it is awake.
            left_to.store(NOBODY, Relaxed);
            return false;
        }
        is_left
    }

    /// Both workers may call it. The later must not undo what a third has done since.
    pub fn take_back(&self, injector: usize, worker: usize) {
        let _ = (self.shards[injector].left_to).compare_exchange(worker, NOBODY, Relaxed, Relaxed);
        let _ = self.charges[worker].compare_exchange(injector, NOBODY, Relaxed, Relaxed);
    }

    /// The injector that is left to this worker.
    #[inline]
    pub fn charge_of(&self, worker: usize) -> Option<usize> {
        Some(self.charges[worker].load(Relaxed)).filter(|&injector| injector != NOBODY)
    }
}
