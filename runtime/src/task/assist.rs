//! What tasks have in common whose work is spread over several jobs.

use std::panic::Location;
use std::task::{Poll, ready};

use taskweft_scheduler::{Admission, Job, Run};

use super::{Life, Room, Submission};
use crate::Result;
use crate::observe::Trail;
use crate::report::Outcome;
use crate::shared::Shared;

struct Assistant<F>(Option<F>);

impl<F: FnOnce() + Send> Job for Assistant<F> {
    type Output = Outcome<()>;

    fn poll(&mut self, _: &mut Run<'_>) -> Poll<Outcome<()>> {
        self.0.take().into_iter().for_each(|work| work());
        Poll::Ready(Ok(()))
    }
}

/// Has a worker do some of the calling job's work, which must not unwind. A child is always admitted.
/// `trail` is that job's.
///
/// # Safety
/// What the work borrows outlives its last use of it.
pub(crate) unsafe fn assist(
    shared: &Shared,
    priority: i32,
    trail: Option<&Trail>,
    work: impl FnOnce() + Send,
) {
    let mut submission = Submission::new(shared, (), Location::caller());
    submission.assists = true;
    let trail = trail.cloned();
    let work = move || {
        let _visit = trail.as_ref().map(Trail::visit);
        work();
    };
    if priority != 0 {
        submission.life.extras_mut().priority = priority;
    }
    let room = Room::exempt(shared, Admission::Unlimited);
    // SAFETY: the caller's promise.
    unsafe { submission.submit(room, |(), _| Assistant(Some(work))) };
}

impl Life {
    /// All that comes before a host body with no input tasks (V2).
    pub fn poll_start(&mut self, run: &Run<'_>) -> Poll<Result<()>> {
        self.check(run)?;
        ready!(self.poll_home(run))?;
        self.poll_throttle(run)
    }

    /// All that follows a host body.
    pub fn conclude(&self, outcome: Result<()>, run: &Run<'_>) -> Outcome<()> {
        outcome
            .map(|()| self.succeed(run))
            .or_else(|error| self.fail(error, true, run))
    }
}
