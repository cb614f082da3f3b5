//! Puts idle workers to sleep without losing a wake-up.
//!
//! A worker is running, searching or asleep. A push wakes one sleeper, and only if nobody is searching.
//!
//! The pusher queues, fences, and reads the counts. Whoever leaves no searcher behind, by going to sleep or
//! by finding a job, changes the counts, fences, and looks at the queues. Whichever fence is second sees
//! the other side's write: either the pusher sees no searcher and wakes a sleeper, or the last searcher sees
//! the job, and takes it or wakes a sleeper for it. That look is made under no lock.
//!
//! The pool is *stuck* when the last worker is about to sleep while a caller waits. Whoever asks to be told
//! of that, or begins to wait, notifies as a pusher does, so that some worker looks again.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::bits::Bits;
use crate::idle::note_wake_up;
use crate::sync::{AtomicU64, Condvar, MODELLED, Mutex, MutexGuard, Ordering, fence, thread};

const SEARCHER: u64 = 1;
const SLEEPER: u64 = 1 << 32;

pub(super) struct Sleep {
    /// Sleepers change only under the lock.
    counts: CachePadded<AtomicU64>,
    /// The workers that are not asleep, which alone have jobs in their queues, and the guests.
    pub awake: Bits,
    sleepers: CachePadded<Mutex<Sleepers>>,
    /// One for each worker.
    condvars: Box<[Condvar]>,
    /// Every wait reads it, and models are spared that. The fences order it.
    is_awaited: std::sync::atomic::AtomicBool,
    /// When a caller last began to wait for a result, in nanoseconds since `epoch`. No order rests on it.
    awaited_at: CachePadded<std::sync::atomic::AtomicU64>,
    epoch: Instant,
}

/// How an attempt to sleep ended.
pub(super) enum Slept {
    /// The worker is a searcher.
    Woken,
    /// The worker counts as running, and is to wake this.
    Stuck(Waker),
    Stopped,
}

/// A sleep that also ends by itself, when `goes_on` says so after some period.
pub(super) struct Nap<'a> {
    pub period: Duration,
    pub goes_on: &'a mut dyn FnMut() -> bool,
}

struct Sleepers {
    /// The last is woken first, since its caches are the warmest. Those that only nap, which is noted, come first.
    order: VecDeque<(usize, bool)>,
    /// By worker, when it was woken. Until it has seen that, it is counted as a searcher already.
    woken_at: Box<[Option<Instant>]>,
    stopped: bool,
    on_stuck: Option<Waker>,
}

fn searchers(counts: u64) -> u64 {
    counts % SLEEPER
}

fn needs_waking(counts: u64) -> bool {
    searchers(counts) == 0 && counts >= SLEEPER
}

impl Sleep {
    /// Workers start as running. The guests' numbers follow theirs.
    pub fn new(workers: usize, guests: usize) -> Self {
        Self {
            counts: CachePadded::default(),
            awake: Bits::new(workers, workers + guests),
            sleepers: CachePadded::new(Mutex::new(Sleepers {
                order: VecDeque::with_capacity(workers),
                woken_at: vec![None; workers].into(),
                stopped: false,
                on_stuck: None,
            })),
            condvars: (0..workers).map(|_| Condvar::default()).collect(),
            is_awaited: true.into(),
            awaited_at: CachePadded::default(),
            epoch: Instant::now(),
        }
    }

    /// Follows a push.
    #[inline]
    pub fn notify(&self) {
        fence(Ordering::SeqCst);
        self.notify_after_fence();
    }

    #[inline]
    pub fn notify_after_fence(&self) {
        if needs_waking(self.counts.load(Ordering::Relaxed)) {
            self.wake_one();
        }
    }

    /// Follows a push that its own thread will see to if nobody else does. So it may miss a worker that
    /// is just going to sleep.
    #[inline]
    pub fn notify_idle(&self) {
        if self.counts.load(Ordering::Relaxed) != 0 {
            self.notify();
        }
    }

    #[cold]
    fn wake_one(&self) {
        let mut sleepers = self.sleepers.lock();
        if needs_waking(self.counts.load(Ordering::Relaxed))
            && let Some(&(worker, _)) = sleepers.order.back()
        {
            self.rise(&mut sleepers, worker, SEARCHER);
            sleepers.woken_at[worker] = Some(Instant::now());
            drop(sleepers);
            self.condvars[worker].notify_one();
        }
    }

    /// Takes a worker from among the sleepers, as a [`SEARCHER`] or not.
    fn rise(&self, sleepers: &mut Sleepers, worker: usize, searching: u64) {
        let position = sleepers.order.iter().rposition(|own| own.0 == worker);
        sleepers.order.remove(position.expect("it is asleep"));
        self.awake.insert(worker);
        (self.counts).fetch_sub(SLEEPER - searching, Ordering::Relaxed);
    }

