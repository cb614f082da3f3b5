//! Puts idle workers to sleep without losing a wake-up.
//!
//! A worker is running, searching or asleep. A push wakes a sleeper only if nobody is searching.
//!
//! The pusher queues, fences, and reads the counts. A searcher that stops, to sleep or to run, changes
//! the counts, fences, and looks at the queues. Whichever fence is second sees the other side's
//! write: either the pusher sees no searcher and wakes a sleeper, or the searcher sees the job, and
//! takes it or wakes a sleeper for it.

use crate::sync::{AtomicU64, Condvar, Mutex, Ordering, fence};

const SEARCHER: u64 = 1;
const SLEEPER: u64 = 1 << 32;

pub(super) struct Sleep {
    /// Sleepers change only under the lock.
    counts: AtomicU64,
    wake_ups: Mutex<WakeUps>,
    condvar: Condvar,
}

#[derive(Default)]
struct WakeUps {
    /// Wake-ups that no sleeper has taken yet. Each is already counted as a searcher.
    pending: usize,
    stopped: bool,
}

fn needs_waking(counts: u64) -> bool {
    counts.is_multiple_of(SLEEPER) && counts >= SLEEPER
}

impl Sleep {
    /// Workers start as searchers.
    pub fn new(workers: usize) -> Self {
        Self {
            counts: AtomicU64::new(workers as u64 * SEARCHER),
            wake_ups: Mutex::default(),
            condvar: Condvar::default(),
        }
    }

    /// Follows a push.
    #[inline]
    pub fn notify(&self) {
        fence(Ordering::SeqCst);
        if needs_waking(self.counts.load(Ordering::Relaxed)) {
            self.wake_one();
        }
    }

    #[cold]
    fn wake_one(&self) {
        let mut wake_ups = self.wake_ups.lock();
        if needs_waking(self.counts.load(Ordering::Relaxed)) {
            self.counts.fetch_sub(SLEEPER - SEARCHER, Ordering::Relaxed);
            wake_ups.pending += 1;
            drop(wake_ups);
            self.condvar.notify_one();
        }
    }

    /// About how many workers are searching or asleep.
    pub fn idle(&self) -> u32 {
        let counts = self.counts.load(Ordering::Relaxed);
        (counts / SLEEPER + counts % SLEEPER) as u32
    }

    pub fn start_searching(&self) {
        self.counts.fetch_add(SEARCHER, Ordering::Relaxed);
    }

    /// A searcher found a job. Pushers may have counted on it for others.
    pub fn stop_searching(&self, has_work: impl FnOnce() -> bool) {
        // Released, so that a searcher who sleeps later sees the rest of this one's batch.
        if needs_waking(self.counts.fetch_sub(SEARCHER, Ordering::Release) - SEARCHER) {
            fence(Ordering::SeqCst);
            if has_work() {
                self.wake_one();
            }
        }
    }

    /// Turns a searcher into a sleeper and back. False once the pool has stopped.
    pub fn sleep(&self, has_work: impl FnOnce() -> bool) -> bool {
        let mut wake_ups = self.wake_ups.lock();
        self.counts.fetch_add(SLEEPER - SEARCHER, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if has_work() {
            self.counts.fetch_sub(SLEEPER - SEARCHER, Ordering::Relaxed);
            return true;
        }
        while wake_ups.pending == 0 {
            if wake_ups.stopped {
                return false;
            }
            wake_ups = self.condvar.wait(wake_ups);
        }
        wake_ups.pending -= 1;
        true
    }

    pub fn stop(&self) {
        self.wake_ups.lock().stopped = true;
        self.condvar.notify_all();
    }
}
