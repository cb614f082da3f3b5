//! The count, limit and cancellation of a group.
//!
//! - **U1.** A task holds no reference to a group that counts it. The group's [`GroupOwner`] does until it is
//!   dropped, and then the group keeps itself until it is empty.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::pin::Pin;
use std::ptr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use taskweft_scheduler::sync::{AtomicBool, MODELLED, Mutex, Ordering, fence};
use taskweft_scheduler::{Signal, inside_task};

use crate::base::admission_queue::AdmissionQueue;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::report::{Forward, Reports};
use crate::base::timer::{Alarm, Timer};
use crate::core::group_count::GroupCount;

pub(crate) struct GroupState {
    pub(super) count: GroupCount,
    cancelled: AtomicBool,
    /// The handle is gone, so nobody waits for the group any more.
    abandoned: AtomicBool,
    /// The group itself, from then on until it is empty (U1).
    keeper: Mutex<Option<Arc<Self>>>,
    deadline: Option<Deadline>,
    emptied: Signal,
    /// Notified when the group leaves its limit, or is cancelled.
    capacity: Signal,
    cancellation: Signal,
    /// Those that wait for its limit, or for the context's.
    pub submitters: Arc<AdmissionQueue>,
    pub reports: Arc<Reports>,
}

/// The clock alone decides whether it has passed. The alarm only wakes those who wait.
struct Deadline {
    time: Instant,
    timer: Arc<Timer>,
    /// Set by the first who waits.
    alarm: Mutex<Option<Alarm>>,
}

/// The handle's reference to a group. Once it is dropped nobody can wait for the group, so its failures go
/// to the context.
pub(crate) struct GroupOwner(Arc<GroupState>);

impl GroupOwner {
    pub fn new(
        limit: usize,
        deadline: Option<Instant>,
        timer: &Arc<Timer>,
        context: &Arc<Reports>,
    ) -> Self {
        Self(Arc::new(GroupState {
            count: GroupCount::new(limit),
            cancelled: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            keeper: Mutex::default(),
            deadline: deadline.map(|time| Deadline {
                time,
                timer: timer.clone(),
                alarm: Mutex::default(),
            }),
            emptied: Signal::default(),
            capacity: Signal::default(),
            cancellation: Signal::default(),
            submitters: AdmissionQueue::new(timer),
            reports: Reports::new(Forward::Context(context.clone())),
        }))
    }
}

impl Deref for GroupOwner {
    type Target = Arc<GroupState>;

    #[inline]
    fn deref(&self) -> &Arc<GroupState> {
        &self.0
    }
}

impl Drop for GroupOwner {
    fn drop(&mut self) {
        std::mem::forget(self.count.watch());
        self.abandoned.store(true, Ordering::SeqCst);
        // A prepared replay may still join. Either it sees the flag, or the count below shows it.
        fence(Ordering::SeqCst);
        self.keep_while_pending();
        self.reports.abandon();
    }
}

impl GroupState {
    /// For a group that is abandoned. The caller has another reference.
    #[cold]
    fn keep_while_pending(self: &Arc<Self>) {
        let mut keeper = self.keeper.lock();
        *keeper = (self.count.pending() > 0).then(|| self.clone());
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Release);
        self.wake_cancelled();
    }

    /// Follows a cancellation and a deadline alike.
    fn wake_cancelled(&self) {
        if let Some(deadline) = &self.deadline {
            *deadline.alarm.lock() = None;
        }
        self.cancellation.notify();
        self.capacity.notify();
    }

    /// Whether a task of the group may still start.
    #[inline]
    pub fn check(&self) -> Result<()> {
        let why = if self.cancelled.load(Ordering::Acquire) {
            "its group was cancelled"
        } else if (self.deadline.as_ref()).is_some_and(|deadline| Instant::now() >= deadline.time) {
            "its group's deadline passed"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Cancelled, why))
    }

    /// [`check`](Self::check), for a caller that waits if it succeeds.
    fn check_and_set_alarm(self: &Arc<Self>) -> Result<()> {
        let Some(deadline) = &self.deadline else {
            return self.check();
        };
        let mut alarm = deadline.alarm.lock();
        self.check()?;
        if alarm.is_none() {
            let group = Arc::downgrade(self);
            let wake = move || group.upgrade().iter().for_each(|own| own.wake_cancelled());
            *alarm = Some(deadline.timer.at(deadline.time, wake)?);
        }
        Ok(())
    }

    /// Ends when the group is cancelled or its deadline passes.
    pub async fn cancelled(self: Arc<Self>) -> Error {
        (self.cancellation.until(|| self.check_and_set_alarm().err())).await
    }

    pub async fn emptied(&self) {
        let _watch = self.count.watch();
        (self
            .emptied
            .until(|| (self.count.pending() == 0).then_some(())))
        .await;
    }

    /// The one rule of the limit. It never holds back a task's child, which its parent may be in the way
    /// of, nor a task that will not run.
    pub(super) fn admits(&self, pending: usize) -> bool {
        pending < self.count.limit || inside_task() || self.check().is_err()
    }

    /// Ends when the group would admit a task from this thread.
    pub async fn has_capacity(self: &Arc<Self>) {
        let has_capacity = || {
            self.admits(self.count.pending())
                || (self.check_and_set_alarm()).is_err_and(|why| why.kind() == ErrorKind::Cancelled)
        };
        self.capacity.until(|| has_capacity().then_some(())).await;
    }
}

