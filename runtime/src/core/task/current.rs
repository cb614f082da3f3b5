//! Makes a task the current one on a thread, so that what its code submits counts as its children.
//!
//! The scheduler, the groups and the log each keep their part of that in a thread-local. All are
//! entered here.

use taskweft_scheduler::{Enter, JobContext, Parent};

use crate::base::log::TraceContext;
use crate::core::membership::{Membership, Seat};

/// Lets another thread or job run code as part of a task. While it lives, the task's groups count the
/// task as unfinished.
#[derive(Clone)]
pub(crate) struct TaskContext {
    /// `None` for use within a job of the task, whose parent the scheduler has entered.
    parent: Option<Parent>,
    membership: Option<Seat>,
    trace: Option<TraceContext>,
}

impl TaskContext {
    pub(super) fn new(membership: Option<&Seat>, trace: Option<&TraceContext>) -> Self {
        Self {
            parent: None,
            membership: membership.cloned(),
            trace: trace.cloned(),
        }
    }

    /// Makes it fit for a thread that runs no job of the task.
    ///
    /// # Safety
    /// The task that is being polled does not end while this is entered, nor before it is entered.
    pub unsafe fn for_any_thread(self, job: &JobContext<'_>) -> Self {
        Self {
            parent: Some(job.parent()),
            ..self
        }
    }

    pub fn membership(&self) -> Option<&Seat> {
        self.membership.as_ref()
    }

    pub fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        // SAFETY: the promise of `for_any_thread`.
        unsafe {
            enter_task(
                self.parent,
                self.membership.as_deref(),
                self.trace.as_ref(),
                code,
            )
        }
    }
}

/// Lends what lets other threads enter the groups and the span of the task that this thread runs.
pub(crate) fn lend_running_task(code: &mut dyn FnMut(Enter<'_>)) {
    let trace = TraceContext::running();
    Membership::with_running(|membership| {
        // SAFETY: no parent is given.
        code(&|half| unsafe { enter_task(None, membership, trace.as_ref(), half) });
    });
}

/// Runs a task's own code in its submitter's span. Each call is one slice of the timeline.
///
/// # Safety
/// The parent's job, if one is given, does not end before this returns.
#[inline(always)]
pub(super) unsafe fn enter_task<T>(
    parent: Option<Parent>,
    membership: Option<&Membership>,
    trace: Option<&TraceContext>,
    code: impl FnOnce() -> T,
) -> T {
    let code = || {
        let _entered = trace.map(TraceContext::enter);
        Membership::enter(membership, code)
    };
    match parent {
        // SAFETY: the caller's promise.
        Some(parent) => unsafe { parent.enter(code) },
        None => code(),
    }
}
