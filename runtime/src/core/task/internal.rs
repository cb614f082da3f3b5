//! The runtime's own tasks. They are exempt from the limit and run on whichever thread makes them due.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use taskweft_scheduler::{Admission, JobContext, discard};

use super::body::{Body, BodyKind};
use super::handle::Task;
use super::permit::TaskPermit;
use super::spec::TaskSpec;
use super::state::TaskState;
use crate::base::error::Result;
use crate::base::label::TaskName;
use crate::core::access::{AccessMode, UntypedAccess};
use crate::core::data::{Datum, DatumRef};
use crate::core::membership::Membership;
use crate::core::shared::Shared;

/// Runs short code on one datum's host memory, in order, even if the context is closed.
#[track_caller]
pub(crate) fn submit_internal<R: Send + 'static>(
    name: &'static str,
    datum: &DatumRef,
    how: AccessMode,
    code: impl FnOnce(&Datum) -> Result<R> + Send + 'static,
) -> Task<R> {
    let (spec, permit) = internal_access(name, datum, how);
    // SAFETY: the code borrows nothing.
    unsafe { spec.submit_closure(permit, code) }
}

/// [`submit_internal`], with a body of the caller's.
#[track_caller]
pub(crate) fn submit_internal_body<B: Body + 'static>(
    name: &'static str,
    datum: &DatumRef,
    how: AccessMode,
    body: B,
) -> Task<B::Output> {
    let (spec, permit) = internal_access(name, datum, how);
    spec.submit(permit, |()| body)
}

#[track_caller]
fn internal_access<'a>(
    name: &'static str,
    datum: &'a DatumRef,
    how: AccessMode,
) -> (TaskSpec<'a, UntypedAccess>, TaskPermit<'a>) {
    let shared = &datum.shared;
    let mut spec = TaskSpec::internal(shared, UntypedAccess(datum.clone(), how), name);
    spec.state.keep_context_alive();
    (spec, TaskPermit::exempt(shared, Admission::Always))
}

struct InternalFuture<R>(Option<Pin<Box<dyn Future<Output = Result<R>> + Send>>>);

impl<R: Send + 'static> Body for InternalFuture<R> {
    type Output = R;

    const KIND: BodyKind = BodyKind::Wait;

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<R>> {
        let _awaiting = state.awaiting();
        let future = self.0.as_mut().expect("a job is not polled after it ends");
        let outcome = ready!(future.as_mut().poll(&mut Context::from_waker(&job.waker())));
        discard(self.0.take());
        Poll::Ready(outcome)
    }
}

/// Drives one of the runtime's futures, which never blocks or panics. Closing waits for it, and so do
/// the groups of the task that starts it. Cancelling that task's group drops it.
#[track_caller]
pub(crate) fn spawn_future<R: Send + 'static>(
    shared: &Shared,
    name: impl Into<TaskName>,
    future: impl Future<Output = Result<R>> + Send + 'static,
) -> Task<R> {
    let mut spec = TaskSpec::internal(shared, (), name);
    if Membership::is_inherited()
        && let Some(membership) = Membership::join(shared.id(), None, None)
    {
        spec.state.set_membership(membership);
    }
    submit_future(spec, future)
}

/// [`spawn_future`], for work that tasks of any group may come to wait for. It is in no group.
#[track_caller]
pub(crate) fn spawn_shared_future(
    shared: &Shared,
    name: &'static str,
    future: impl Future<Output = ()> + Send + 'static,
) {
    let future = async {
        future.await;
        Ok(())
    };
    submit_future(TaskSpec::internal(shared, (), name), future).ignore();
}

fn submit_future<R: Send + 'static>(
    spec: TaskSpec<'_, ()>,
    future: impl Future<Output = Result<R>> + Send + 'static,
) -> Task<R> {
    let permit = TaskPermit::exempt(spec.shared, Admission::Unlimited);
    spec.submit(permit, |()| InternalFuture(Some(Box::pin(future))))
}
