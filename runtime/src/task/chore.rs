//! The runtime's own jobs. They are exempt from the limit and run on whichever thread makes them due.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use taskweft_scheduler::{Admission, Job, Link, Run};

use super::{Life, Room, Submission, Task};
use crate::access::sealed::{Declare, Lender, Side, Sink};
use crate::access::{Use, count_links};
use crate::data::{Datum, Handle};
use crate::group::Membership;
use crate::report::Outcome;
use crate::shared::Shared;
use crate::{Access, Result};

/// An access that lends the datum itself.
pub(crate) struct Untyped(pub Handle, pub Use);

impl Declare for Untyped {
    type Kept = ();

    fn count(&self, _: Side) -> usize {
        count_links(&self.0)
    }

    fn declare(&self, sink: &mut Sink<impl FnMut(Link)>) {
        self.1.declare(&self.0, 0, sink);
    }

    fn keep(self) {}
}

impl Access for Untyped {
    type Ref<'a> = &'a Datum;

    unsafe fn lend<'a>((): &'a mut (), lender: &mut Lender<'a>) -> &'a Datum {
        // SAFETY: the caller's promise.
        unsafe { lender.next() }
    }
}

/// Runs short code on one datum's host memory, in order, even if the context is closed.
#[track_caller]
pub(crate) fn chore<R: Send + 'static>(
    name: &'static str,
    datum: &Handle,
    how: Use,
    code: impl FnOnce(&Datum) -> Result<R> + Send + 'static,
) -> Task<R> {
    let shared = &datum.shared;
    let mut submission = Submission::new(shared, Untyped(datum.clone(), how), Location::caller());
    submission.inline = true;
    let extras = submission.life.extras_mut();
    extras.name = Some(name.into());
    extras.keep_alive = Some(shared.clone());
    // SAFETY: the code borrows nothing.
    unsafe { submission.submit_body(Room::exempt(shared, Admission::Always), code) }
}

struct Background<R> {
    future: Option<Pin<Box<dyn Future<Output = Result<R>> + Send>>>,
    life: Life,
}

impl<R: Send> Job for Background<R> {
    type Output = Outcome<R>;

    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<R>> {
        let _awaiting = self.life.awaiting();
        let future = self
            .future
            .as_mut()
            .expect("a job is not polled after it ends");
        let outcome =
            std::task::ready!(future.as_mut().poll(&mut Context::from_waker(&run.waker())));
        taskweft_scheduler::discard(self.future.take());
        Poll::Ready(outcome.map_err(|error| self.life.untaken(error)))
    }
}

/// Drives one of the runtime's futures, which never blocks or panics. Closing waits for it, and so do
/// the groups of the task that starts it.
#[track_caller]
pub(crate) fn background<R: Send + 'static>(
    shared: &Shared,
    name: impl Into<std::borrow::Cow<'static, str>>,
    future: impl Future<Output = Result<R>> + Send + 'static,
) -> Task<R> {
    let mut submission = Submission::new(shared, (), Location::caller());
    submission.inline = true;
    submission.life.extras_mut().name = Some(name.into());
    if Membership::is_inherited() {
        let membership = Membership::join(shared.id(), None, false);
        submission.life.extras_mut().membership = membership.map(Arc::new);
    }
    let room = Room::exempt(shared, Admission::Unlimited);
    // SAFETY: the future borrows nothing.
    unsafe {
        submission.submit(room, |(), life| Background {
            future: Some(Box::pin(future)),
            life,
        })
    }
}

impl crate::Context {
    /// The outcome of the task that a task returns, with no thread waiting for either. It joins a
    /// recursion whose tasks submit their own children.
    ///
    /// The inner task may take its place in the order later than a task that has the result as an input.
    /// So that task must name no data that the inner one needs after it, or each waits for the other.
    ///
    /// ```
    /// use taskweft::{Context, Task};
    ///
    /// fn fibonacci(ctx: &Context, n: u64) -> Task<u64> {
    ///     if n < 2 {
    ///         return ctx.task(()).run(move |()| n);
    ///     }
    ///     let inner = ctx.clone();
    ///     ctx.flatten(ctx.task(()).run(move |()| {
    ///         let halves = (fibonacci(&inner, n - 1), fibonacci(&inner, n - 2));
    ///         inner.task(halves).run(|(a, b)| a + b)
    ///     }))
    /// }
    /// assert_eq!(fibonacci(&Context::new()?, 10).wait()?, 55);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    #[track_caller]
    pub fn flatten<R: Send + 'static>(&self, mut outer: Task<Task<R>>) -> Task<R> {
        background(self.shared(), "flatten", async move {
            let mut inner = std::future::poll_fn(|cx| outer.poll_quietly(cx.waker())).await?;
            std::future::poll_fn(|cx| inner.poll_quietly(cx.waker())).await
        })
    }
}
