//! Deals a host loop's indices out to its workers, until none is left or the loop must stop.
//!
//! A worker's chunks grow while they are quick. So a large one can turn out to hold slow items. A worker that
//! has run out of work then asks for more, and the chunk's owner gives back what it has not begun.

use std::ops::Range;
use std::time::{Duration, Instant};

use taskweft_scheduler::sync::{AtomicBool, AtomicUsize, MODELLED, Mutex, Ordering};
use taskweft_scheduler::{Awaited, Idling};

use super::strips::{Code, Probing};
use crate::base::error::Error;
use crate::core::group::GroupState;

/// Chunks grow until they take about this long, which bounds the delay of a cancellation.
const CHUNK_TIME: Duration = Duration::from_micros(100);
/// They grow by this factor at most, since a few quick items say little of the next.
const GROWTH: usize = if MODELLED { 1 } else { 16 };
/// No chunk is more than this part of one worker's share of what is left, so all end together.
const SHARES: usize = 4;
/// But none is cut below this part of a full one, so that taking it stays a small part of its cost.
const SMALLEST: usize = 32;
/// A loop with an ordered reduction is cut into this many blocks at most. Results depend on it.
const ORDERED_BLOCKS: usize = 256;

/// Indices are counted in row-major order.
pub(super) struct Chunks {
    count: usize,
    /// The indices before this one are given out (P2).
    taken: AtomicUsize,
    pub workers: usize,
    /// The workers that may have a chunk.
    busy: AtomicUsize,
    /// A worker has left for want of work, while another is still busy.
    is_asked: AtomicBool,
    stopped: AtomicBool,
    /// The body, if it may be vectorised.
    code: Option<Code>,
    has_strips: AtomicBool,
    /// Whether anything was ever given back. Whoever does that comes to take again.
    has_returns: AtomicBool,
    rare: Mutex<Rare>,
}

#[derive(Default)]
struct Rare {
    /// What was given back, and belongs to nobody (P2).
    returned: Vec<Range<usize>>,
    failure: Option<Error>,
}

/// What decides one worker's next chunk.
pub(super) struct Pace<'a> {
    /// Those of its last chunk.
    indices: usize,
    /// Those that it should do in [`CHUNK_TIME`], and the most that it may take next.
    full: usize,
    wanted: usize,
    since: Instant,
    group: Option<&'a GroupState>,
    /// What is left of its block, in a loop with an ordered reduction.
    block: Option<Range<usize>>,
    /// The end of its last chunk, if that had been given back.
    returned_until: Option<usize>,
    probing: Option<Probing>,
    /// Whether its chunk is to run in strips.
    pub has_strips: bool,
}

impl Chunks {
    pub fn new(count: usize, workers: usize, code: Option<Code>) -> Self {
        Self {
            code,
            count,
            taken: AtomicUsize::new(0),
            workers: workers.min(count),
            busy: AtomicUsize::new(0),
            is_asked: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            has_strips: AtomicBool::new(workers > 1 && !code.is_some_and(Code::is_slow_in_strips)),
            has_returns: AtomicBool::new(false),
            rare: Mutex::default(),
        }
    }

