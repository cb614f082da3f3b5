//! Decides whether a host loop runs in strips.
//!
//! After each strip a worker looks whether others have asked for work, so slow items that are neighbours get
//! shared. But a vectorised body runs several times as slowly in strips, and has no slow items. Only the clock
//! can tell the two apart. So a loop that writes data runs the end of each large chunk without strips.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub(super) const STRIP: usize = 16;
/// The least chunk that has such an end. That is an eighth of it, up to a limit, since it cannot be shared.
const LEAST_CHUNK: usize = 4096;
const LONGEST_END: usize = 2048;
/// Strips are given up if they take this many times as long, once so many ends have been timed.
const TOO_SLOW: f64 = 1.1;
const LEAST_ENDS: usize = 2;

/// A loop's compiled body, by its address. What its runs have found is remembered, while there is room.
#[derive(Clone, Copy)]
pub(super) struct Code(pub usize);

impl Code {
    /// It holds the complement after one run, which page faults may have misled, and the address after two.
    fn slot(self) -> &'static AtomicUsize {
        static SLOTS: [AtomicUsize; 61] = [const { AtomicUsize::new(0) }; 61];
        &SLOTS[self.0 % SLOTS.len()]
    }

    pub fn is_slow_in_strips(self) -> bool {
        self.slot().load(Relaxed) == self.0
    }

    /// Once for a run.
    pub fn note_slow_in_strips(self) {
        let is_second = [self.0, !self.0].contains(&self.slot().load(Relaxed));
        (self.slot()).store(if is_second { self.0 } else { !self.0 }, Relaxed);
    }
}

/// One worker's timing of its chunks.
pub(super) struct Probing {
    /// The end of its chunk, while the rest of that runs.
    end: Option<Range<usize>>,
    is_at_end: bool,
    ends: usize,
    /// The seconds for an index, with strips and without. Noise only ever adds, so the least counts.
    least: [f64; 2],
}

impl Probing {
    pub fn new() -> Self {
        Self {
            end: None,
            is_at_end: false,
            ends: 0,
            least: [f64::INFINITY; 2],
        }
    }

    /// The largest chunk for now, so that the answer comes early.
    pub fn largest_chunk(&self) -> usize {
        match self.ends < LEAST_ENDS {
            true => LEAST_CHUNK,
            false => usize::MAX,
        }
    }

    /// Keeps the end of a large chunk for later.
    pub fn cut(&mut self, chunk: &mut Range<usize>) {
        if chunk.len() >= LEAST_CHUNK {
            let start = chunk.end - (chunk.len() / 8).min(LONGEST_END);
            self.end = Some(start..std::mem::replace(&mut chunk.end, start));
        }
    }

    /// Notes what the last indices took, and gives the end if that is next.
    pub fn next_end(&mut self, indices: usize, took: Duration) -> Option<Range<usize>> {
        if self.is_at_end || self.end.is_some() {
            let least = &mut self.least[usize::from(self.is_at_end)];
            *least = least.min(took.as_secs_f64() / indices as f64);
        }
        self.ends += usize::from(self.is_at_end);
        self.is_at_end = self.end.is_some();
        self.end.take()
    }

    pub fn has_end(&self) -> bool {
        self.end.is_some()
    }

    /// An end that is not to run next after all.
    pub fn take_end(&mut self) -> Option<Range<usize>> {
        self.end.take()
    }

    pub fn are_strips_too_slow(&self) -> bool {
        self.ends >= LEAST_ENDS && self.least[0] > TOO_SLOW * self.least[1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Given the microseconds of 1,000 indices, by turns with strips and without.
    fn gives_up(times: &[[u64; 2]]) -> bool {
        let mut probing = Probing::new();
        for [with, without] in times.iter().map(|own| own.map(Duration::from_micros)) {
            let mut chunk = 5..5 + LEAST_CHUNK;
            probing.cut(&mut chunk);
            assert_eq!(
                probing.next_end(1000, with),
                Some(chunk.end..5 + LEAST_CHUNK)
            );
            assert_eq!(probing.next_end(1000, without), None);
        }
        probing.are_strips_too_slow()
    }

    #[test]
    fn a_body_is_remembered_after_two_runs() {
        let code = Code(12_345);
        let seen = [(); 3].map(|()| {
            code.note_slow_in_strips();
            code.is_slow_in_strips()
        });
        assert_eq!(seen, [false, true, true]);
        assert!(!Code(12_345 + 61).is_slow_in_strips());
    }

    #[test]
    fn strips_go_only_if_they_are_always_slower() {
        assert!(gives_up(&[[50, 25], [51, 900]]));
        assert!(!gives_up(&[[50, 25]]));
        assert!(!gives_up(&[[900, 50], [52, 50]]));
    }
}
