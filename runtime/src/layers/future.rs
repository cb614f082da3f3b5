//! Tasks whose bodies are futures, run on tokio.
//!
//! The task hands its future to tokio as a [`Spawned`], and suspends. One invariant makes that sound:
//!
//! - **F1.** The task ends only once its `Spawned` has reported, which that does only from its `Drop`,
//!   after dropping the future. So the accesses last as long as the future, whatever tokio does with it.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use sealed::SendFuture;
use taskweft_scheduler::{JobContext, RawAccess, discard};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::api::task::{Prepared, TaskBuilder};
use crate::base::error::{BoxError, Error, ErrorKind, Result, catch};
use crate::core::access::{Access, Declare, Lender};
use crate::core::group::GroupState;
use crate::core::task::{Body, BodyKind, Task, TaskContext, TaskState};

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
    /// and so does the group's deadline.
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
            self.spec
                .state
                .refuse(Error::new(ErrorKind::Unavailable, why));
        }
        // SAFETY: the body takes references of any lifetime, so it can keep none beyond its future.
        let start: Start<A, R> = Box::new(move |kept, raw_accesses| unsafe {
            lend::<A, _, _>(kept, raw_accesses, move |refs| {
                let future = body(refs);
                Box::pin(async move { judge(future.await) })
            })
        });
        Prepared::new(self.spec, move |spec, permit| {
            spec.submit(permit, |kept| AsyncBody::<A, R> {
                work: Some((kept, start)),
                runtime,
                report: None,
                started: false,
            })
        })
    }
}

fn wrap_error<R, E: Into<BoxError>>(result: Result<R, E>) -> Result<R> {
    result.map_err(|error| Error::failed(error.into()))
}

type BodyFuture<R> = Pin<Box<dyn Future<Output = Result<R>> + Send>>;
/// Makes the body, and runs no code of the user's.
type Start<A, R> = Box<dyn FnOnce(<A as Declare>::Kept, RawAccesses) -> BodyFuture<R> + Send>;

/// The accesses of a task that is ready, which its node keeps until the job ends.
struct RawAccesses(*const [RawAccess]);

// SAFETY: they no longer change, and the data behind them is `Send` and `Sync`.
unsafe impl Send for RawAccesses {}

/// A future that lends the accesses to `body` when it is first polled.
///
/// # Safety
/// What `body` is lent does not outlive the future that it returns.
unsafe fn lend<A: Access, R: 'static, F>(
    mut kept: A::Kept,
    raw_accesses: RawAccesses,
    body: F,
) -> BodyFuture<R>
where
    F: FnOnce(A::Ref<'static>) -> BodyFuture<R> + Send + 'static,
{
    Box::pin(async move {
        let running = {
            let (kept, raw_accesses) = (&raw mut kept, raw_accesses);
            // SAFETY: the job saw to V2, and F1 keeps that true. `kept` is pinned in this future, which
            // drops `running` first and leaves `kept` alone until then.
            body(unsafe { A::lend(&mut *kept, &mut Lender((*raw_accesses.0).iter())) })
        };
        let value = running.await?;
        A::conclude(&mut kept)?;
        Ok(value)
    })
}

struct AsyncBody<A: Access, R> {
    /// Until it is spawned.
    work: Option<(A::Kept, Start<A, R>)>,
    /// Without one the task has a refusal.
    runtime: Option<Handle>,
    report: Option<oneshot::Receiver<Report<R>>>,
    started: bool,
}

struct Report<R> {
    /// Whether the future was ever polled.
    started: bool,
    outcome: Result<R>,
}

impl<A: Access, R: Send + 'static> Body for AsyncBody<A, R> {
    type Output = R;

    const KIND: BodyKind = BodyKind::Host;
    const HAS_INPUTS: bool = A::INPUTS;

    fn is_starting(&self) -> bool {
        self.work.is_some()
    }

    fn poll_inputs(&mut self, waker: &Waker) -> Poll<()> {
        (self.work.as_mut()).map_or(Poll::Ready(()), |(kept, _)| A::poll_inputs(kept, waker))
    }

    fn take_failed_input(&mut self) -> Result<()> {
        (self.work.as_mut()).map_or(Ok(()), |(kept, _)| A::take_failed_input(kept))
    }

    fn skip(&mut self, _: &Error, state: &TaskState) {
        state.enter(|| discard(self.work.take()));
    }

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<R>> {
        if let Some((kept, start)) = self.work.take() {
            let (sender, receiver) = oneshot::channel();
            self.report = Some(receiver);
            job.watch();
            let outcome = Err(Error::new(
                ErrorKind::Cancelled,
                "its tokio runtime shut down",
            ));
            let spawned = Spawned(Some(Running {
                future: start(kept, RawAccesses(job.accesses())),
                // SAFETY: F1.
                context: unsafe { state.context().for_any_thread(job) },
                report: Report {
                    started: false,
                    outcome,
                },
                sender,
            }));
            let runtime = self.runtime.take().expect("the task was not refused");
            runtime.spawn(spawned.drive(state.group().cloned()));
        }
        let report = self.report.as_mut().expect("the future is spawned");
        let report = ready!(Pin::new(report).poll(&mut Context::from_waker(&job.waker())));
        let report = report.expect("a spawned future always reports (F1)");
        self.started = report.started;
        Poll::Ready(report.outcome)
    }

    fn has_started(&self) -> bool {
        self.started
    }
}

/// A body in tokio's hands. It is empty only while it is dropped.
struct Spawned<R>(Option<Running<R>>);

struct Running<R> {
    future: BodyFuture<R>,
    context: TaskContext,
    /// What it would report if it were dropped now.
    report: Report<R>,
    sender: oneshot::Sender<Report<R>>,
}

impl<R> Spawned<R> {
    async fn drive(mut self, group: Option<Arc<GroupState>>) {
        let Some(Running {
            future,
            context,
            report,
            ..
        }) = &mut self.0
        else {
            return;
        };
        let started = &mut report.started;
        let mut cancelled = pin!(cancellation(group));
        let mut poll = move |cx: &mut Context<'_>| {
            if let Poll::Ready(error) = cancelled.as_mut().poll(cx) {
                return Poll::Ready(Err(error));
            }
            *started = true;
            context.enter(|| future.as_mut().poll(cx))
        };
        let guarded = |cx: &mut Context<'_>| {
            catch(|| Ok(poll(cx))).unwrap_or_else(|panic| Poll::Ready(Err(panic)))
        };
        report.outcome = poll_fn(guarded).await;
    }
}

impl<R> Drop for Spawned<R> {
    fn drop(&mut self) {
        if let Some(running) = self.0.take() {
            running.context.enter(|| discard(running.future));
            // First, so that the task's groups empty with the task.
            drop(running.context);
            // By F1 the task is still there to receive it.
            let _ = running.sender.send(running.report);
        }
    }
}

/// Ends when the group is cancelled or its deadline passes.
async fn cancellation(group: Option<Arc<GroupState>>) -> Error {
    match group {
        Some(group) => group.cancelled().await,
        None => pending().await,
    }
}
