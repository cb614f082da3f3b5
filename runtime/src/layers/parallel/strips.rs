//! Decides whether a host loop runs in strips.
//!
//! After each strip a worker looks whether others have asked for work, so slow items that are neighbours get
//! shared. But a vectorised body runs up to twice as slowly in strips, and has no slow items. Only the clock
//! can tell the two apart. So a loop that writes data runs the end of each large chunk without strips.

use std::ops::Range;
use std::time::Duration;

pub(super) const STRIP: usize = 16;
/// The indices of such an end, which cannot be shared, and those of the least chunk that has one.
const END: usize = 2048;
const LEAST_CHUNK: usize = 8 * END;
/// Strips are given up if they take this many times as long, once so many ends have been timed.
const TOO_SLOW: f64 = 1.1;
const LEAST_ENDS: usize = 2;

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
            chunk.end -= END;
            self.end = Some(chunk.end..chunk.end + END);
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
    fn strips_go_only_if_they_are_always_slower() {
        assert!(gives_up(&[[50, 25], [51, 900]]));
        assert!(!gives_up(&[[50, 25]]));
        assert!(!gives_up(&[[900, 50], [52, 50]]));
    }
}