    #[inline]
    pub fn set_awaited(&self, is_awaited: bool) {
        if self.is_awaited.load(Ordering::Relaxed) != is_awaited {
            self.is_awaited.store(is_awaited, Ordering::Relaxed);
            if is_awaited {
                self.notify();
            }
        }
    }

    pub fn note_result_due(&self) {
        let now = self.epoch.elapsed().as_nanos() as u64;
        self.awaited_at.store(now, Ordering::Relaxed);
    }

    /// When a caller last began to wait, if that was after this moment.
    pub fn awaited_after(&self, moment: Instant) -> Option<Instant> {
        let at = self.epoch + Duration::from_nanos(self.awaited_at.load(Ordering::Relaxed));
        (at > moment).then_some(at)
    }

    pub fn when_stuck(&self, waker: Waker) {
        let _dropped_under_no_lock = self.sleepers.lock().on_stuck.replace(waker);
        self.notify();
    }

    /// False if it should sleep at once, because there is a searcher for every two running workers already.
    pub fn start_searching(&self) -> bool {
        let counts = self.counts.fetch_add(SEARCHER, Ordering::Relaxed);
        let running = self.condvars.len() as u64 - counts / SLEEPER - searchers(counts);
        searchers(counts) <= running.div_ceil(2)
    }

    /// A searcher found a job. Pushers may have counted on it for others.
    pub fn stop_searching(&self, has_work: impl FnOnce() -> bool) {
        // Released, so that the last searcher sees the rest of this one's batch.
        if needs_waking(self.counts.fetch_sub(SEARCHER, Ordering::Release) - SEARCHER) {
            fence(Ordering::SeqCst);
            if has_work() {
                self.wake_one();
            }
        }
    }

    /// Turns a searcher into a sleeper, and back.
    pub fn sleep(
        &self,
        worker: usize,
        nap: Option<Nap<'_>>,
        has_work: impl FnOnce() -> bool,
    ) -> Slept {
        let mut sleepers = self.sleepers.lock();
        match nap {
            Some(_) => sleepers.order.push_front((worker, true)),
            None => sleepers.order.push_back((worker, false)),
        }
        self.awake.remove(worker);
        let change = SLEEPER - SEARCHER;
        let counts = self.counts.fetch_add(change, Ordering::Release) + change;
        if searchers(counts) == 0 {
            drop(sleepers);
            fence(Ordering::SeqCst);
            let has_work = has_work();
            sleepers = self.sleepers.lock();
            if sleepers.woken_at[worker].take().is_some() {
                return Slept::Woken;
            } else if has_work {
                self.rise(&mut sleepers, worker, SEARCHER);
                return Slept::Woken;
            }
            let all = self.condvars.len();
            let is_stuck = counts / SLEEPER == all as u64
                && sleepers.order.len() == all
                // A napper may answer for jobs, and will look again.
                && !sleepers.order[0].1
                && self.is_awaited.load(Ordering::Relaxed);
            if let Some(waker) = sleepers.on_stuck.take_if(|_| is_stuck) {
                self.rise(&mut sleepers, worker, 0);
                return Slept::Stuck(waker);
            }
        }
        self.stay_asleep(sleepers, worker, nap)
    }

    fn stay_asleep<'a>(
        &'a self,
        mut sleepers: MutexGuard<'a, Sleepers>,
        worker: usize,
        mut nap: Option<Nap<'_>>,
    ) -> Slept {
        let (condvar, mut has_napped) = (&self.condvars[worker], false);
        loop {
            if let Some(woken_at) = sleepers.woken_at[worker].take() {
                note_wake_up(woken_at);
                return Slept::Woken;
            } else if sleepers.stopped {
                return Slept::Stopped;
            }
            sleepers = match &mut nap {
                None => condvar.wait(sleepers),
                Some(nap) => {
                    if std::mem::replace(&mut has_napped, true) && !(nap.goes_on)() {
                        self.rise(&mut sleepers, worker, SEARCHER);
                        return Slept::Woken;
                    } else if !MODELLED {
                        condvar.wait_timeout(sleepers, nap.period)
                    } else {
                        // A model has no clock, so its schedule chooses the moment.
                        drop(sleepers);
                        thread::yield_now();
                        self.sleepers.lock()
                    }
                }
            };
        }
    }

    pub fn stop(&self) {
        self.sleepers.lock().stopped = true;
        self.condvars.iter().for_each(Condvar::notify_one);
    }
}
