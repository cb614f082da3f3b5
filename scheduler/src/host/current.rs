//! What the calling thread is doing for a scheduler.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use crate::host::ledger::Cohort;
use crate::host::pool::Worker;
use crate::sync::MODELLED;
use crate::sync::local;
use crate::wait::replace_inside_task;

pub(crate) struct Current {
    /// The cohort of the running job, which its children join.
    pub cohort: Cell<*const Cohort>,
    /// Set on a pool's own threads.
    pub worker: Cell<*const Worker>,
    /// Picks this thread's lane. Zero until first needed.
    number: Cell<usize>,
}

local! {
    static CURRENT: Current = Current {
        cohort: Cell::new(ptr::null()),
        worker: Cell::new(ptr::null()),
        number: Cell::new(0),
    };
}

#[inline]
pub(crate) fn with<T>(code: impl FnOnce(&Current) -> T) -> T {
    CURRENT.with(code)
}

impl Current {
    /// A small number that neighbouring threads do not share.
    #[inline]
    pub fn number(&self) -> usize {
        use std::sync::atomic::{AtomicUsize, Ordering};
        static THREADS: AtomicUsize = AtomicUsize::new(1);
        // A model must repeat exactly, so there all threads share one lane: the harder case.
        if self.number.get() == 0 && !MODELLED {
            self.number.set(THREADS.fetch_add(1, Ordering::Relaxed));
        }
        self.number.get()
    }
}

/// Lets another thread act as part of a job: what it submits meanwhile are the job's children.
#[derive(Clone, Copy, Debug)]
pub struct Parent(pub(crate) NonNull<Cohort>);

// SAFETY: a cohort is `Sync`, and only `enter` makes use of the pointer.
unsafe impl Send for Parent {}
// SAFETY: as for `Send`.
unsafe impl Sync for Parent {}

impl Parent {
    /// Runs `code` as part of the job.
    ///
    /// # Safety
    /// The job does not finish before this returns.
    #[inline]
    pub unsafe fn enter<T>(self, code: impl FnOnce() -> T) -> T {
        struct Restore(bool, *const Cohort);
        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                replace_inside_task(self.0);
                with(|current| current.cohort.set(self.1));
            }
        }
        let _restore = with(|current| {
            Restore(
                replace_inside_task(true),
                current.cohort.replace(self.0.as_ptr()),
            )
        });
        code()
    }
}
