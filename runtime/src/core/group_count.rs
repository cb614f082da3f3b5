//! The count of a group's unfinished tasks. Where it has no limit, a batch of them may count as one.
//!
//! Submitters write one cache line of it and workers another. A task that ends reads the submitters' only
//! while somebody watches for the group to empty. A group with a limit needs the exact count at every
//! start, so there a start is taken off the workers' word.

use crossbeam_utils::CachePadded;
use taskweft_scheduler::sync::{AtomicU64, Ordering};

/// Both words count tasks in these, and wrap. The bits below count the watchers.
const TASK: u64 = 1 << 24;
/// Only watchers that were forgotten can reach this many. Their count then stays as it is.
const MOST_WATCHERS: u64 = TASK - 1;

pub(super) struct GroupCount {
    started: CachePadded<AtomicU64>,
    ended: CachePadded<AtomicU64>,
    pub limit: usize,
}

/// What a task's end may have changed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Ending {
    /// Only if somebody watches.
    pub may_be_last: bool,
    pub leaves_limit: bool,
}

/// While it lives, the last task's end says so.
pub(super) struct Watch<'a>(&'a GroupCount);

impl GroupCount {
    pub fn new(limit: usize) -> Self {
        Self {
            started: CachePadded::default(),
            ended: CachePadded::default(),
            limit,
        }
    }

    pub fn is_limited(&self) -> bool {
        self.limit != usize::MAX
    }

    /// `ended` was acquired, so the starts of those tasks and of their children show.
    fn pending_given(&self, ended: u64) -> usize {
        let started = self.started.load(Ordering::Relaxed);
        (started.wrapping_sub(ended - ended % TASK) / TASK) as usize
    }

    /// Zero only if there was a moment with no task, and then all that the tasks did shows.
    pub fn pending(&self) -> usize {
        self.pending_given(self.ended.load(Ordering::Acquire))
    }

    /// Counts a task, unless the group has a limit and `admits` refuses the count so far.
    #[inline]
    pub fn start(&self, admits: impl Fn(usize) -> bool) -> bool {
        if !self.is_limited() {
            self.started.fetch_add(TASK, Ordering::SeqCst);
            return true;
        }
        let start =
            |ended: u64| admits(self.pending_given(ended)).then(|| ended.wrapping_sub(TASK));
        (self
            .ended
            .fetch_update(Ordering::SeqCst, Ordering::Relaxed, start))
        .is_ok()
    }

    /// Counts a task as ended, after which the count may be gone. If the result says anything, `keep` has
    /// been called before that.
    ///
    /// # Safety
    /// It counts that task, and lives for as long as it does.
    #[inline]
    pub unsafe fn end(this: *const Self, mut keep: impl FnMut()) -> Ending {
        let mut ending = Ending::default();
        let end = |ended: u64| {
            // SAFETY: the caller's promise, since the task has not ended yet.
            let this = unsafe { &*this };
            let is_watched = !ended.is_multiple_of(TASK);
            // It may miss later starts, and so be too low.
            let pending = (is_watched || this.is_limited()).then(|| this.pending_given(ended));
            ending = Ending {
                may_be_last: is_watched && pending == Some(1),
                leaves_limit: pending == Some(this.limit),
            };
            if ending != Ending::default() {
                keep();
            }
            Some(ended.wrapping_add(TASK))
        };
        // SAFETY: as above. Only the atomic is borrowed across the end.
        let word: &AtomicU64 = unsafe { &(*this).ended };
        let _ = word.fetch_update(Ordering::AcqRel, Ordering::Acquire, end);
        ending
    }

    pub fn watch(&self) -> Watch<'_> {
        self.add_watchers(1);
        Watch(self)
    }

    fn add_watchers(&self, change: i64) {
        let add = |ended: u64| match ended % TASK {
            MOST_WATCHERS => Some(ended),
            _ => Some(ended.wrapping_add_signed(change)),
        };
        let _ = (self.ended).fetch_update(Ordering::AcqRel, Ordering::Relaxed, add);
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.0.add_watchers(-1);
    }
}
