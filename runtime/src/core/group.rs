//! The count, limit and cancellation of a group, and which groups a task is in.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::ptr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use smallvec::SmallVec;
use taskweft_scheduler::sync::{AtomicBool, AtomicUsize, Ordering};
use taskweft_scheduler::{Signal, local};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::report::{Forward, Reports};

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

impl GroupState {
    pub fn new(limit: usize, deadline: Option<Instant>, context: &Arc<Reports>) -> Self {
        Self {
            pending: AtomicUsize::new(0),
            limit,
            cancelled: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            deadline,
            changed: Signal::default(),
            cancellation: Signal::default(),
            reports: Reports::new(Forward::Context(context.clone())),
        }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Release);
        self.cancellation.notify();
    }

    /// Nobody can wait for the group any more, so its failures go to the context.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
        self.reports.abandon();
    }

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

    pub async fn emptied(&self) {
        self.changed
            .until(|| (self.pending.load(Ordering::Acquire) == 0).then_some(()))
            .await;
    }

    pub async fn has_capacity(&self) {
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
