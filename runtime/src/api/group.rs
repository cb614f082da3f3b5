//! Groups: one request's tasks among many.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use taskweft_scheduler::Awaited;

use crate::api::context::Context;
use crate::api::task::TaskBuilder;
use crate::base::error::{Error, Result};
use crate::core::access::Access;
use crate::core::group::GroupOwner;
use crate::core::membership::Membership;
use crate::core::shared::Shared;
use crate::core::wait::{awaited, block, unless_part};

/// Waits for, limits, cancels and reports the failures of its own tasks, and of the tasks that they
/// submit. Dropping it cancels the tasks that have not started.
///
/// What one of its tasks submits through another group is waited for by both, but cancelled and reported
/// by that other group alone.
///
/// ```
/// # let ctx = taskweft::Context::new()?;
/// let served = ctx.value(0u32);
/// let request = ctx.group();
/// request.task(served.commute().intact_if_skipped()).run(|served| *served += 1);
/// request.wait()?;
/// assert_eq!(served.get()?, 1);
/// # Ok::<(), taskweft::Error>(())
/// ```
#[must_use = "dropping a group cancels its tasks"]
pub struct Group {
    pub(crate) shared: Arc<Shared>,
    pub(crate) state: GroupOwner,
    cancel_on_drop: bool,
}

/// The settings of a [`Group`].
#[derive(Debug)]
#[must_use]
pub struct GroupBuilder<'a> {
    context: &'a Context,
    limit: usize,
    deadline: Option<Instant>,
}

impl Context {
    /// A group with no limit and no deadline.
    pub fn group(&self) -> Group {
        self.group_builder().finish()
    }

    /// Starts to describe a group.
    pub fn group_builder(&self) -> GroupBuilder<'_> {
        GroupBuilder {
            context: self,
            limit: usize::MAX,
            deadline: None,
        }
    }
}

impl GroupBuilder<'_> {
    /// The number of the group's unfinished tasks at which its submitters wait. As with the context's
    /// limit, a task's children are always admitted. So is every task once the group is cancelled.
    pub fn max_pending_tasks(mut self, tasks: usize) -> Self {
        self.limit = tasks;
        self
    }

    /// [Cancels](Group::cancel) the group at that time.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Makes the group. It fails if the limit is zero.
    pub fn build(self) -> Result<Group> {
        if self.limit == 0 {
            return Err(Error::invalid(
                "a group's max_pending_tasks must be at least 1",
            ));
        }
        Ok(self.finish())
    }

    fn finish(self) -> Group {
        let shared = self.context.shared().clone();
        let state = GroupOwner::new(self.limit, self.deadline, &shared.timer, &shared.reports);
        Group {
            shared,
            state,
            cancel_on_drop: true,
        }
    }
}

impl Group {
    /// Starts to describe a task of this group, as [`Context::task`] does.
    #[inline]
    #[track_caller]
    pub fn task<A: Access>(&self, accesses: A) -> TaskBuilder<'_, 'static, A> {
        TaskBuilder::new(&self.shared, accesses).in_group(&self.state)
    }

    /// Waits until the group has no unfinished task, and reports, once, the failures that nobody took.
    pub fn wait(&self) -> Result<()> {
        block(&self.shared.scheduler, self.state.emptied(), None)?;
        self.state.reports.take()
    }

    /// [`Group::wait`], giving up after this long.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        block(&self.shared.scheduler, self.state.emptied(), Some(timeout))?;
        self.state.reports.take()
    }

    /// [`Group::wait`] as a future. Dropping it loses nothing. It fails if a task of the group awaits it.
    pub async fn wait_async(&self) -> Result<()> {
        let emptied = awaited(
            &self.shared.scheduler,
            Awaited::Result,
            self.state.emptied(),
        );
        let is_member = || Membership::is_running_in(&self.state);
        unless_part("its own group", is_member, emptied).await?;
        self.state.reports.take()
    }

    /// Fails the tasks that have not started, and all later ones. Each stops waiting for anything
    /// but the earlier tasks on its data, and submitters stop waiting at the group's limit.
    pub fn cancel(&self) {
        self.state.cancel();
    }

    /// Whether it was cancelled or its deadline has passed.
    pub fn is_cancelled(&self) -> bool {
        self.state.check().is_err()
    }

    /// Lets the tasks go on without the group's handle. Their failures go to [`Context::wait_all`].
    pub fn detach(mut self) {
        self.cancel_on_drop = false;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.cancel_on_drop {
            self.cancel();
        }
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("cancelled", &self.is_cancelled())
            .finish_non_exhaustive()
    }
}
