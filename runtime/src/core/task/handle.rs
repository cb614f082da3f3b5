//! The handle to a task's outcome.

use std::convert::identity;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker, ready};
use std::time::Duration;

use taskweft_scheduler::{Awaited, Deadlock, Handle, OpenWait, Scheduler};

use crate::base::error::{Error, Result};
use crate::base::log::{TaskId, note_awaited};
use crate::base::memory_budget::ResultMemory;
use crate::base::report::{Outcome, UnobservedError};
use crate::core::wait::{block_for, deadlock_error};

/// A submitted task's outcome. Wait for it, await it on any executor, or name it as an access of
/// another task.
///
/// Dropping it detaches the task, whose failure then goes to its group's wait or to
/// [`Context::wait_all`](crate::Context::wait_all). It may outlive its context.
///
/// If a task awaits one that cannot end before itself, such as a later task on its data, the await
/// gives an [`ErrorKind::Deadlock`](crate::ErrorKind::Deadlock). The awaited task goes on.
pub struct Task<R> {
    state: State<R>,
    context: u64,
    /// Its number in the context's log, until a task is noted as taking its result. Otherwise zero.
    id: TaskId,
    wait: OpenWait,
    /// Last, so that the budget has it back only once the result is dropped.
    memory: Option<Arc<ResultMemory>>,
}

enum State<R> {
    Submitted(Handle<Outcome<R>>),
    /// The context was closed.
    Refused(Option<UnobservedError>),
}

impl<R> Unpin for Task<R> {}

/// Takes a failure, which is then the caller's to pass on.
pub(crate) fn deliver<R>(outcome: Option<Outcome<R>>) -> Result<R> {
    outcome
        .ok_or_else(|| Error::invalid("the task's outcome was taken before"))?
        .map_err(UnobservedError::take)
}

impl<R> Task<R> {
    #[inline]
    pub(crate) fn submitted(
        context: u64,
        id: TaskId,
        handle: Handle<Outcome<R>>,
        memory: Option<Arc<ResultMemory>>,
    ) -> Self {
        Self {
            state: State::Submitted(handle),
            context,
            id,
            wait: OpenWait::default(),
            memory,
        }
    }

    pub(crate) fn refused(context: u64, failure: UnobservedError) -> Self {
        Self {
            state: State::Refused(Some(failure)),
            context,
            id: 0,
            wait: OpenWait::default(),
            memory: None,
        }
    }

    /// Detaches one of the runtime's own jobs, which is no failure of the user's if it was refused.
    pub(crate) fn ignore(self) {
        if let State::Refused(Some(failure)) = self.state {
            failure.take();
        }
    }

    pub(crate) fn result_memory(&self) -> Option<&Arc<ResultMemory>> {
        self.memory.as_ref()
    }

    /// Lets go of the result's memory, if the result has been taken.
    #[inline]
    fn give_back_memory(&mut self) {
        let is_taken = matches!(&self.state, State::Submitted(job) if job.identity().is_none());
        if let Some(memory) = self.memory.take_if(|_| is_taken) {
            memory.note_busy_caller();
        }
    }

    /// Whether the task has ended, so that a wait would return at once.
    pub fn is_finished(&self) -> bool {
        match &self.state {
            State::Submitted(handle) => handle.is_finished(),
            State::Refused(_) => true,
        }
    }

    /// Blocks until the task ends. Inside a task this fails, unless it has ended already.
    pub fn wait(mut self) -> Result<R> {
        self.wait_within(None)
    }

    /// [`Task::wait`], giving up after this long. After a time-out the handle can be waited on again.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<R> {
        self.wait_within(Some(timeout))
    }

    fn wait_within(&mut self, timeout: Option<Duration>) -> Result<R> {
        if let Poll::Ready(outcome) = self.poll_if_settled() {
            return outcome;
        }
        let (scheduler, job) = match &self.state {
            State::Submitted(handle) => (handle.scheduler(), handle.identity()),
            State::Refused(_) => (None, None),
        };
        block_for(
            scheduler.as_deref(),
            Awaited::Result,
            job,
            poll_fn(|cx| self.poll_outcome(cx.waker()).map(deliver)),
            timeout,
        )
        .unwrap_or_else(|gave_up| {
            // The task may have ended and only be giving back its permit.
            let outcome = match &mut self.state {
                State::Submitted(handle) if handle.is_finished() => deliver(handle.try_take()),
                _ => Err(gave_up),
            };
            self.give_back_memory();
            outcome
        })
    }

    fn poll_if_settled(&mut self) -> Poll<Result<R>> {
        match &self.state {
            State::Submitted(handle) if !handle.is_settled() => Poll::Pending,
            _ => self.poll_outcome(Waker::noop()).map(deliver),
        }
    }

    /// Polls an earlier task from a job. It releases no held place, since that wait blocks nobody.
    pub(crate) fn poll_quietly(&mut self, waker: &Waker) -> Poll<Option<Outcome<R>>> {
        self.wait = OpenWait::default();
        let poll = self.poll_with(|handle, _| handle.poll_earlier(waker), identity);
        self.tell_if_pending(poll, Scheduler::hurry)
    }

    /// Polls a task that may be later in the order than the one that polls it.
    pub(crate) fn poll_open(&mut self, waker: &Waker, tell: fn(&Scheduler)) -> Poll<Result<R>> {
        let poll = self.poll_with(|handle, wait| handle.poll_open(waker, wait), Ok);
        let outcome = ready!(self.tell_if_pending(poll, tell));
        let awaited = "another in a cycle of data and results";
        Poll::Ready(deliver(
            outcome.map_err(|Deadlock| deadlock_error(awaited))?,
        ))
    }

    fn tell_if_pending<T>(&self, poll: Poll<T>, tell: fn(&Scheduler)) -> Poll<T> {
        if let (Poll::Pending, State::Submitted(handle)) = (&poll, &self.state) {
            handle.scheduler().as_deref().into_iter().for_each(tell);
        }
        poll
    }

    fn poll_outcome(&mut self, waker: &Waker) -> Poll<Option<Outcome<R>>> {
        self.poll_with(|handle, _| handle.poll(waker), identity)
    }

    fn poll_with<T>(
        &mut self,
        poll: impl FnOnce(&mut Handle<Outcome<R>>, &mut OpenWait) -> Poll<T>,
        refused: fn(Option<Outcome<R>>) -> T,
    ) -> Poll<T> {
        if self.id != 0 && note_awaited(self.context, self.id) {
            self.id = 0;
        }
        let poll = match &mut self.state {
            State::Submitted(handle) => poll(handle, &mut self.wait),
            State::Refused(failure) => Poll::Ready(refused(failure.take().map(Err))),
        };
        self.give_back_memory();
        poll
    }
}

impl<R> Future for Task<R> {
    type Output = Result<R>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<R>> {
        self.poll_open(cx.waker(), |own| own.before_waiting(Awaited::Result))
    }
}

impl<R> fmt::Debug for Task<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task")
            .field("finished", &self.is_finished())
            .finish()
    }
}
