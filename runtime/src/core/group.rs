//! The count, limit and cancellation of a group, and which groups a task is in.
//!
//! - **U1.** A task holds no reference to a group that counts it. The group's [`GroupOwner`] does until it is
//!   dropped, and then the group keeps itself until it is empty.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::pin::Pin;
use std::ptr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use smallvec::SmallVec;
use taskweft_scheduler::sync::{AtomicBool, MODELLED, Mutex, Ordering, fence};
use taskweft_scheduler::{RecycledArc, Signal, inside_task, local};

use crate::base::admission_queue::AdmissionQueue;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::report::{Forward, Reports};
use crate::base::timer::{Alarm, Timer};
use crate::core::group_count::GroupCount;

/// A task counts in this many groups itself, and shares its counts in further ones.
const NEAREST: usize = 8;

pub(crate) struct GroupState {
    count: GroupCount,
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
    fn admits(&self, pending: usize) -> bool {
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

/// One of a group's unfinished tasks.
struct Member(ManuallyDrop<Arc<GroupState>>);

impl Member {
    /// `None` if the group has a limit, and `admits` refuses its count so far.
    #[inline]
    fn new(group: &Arc<GroupState>, admits: impl Fn(usize) -> bool) -> Option<Self> {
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
        // SAFETY: U1, and the copy is never dropped.
        Some(Self(ManuallyDrop::new(unsafe { ptr::read(group) })))
    }

    fn is_awaited(&self) -> bool {
        !self.0.abandoned.load(Ordering::Relaxed)
    }
}

impl Clone for Member {
    #[inline]
    fn clone(&self) -> Self {
        // While this one counts, the group cannot come to be empty.
        self.0.count.start(|_| true);
        // SAFETY: as in `new`.
        Self(ManuallyDrop::new(unsafe { ptr::read(&*self.0) }))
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

/// The groups that count a task as unfinished: its own, and those of the task that submitted it.
pub(crate) struct Membership {
    /// The first cancels the task and takes its failure.
    groups: SmallVec<[Member; 1]>,
    /// The groups beyond the nearest. Each link has over twice as many as the one before, so there are
    /// few links, and joining takes about the same time at any depth.
    outer: Option<Arc<Self>>,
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

    /// Lends that of the task that this thread runs.
    #[inline]
    pub fn with_running<T>(code: impl FnOnce(Option<&Self>) -> T) -> T {
        // SAFETY: `enter` borrows the membership for as long as the pointer is set.
        code(unsafe { RUNNING.with(Cell::get).as_ref() })
    }

    /// Whether the group counts the task that this thread runs.
    pub fn is_running_in(group: &Arc<GroupState>) -> bool {
        Self::with_running(|running| {
            std::iter::successors(running, |link| link.outer.as_deref())
                .flat_map(|link| &link.groups)
                .any(|member| Arc::ptr_eq(&member.0, group))
        })
    }

    /// Joins `own` and the running task's groups. Given the permits of `own` that are `reserved`, its
    /// limit applies, and `None` means that it does not admit the task.
    pub fn join(
        context: u64,
        own: Option<&Arc<GroupState>>,
        reserved: Option<usize>,
    ) -> Option<RecycledArc<Self>> {
        let mut groups = SmallVec::new();
        if let Some(own) = own {
            let admits = |pending: usize| {
                reserved.is_none_or(|reserved| own.admits(pending.saturating_add(reserved)))
            };
            groups = SmallVec::from_buf([Member::new(own, admits)?]);
        }
        let this = Self {
            groups,
            outer: None,
            context,
        };
        Some(Self::with_running(|parent| {
            match parent.filter(|parent| parent.context == context) {
                Some(parent) => this.inheriting(parent),
                None => RecycledArc::new(this),
            }
        }))
    }

    #[inline(never)]
    fn inheriting(mut self, parent: &Self) -> RecycledArc<Self> {
        let own = self.group().map(Arc::as_ptr);
        for member in &parent.groups {
            // A chain of tasks that each make a group must not carry all the earlier ones along.
            let matters = self.groups.is_empty() || member.is_awaited();
            if matters && own != Some(Arc::as_ptr(&member.0)) {
                self.groups.push(member.clone());
            }
        }
        self.outer.clone_from(&parent.outer);
        if self.groups.len() > NEAREST {
            self.share_outer_groups();
        }
        RecycledArc::new(self)
    }

    #[cold]
    fn share_outer_groups(&mut self) {
        let mut groups: SmallVec<[Member; 1]> = self.groups.drain(1..).collect();
        let mut outer = self.outer.take();
        while let Some(link) = outer.take_if(|link| link.groups.len() <= 2 * groups.len()) {
            let awaited = link.groups.iter().filter(|member| member.is_awaited());
            groups.extend(awaited.cloned());
            outer.clone_from(&link.outer);
        }
        groups.sort_unstable_by_key(|member| Arc::as_ptr(&member.0));
        groups.dedup_by_key(|member| Arc::as_ptr(&member.0));
        self.outer = Some(Arc::new(Self {
            groups,
            outer,
            context: self.context,
        }));
    }

    #[inline]
    pub fn group(&self) -> Option<&Arc<GroupState>> {
        self.groups.first().map(|member| &*member.0)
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

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::base::threads::Threads;

    fn groups(count: usize) -> Vec<GroupOwner> {
        let (timer, reports) = (
            Timer::new(Threads::new(None)),
            Reports::new(Forward::Nowhere),
        );
        let group = |_| GroupOwner::new(usize::MAX, None, &timer, &reports);
        (0..count).map(group).collect()
    }

    fn child(
        parent: Option<&Membership>,
        group: &Arc<GroupState>,
    ) -> Option<RecycledArc<Membership>> {
        Membership::enter(parent, || Membership::join(0, Some(group), None))
    }

    fn counted(groups: &[GroupOwner]) -> usize {
        groups.iter().map(|group| group.count.pending()).sum()
    }

    #[test]
    fn a_task_takes_few_counts_however_deep_its_groups_nest() {
        let (groups, mut tasks) = (groups(20_000), Vec::new());
        for group in &groups {
            tasks.extend(child(tasks.last().map(Deref::deref), group));
        }
        assert!(counted(&groups) < 40 * groups.len(), "{}", counted(&groups));
        let innermost = tasks.pop();
        drop(tasks);
        assert!(groups.chunks(1).all(|group| counted(group) == 1));
        drop(innermost);
        assert_eq!(counted(&groups), 0);
    }

    #[test]
    fn a_chain_of_tasks_keeps_no_history_of_its_groups() {
        let (ring, mut last) = (groups(20), None);
        for group in ring.iter().cycle().take(10_000) {
            last = child(last.as_deref(), group);
        }
        assert!(counted(&ring) < 100);

        let (mut owned, mut all) = (VecDeque::new(), Vec::new());
        for group in groups(10_000) {
            last = child(last.as_deref(), &group);
            all.push(Arc::downgrade(&group));
            owned.push_back(group);
            owned.drain(..owned.len().saturating_sub(20));
        }
        let alive = || all.iter().filter(|group| group.strong_count() > 0).count();
        assert!(alive() < 200, "{}", alive());
        drop(owned);
        assert!(alive() > 0);
        drop(last);
        assert_eq!(alive(), 0);
    }

    #[test]
    fn a_task_that_joins_an_abandoned_group_keeps_it() {
        let group = Arc::clone(&groups(1)[0]);
        let (task, weak) = (child(None, &group), Arc::downgrade(&group));
        drop(group);
        assert_eq!(weak.strong_count(), 1);
        drop(task);
        assert_eq!(weak.strong_count(), 0);
    }
}
