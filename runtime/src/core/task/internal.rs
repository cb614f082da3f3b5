//! The runtime's own jobs. They are exempt from the limit and run on whichever thread makes them due.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use taskweft_scheduler::{Admission, Job, Run};

use super::handle::Task;
use super::permit::TaskPermit;
use super::spec::TaskSpec;
use super::state::TaskState;
use crate::base::error::Result;
use crate::base::report::Outcome;
use crate::core::access::{AccessMode, UntypedAccess};
use crate::core::data::{Datum, DatumRef};
use crate::core::group::Membership;
use crate::core::shared::Shared;

/// Runs short code on one datum's host memory, in order, even if the context is closed.
#[track_caller]
pub(crate) fn submit_internal<R: Send + 'static>(
    name: &'static str,
    datum: &DatumRef,
    how: AccessMode,
    code: impl FnOnce(&Datum) -> Result<R> + Send + 'static,
) -> Task<R> {
    let shared = &datum.shared;
    let mut spec = TaskSpec::new(
        shared,
        UntypedAccess(datum.clone(), how),
        Location::caller(),
    );
    spec.inline = true;
    let extras = spec.state.extras_mut();
    extras.name = Some(name.into());
    extras.keep_alive = Some(shared.clone());
    // SAFETY: the code borrows nothing.
    unsafe { spec.submit_body(TaskPermit::exempt(shared, Admission::Always), code) }
}

struct Background<R> {
    future: Option<Pin<Box<dyn Future<Output = Result<R>> + Send>>>,
    state: TaskState,
}

impl<R: Send> Job for Background<R> {
    type Output = Outcome<R>;

    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<R>> {
        let _awaiting = self.state.awaiting();
        let future = self
            .future
            .as_mut()
            .expect("a job is not polled after it ends");
        let outcome =
            std::task::ready!(future.as_mut().poll(&mut Context::from_waker(&run.waker())));
        taskweft_scheduler::discard(self.future.take());
        Poll::Ready(outcome.map_err(|error| self.state.unobserved(error)))
    }
}

/// Drives one of the runtime's futures, which never blocks or panics. Closing waits for it, and so do
/// the groups of the task that starts it.
#[track_caller]
pub(crate) fn spawn_future<R: Send + 'static>(
    shared: &Shared,
    name: impl Into<std::borrow::Cow<'static, str>>,
    future: impl Future<Output = Result<R>> + Send + 'static,
) -> Task<R> {
    let mut spec = TaskSpec::new(shared, (), Location::caller());
    spec.inline = true;
    spec.state.extras_mut().name = Some(name.into());
    if Membership::is_inherited() {
        let membership = Membership::join(shared.id(), None, false);
        spec.state.extras_mut().membership = membership.map(Arc::new);
    }
    let permit = TaskPermit::exempt(shared, Admission::Unlimited);
    // SAFETY: the future borrows nothing.
    unsafe {
        spec.submit(permit, |(), state| Background {
            future: Some(Box::pin(future)),
            state,
        })
    }
}
