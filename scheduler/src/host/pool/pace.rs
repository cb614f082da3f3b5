//! Keeps workers out of each other's way, and out of a submitter's, when jobs are tiny.
//!
//! Moving a cache line between cores costs more than such a job. So a worker that has caught up with a
//! lane lets jobs gather there, and a worker that a peer makes needless stands by. Both only delay a
//! look at the queues by a bounded time, so no wake-up depends on them.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::sync::MODELLED;

/// The least time between two looks at a lane that is nearly empty.
const GATHER_FOR: Duration = Duration::from_micros(4);
/// How long a worker stands by before it looks at its peers again.
const STAND_BY_FOR: Duration = Duration::from_micros(100);
/// Peers that each take less per job may be slowed by this worker, so it tries standing by.
const WORTH_A_TRY: Duration = Duration::from_nanos(1000);
/// Peers that each take less per job on their own gain nothing from help.
const TINY: Duration = Duration::from_nanos(400);
/// The time between two samples of the peers' progress, and the pause after a try that failed.
const SAMPLE_EVERY: Duration = Duration::from_micros(50);
const RETRY_AFTER: Duration = Duration::from_millis(10);

/// What the other workers are doing.
pub(super) struct Peers {
    /// The jobs that they have run, all told, while they were serving lanes.
    pub jobs: u64,
    pub running: u32,
    /// There is a running peer for each lane that has jobs, and nothing is urgent.
    pub suffice: bool,
}

pub(super) struct Pace {
    /// When the worker last emptied a lane, and how many times in a row it has done so in quick order.
    caught_up: Cell<(Instant, u32)>,
    /// When it last counted its peers' jobs, and that count.
    sample: Cell<(Instant, u64)>,
    next_sample: Cell<Instant>,
}

impl Pace {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            caught_up: Cell::new((now, 0)),
            sample: Cell::new((now, 0)),
            next_sample: Cell::new(now),
        }
    }

    /// Notes a batch from a lane. One that is not full has left the lane nearly empty.
    pub fn note_batch(&self, jobs: usize, full: bool) {
        let ((since, streak), now) = (self.caught_up.get(), Instant::now());
        let streaming = !full && (jobs > 1 || now - since < GATHER_FOR / 4);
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
    pub fn let_jobs_gather(&self) {
        let (since, streak) = self.caught_up.get();
        while streak > 1 && !MODELLED && since.elapsed() < GATHER_FOR {
            std::hint::spin_loop();
        }
    }

    /// Whether the peers seem to manage alone.
    pub fn may_stand_by(&self, peers: impl FnOnce() -> Peers) -> bool {
        !MODELLED
            && Instant::now() >= self.next_sample.get()
            && self.are_faster_than(WORTH_A_TRY, peers())
    }

    /// Naps for as long as the peers race through tiny jobs. One long job ends it within a nap or two.
    pub fn stand_by(&self, peers: impl Fn() -> Peers) {
        let mut naps = 0u32;
        loop {
            std::thread::sleep(STAND_BY_FOR);
            naps = naps.saturating_add(1);
            let peers = peers();
            let had_peers = peers.running > 0;
            if !self.are_faster_than(TINY, peers) {
                if naps == 1 && had_peers {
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
