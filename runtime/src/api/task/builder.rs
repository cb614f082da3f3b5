//! Describes a task, and submits it with a host body.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::prepared::Prepared;
use crate::base::error::{BoxError, Error, Result};
use crate::core::access::Access;
use crate::core::group::GroupState;
use crate::core::shared::Shared;
use crate::core::task::{Task, TaskSpec};

/// A task being described. It takes its place in the order when it gets its body.
///
/// The body may borrow for `'body`, which is `'static` outside a [`Scope`](crate::Scope).
#[must_use = "a task is not submitted until it has a body"]
pub struct TaskBuilder<'a, 'body, A> {
    pub(crate) spec: TaskSpec<'a, A>,
    /// Invariant, or `'static` could shrink. Any other lifetime comes with a scope's group.
    _body: PhantomData<fn(&'body ()) -> &'body ()>,
}

impl<'a, 'body, A: Access> TaskBuilder<'a, 'body, A> {
    #[inline]
    #[track_caller]
    pub(crate) fn new(shared: &'a Shared, accesses: A) -> Self {
        Self {
            spec: TaskSpec::new(shared, accesses),
            _body: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn in_group(mut self, group: &'a Arc<GroupState>) -> Self {
        // SAFETY: the builder borrows it, as does all that it becomes, and each is admitted through it.
        unsafe { self.spec.state.set_own_group(group) };
        self
    }

    /// Names the task in errors and traces.
    #[inline]
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.spec.state.set_name(name);
        self
    }

    /// Among tasks that are ready, a higher priority starts first. The default is zero.
    pub fn priority(mut self, priority: i32) -> Self {
        self.spec.state.set_priority(priority);
        self
    }

    /// Declares the host memory that the task needs while it runs. It waits, holding no worker, until
    /// that fits the [budget](crate::ContextBuilder::memory_budget). More than the budget runs alone.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.spec.state.demand_mut().memory = bytes;
        self
    }

    /// Declares the host memory that the task's result keeps, on top of its [`memory`](Self::memory). It
    /// counts from the task's start until the task that takes the result has ended, or until the handle
    /// gives the result or is dropped.
    ///
    /// Where results fill the budget and nothing else could run, tasks exceed it one at a time: at once if
    /// the workers are idle and a caller waits, and otherwise after a second.
    ///
    /// ```
    /// let ctx = taskweft::Context::builder().memory_budget(4 << 20).build()?;
    /// let total = ctx.value(0);
    /// for _ in 0..100 {
    ///     // Four fit the budget, so the others wait.
    ///     let load = ctx.task(()).result_memory(1 << 20).run(|()| vec![1u8; 1 << 20]);
    ///     ctx.task((load, total.write())).run(|(bytes, total)| *total += bytes.len());
    /// }
    /// assert_eq!(total.get()?, 100 << 20);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn result_memory(mut self, bytes: usize) -> Self {
        self.spec.state.demand_mut().result_memory = bytes;
        self
    }

    /// Counts the task against a [class](crate::ContextBuilder::class). An unknown class refuses it.
    pub fn class(mut self, class: impl Into<Cow<'static, str>>) -> Self {
        self.spec.state.demand_mut().class = Some(class.into());
        self
    }

    /// Submits the task, to run on a worker. It blocks while the context or the group is at its limit,
    /// unless a task calls it.
    #[inline]
    pub fn run<R, F>(self, body: F) -> Task<R>
    where
        F: for<'r> FnOnce(A::Ref<'r>) -> R + Send + 'body,
        R: Send + 'static,
    {
        self.submit(move |refs| Ok(body(refs)))
    }

    /// Like [`TaskBuilder::run`], for a body that can fail. See also [`ok`](crate::ok).
    #[inline]
    pub fn try_run<R, E, F>(self, body: F) -> Task<R>
    where
        F: for<'r> FnOnce(A::Ref<'r>) -> Result<R, E> + Send + 'body,
        R: Send + 'static,
        E: Into<BoxError>,
    {
        self.submit(move |refs| body(refs).map_err(|error| Error::failed(error.into())))
    }

    /// Like [`TaskBuilder::run`], but leaves the submission to the caller, who need not block.
    pub fn prepare<R, F>(self, body: F) -> Prepared<'a, R>
    where
        F: for<'r> FnOnce(A::Ref<'r>) -> R + Send + 'body,
        R: Send + 'static,
        'body: 'a,
    {
        self.try_prepare(move |refs| Ok::<R, BoxError>(body(refs)))
    }

    /// Like [`TaskBuilder::try_run`], but leaves the submission to the caller, who need not block.
    pub fn try_prepare<R, E, F>(self, body: F) -> Prepared<'a, R>
    where
        F: for<'r> FnOnce(A::Ref<'r>) -> Result<R, E> + Send + 'body,
        R: Send + 'static,
        E: Into<BoxError>,
        'body: 'a,
    {
        // SAFETY: `'body` is `'static`, or that of a scope, which waits for the task's group.
        Prepared::new(self.spec, move |spec, permit| unsafe {
            spec.submit_closure(permit, move |refs| {
                body(refs).map_err(|error| Error::failed(error.into()))
            })
        })
    }

    #[inline]
    fn submit<R: Send + 'static>(
        self,
        body: impl for<'r> FnOnce(A::Ref<'r>) -> Result<R> + Send,
    ) -> Task<R> {
        let permit = self.spec.admit();
        // SAFETY: the body lives for `'body`, which is `'static`, or that of a scope, which waits for
        // the task's group.
        unsafe { self.spec.submit_closure(permit, body) }
    }
}

impl<A> fmt::Debug for TaskBuilder<'_, '_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TaskBuilder({})", self.spec.state.label())
    }
}
