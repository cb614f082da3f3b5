//! Tasks whose bodies are futures, run on tokio.
//!
//! The job hands its body to tokio as a [`Spawned`], and suspends. One invariant makes that sound:
//!
//! - F1. The job ends only once its spawned future has reported, and a spawned future reports only from its `Drop`,
//!   after dropping the body. So the accesses last as long as the body, whatever tokio does with it.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use sealed::SendFuture;
use taskweft_scheduler::{Job, Link, Parent, Run, discard};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::api::task::{Prepared, TaskBuilder};
use crate::base::error::{BoxError, Error, ErrorKind, Result, catch};
use crate::base::report::Outcome;
use crate::core::access::{Access, Declare, Lender};
use crate::core::group::GroupState;
use crate::core::task::{Task, TaskState};

mod sealed {
    /// Says that an async closure's future is `Send`, which `AsyncFnOnce` has no way to.
    pub trait SendFuture<Refs, R>: FnOnce(Refs) -> Self::Future {
        type Future: Future<Output = R> + Send;
    }

    impl<Refs, R, F, Running> SendFuture<Refs, R> for F
    where
        F: FnOnce(Refs) -> Running,
        Running: Future<Output = R> + Send,
    {
        type Future = Running;
    }
}

impl<'a, A: Access> TaskBuilder<'a, 'static, A> {
    /// Submits the task, with an async closure as its body. It holds its accesses until the future
    /// ends, and holds no worker. It needs the `tokio` feature.
    ///
    /// The future runs on the tokio runtime that is current here, and must be `Send`. The task fails if
    /// there is no runtime, or if that shuts down first. Cancelling the task's group drops the future,
    /// and so does the group's deadline, for which the runtime needs its timers enabled.
    ///
    /// This call blocks at the limits as [`TaskBuilder::run`] does. [`TaskBuilder::prepare_async`] need
    /// not.
    ///
    /// ```
    /// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
    /// let ctx = taskweft::Context::new()?;
    /// let (x, y) = (ctx.value(2), ctx.value(40));
    /// ctx.task((x.read(), y.write())).run_async(async |(x, y)| {
    ///     tokio::task::yield_now().await;
    ///     *y += x;
    /// });
    /// assert_eq!(y.get_async().await?, 42);
    /// ctx.close_async().await
    /// # }).unwrap();
    /// ```
    pub fn run_async<R, F>(self, body: F) -> Task<R>
    where
        F: for<'r> AsyncFnOnce(A::Ref<'r>) -> R + Send + 'static,
        F: for<'r> SendFuture<A::Ref<'r>, R>,
        R: Send + 'static,
    {
        self.with_future(body, Ok).submit()
    }

    /// Like [`TaskBuilder::run_async`], for a body that can fail. See also [`ok`](crate::ok).
    pub fn try_run_async<R, E, F>(self, body: F) -> Task<R>
    where
        F: for<'r> AsyncFnOnce(A::Ref<'r>) -> Result<R, E> + Send + 'static,
        F: for<'r> SendFuture<A::Ref<'r>, Result<R, E>>,
        R: Send + 'static,
        E: Into<BoxError> + 'static,
    {
        self.with_future(body, wrap_error).submit()
    }

    /// Like [`TaskBuilder::run_async`], but leaves the submission to the caller, who need not block.
    pub fn prepare_async<R, F>(self, body: F) -> Prepared<'a, R>
    where
        F: for<'r> AsyncFnOnce(A::Ref<'r>) -> R + Send + 'static,
        F: for<'r> SendFuture<A::Ref<'r>, R>,
        R: Send + 'static,
    {
        self.with_future(body, Ok)
    }

    /// Like [`TaskBuilder::try_run_async`], but leaves the submission to the caller, who need not block.
    pub fn try_prepare_async<R, E, F>(self, body: F) -> Prepared<'a, R>
    where
        F: for<'r> AsyncFnOnce(A::Ref<'r>) -> Result<R, E> + Send + 'static,
        F: for<'r> SendFuture<A::Ref<'r>, Result<R, E>>,
        R: Send + 'static,
        E: Into<BoxError> + 'static,
    {
        self.with_future(body, wrap_error)
    }

    fn with_future<T: 'static, R: Send + 'static, F>(
        mut self,
        body: F,
        judge: fn(T) -> Result<R>,
    ) -> Prepared<'a, R>
    where
        F: for<'r> SendFuture<A::Ref<'r>, T> + Send + 'static,
    {
        let runtime = Handle::try_current().ok();
        if runtime.is_none() {
            let why = "an async body needs a tokio runtime, and its submitter has entered none";
            let refusal = &mut self.spec.state.extras_mut().refusal;
            refusal.get_or_insert(Error::new(ErrorKind::Unavailable, why));
        }
        // SAFETY: the body takes references of any lifetime, so it can keep none beyond its future.
        let start: Start<A, R> = Box::new(move |kept, links| unsafe {
            lend::<A, _, _>(kept, links, move |refs| {
                let future = body(refs);
                Box::pin(async move { judge(future.await) })
            })
        });
        // SAFETY: the job borrows nothing.
        Prepared::new(self.spec, move |spec, permit| unsafe {
            spec.submit(permit, |kept, state| FutureJob::<A, R> {
                work: Some((kept, start)),
                state: Some(state),
                runtime,
                report: None,
            })
        })
    }
}

fn wrap_error<R, E: Into<BoxError>>(result: Result<R, E>) -> Result<R> {
    result.map_err(|error| Error::failed(error.into()))
}