/// Has a job that waits for anything woken when its group is cancelled.
#[derive(Default)]
pub(crate) struct CancelWatch(Option<Pin<Box<dyn Future<Output = Error> + Send>>>);

impl CancelWatch {
    pub fn poll(&mut self, group: &Arc<GroupState>, waker: &Waker) -> Poll<Error> {
        let cancelled = (self.0).get_or_insert_with(|| Box::pin(group.clone().cancelled()));
        let poll = cancelled.as_mut().poll(&mut Context::from_waker(waker));
        if poll.is_ready() {
            self.0 = None;
        }
        poll
    }
}

/// Names a group, and costs it no write to its count of references.
pub(crate) struct GroupRef(ManuallyDrop<Arc<GroupState>>);

impl GroupRef {
    /// # Safety
    /// Something else keeps the group for as long as this is used.
    #[inline]
    pub unsafe fn new(group: &Arc<GroupState>) -> Self {
        // SAFETY: the caller's promise, and the copy is never dropped.
        Self(ManuallyDrop::new(unsafe { ptr::read(group) }))
    }
}

impl Deref for GroupRef {
    type Target = Arc<GroupState>;

    #[inline]
    fn deref(&self) -> &Arc<GroupState> {
        &self.0
    }
}

/// One in a group's count, for a task or a batch of them.
pub(super) struct Member(GroupRef);

impl Member {
    /// `None` if the group has a limit, and `admits` refuses its count so far.
    #[inline]
    pub fn new(group: &Arc<GroupState>, admits: impl Fn(usize) -> bool) -> Option<Self> {
        if !group.count.start(admits) {
            return None;
        }
        // Loom knows sequential consistency only in fences.
        if MODELLED {
            fence(Ordering::SeqCst);
        }
        if group.abandoned.load(Ordering::SeqCst) {
            group.keep_while_pending();
        }
        // SAFETY: U1.
        Some(Self(unsafe { GroupRef::new(group) }))
    }

    #[inline]
    pub fn group(&self) -> &Arc<GroupState> {
        &self.0
    }

    pub fn is_awaited(&self) -> bool {
        !self.0.abandoned.load(Ordering::Relaxed)
    }
}

impl Clone for Member {
    #[inline]
    fn clone(&self) -> Self {
        // While this one counts, the group cannot come to be empty.
        self.0.count.start(|_| true);
        // SAFETY: U1.
        Self(unsafe { GroupRef::new(&self.0) })
    }
}

impl Drop for Member {
    #[inline]
    fn drop(&mut self) {
        let mut kept = None;
        let keep = || _ = kept.get_or_insert_with(|| Arc::clone(&self.0));
        // SAFETY: U1.
        let ending = unsafe { GroupCount::end(&raw const self.0.count, keep) };
        let Some(group) = kept else { return };
        if ending.leaves_limit {
            group.capacity.notify();
        }
        if ending.may_be_last {
            group.emptied.notify();
            // Under the lock, it comes before the owner's own look or after it.
            (group.keeper.lock()).take_if(|group| group.count.pending() == 0);
        }
    }
}
