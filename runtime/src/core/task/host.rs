//! The job that runs a closure on the host.

use std::task::{Poll, ready};

use taskweft_scheduler::{Job, Run, discard};

use super::handle::Task;
use super::permit::TaskPermit;
use super::spec::TaskSpec;
use super::state::TaskState;
use crate::base::error::{Result, catch};
use crate::base::report::Outcome;
use crate::core::access::{Access, Lender};

struct HostJob<A: Access, F> {
    /// The user's values, which are dropped before the task counts as finished.
    work: Option<(A::Kept, F)>,
    state: TaskState,
}

impl<A: Access, F, R> Job for HostJob<A, F>
where
    F: for<'a> FnOnce(A::Ref<'a>) -> Result<R> + Send,
    R: Send,
{
    type Output = Outcome<R>;

    #[inline]
    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<R>> {
        // SAFETY: a job is polled only when its links are due.
        let plain = !A::ACTIVE && unsafe { self.state.is_plain(run.links()) };
        if !plain && let Err(error) = ready!(self.poll_ready(run)) {
            self.state.enter(|| discard(self.work.take()));
            return Poll::Ready(self.state.fail(error, false, run));
        }
        let work = self.work.take();
        let outcome = self.state.enter(|| {
            catch(|| {
                let (mut kept, body) = work.expect("a job is not polled after it ends");
                // SAFETY: the links are this task's, in order, and `is_plain` or `poll_ready` saw to V2.
                let value = body(unsafe { A::lend(&mut kept, &mut Lender(run.links().iter())) })?;
                if A::ACTIVE {
                    A::conclude(&mut kept)?;
                }
                Ok(value)
            })
        });
        if !plain && outcome.is_ok() {
            self.state.succeed(run);
        }
        Poll::Ready(outcome.or_else(|error| self.state.fail(error, true, run)))
    }
}

impl<A: Access, F> HostJob<A, F> {
    fn poll_ready(&mut self, run: &Run<'_>) -> Poll<Result<()>> {
        if let Some((kept, _)) = &mut self.work {
            ready!(self.state.poll_inputs::<A>(kept, run))?;
        }
        ready!(self.state.poll_host_valid(run))?;
        self.state.poll_throttle(run)
    }
}

impl<'a, A: Access> TaskSpec<'a, A> {
    /// # Safety
    /// What the body borrows outlives the task's group's wait.
    #[inline]
    pub unsafe fn submit_body<R: Send + 'static>(
        self,
        permit: TaskPermit<'a>,
        body: impl for<'r> FnOnce(A::Ref<'r>) -> Result<R> + Send,
    ) -> Task<R> {
        // SAFETY: the caller's promise.
        unsafe {
            self.submit(permit, |kept, state| HostJob::<A, _> {
                work: Some((kept, body)),
                state,
            })
        }
    }
}
