//! Keeps workers out of each other's way, and out of a submitter's, when jobs are tiny.
//!
//! Moving a cache line between cores costs more than such a job. So a worker that has caught up with an
//! injector lets a batch fill there. And one that shares an injector of tiny jobs with a peer tries leaving
//! it to that peer, and naps for as long as the peer keeps up with the submitter, or is faster than both were.
//!
//! This module only decides. Its times follow from the thread's measured wake-up, and from the jobs' own rate.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::idle::wake_up_time;
use crate::sync::MODELLED;

pub(super) const BATCH: usize = 32;
/// A nap's period in wake-ups, so that looking at the peer takes a small share of a core.
const NAP: u32 = 16;
/// Jobs are tiny if two batches fit in that period. Otherwise one period could not tell their rate.
const TINY_PER_NAP: usize = 2 * BATCH;
/// After so many periods both are tried again. A try that fails at once is not repeated for a quarter of that.
const LONGEST_NAP: u32 = 64;

/// A batch that a worker has taken from an injector.
pub(crate) struct Batch {
    pub injector: usize,
    pub jobs: usize,
    /// The worker that took the batch before, if it is another.
    pub peer: Option<usize>,
}

/// What a worker has seen of one injector since some moment.
#[derive(Clone, Copy)]
struct Sample {
    injector: usize,
    since: Instant,
    own_jobs: usize,
    /// The time that those took.
    busy: Duration,
    peer: Option<usize>,
}

/// An injector that is left to a peer.
pub(super) struct Trial {
    pub injector: usize,
    pub peer: usize,
    pub period: Duration,
    /// What two workers would achieve that each went as fast as this one has, in jobs a second.
    together: f64,
    /// With the injector's count then.
    last_look: (Instant, usize),
    looks: u32,
}

pub(super) struct Pacing {
    /// When the worker took the batch that it is running.
    running_since: Cell<Option<Instant>>,
    last_batch: Cell<Instant>,
    /// How often in a row a batch has left its injector nearly empty, and what a full one would take to come.
    streak: Cell<(u32, Duration)>,
    sample: Cell<Option<Sample>>,
    next_trial: Cell<Instant>,
}

#[cfg(loom)]
thread_local! {
    /// A model has no clock, so this says how many more trials its workers make, whatever they measure.
    pub(crate) static TRIALS: Cell<u32> = const { Cell::new(0) };
}

#[cfg(loom)]
fn model_wants_trial() -> bool {
    TRIALS.replace(TRIALS.get().saturating_sub(1)) > 0
}

#[cfg(not(loom))]
fn model_wants_trial() -> bool {
    false
}

/// In jobs a second.
fn rate(jobs: usize, time: Duration) -> f64 {
    jobs as f64 / time.as_secs_f64()
}

fn tiny_rate(period: Duration) -> f64 {
    rate(TINY_PER_NAP, period)
}

impl Pacing {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            running_since: Cell::new(None),
            last_batch: Cell::new(now),
            streak: Cell::default(),
            sample: Cell::new(None),
            next_trial: Cell::new(now),
        }
    }

    /// The worker has found so many jobs in a queue that another thread fills. Returns the time.
    pub fn note_arrivals(&self, jobs: usize) -> Instant {
        let (now, longest) = (Instant::now(), wake_up_time() / 2);
        let interval = now - self.last_batch.replace(now);
        let to_fill = interval.min(longest) * BATCH as u32 / jobs as u32;
        let is_streaming = jobs < BATCH && (jobs > 1 || interval < longest / 4);
        self.streak.set(match is_streaming {
            true => (self.streak.get().0.saturating_add(1), to_fill.min(longest)),
            false => Default::default(),
        });
        now
    }

    pub fn note_batch(&self, batch: &Batch) {
        let now = self.note_arrivals(batch.jobs);
        self.running_since.set(Some(now));
        let old = (self.sample.get()).filter(|sample| sample.injector == batch.injector);
        let mut sample = old.unwrap_or(Sample {
            injector: batch.injector,
            since: now,
            own_jobs: 0,
            busy: Duration::ZERO,
            peer: None,
        });
        sample.own_jobs += batch.jobs;
        sample.peer = batch.peer.or(sample.peer);
        self.sample.set(Some(sample));
    }

    /// Waits only within a stream of jobs. A lone job, or one that follows a long one, starts at once.
    pub fn let_batch_fill(&self) {
        let (streak, to_fill) = self.streak.get();
        while streak > 1 && !MODELLED && self.last_batch.get().elapsed() < to_fill {
            std::hint::spin_loop();
        }
    }

    /// The worker's queues are empty. Says whether it should try leaving its injector to a peer.
    pub fn end_batch(&self, taken: impl FnOnce(usize) -> usize) -> Option<Trial> {
        let (start, mut sample) = (self.running_since.take()?, self.sample.get()?);
        let (now, period) = (Instant::now(), wake_up_time() * NAP);
        sample.busy += now - start;
        let is_over = MODELLED || now - sample.since >= period;
        self.sample.set((!is_over).then_some(sample));
        let peer = sample.peer.filter(|_| is_over)?;
        let own = rate(sample.own_jobs, sample.busy);
        let is_worth_it = match MODELLED {
            true => model_wants_trial(),
            false => now >= self.next_trial.get() && own > tiny_rate(period),
        };
        is_worth_it.then_some(Trial {
            injector: sample.injector,
            peer,
            period,
            together: 2.0 * own,
            last_look: (now, taken(sample.injector)),
            looks: 0,
        })
    }

    pub fn end_trial(&self, trial: &Trial) {
        if trial.looks <= 1 {
            (self.next_trial).set(Instant::now() + trial.period * (LONGEST_NAP / 4));
        }
    }
}

impl Trial {
    /// Whether the peer has managed alone since the last look, given the jobs taken so far and those waiting.
    pub fn goes_on(&mut self, taken: usize, waiting: usize) -> bool {
        let now = Instant::now();
        let (then, before) = std::mem::replace(&mut self.last_look, (now, taken));
        let jobs = taken.wrapping_sub(before);
        self.looks += 1;
        match MODELLED {
            true => jobs > 0,
            false => self.is_good(rate(jobs, now - then), waiting),
        }
    }

    fn is_good(&self, alone: f64, waiting: usize) -> bool {
        // What waits is no more than a period's work.
        let keeps_up = (waiting as f64) < alone * self.period.as_secs_f64();
        self.looks < LONGEST_NAP
            && alone > tiny_rate(self.period)
            && (keeps_up || alone > self.together)
    }
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use super::*;

    #[test]
    fn a_nap_lasts_only_while_the_peer_races_and_keeps_up_or_beats_both() {
        let mut trial = Trial {
            injector: 0,
            peer: 0,
            period: Duration::from_micros(100),
            together: 5e6,
            last_look: (Instant::now(), 0),
            looks: 1,
        };
        assert!(trial.is_good(2e6, 100) && trial.is_good(6e6, 4000));
        assert!(!trial.is_good(2e6, 4000) && !trial.is_good(1e5, 0));
        trial.looks = LONGEST_NAP;
        assert!(!trial.is_good(6e6, 0));
    }
}
