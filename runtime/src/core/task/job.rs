//! The one job: it takes every task through its inputs, checks, residency, throttle, body and poison.

use std::task::{Poll, ready};

use taskweft_scheduler::{Job, JobContext};

use super::body::{Body, BodyKind};
use super::poison::{clear_poison, poison_written};
use super::state::TaskState;
use crate::base::error::{Error, Result};
use crate::base::log::Stage;
use crate::base::report::Outcome;

/// Each test of the body's kind is decided at compile time, so a body pays only for its own steps.
pub(super) struct TaskJob<B> {
    pub body: B,
    /// Dropped last, so that a group empties only after the body is let go.
    pub state: TaskState,
}

impl<B: Body> Job for TaskJob<B> {
    type Output = Outcome<B::Output>;

    #[inline]
    fn poll(&mut self, job: &mut JobContext<'_>) -> Poll<Self::Output> {
        let is_starting = self.body.is_starting();
        let is_plain = matches!(B::KIND, BodyKind::Host)
            && !B::HAS_INPUTS
            && is_starting
            // SAFETY: a job is polled only when its accesses are granted.
            && unsafe { self.state.is_plain(job.accesses()) };
        if !is_plain {
            if let Some(error) = self.state.take_skipped() {
                return self.poll_skipped(error, job);
            }
            if is_starting && let Err(error) = ready!(self.poll_start(job)) {
                self.body.skip(&error, &self.state);
                return self.poll_skipped(error, job);
            }
        }
        // SAFETY: the steps succeeded in this poll or an earlier one, or a plain task needs none.
        Poll::Ready(match ready!(unsafe { self.body.poll(&self.state, job) }) {
            Ok(value) => {
                if Self::USES_DATA && !is_plain {
                    clear_poison(job);
                }
                self.body.finish(Ok(value), &self.state)
            }
            Err(error) if matches!(B::KIND, BodyKind::Device) && self.body.is_starting() => {
                self.body.skip(&error, &self.state);
                return self.poll_skipped(error, job);
            }
            Err(error) => self.fail(error, self.body.has_started(), job),
        })
    }
}

impl<B: Body> TaskJob<B> {
    const USES_DATA: bool = matches!(B::KIND, BodyKind::Host | BodyKind::Device);

    /// All that comes before the body. Each step may be taken again.
    fn poll_start(&mut self, job: &JobContext<'_>) -> Poll<Result<()>> {
        if !Self::USES_DATA {
            return Poll::Ready(self.state.check_refusal());
        }
        let inputs = ready!(self.poll_inputs(job));
        self.state.check(job).and(inputs)?;
        match B::KIND {
            BodyKind::Host => ready!(self.state.poll_host_valid(job))?,
            _ => self.state.reach(|| Stage::Planning),
        }
        ready!(self.body.poll_prepare(&self.state, job))?;
        self.state.poll_throttle(job)
    }

    fn poll_inputs(&mut self, job: &JobContext<'_>) -> Poll<Result<()>> {
        if !B::HAS_INPUTS {
            return Poll::Ready(Ok(()));
        }
        let _awaiting = self.state.awaiting();
        let inputs = self.body.poll_inputs(&job.waker());
        if inputs.is_pending() {
            self.state.reach(|| Stage::Inputs);
        }
        inputs
    }

    #[cold]
    fn poll_skipped(&mut self, mut error: Error, job: &JobContext<'_>) -> Poll<Outcome<B::Output>> {
        if Self::USES_DATA {
            error = ready!(self.state.poll_skipped(error, job));
        }
        Poll::Ready(self.fail(error, false, job))
    }

    #[cold]
    fn fail(&mut self, error: Error, started: bool, job: &JobContext<'_>) -> Outcome<B::Output> {
        let failure = self.state.blame(error, || self.body.default_name());
        if Self::USES_DATA {
            poison_written(failure.error().first_cause(), started, job);
        }
        self.body.finish(Err(failure), &self.state)
    }
}
