//! Deals a host loop's indices out to its workers, until none is left or the loop must stop.

use std::ops::Range;
use std::time::{Duration, Instant};

use taskweft_scheduler::sync::{AtomicBool, AtomicUsize, Mutex, Ordering};

use crate::base::error::Error;
use crate::core::group::GroupState;

/// Chunks grow until they take about this long, which hides the cost of taking one.
const CHUNK_TIME: Duration = Duration::from_micros(100);
/// No chunk is more than this part of one worker's share of what is left, so all end together.
const SHARES: usize = 4;
/// A loop with an ordered reduction is cut into this many blocks at most. Results depend on it.
const ORDERED_BLOCKS: usize = 256;

/// Indices are counted in row-major order.
pub(super) struct Chunks {
    count: usize,
    /// The indices before this one are given out (P2).
    taken: AtomicUsize,
    pub workers: usize,
    stopped: AtomicBool,
    failure: Mutex<Option<Error>>,
}

/// What decides one worker's next chunk.
pub(super) struct Pace<'a> {
    indices: usize,
    since: Instant,
    group: Option<&'a GroupState>,
    /// What is left of its block, in a loop with an ordered reduction.
    block: Option<Range<usize>>,
}

impl<'a> Pace<'a> {
    pub fn new(group: Option<&'a GroupState>) -> Self {
        Self {
            indices: 0,
            since: Instant::now(),
            group,
            block: None,
        }
    }
}

impl Chunks {
    pub fn new(count: usize, workers: usize) -> Self {
        Self {
            count,
            taken: AtomicUsize::new(0),
            workers: workers.min(count),
            stopped: AtomicBool::new(false),
            failure: Mutex::default(),
        }
    }

    fn claim(&self, size: impl Fn(usize) -> usize) -> Option<Range<usize>> {
        let end = |first: usize| first + size(self.count - first);
        let first = (self.taken)
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |first| {
                (first < self.count).then(|| end(first))
            })
            .ok()?;
        Some(first..end(first))
    }

    /// The worker's next chunk, from its block if it has one.
    #[inline(never)]
    pub fn take(&self, pace: &mut Pace<'_>) -> Option<Range<usize>> {
        if pace.block.as_ref().is_some_and(Range::is_empty) {
            return None;
        }
        let now = Instant::now();
        let took = now - std::mem::replace(&mut pace.since, now);
        let scaled = pace.indices as u128 * CHUNK_TIME.as_nanos() / took.as_nanos().max(1);
        let wanted = (scaled.min(pace.indices.saturating_mul(4) as u128) as usize).max(1);
        let chunk = match &mut pace.block {
            None => self.claim(|left| wanted.min(left / (SHARES * self.workers)).max(1))?,
            Some(block) => {
                let first = block.start;
                block.start += wanted.min(block.len());
                first..block.start
            }
        };
        pace.indices = chunk.len();
        // The task has only just been checked, and a loop that counts as started has run an index.
        if let Some(Err(error)) = pace
            .group
            .filter(|_| chunk.start > 0)
            .map(GroupState::check)
        {
            self.fail(error);
        }
        (chunk.start == 0 || !self.is_stopped()).then_some(chunk)
    }

    fn block_length(&self) -> usize {
        self.count.div_ceil(ORDERED_BLOCKS).max(1)
    }

    pub fn blocks(&self) -> usize {
        self.count.div_ceil(self.block_length())
    }

    /// Gives the worker a block to take its chunks from, and returns the block's number.
    pub fn take_block(&self, pace: &mut Pace<'_>) -> Option<usize> {
        let block = self.claim(|left| self.block_length().min(left))?;
        Some(pace.block.insert(block).start / self.block_length())
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    /// Stops the loop. The first failure stays.
    pub fn fail(&self, error: Error) {
        self.stopped.store(true, Ordering::Relaxed);
        self.failure.lock().get_or_insert_with(|| error.clone());
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.failure.lock().take()
    }
}
