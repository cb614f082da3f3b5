//! What tasks have in common whose work is spread over several jobs.

use std::panic::Location;
use std::task::{Poll, ready};

use taskweft_scheduler::{Admission, Job, Run};

use super::permit::TaskPermit;
use super::spec::TaskSpec;
use super::state::TaskState;
use crate::base::error::Result;
use crate::base::log::TraceContext;
use crate::base::report::Outcome;
use crate::core::shared::Shared;

struct Helper<F>(Option<F>);

impl<F: FnOnce() + Send> Job for Helper<F> {
    type Output = Outcome<()>;

    fn poll(&mut self, _: &mut Run<'_>) -> Poll<Outcome<()>> {
        self.0.take().into_iter().for_each(|work| work());
        Poll::Ready(Ok(()))
    }
}

/// Has a worker do some of the calling job's work, which must not unwind. A child is always admitted.
/// `trace` is that job's.
///
/// # Safety
/// What the work borrows outlives its last use of it.
pub(crate) unsafe fn spawn_helper(
    shared: &Shared,
    priority: i32,
    trace: Option<&TraceContext>,
    work: impl FnOnce() + Send,
) {
    let mut spec = TaskSpec::new(shared, (), Location::caller());
    spec.assists = true;
    let trace = trace.cloned();
    let work = move || {
        let _visit = trace.as_ref().map(TraceContext::visit);
        work();
    };
    if priority != 0 {
        spec.state.extras_mut().priority = priority;
    }
    let permit = TaskPermit::exempt(shared, Admission::Unlimited);
    // SAFETY: the caller's promise.
    unsafe { spec.submit(permit, |(), _| Helper(Some(work))) };
}

impl TaskState {
    /// All that comes before a host body with no input tasks (V2).
    pub fn poll_start(&mut self, run: &Run<'_>) -> Poll<Result<()>> {
        self.check(run)?;
        ready!(self.poll_host_valid(run))?;
        self.poll_throttle(run)
    }

    /// All that follows a host body.
    pub fn conclude(&self, outcome: Result<()>, run: &Run<'_>) -> Outcome<()> {
        outcome
            .map(|()| self.succeed(run))
            .or_else(|error| self.fail(error, true, run))
    }
}
