//! Groups: one request's tasks among many.

use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::ptr;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use taskweft_scheduler::sync::{AtomicBool, AtomicUsize, Ordering};
use taskweft_scheduler::{Signal, local};

use crate::report::{Onward, Reports};
use crate::shared::Shared;
use crate::wait::{block, releasing};
use crate::{Access, Context, Error, ErrorKind, Result, TaskBuilder};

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
    pub(crate) state: Arc<GroupState>,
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

pub(crate) struct GroupState {
    pending: AtomicUsize,
    limit: usize,
    cancelled: AtomicBool,
    /// The handle is gone, so nobody waits for the group any more.
    abandoned: AtomicBool,
    pub deadline: Option<Instant>,
    /// Notified when the group empties or leaves its limit.
    changed: Signal,
    pub cancellation: Signal,
    pub reports: Arc<Reports>,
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
    /// The number of the group's unfinished tasks at which its submitters wait.
    pub fn max_pending_tasks(mut self, tasks: usize) -> Self {
        self.limit = tasks;
        self
    }

    /// Cancels the tasks that have not started by then.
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
        let state = GroupState {
            pending: AtomicUsize::new(0),
            limit: self.limit,
            cancelled: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            deadline: self.deadline,
            changed: Signal::default(),
            cancellation: Signal::default(),
            reports: Reports::new(Onward::Context(shared.reports.clone())),
        };
        Group {
            shared,
            state: Arc::new(state),
            cancel_on_drop: true,
        }
    }
}

impl Group {
    /// Starts to describe a task of this group, as [`Context::task`] does.
    #[track_caller]
    pub fn task<A: Access>(&self, accesses: A) -> TaskBuilder<'_, 'static, A> {
        TaskBuilder::new(&self.shared, accesses).in_group(&self.state)
    }

    /// Waits until the group has no unfinished task, and reports, once, the failures that nobody took.
    pub fn wait(&self) -> Result<()> {
        block(self.shared.id(), self.state.emptied(), None)?;
        self.state.reports.take()
    }

    /// [`Group::wait`], giving up after this long.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        block(self.shared.id(), self.state.emptied(), Some(timeout))?;
        self.state.reports.take()
    }

    /// [`Group::wait`] as a future. Dropping it loses nothing.
    pub async fn wait_async(&self) -> Result<()> {
        releasing(self.shared.id(), self.state.emptied()).await;
        self.state.reports.take()
    }

    /// Fails the tasks that have not started, and all later ones. Each still ends only after its
    /// predecessors.
    pub fn cancel(&self) {
        self.state.cancelled.store(true, Ordering::Release);
        self.state.cancellation.notify();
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
        self.state.abandoned.store(true, Ordering::Relaxed);
        self.state.reports.abandon();
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("cancelled", &self.is_cancelled())
            .finish_non_exhaustive()
    }
}

impl GroupState {
    /// Whether a task of the group may still start.
    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Acquire) {
            Err(Error::new(ErrorKind::Cancelled, "its group was cancelled"))
        } else if self
            .deadline
            .is_some_and(|deadline| Instant::now() >= deadline)
        {
            Err(Error::new(
                ErrorKind::Cancelled,
                "its group's deadline passed",
            ))
        } else {
            Ok(())
        }
    }

    async fn emptied(&self) {
        self.changed
            .until(|| (self.pending.load(Ordering::Acquire) == 0).then_some(()))
            .await;
    }

    pub async fn has_room(&self) {
        self.changed
            .until(|| (self.pending.load(Ordering::Acquire) < self.limit).then_some(()))
            .await;
    }
}

/// Awaits a task's turn, but gives up as soon as its group is cancelled.
pub(crate) async fn unless_cancelled<T>(
    group: Option<Arc<GroupState>>,
    turn: impl Future<Output = T>,
) -> Result<T> {
    let Some(group) = group else {
        return Ok(turn.await);
    };
    let mut cancelled = pin!(group.cancellation.until(|| group.check().err()));
    let mut turn = pin!(turn);
    poll_fn(|cx| match turn.as_mut().poll(cx) {
        Poll::Ready(value) => Poll::Ready(Ok(value)),
        Poll::Pending => cancelled.as_mut().poll(cx).map(Err),
    })
    .await
}

/// The groups that count a task as unfinished: its own, and those of the task that submitted it.
pub(crate) struct Membership {
    /// The first cancels the task and takes its failure.
    groups: SmallVec<[Arc<GroupState>; 1]>,
    context: u64,
}

local! {
    static RUNNING: Cell<*const Membership> = Cell::new(ptr::null());
}

impl Membership {
    /// Whether the task that this thread runs is in a group.
    #[inline]
    pub fn is_inherited() -> bool {
        !RUNNING.with(Cell::get).is_null()
    }

    /// Joins `own` and the running task's groups. `None` if `own` is full and `limited`.
    pub fn join(context: u64, own: Option<&Arc<GroupState>>, limited: bool) -> Option<Self> {
        let mut groups: SmallVec<[Arc<GroupState>; 1]> = SmallVec::new();
        if let Some(own) = own {
            let admit = |pending: usize| (!limited || pending < own.limit).then_some(pending + 1);
            own.pending
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, admit)
                .ok()?;
            groups.push(own.clone());
        }
        // SAFETY: `enter` borrows the membership for as long as the pointer is set.
        let parent =
            unsafe { RUNNING.with(Cell::get).as_ref() }.filter(|parent| parent.context == context);
        for group in parent.iter().flat_map(|parent| &parent.groups) {
            // A chain of tasks that each make a group must not carry all the earlier ones along.
            let matters = groups.is_empty() || !group.abandoned.load(Ordering::Relaxed);
            if matters && own.is_none_or(|own| !Arc::ptr_eq(own, group)) {
                group.pending.fetch_add(1, Ordering::Relaxed);
                groups.push(group.clone());
            }
        }
        Some(Self { groups, context })
    }

    pub fn group(&self) -> Option<&Arc<GroupState>> {
        self.groups.first()
    }

    /// Runs a task's code, so that the tasks that it submits join these groups.
    #[inline]
    pub fn enter<T>(this: Option<&Self>, code: impl FnOnce() -> T) -> T {
        struct Restore(*const Membership);
        impl Drop for Restore {
            fn drop(&mut self) {
                RUNNING.with(|running| running.set(self.0));
            }
        }
        let _restore = this.map(|own| Restore(RUNNING.with(|running| running.replace(own))));
        code()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        for group in &self.groups {
            let before = group.pending.fetch_sub(1, Ordering::AcqRel);
            if before == 1 || before == group.limit {
                group.changed.notify();
            }
        }
    }
}
