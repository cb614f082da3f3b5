//! Stream choice: the lowest estimated start, plus a penalty for each wait.
//!
//! Times are seconds on a virtual clock that retired operations move forward.

use super::{Stamps, SyncMap};

/// What an operation is taken to cost before any has a hint.
const DEFAULT_COST: f64 = 1e-5;
/// The price of a wait in mean costs. Estimates from hints deserve more trust.
const PENALTY: f64 = 2.0;
const HINTED_PENALTY: f64 = 4.5;
/// What a wait really costs in seconds, with the wake-ups around it. Kernels that are much shorter than
/// this finish sooner on one stream than on several.
const WAIT_TIME: f64 = 200e-6;
/// Without hints, no kernel is taken to be shorter than this.
const SHORTEST: f64 = 1e-6;
/// The observed mean follows about this many recent kernels.
const OBSERVED_MEMORY: f64 = 256.0;
/// Fewer kernels than this say too little about the rest.
const OBSERVED_LEAST: f64 = 32.0;
/// The mean follows about this many recent hints.
const MEMORY: f64 = 1024.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub cost: f64,
    pub end: f64,
}

#[derive(Debug, Default)]
pub(super) struct Clock {
    now: f64,
    hints: f64,
    mean_hint: f64,
    /// The kernels that were timed and their seconds, both fading.
    observed: (f64, f64),
}

impl Clock {
    pub fn reach(&mut self, time: f64) {
        self.now = self.now.max(time);
    }

    /// The price of one wait on the virtual clock.
    fn penalty(&self) -> f64 {
        let (kernels, seconds) = self.observed;
        if self.hints > 0.0 {
            (HINTED_PENALTY * self.mean()).max(WAIT_TIME)
        } else if kernels < OBSERVED_LEAST {
            PENALTY * self.mean()
        } else {
            PENALTY.max(WAIT_TIME / (seconds / kernels).max(SHORTEST)) * self.mean()
        }
    }

    fn mean(&self) -> f64 {
        if self.mean_hint > 0.0 {
            self.mean_hint
        } else {
            DEFAULT_COST
        }
    }
}

impl SyncMap {
    /// What to take a kernel to cost: its hint, or else the mean of the hints so far.
    pub fn cost(&mut self, hint: Option<f64>) -> f64 {
        let clock = &mut self.clock;
        let Some(hint) = hint else {
            return clock.mean();
        };
        clock.hints = (clock.hints + 1.0).min(MEMORY);
        clock.mean_hint += (hint - clock.mean_hint) / clock.hints;
        hint
    }

    /// Takes in how long some kernels really ran.
    pub fn observe(&mut self, kernels: u32, seconds: f64) {
        let (count, total) = self.clock.observed;
        let (count, total) = (count + f64::from(kernels), total + seconds);
        let kept = (OBSERVED_MEMORY / count).min(1.0);
        self.clock.observed = (count * kept, total * kept);
    }

    /// What a kernel with no hint is taken to cost.
    pub fn mean_cost(&self) -> f64 {
        self.clock.mean()
    }

    /// When an operation with these dependencies would start on the stream.
    pub fn start_time(&self, stream: usize, dependencies: &Stamps) -> f64 {
        let state = &self.streams[stream];
        // A stream that is slower than its estimate still has all its backlog ahead of it.
        let free = self.clock.now + state.backlog;
        let before = dependencies
            .iter()
            .filter_map(|stamp| self.operation(stamp))
            .chain(state.operations.back());
        before
            .map(|operation| operation.estimate.end)
            .fold(free, f64::max)
    }

    /// The best of these streams for reduced dependencies, with its start time.
    pub fn choose(
        &self,
        candidates: impl IntoIterator<Item = usize>,
        reduced: &Stamps,
    ) -> Option<(usize, f64)> {
        let penalty = self.clock.penalty();
        let rated = candidates.into_iter().map(|stream| {
            let start = self.start_time(stream, reduced);
            (
                start + penalty * self.waits(stream, reduced).count() as f64,
                stream,
                start,
            )
        });
        rated
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, stream, start)| (stream, start))
    }
}
