//! The helpers of one run of a host loop.
//!
//! The loop's job calls for one helper, and each that finds work calls for two more. Nobody waits for a helper
//! that has not started: it finds the crew closed, and leaves.
//!
//! - **C1.** A helper uses the loop only between its entry and its exit, and the job ends only once the crew
//!   is closed and all have left.

use std::ptr::NonNull;
use std::task::{Poll, Waker};

use taskweft_scheduler::RecycledArc;
use taskweft_scheduler::sync::{AtomicUsize, Mutex, Ordering};

use crate::core::shared::Shared;
use crate::core::task::spawn_helper;

const CLOSED: usize = 1;
/// The job has left a waker.
const AWAITED: usize = 2;
/// The rest counts the helpers that have entered.
const INSIDE: usize = 4;

/// A helper's part in a loop. It does not unwind.
pub(super) trait Share: Sync {
    /// Works until nothing is left to take.
    fn help(&self);
}

pub(super) struct Crew(RecycledArc<Gate>);

struct Gate {
    state: AtomicUsize,
    /// How many more may be called for.
    vacancies: AtomicUsize,
    waker: Mutex<Option<Waker>>,
}

struct Helper<'a>(RecycledArc<Gate>, NonNull<dyn Share + 'a>);

// SAFETY: the share is `Sync`, and C1 keeps it alive while it is used.
unsafe impl Send for Helper<'_> {}

impl Helper<'_> {
    fn run(self) {
        let Gate {
            state,
            vacancies,
            waker,
        } = &*self.0;
        // While a helper is inside, the job waits, and that one may have work to share.
        let enter =
            |state: usize| (state & CLOSED == 0 || state >= INSIDE).then_some(state + INSIDE);
        if (state.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter)).is_err() {
            return;
        }
        // SAFETY: C1.
        unsafe { self.1.as_ref() }.help();
        vacancies.fetch_add(1, Ordering::Relaxed);
        if state.fetch_sub(INSIDE, Ordering::AcqRel) == INSIDE | AWAITED | CLOSED {
            let waker = waker.lock().take();
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl Crew {
    pub fn new(helpers: usize) -> Self {
        Self(RecycledArc::new(Gate {
            state: AtomicUsize::new(0),
            vacancies: AtomicUsize::new(helpers),
            waker: Mutex::default(),
        }))
    }

    /// Calls for a helper, unless there are enough.
    ///
    /// # Safety
    /// The caller is the job or one of its helpers. The share stays in place until [`Crew::poll_end`] is ready.
    pub unsafe fn call(&self, shared: &Shared, priority: i32, share: &dyn Share) {
        let take = |left: usize| left.checked_sub(1);
        if (self
            .0
            .vacancies
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take))
        .is_ok()
        {
            let helper = Helper(self.0.clone(), share.into());
            // SAFETY: C1, by the caller's promise.
            unsafe { spawn_helper(shared, priority, move || helper.run()) };
        }
    }

    /// Follows the job's own part. It is ready once no helper uses the loop any more.
    pub fn poll_end(&self, waker: impl FnOnce() -> Waker) -> Poll<()> {
        let Gate {
            state, vacancies, ..
        } = &*self.0;
        match state.fetch_or(CLOSED, Ordering::AcqRel) {
            ..INSIDE => return Poll::Ready(()),
            // The job's worker is free for a helper.
            before if before & CLOSED == 0 => _ = vacancies.fetch_add(1, Ordering::Relaxed),
            _ => {}
        }
        *self.0.waker.lock() = Some(waker());
        match state.fetch_or(AWAITED, Ordering::AcqRel) {
            ..INSIDE => {
                // Or a helper that has yet to start would keep the job's memory.
                drop(self.0.waker.lock().take());
                Poll::Ready(())
            }
            _ => Poll::Pending,
        }
    }
}