    /// A worker begins. [`Chunks::leave`] must follow.
    pub fn enter<'a>(&self, group: Option<&'a GroupState>) -> Pace<'a> {
        self.busy.fetch_add(1, Ordering::Relaxed);
        Pace {
            indices: 0,
            full: 1,
            wanted: 1,
            since: Instant::now(),
            group,
            block: None,
            returned_until: None,
            probing: self.code.map(|_| Probing::new()),
            has_strips: true,
        }
    }

    /// A worker has found no more to take. It waits a moment for the others, as it would for any work, and
    /// asks for some of theirs if they take longer.
    pub fn leave(&self) {
        if self.busy.fetch_sub(1, Ordering::Relaxed) == 1 {
            return;
        }
        let idling = Idling::begin(Awaited::Result);
        while self.busy.load(Ordering::Relaxed) > 0 {
            if !idling.pause() {
                return self.is_asked.store(true, Ordering::Relaxed);
            }
        }
    }

    /// Whether no worker has a chunk. A hint.
    pub fn is_idle(&self) -> bool {
        self.busy.load(Ordering::Relaxed) == 0
    }

    /// Whether a worker that begins now may find a chunk. A hint.
    pub fn has_more(&self) -> bool {
        !self.is_stopped() && self.has_undealt()
    }

    fn has_undealt(&self) -> bool {
        let has_returned =
            || self.has_returns.load(Ordering::Relaxed) && !self.rare.lock().returned.is_empty();
        self.taken.load(Ordering::Relaxed) < self.count || has_returned()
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
        let has_end = pace.probing.as_ref().is_some_and(Probing::has_end);
        let is_done = match &pace.block {
            Some(block) => block.is_empty(),
            None => !has_end && !self.has_undealt(),
        };
        if is_done {
            return None;
        } else if let Some(end) = self.advance(pace) {
            (pace.indices, pace.has_strips) = (end.len(), false);
            return Some(end);
        }
        let (full, wanted) = (pace.full, pace.wanted);
        let size = |left: usize| {
            let share = (left / (SHARES * self.workers)).max(full / SMALLEST);
            wanted.min(share).clamp(1, left)
        };
        let mut chunk = match &mut pace.block {
            None => (self.claim(size)).or_else(|| self.take_returned(pace, size))?,
            Some(block) => {
                let first = block.start;
                block.start += wanted.min(block.len());
                first..block.start
            }
        };
        // A block is never given back.
        pace.has_strips = pace.block.is_none() && self.has_strips.load(Ordering::Relaxed);
        pace.probing.take_if(|_| !pace.has_strips);
        (pace.probing.iter_mut()).for_each(|probing| probing.cut(&mut chunk));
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

    /// Learns from the worker's last chunk. Returns its end, if that was kept for later.
    fn advance(&self, pace: &mut Pace<'_>) -> Option<Range<usize>> {
        if pace.indices == 0 {
            return None;
        }
        let now = Instant::now();
        let took = now - std::mem::replace(&mut pace.since, now);
        pace.full = (pace.indices as f64 * CHUNK_TIME.div_duration_f64(took)) as usize;
        // An end is short, but its chunk was not.
        let last = match pace.has_strips || pace.probing.is_none() {
            true => pace.indices,
            false => pace.wanted,
        };
        pace.wanted = pace.full.clamp(1, last.saturating_mul(GROWTH));
        let probing = pace.probing.as_mut()?;
        let end = probing.next_end(pace.indices, took);
        if end.is_none()
            && probing.are_strips_too_slow()
            && self.has_strips.swap(false, Ordering::Relaxed)
        {
            self.code.into_iter().for_each(Code::note_slow_in_strips);
        }
        pace.wanted = pace.wanted.min(probing.largest_chunk());
        end
    }

    /// What was given back starts with slow items, so a worker's pace from elsewhere says nothing of it.
    #[cold]
    fn take_returned(
        &self,
        pace: &mut Pace<'_>,
        size: impl Fn(usize) -> usize,
    ) -> Option<Range<usize>> {
        let returned = &mut self.rare.lock().returned;
        let rest = returned.last_mut()?;
        let first = rest.start;
        rest.start += match pace.returned_until.replace(rest.end) == Some(rest.end) {
            true => size(rest.len()),
            false => 1,
        };
        let chunk = first..rest.start;
        returned.pop_if(|rest| rest.start == rest.end);
        Some(chunk)
    }

    /// Whether the owner of a chunk should [give back](Chunks::give_back) its rest.
    #[inline]
    pub fn is_asked(&self) -> bool {
        self.is_asked.load(Ordering::Relaxed)
    }

    /// The worker then calls for help, and takes again.
    #[cold]
    pub fn give_back(&self, rest: Range<usize>, pace: &mut Pace<'_>) {
        self.is_asked.store(false, Ordering::Relaxed);
        let end = pace.probing.as_mut().and_then(Probing::take_end);
        (self.rare.lock().returned).push(rest.start..end.map_or(rest.end, |end| end.end));
        self.has_returns.store(true, Ordering::Relaxed);
        (pace.indices, pace.wanted) = (0, 1);
        (pace.since, pace.returned_until) = (Instant::now(), None);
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
        (self.rare.lock().failure).get_or_insert_with(|| error.clone());
    }

    pub fn take_failure(&mut self) -> Option<Error> {
        self.rare.get_mut().failure.take()
    }
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use super::*;

    #[test]
    fn every_index_is_dealt_once_whatever_is_given_back() {
        const COUNT: usize = 3_000_000;
        for gives_back_every in [2, 7, 50] {
            let (chunks, mut done) = (
                Chunks::new(COUNT, 2, Some(Code(gives_back_every))),
                Vec::new(),
            );
            let mut paces = vec![chunks.enter(None), chunks.enter(None)];
            for turn in 1usize.. {
                let Some(own) = turn.checked_rem(paces.len()) else {
                    break;
                };
                let Some(mut chunk) = chunks.take(&mut paces[own]) else {
                    paces.remove(own);
                    continue;
                };
                if turn.is_multiple_of(gives_back_every) && paces[own].has_strips && chunk.len() > 1
                {
                    let middle = chunk.start + chunk.len() / 2;
                    chunks.give_back(middle..chunk.end, &mut paces[own]);
                    chunk.end = middle;
                }
                done.push(chunk);
            }
            done.sort_by_key(|chunk| chunk.start);
            let end = (done.iter()).try_fold(0, |end, own| (own.start == end).then_some(own.end));
            assert_eq!(end, Some(COUNT));
        }
    }
}
