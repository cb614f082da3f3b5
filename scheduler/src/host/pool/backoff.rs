//! Keeps workers out of each other's way, and out of a submitter's, when jobs are tiny.
//!
//! Moving a cache line between cores costs more than such a job. So a worker that has caught up with an
//! injector lets a batch fill there, and a worker that a peer makes needless backs off. Both only delay
//! a look at the queues by a bounded time, so no wake-up depends on them.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::sync::MODELLED;

/// The least time between two looks at an injector that is nearly empty.
const FILL_FOR: Duration = Duration::from_micros(4);
/// How long a worker backs off before it looks at its peers again.
const BACK_OFF_FOR: Duration = Duration::from_micros(100);
/// Peers that each take less per job may be slowed by this worker, so it tries backing off.
const WORTH_A_TRY: Duration = Duration::from_nanos(1000);
/// Peers that each take less per job on their own gain nothing from help.
const TINY: Duration = Duration::from_nanos(400);
/// The time between two samples of the peers' progress, and the pause after a try that failed.
const SAMPLE_EVERY: Duration = Duration::from_micros(50);
const RETRY_AFTER: Duration = Duration::from_millis(10);

/// What the other workers are doing.
pub(super) struct Peers {
    /// The jobs that they have run, all told, while they were serving injectors.
    pub jobs: u64,
    pub running: u32,
    /// There is a running peer for each injector that has jobs, and nothing is urgent.
    pub suffice: bool,
}

pub(super) struct Backoff {
    /// When the worker last emptied an injector, and how many times it has done so in quick succession.
    caught_up: Cell<(Instant, u32)>,
    /// When it last counted its peers' jobs, and that count.
    sample: Cell<(Instant, u64)>,
    next_sample: Cell<Instant>,
}

impl Backoff {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            caught_up: Cell::new((now, 0)),
            sample: Cell::new((now, 0)),
            next_sample: Cell::new(now),
        }
    }

    /// Notes a batch from an injector. One that is not full has left the injector nearly empty.
    pub fn note_batch(&self, jobs: usize, full: bool) {
        let ((since, streak), now) = (self.caught_up.get(), Instant::now());
        let streaming = !full && (jobs > 1 || now - since < FILL_FOR / 4);
        self.caught_up.set((
            now,
            if streaming {
                streak.saturating_add(1)
            } else {
                0
            },
        ));
    }

    /// Waits only within a stream of jobs. A lone job, or one that follows a long one, starts at once.
    pub fn let_batch_fill(&self) {
        let (since, streak) = self.caught_up.get();
        while streak > 1 && !MODELLED && since.elapsed() < FILL_FOR {
            std::hint::spin_loop();
        }
    }

    /// Whether the peers seem to manage alone.
    pub fn should_back_off(&self, peers: impl FnOnce() -> Peers) -> bool {
        !MODELLED
            && Instant::now() >= self.next_sample.get()
            && self.are_faster_than(WORTH_A_TRY, peers())
    }

    /// Backs off while the peers race through tiny jobs. One long job ends it within a round or two.
    pub fn back_off(&self, peers: impl Fn() -> Peers) {
        let mut rounds = 0u32;
        loop {
            std::thread::sleep(BACK_OFF_FOR);
            rounds = rounds.saturating_add(1);
            let peers = peers();
            let had_peers = peers.running > 0;
            if !self.are_faster_than(TINY, peers) {
                if rounds == 1 && had_peers {
                    self.next_sample.set(Instant::now() + RETRY_AFTER);
                }
                return;
            }
        }
    }

    fn are_faster_than(&self, per_job: Duration, peers: Peers) -> bool {
        let now = Instant::now();
        let (then, before) = self.sample.replace((now, peers.jobs));
        self.next_sample.set(now + SAMPLE_EVERY);
        let allowed = per_job.as_nanos() * u128::from(peers.jobs - before);
        peers.suffice && (now - then).as_nanos() * u128::from(peers.running) < allowed
    }
}
