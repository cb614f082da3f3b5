//! A whole task that is not submitted yet.

use std::fmt;
use std::sync::Arc;

use crate::base::error::Result;
use crate::core::access::Declare;
use crate::core::group::GroupState;
use crate::core::shared::Shared;
use crate::core::task::{Task, TaskPermit, TaskSpec};

/// A task with its body, ready to be submitted in one of three ways. Dropping it does nothing to the
/// data.
///
/// ```
/// # let ctx = taskweft::Context::new()?;
/// let task = match ctx.task(()).prepare(|()| 7).try_submit() {
///     Ok(task) => task,
///     Err(handed_back) => handed_back.submit(),
/// };
/// assert_eq!(task.wait()?, 7);
/// # Ok::<(), taskweft::Error>(())
/// ```
#[must_use = "a prepared task does nothing until it is submitted"]
pub struct Prepared<'a, R> {
    pub(crate) shared: &'a Shared,
    /// It must outlast the call of `submit`, whose task only borrows it.
    pub(crate) group: Option<Arc<GroupState>>,
    priority: i32,
    pub(crate) submit: Box<dyn FnOnce(TaskPermit<'a>) -> Task<R> + Send + 'a>,
}

impl<'a, R> Prepared<'a, R> {
    pub(crate) fn new<A: Declare>(
        spec: TaskSpec<'a, A>,
        submit: impl FnOnce(TaskSpec<'a, A>, TaskPermit<'a>) -> Task<R> + Send + 'a,
    ) -> Self {
        let (shared, group) = (spec.shared, spec.state.own_group().cloned());
        Self {
            shared,
            group,
            priority: spec.state.priority(),
            submit: Box::new(move |permit| submit(spec, permit)),
        }
    }

    /// Submits the task, blocking while the context or the group is at its limit.
    pub fn submit(self) -> Task<R> {
        let permit = TaskPermit::blocking(self.shared, self.group.as_ref(), self.priority);
        (self.submit)(permit)
    }

    /// Submits the task, or hands it back if the context or the group is at its limit. Room that
    /// a waiting submitter is about to take counts as taken.
    pub fn try_submit(self) -> Result<Task<R>, Self> {
        match TaskPermit::if_free(self.shared, self.group.as_ref(), self.priority) {
            Some(permit) => Ok((self.submit)(permit)),
            None => Err(self),
        }
    }

    /// Submits the task, yielding while the context or the group is at its limit. If the future is
    /// dropped before it ends, the task is not submitted.
    pub async fn submit_async(self) -> Task<R> {
        let Self {
            shared,
            group,
            priority,
            submit,
        } = self;
        submit(TaskPermit::eventually(shared, group.as_ref(), priority).await)
    }
}

impl<R> fmt::Debug for Prepared<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}