type BodyFuture<R> = Pin<Box<dyn Future<Output = Result<R>> + Send>>;
/// Makes the body, and runs no code of the user's.
type Start<A, R> = Box<dyn FnOnce(<A as Declare>::Kept, Links) -> BodyFuture<R> + Send>;

/// The links of a task that is ready, which its node keeps until the job ends.
struct Links(*const [Link]);

// SAFETY: they no longer change, and the data behind them is `Send` and `Sync`.
unsafe impl Send for Links {}

/// A future that lends the accesses to `body` when it is first polled.
///
/// # Safety
/// What `body` is lent does not outlive the future that it returns.
unsafe fn lend<A: Access, R: 'static, F>(mut kept: A::Kept, links: Links, body: F) -> BodyFuture<R>
where
    F: FnOnce(A::Ref<'static>) -> BodyFuture<R> + Send + 'static,
{
    Box::pin(async move {
        let running = {
            let (kept, links) = (&raw mut kept, links);
            // SAFETY: the job saw to V2, and F1 keeps that true. `kept` is pinned in this future, which
            // drops `running` first and leaves `kept` alone until then.
            body(unsafe { A::lend(&mut *kept, &mut Lender((*links.0).iter())) })
        };
        let value = running.await?;
        A::conclude(&mut kept)?;
        Ok(value)
    })
}

struct FutureJob<A: Access, R> {
    work: Option<(A::Kept, Start<A, R>)>,
    /// Without one the task has a refusal.
    runtime: Option<Handle>,
    report: Option<oneshot::Receiver<Report<R>>>,
    /// Away during the spawned future. It outlasts the last poll, so that a group empties only after a failure
    /// is reported.
    state: Option<TaskState>,
}

/// What a spawned future gives back to its job.
struct Report<R> {
    state: TaskState,
    started: bool,
    outcome: Result<R>,
}

impl<A: Access, R: Send + 'static> Job for FutureJob<A, R> {
    type Output = Outcome<R>;

    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<R>> {
        if let (Some(state), Some((kept, _))) = (&mut self.state, &mut self.work)
            && let Err(error) = ready!(poll_ready::<A>(state, kept, run))
        {
            state.enter(|| discard(self.work.take()));
            return Poll::Ready(state.fail(error, false, run));
        }
        if let Some(((kept, start), state)) = self.work.take().zip(self.state.take()) {
            let (sender, receiver) = oneshot::channel();
            self.report = Some(receiver);
            let outcome = Err(Error::new(
                ErrorKind::Cancelled,
                "its tokio runtime shut down",
            ));
            let report = Report {
                state,
                started: false,
                outcome,
            };
            let spawned = Spawned {
                body: Some(start(kept, Links(run.links()))),
                parent: run.parent(),
                report: Some((report, sender)),
            };
            let runtime = self.runtime.take().expect("the task was not refused");
            runtime.spawn(spawned.drive());
        }
        let report = self
            .report
            .as_mut()
            .expect("a job is not polled after it ends");
        let report = ready!(Pin::new(report).poll(&mut Context::from_waker(&run.waker())));
        let Report {
            state,
            started,
            outcome,
        } = report.expect("a flight always reports (F1)");
        let state = self.state.insert(state);
        if outcome.is_ok() {
            state.succeed(run);
        }
        Poll::Ready(outcome.or_else(|error| state.fail(error, started, run)))
    }
}

fn poll_ready<A: Access>(
    state: &mut TaskState,
    kept: &mut A::Kept,
    run: &Run<'_>,
) -> Poll<Result<()>> {
    ready!(state.poll_inputs::<A>(kept, run))?;
    ready!(state.poll_host_valid(run))?;
    state.poll_throttle(run)
}

/// A body in tokio's hands.
struct Spawned<R> {
    body: Option<BodyFuture<R>>,
    parent: Parent,
    /// What it would report if it were dropped now.
    report: Option<(Report<R>, oneshot::Sender<Report<R>>)>,
}

impl<R> Spawned<R> {
    async fn drive(mut self) {
        let (Some(body), Some((report, _))) = (&mut self.body, &mut self.report) else {
            return;
        };
        let (state, started, parent) = (&mut report.state, &mut report.started, self.parent);
        let mut cancelled = pin!(cancellation(state.group().cloned()));
        let mut step = move |cx: &mut Context<'_>| {
            if let Poll::Ready(error) = cancelled.as_mut().poll(cx) {
                return Poll::Ready(Err(error));
            }
            *started = true;
            // SAFETY: F1.
            unsafe { parent.enter(|| state.enter(|| body.as_mut().poll(cx))) }
        };
        let guarded = |cx: &mut Context<'_>| {
            catch(|| Ok(step(cx))).unwrap_or_else(|panic| Poll::Ready(Err(panic)))
        };
        report.outcome = poll_fn(guarded).await;
    }
}

impl<R> Drop for Spawned<R> {
    fn drop(&mut self) {
        if let Some((report, sender)) = self.report.take() {
            // SAFETY: F1.
            unsafe {
                self.parent
                    .enter(|| report.state.enter(|| discard(self.body.take())))
            };
            // By F1 the job is still there to receive it.
            let _ = sender.send(report);
        }
    }
}

/// Ends when the group is cancelled or its deadline passes.
async fn cancellation(group: Option<Arc<GroupState>>) -> Error {
    let Some(group) = group else {
        return pending().await;
    };
    let cancelled = group.cancellation.until(|| group.check().err());
    let Some(deadline) = group.deadline else {
        return cancelled.await;
    };
    let timed_out = |_| Error::new(ErrorKind::Cancelled, "its group's deadline passed");
    let outcome = tokio::time::timeout_at(deadline.into(), cancelled).await;
    outcome.unwrap_or_else(timed_out)
}
