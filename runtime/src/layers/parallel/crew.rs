//! The helpers of one run of a host loop.
//!
//! The loop's job calls for one helper, and each that finds work calls for two more. A job that holds a claim or
//! has a priority does not wait for a helper that has not started, which then finds the crew closed. Any other
//! does, or a chain of loops would bury ever more of them in its worker's queue.
//!
//! - **H1.** A helper uses the loop only between its entry and its exit, and the job ends only once the crew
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
    /// A helper counts as inside from when it is called for.
    waits_for_all: bool,
    /// How many more may be called for.
    vacancies: AtomicUsize,
    waker: Mutex<Option<Waker>>,
}

struct Helper<'a>(RecycledArc<Gate>, NonNull<dyn Share + 'a>);

// SAFETY: the share is `Sync`, and H1 keeps it alive while it is used.
unsafe impl Send for Helper<'_> {}

impl Helper<'_> {
    fn run(self) {
        let Gate {
            state,
            waits_for_all,
            waker,
            ..
        } = &*self.0;
        // While a helper is inside, the job waits, and that one may have work to share.
        let enter =
            |state: usize| (state & CLOSED == 0 || state >= INSIDE).then_some(state + INSIDE);
        if !waits_for_all
            && (state.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter)).is_err()
        {
            return;
        }
        // SAFETY: H1.
        unsafe { self.1.as_ref() }.help();
        if state.fetch_sub(INSIDE, Ordering::AcqRel) == INSIDE | AWAITED | CLOSED {
            let waker = waker.lock().take();
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl Crew {
    pub fn new(helpers: usize, waits_for_all: bool) -> Self {
        Self(RecycledArc::new(Gate {
            state: AtomicUsize::new(0),
            waits_for_all,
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
            if self.0.waits_for_all {
                self.0.state.fetch_add(INSIDE, Ordering::Relaxed);
            }
            let helper = Helper(self.0.clone(), share.into());
            // SAFETY: H1, by the caller's promise.
            unsafe { spawn_helper(shared, priority, move || helper.run()) };
        }
    }

    /// The job or a helper has done its part, so its worker is free for another helper.
    pub fn vacate(&self) {
        self.0.vacancies.fetch_add(1, Ordering::Relaxed);
    }

    /// Follows the job's own part. It is ready once no helper uses the loop any more.
    pub fn poll_end(&self, waker: impl FnOnce() -> Waker) -> Poll<()> {
        let state = &self.0.state;
        if state.fetch_or(CLOSED, Ordering::AcqRel) < INSIDE {
            return Poll::Ready(());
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
