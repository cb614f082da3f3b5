//! A node's state word, and every transition of it.

use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, fence, relax};

/// The job has not been detached.
const HANDLE: u64 = 1;
/// The job has ended, and its output is written.
const OUTPUT: u64 = 1 << 1;
/// The job is also counted as finished, so its permit is free.
const SETTLED: u64 = 1 << 2;
/// The handle may have left a waker.
const AWAITED: u64 = 1 << 3;
/// The job returned `Pending` and nobody owns it.
const SUSPENDED: u64 = 1 << 4;
/// The job was woken while it was owned.
const NOTIFIED: u64 = 1 << 5;
/// The handle is reading the wait group, so the job must go on being counted.
const PINNED: u64 = 1 << 6;
/// The job has waited for another, and has not released its accesses.
const WATCHED: u64 = 1 << 7;
/// A search for deadlocks relies on those accesses.
const PAUSED: u64 = 1 << 8;
/// The rest counts references, in more bits than any program can overflow.
const REFERENCE: u64 = 1 << 9;

pub(super) struct State(AtomicU64);

/// What every transition by the owner of an unended job starts from.
fn is_running(state: u64) -> bool {
    state & (OUTPUT | SETTLED | SUSPENDED) == 0 && state >= REFERENCE
}

/// The owner's transitions.
impl State {
    /// With one reference for the owner and one for the handle.
    #[inline]
    pub fn new() -> Self {
        Self(AtomicU64::new(HANDLE | (2 * REFERENCE)))
    }

    /// Gives up ownership until a wake. False if one came already, and the caller is still the owner.
    pub fn suspend(&self) -> bool {
        let before = self.update(|state| match state & NOTIFIED {
            0 => state | SUSPENDED,
            _ => state & !NOTIFIED,
        });
        debug_assert!(is_running(before));
        before & NOTIFIED == 0
    }

    /// Once true, it stays so.
    #[inline]
    pub fn is_detached(&self) -> bool {
        self.0.load(Relaxed) & HANDLE == 0
    }

    /// True if the handle gets the output (N2). When it returns, the node is pinned no more.
    #[inline]
    pub fn publish_output(&self) -> bool {
        let before = self.0.fetch_or(OUTPUT, AcqRel);
        debug_assert!(is_running(before));
        if before & PINNED != 0 {
            self.load_unpinned();
        }
        before & HANDLE != 0
    }

    pub fn watch(&self) {
        self.0.fetch_or(WATCHED, Release);
    }

    #[inline]
    pub fn is_watched(&self) -> bool {
        self.0.load(Relaxed) & WATCHED != 0
    }

    /// False, with no change, while the job is paused.
    #[cold]
    pub fn unwatch(&self) -> bool {
        let unwatch = |state: u64| (state & PAUSED == 0).then_some(state & !WATCHED);
        self.0.fetch_update(Acquire, Relaxed, unwatch).is_ok()
    }

    /// Whether the caller's reference is the only one.
    #[inline]
    pub fn is_unique(&self) -> bool {
        self.0.load(Acquire) < 2 * REFERENCE
    }

    /// True if the handle may have left a waker.
    #[inline]
    pub fn settle(&self) -> bool {
        let before = self.0.fetch_or(SETTLED, AcqRel);
        debug_assert!(before & (SETTLED | SUSPENDED | PINNED) == 0);
        debug_assert!(before & OUTPUT != 0 || before & HANDLE == 0);
        before & AWAITED != 0
    }
}

/// The handle's transitions.
impl State {
    #[inline]
    pub fn has_output(&self) -> bool {
        self.0.load(Acquire) & OUTPUT != 0
    }

    #[inline]
    pub fn is_settled(&self) -> bool {
        self.0.load(Acquire) & SETTLED != 0
    }

    /// Follows the storing of a waker. False if the node has settled, and may have missed it.
    pub fn announce_waker(&self) -> bool {
        let before = self.0.fetch_or(AWAITED, AcqRel);
        debug_assert!(before & HANDLE != 0);
        before & SETTLED == 0
    }

    /// Gives up the handle and its reference. False, with no change, if the output is published.
    #[inline]
    pub fn detach(&self) -> bool {
        let detach = |state: u64| {
            debug_assert!(state & (HANDLE | PINNED) == HANDLE);
            (state & OUTPUT == 0).then(|| {
                debug_assert!(state >= 2 * REFERENCE, "the owner's reference is left");
                state - HANDLE - REFERENCE
            })
        };
        self.0.fetch_update(Release, Relaxed, detach).is_ok()
    }

    /// Keeps [`State::publish_output`] from returning until [`State::unpin`], which must follow at
    /// once. False, with no change, if the output is published.
    pub fn pin(&self) -> bool {
        loop {
            let state = self.load_unpinned();
            debug_assert!(state & HANDLE != 0);
            if state & OUTPUT != 0 {
                return false;
            }
            let pinned = self
                .0
                .compare_exchange(state, state | PINNED, Acquire, Relaxed);
            if pinned.is_ok() {
                return true;
            }
        }
    }

    pub fn unpin(&self) {
        let before = self.0.fetch_and(!PINNED, Release);
        debug_assert!(before & PINNED != 0);
    }
}

/// The transitions of anyone who holds a reference.
impl State {
    /// True if the job was suspended, and the caller is now its owner.
    pub fn wake(&self) -> bool {
        let before = self.update(|state| match state & SUSPENDED {
            0 => state | NOTIFIED,
            _ => state & !SUSPENDED,
        });
        debug_assert!(before & SUSPENDED == 0 || before & (NOTIFIED | OUTPUT | SETTLED) == 0);
        before & SUSPENDED != 0
    }

    /// False, with no change, if the job is not watched or is paused already.
    pub fn pause(&self) -> bool {
        let pause = |state: u64| (state & (WATCHED | PAUSED) == WATCHED).then_some(state | PAUSED);
        self.0.fetch_update(Acquire, Relaxed, pause).is_ok()
    }

    pub fn unpause(&self) {
        let before = self.0.fetch_and(!PAUSED, Release);
        debug_assert!(before & (WATCHED | PAUSED) == WATCHED | PAUSED);
    }

    pub fn add_reference(&self) {
        let before = self.0.fetch_add(REFERENCE, Relaxed);
        debug_assert!(before >= REFERENCE);
    }

    /// True if it was the last.
    #[inline]
    pub fn drop_reference(&self) -> bool {
        let before = self.0.fetch_sub(REFERENCE, Release);
        debug_assert!(before >= REFERENCE);
        if before >= 2 * REFERENCE {
            return false;
        }
        debug_assert!(before & SETTLED != 0);
        fence(Acquire);
        // ThreadSanitizer does not see fences.
        #[cfg(sanitized)]
        self.0.load(Acquire);
        true
    }

    /// Returns the state before.
    fn update(&self, change: impl Fn(u64) -> u64) -> u64 {
        let (Ok(before) | Err(before)) = self
            .0
            .fetch_update(AcqRel, Acquire, |state| Some(change(state)));
        before
    }

    #[cold]
    fn load_unpinned(&self) -> u64 {
        let mut attempt = 0u32;
        loop {
            let state = self.0.load(Acquire);
            if state & PINNED == 0 {
                return state;
            }
            relax(attempt);
            attempt = attempt.saturating_add(1);
        }
    }
}
