//! Helpers: jobs that share the work of one task among the workers.

use std::task::Poll;

use taskweft_scheduler::{Admission, JobContext};

use super::body::{Body, BodyKind};
use super::permit::TaskPermit;
use super::spec::TaskSpec;
use super::state::TaskState;
use crate::base::error::Result;
use crate::core::shared::Shared;

struct Helper<F>(Option<F>);

impl<F: FnOnce() + Send> Body for Helper<F> {
    type Output = ();

    const KIND: BodyKind = BodyKind::Helper;

    unsafe fn poll(&mut self, _: &TaskState, _: &mut JobContext<'_>) -> Poll<Result<()>> {
        self.0.take().into_iter().for_each(|work| work());
        Poll::Ready(Ok(()))
    }
}

/// Has a worker do some of the calling job's work. A child is always admitted. The work enters that
/// job's [`TaskContext`](super::TaskContext) itself, and must not unwind.
///
/// # Safety
/// What the work borrows outlives its last use of it.
pub(crate) unsafe fn spawn_helper(shared: &Shared, priority: i32, work: impl FnOnce() + Send) {
    let mut spec = TaskSpec::new(shared, ());
    spec.state.set_priority(priority);
    let permit = TaskPermit::exempt(shared, Admission::Unlimited);
    // SAFETY: the caller's promise.
    unsafe { spec.submit_unchecked(permit, |()| Helper(Some(work))) };
}
