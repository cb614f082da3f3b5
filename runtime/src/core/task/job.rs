//! The one job: it takes every task through its inputs, checks, residency, throttle, body and poison.

use std::task::{Poll, ready};

use taskweft_scheduler::{Job, Run};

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
    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Self::Output> {
        let is_starting = self.body.is_starting();
        let is_plain = matches!(B::KIND, BodyKind::Host)
            && !B::HAS_INPUTS
            && is_starting
            // SAFETY: a job is polled only when its links are due.
            && unsafe { self.state.is_plain(run.links()) };
        if is_starting
            && !is_plain
            && let Err(error) = ready!(self.poll_start(run))
        {
            self.body.skip(&error, &self.state);
            return Poll::Ready(self.fail(error, false, run));
        }
        // SAFETY: the steps succeeded in this poll or an earlier one, or a plain task needs none.
        Poll::Ready(match ready!(unsafe { self.body.poll(&self.state, run) }) {
            Ok(value) => {
                if Self::USES_DATA && !is_plain {
                    clear_poison(run);
                }
                self.body.finish(Ok(value), &self.state)
            }
            Err(error) => self.fail(error, self.body.has_started(), run),
        })
    }
}

impl<B: Body> TaskJob<B> {
    const USES_DATA: bool = matches!(B::KIND, BodyKind::Host | BodyKind::Device);

    /// All that comes before the body. Each step may be taken again.
    fn poll_start(&mut self, run: &Run<'_>) -> Poll<Result<()>> {
        if !Self::USES_DATA {
            return Poll::Ready(self.state.check_refusal());
        }
        let inputs = ready!(self.poll_inputs(run));
        self.state.check(run).and(inputs)?;
        match B::KIND {
            BodyKind::Host => ready!(self.state.poll_host_valid(run))?,
            _ => self.state.reach(|| Stage::Planning),
        }
        ready!(self.body.poll_prepare(&self.state, run))?;
        self.state.poll_throttle(run)
    }

    fn poll_inputs(&mut self, run: &Run<'_>) -> Poll<Result<()>> {
        if !B::HAS_INPUTS {
            return Poll::Ready(Ok(()));
        }
        let _awaiting = self.state.awaiting();
        let inputs = self.body.poll_inputs(&run.waker());
        if inputs.is_pending() {
            self.state.reach(|| Stage::Inputs);
        }
        inputs
    }

    #[cold]
    fn fail(&mut self, error: Error, started: bool, run: &Run<'_>) -> Outcome<B::Output> {
        let failure = self.state.blame(error, || self.body.default_name());
        if Self::USES_DATA {
            poison_written(failure.error().first_cause(), started, run);
        }
        self.body.finish(Err(failure), &self.state)
    }
}
