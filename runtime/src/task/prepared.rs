//! A whole task that is not submitted yet.

use std::fmt;
use std::sync::Arc;

use super::{Room, Submission, Task};
use crate::access::sealed::Declare;
use crate::group::GroupState;
use crate::shared::Shared;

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
    pub(crate) group: Option<Arc<GroupState>>,
    pub(crate) submit: Box<dyn FnOnce(Room<'a>) -> Task<R> + Send + 'a>,
}

impl<'a, R> Prepared<'a, R> {
    pub(crate) fn new<A: Declare>(
        submission: Submission<'a, A>,
        submit: impl FnOnce(Submission<'a, A>, Room<'a>) -> Task<R> + Send + 'a,
    ) -> Self {
        let (shared, group) = (submission.shared, submission.group().cloned());
        Self {
            shared,
            group,
            submit: Box::new(move |room| submit(submission, room)),
        }
    }

    /// Submits the task, blocking while the context or the group is at its limit.
    pub fn submit(self) -> Task<R> {
        (self.submit)(Room::blocking(self.shared, self.group.as_ref()))
    }

    /// Submits the task, or hands it back if the context or the group is at its limit.
    pub fn try_submit(self) -> Result<Task<R>, Self> {
        match Room::if_free(self.shared, self.group.as_ref()) {
            Some(room) => Ok((self.submit)(room)),
            None => Err(self),
        }
    }

    /// Submits the task, yielding while the context or the group is at its limit. If the future is
    /// dropped before it ends, the task is not submitted.
    pub async fn submit_async(self) -> Task<R> {
        let Self {
            shared,
            group,
            submit,
        } = self;
        submit(Room::eventually(shared, group.as_ref()).await)
    }
}

impl<R> fmt::Debug for Prepared<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}
