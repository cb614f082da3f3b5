//! What the runtime keeps for one task, whatever its body.

use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use taskweft_scheduler::sync::MODELLED;
use taskweft_scheduler::{JobContext, Mode, RawAccess, Recycled, RecycledArc, Slot};

use super::current::{TaskContext, enter_task};
use super::options::TaskOptions;
use super::poison::clear_poison;
use crate::base::claim::Claim;
use crate::base::error::{Error, Result};
use crate::base::holders::Holder;
use crate::base::label::{Label, SourceLocation, TaskName};
use crate::base::log::{
    Awaiting, Stage, SubmittedTask, TaskEvent, TaskId, TraceContext, TraceOwner,
};
use crate::base::memory_budget::ResultMemory;
use crate::base::report::UnobservedError;
use crate::base::throttle::Demand;
use crate::core::access::{access_records, data_accesses, refusal};
use crate::core::data::{Datum, DeviceUse, flag};
use crate::core::engine::Attempt;
use crate::core::group::{CancelWatch, GroupRef, GroupState};
use crate::core::membership::Seat;
use crate::core::shared::Shared;

/// An ordinary task has no extras, and costs three words.
pub(crate) struct TaskState {
    /// Closing waits for every task while it holds the context, and an internal task holds it itself.
    shared: NonNull<Shared>,
    caller: &'static Location<'static>,
    extras: Option<Recycled<Extras>>,
}

/// What a host task may have and still go straight to its body. It is one cache line.
#[derive(Default)]
struct Extras {
    /// Without one the task takes its body's, if that has one.
    name: Option<TaskName>,
    priority: i32,
    cold: Option<Recycled<Cold>>,
    /// The group that the task is submitted through, until its membership stands for that.
    group: Option<GroupRef>,
    /// Last, so that a group empties only after everything else is let go.
    membership: Option<Seat>,
}

const _: () = assert!(size_of::<Extras>() <= 64);

// SAFETY: `Shared` is `Sync`, and the extras are `Send`.
unsafe impl Send for TaskState {}

#[derive(Default)]
struct Cold {
    /// Without one it is the Rust caller that made the task.
    location: Option<SourceLocation>,
    demand: Demand,
    /// Found at submission, and given as the outcome once the predecessors have finished.
    refusal: Option<Error>,
    /// Data of another context, kept so that its drop runs where a panic is caught.
    foreign: Vec<RecycledArc<Slot<Datum>>>,
    keep_alive: Option<Arc<Shared>>,
    fetch: Attempt,
    /// Why it cannot start, while it waits for the operations that it follows.
    skipped: Option<Error>,
    /// Its commute locks, its class and its memory.
    claim: Option<Claim>,
    /// What its own result keeps of the budget, and what those of its inputs do.
    result_memory: Option<Arc<ResultMemory>>,
    input_memory: Vec<Arc<ResultMemory>>,
    input_bytes: usize,
    cancellation: CancelWatch,
    holder: Option<Holder>,
    trace: Option<Box<TraceOwner>>,
}

/// Describing the task.
impl TaskState {
    #[inline]
    #[track_caller]
    pub fn new(shared: &Shared) -> Self {
        Self {
            shared: shared.into(),
            caller: Location::caller(),
            extras: None,
        }
    }

    #[inline]
    pub fn shared<'a>(&self) -> &'a Shared {
        // SAFETY: a builder borrows the context, and it outlives every unfinished task.
        unsafe { self.shared.as_ref() }
    }

    #[inline]
    fn extras_mut(&mut self) -> &mut Extras {
        (self.extras).get_or_insert_with(|| Recycled::new(Extras::default))
    }

    #[inline]
    fn cold(&self) -> Option<&Cold> {
        self.extras.as_ref()?.cold.as_deref()
    }

    #[inline]
    fn cold_if_any(&mut self) -> Option<&mut Cold> {
        self.extras.as_mut()?.cold.as_deref_mut()
    }

    /// It takes a host task off its fast path.
    fn cold_mut(&mut self) -> &mut Cold {
        (self.extras_mut().cold).get_or_insert_with(|| Recycled::new(Cold::default))
    }

    #[inline]
    pub fn set_name(&mut self, name: impl Into<TaskName>) {
        self.extras_mut().name = Some(name.into());
    }

    #[inline]
    pub fn set_priority(&mut self, priority: i32) {
        if priority != self.priority() {
            self.extras_mut().priority = priority;
        }
    }

    pub fn demand_mut(&mut self) -> &mut Demand {
        &mut self.cold_mut().demand
    }

    pub fn set_options(&mut self, options: &TaskOptions) {
        let options = options.clone();
        let extras = self.extras_mut();
        (extras.name, extras.priority) = (options.name, options.priority);
        let cold = self.cold_mut();
        (cold.location, cold.demand) = (options.location, options.demand);
    }

    /// A copy of the options that has the task's location, to make other tasks from.
    pub fn copy_options(&self) -> TaskOptions {
        let Label { name, location } = self.label();
        TaskOptions {
            name,
            location: Some(location),
            priority: self.priority(),
            demand: (self.cold().map(|cold| cold.demand.clone())).unwrap_or_default(),
        }
    }

    #[inline]
    pub fn priority(&self) -> i32 {
        self.extras.as_ref().map_or(0, |extras| extras.priority)
    }

    /// The name that it was given.
    #[inline]
    pub fn name(&self) -> Option<&TaskName> {
        self.extras.as_ref()?.name.as_ref()
    }

    pub fn label(&self) -> Label {
        self.label_or(|| None)
    }

    pub fn label_or(&self, default_name: impl FnOnce() -> Option<TaskName>) -> Label {
        let given = self.cold().and_then(|cold| cold.location.clone());
        Label {
            name: self.name().cloned().or_else(default_name),
            location: given.unwrap_or_else(|| self.caller.into()),
        }
    }

    /// Fails the task in its place in the order. The first reason stays.
    pub fn refuse(&mut self, why: Error) {
        self.cold_mut().refusal.get_or_insert(why);
    }

    /// For a task that leaves its refusal to its parts.
    pub fn take_refusal(&mut self) -> Option<Error> {
        self.cold_if_any()?.refusal.take()
    }

    /// # Safety
    /// Something else keeps the group until the task is submitted, and it is admitted through that group.
    #[inline]
    pub unsafe fn set_own_group(&mut self, group: &Arc<GroupState>) {
        // SAFETY: the caller's promise. A task that is admitted has a membership instead, and any other ends at once.
        self.extras_mut().group = Some(unsafe { GroupRef::new(group) });
    }

    /// The group that the task is submitted through.
    #[inline]
    pub fn own_group(&self) -> Option<&Arc<GroupState>> {
        self.extras.as_ref()?.group.as_deref()
    }

    /// It includes the task's own group.
    #[inline]
    pub fn set_membership(&mut self, membership: Seat) {
        let extras = self.extras_mut();
        (extras.membership, extras.group) = (Some(membership), None);
    }

    /// For a task that may run after the context has closed, when nothing else is sure to hold it.
    pub(super) fn keep_context_alive(&mut self) {
        self.cold_mut().keep_alive = Some(self.shared().share());
    }

    /// Refuses the task if its accesses, which the tracker found irregular, cannot go together.
    ///
    /// # Safety
    /// The accesses are this task's, and the caller holds a handle to each datum.
    #[cold]
    pub(super) unsafe fn check_irregular(&mut self, raw_accesses: &[RawAccess]) {
        // SAFETY: the caller's promise.
        if let Some(why) = unsafe { refusal(raw_accesses) } {
            self.refuse(why);
        }
        // Dropping a foreign handle may run a user's `Drop`, which must not stall the order.
        let foreign = raw_accesses
            .iter()
            .filter(|access| access.mode() == Mode::Foreign);
        // SAFETY: the caller's promise.
        self.cold_mut().foreign = foreign.map(|access| unsafe { access.share() }).collect();
    }

    /// Ranks the task for its commute locks and, if it `is_throttled`, for what it declared. Returns what
    /// its result will keep.
    ///
    /// # Safety
    /// As for [`check_irregular`](Self::check_irregular).
    #[inline(never)]
    pub(super) unsafe fn make_claim(
        &mut self,
        raw_accesses: &[RawAccess],
        is_throttled: bool,
    ) -> Option<Arc<ResultMemory>> {
        let commuting = raw_accesses
            .iter()
            .filter(|access| access.mode() == Mode::Commute);
        // SAFETY: the caller's promise.
        let locks = commuting.map(|access| unsafe { access.slot::<Datum>() }.commute_lock());
        let (mut claim, throttle) = (Claim::new(self.priority(), locks), &self.shared().throttle);
        if is_throttled && let Err(why) = throttle.add_to(&mut claim, &self.cold_mut().demand) {
            self.refuse(why);
        }
        let cold = self.cold_mut();
        let bytes = cold.demand.result_memory;
        if is_throttled && bytes > 0 {
            let budget = throttle.memory().clone();
            cold.result_memory = Some(ResultMemory::new(budget, claim.rank(), bytes));
        }
        cold.claim = Some(claim);
        cold.result_memory.clone()
    }

    /// The task takes a result whose memory counts until it ends. This follows its claim.
    pub(super) fn consume(&mut self, memory: &Arc<ResultMemory>) {
        let cold = self.cold_mut();
        cold.input_memory.push(memory.clone());
        cold.input_bytes = cold.input_bytes.saturating_add(memory.declared);
        let makes_room = cold.demand.result_memory <= cold.input_bytes;
        // Or it would keep its producer's turn from others while it waits for a worker behind them.
        self.set_priority(self.priority().max(memory.rank().priority()));
        self.with_claim(|claim| claim.follow(memory.rank(), makes_room));
    }
}

/// Observing it.
impl TaskState {
    /// Takes the submitter's span, and tells the log. Returns the task's number there, or zero.
    ///
    /// # Safety
    /// The accesses are this task's, with their tickets, and have not ended.
    #[cold]
    pub(super) unsafe fn observe(
        &mut self,
        raw_accesses: &[RawAccess],
        turn: u64,
        default_name: Option<TaskName>,
        on_device: bool,
        internal: bool,
    ) -> TaskId {
        let task = || SubmittedTask {
            label: self.label_or(|| default_name),
            // SAFETY: the caller's promise.
            accesses: unsafe { access_records(raw_accesses, turn) },
            on_device,
            internal,
        };
        let shared = self.shared();
        let Some(trace) = TraceContext::begin(&shared.log, shared.id(), task) else {
            return 0;
        };
        let id = trace.id();
        self.cold_mut().trace = Some(Box::new(TraceOwner(trace)));
        id
    }

    /// `None` unless the context records or the submitter was in a span.
    #[inline]
    fn trace(&self) -> Option<&TraceContext> {
        Some(&self.cold()?.trace.as_ref()?.0)
    }

    #[inline]
    pub fn reach(&self, stage: impl FnOnce() -> Stage) {
        if let Some(trace) = self.trace() {
            trace.emit(|| TaskEvent::Reached(stage()));
        }
    }

    /// A device task runs on the host after all.
    pub fn note_on_host(&self) {
        if let Some(trace) = self.trace() {
            trace.emit(|| TaskEvent::OnHost);
        }
    }

    /// While the guard lives, the tasks that this thread polls count as this task's inputs.
    pub(super) fn awaiting(&self) -> Option<Awaiting<'_>> {
        self.trace()?.awaiting()
    }
}

/// Running it.
impl TaskState {
    #[inline]
    fn membership(&self) -> Option<&Seat> {
        self.extras.as_ref()?.membership.as_ref()
    }

    /// The group that cancels the task and takes its failure.
    #[inline]
    pub fn group(&self) -> Option<&Arc<GroupState>> {
        self.membership()
            .and_then(|membership| membership.group())
            .or(self.own_group())
    }

    /// Whether a host task can go straight to its body (V2).
    ///
    /// # Safety
    /// The accesses are this task's, and are granted.
    #[inline(always)]
    pub(super) unsafe fn is_plain(&self, raw_accesses: &[RawAccess]) -> bool {
        // SAFETY: T3. A task with a foreign access has a refusal, and so has a cold part.
        self.cold().is_none()
            && self.group().is_none_or(|group| group.check().is_ok())
            && raw_accesses
                .iter()
                .all(|access| unsafe { access.slot::<Datum>() }.is_plain())
    }

    pub fn check_refusal(&self) -> Result<()> {
        self.cold()
            .and_then(|cold| cold.refusal.clone())
            .map_or(Ok(()), Err)
    }

    /// Whether the task is neither refused nor cancelled.
    pub fn check_wanted(&self) -> Result<()> {
        self.check_refusal()?;
        self.group().map_or(Ok(()), |group| group.check())
    }

    /// Ends when the task's group is cancelled.
    pub(super) fn poll_cancelled(&mut self, waker: &Waker) -> Poll<Error> {
        let Some(group) = self.group().cloned() else {
            return Poll::Pending;
        };
        self.cold_mut().cancellation.poll(&group, waker)
    }

    /// Whether the task may still start, as far as its group and its data's poison go.
    pub(super) fn check(&self, job: &JobContext<'_>) -> Result<()> {
        self.check_wanted()?;
        // SAFETY: the accesses of a task that is being polled are granted.
        for access in unsafe { data_accesses(job.accesses()) } {
            access.datum.check(access.needs(), access.writes())?;
        }
        Ok(())
    }

    /// Makes the host's memory hold what the task needs, with no device still using it (V2).
    pub(super) fn poll_host_valid(&mut self, job: &JobContext<'_>) -> Poll<Result<()>> {
        // SAFETY: the accesses of a task that is being polled are granted.
        let mut accesses = unsafe { data_accesses(job.accesses()) };
        if accesses
            .clone()
            .any(|access| access.datum.whole().flags() & flag::ON_DEVICE != 0)
        {
            self.reach(|| Stage::Fetching);
            // A caller that goes on to wait will tell the engine itself.
            let (engine, eager) = (&self.shared().engine, !job.is_attended());
            let (uses, attempt) = (
                accesses.clone().map(DeviceUse::from),
                &mut self.cold_mut().fetch,
            );
            let fetched = engine.poll_host(uses, attempt, &job.borrowed_waker(), eager);
            if fetched.is_pending() {
                self.with_claim(Claim::keep_only_commute_turns);
            }
            ready!(fetched)?;
        }
        // Failures on a device come to light only now, also where another reader fetched the data.
        self.check(job)?;
        Poll::Ready(accesses.try_for_each(|access| access.datum.bind()))
    }

    /// Holds back the failure of a task that has not started, until the operations that it follows have
    /// retired. Their own failures come first in its data. It also waits while its body `is_busy`.
    #[cold]
    pub(super) fn poll_skipped(
        &mut self,
        why: Error,
        is_busy: bool,
        job: &JobContext<'_>,
    ) -> Poll<Error> {
        // SAFETY: the accesses of a task that is being polled are granted.
        let uses = unsafe { data_accesses(job.accesses()) }.map(DeviceUse::from);
        match self
            .shared()
            .engine
            .poll_predecessors(uses, &job.borrowed_waker())
        {
            Poll::Ready(()) if !is_busy => Poll::Ready(why),
            _ => {
                self.cold_mut().skipped = Some(why);
                // Or later commuters could go on adding operations for it to wait for.
                self.with_claim(Claim::keep_only_commute_turns);
                Poll::Pending
            }
        }
    }

    /// The failure that [`poll_skipped`](Self::poll_skipped) has held back.
    #[inline]
    pub(super) fn take_skipped(&mut self) -> Option<Error> {
        self.cold_if_any()?.skipped.take()
    }

    /// Whether it takes from a class or from the memory budget.
    #[inline]
    pub fn is_throttled(&self) -> bool {
        self.cold().is_some_and(|cold| !cold.demand.is_light())
    }

    #[inline]
    pub fn claim(&self) -> Option<&Claim> {
        self.cold()?.claim.as_ref()
    }

    #[inline]
    pub(super) fn with_claim<T>(&mut self, code: impl FnOnce(&mut Claim) -> T) -> Option<T> {
        self.cold_if_any()?.claim.as_mut().map(code)
    }

    /// Waits for the task's commute locks, its class and its declared memory. Any wake has the job
    /// polled meanwhile, and the job leaves the queues by ending.
    #[inline]
    pub(super) fn poll_claim(&mut self, job: &JobContext<'_>) -> Poll<()> {
        let claimed = self.with_claim(|claim| claim.poll(&job.borrowed_waker()));
        if let (Some(Poll::Pending), Some(cold)) = (claimed, self.cold()) {
            self.reach(|| Stage::Throttled(cold.demand.clone()));
            job.watch();
            // A model has no clock.
            if !MODELLED {
                let timer = &self.shared().timer;
                self.with_claim(|claim| claim.relent_in_time(timer, &job.borrowed_waker()));
            }
        }
        claimed.unwrap_or(Poll::Ready(()))
    }

    /// For a task whose parts will all be skipped, and so need no commute lock.
    pub(super) fn poll_cancelled_whole(&mut self, waker: &Waker) -> Poll<()> {
        ready!(self.poll_cancelled(waker));
        // The wait also ends if the timer has no thread.
        if self.check_wanted().is_ok() {
            return Poll::Pending;
        }
        self.cold_mut().claim = None;
        Poll::Ready(())
    }

    /// A host body is about to start. It may await a task that needs its class or its memory.
    #[inline]
    pub(super) fn list_as_holder(&mut self, job: &JobContext<'_>) {
        let holders = &self.shared().holders;
        if let Some(cold) = self.cold_if_any()
            && (!cold.demand.is_light() || !cold.input_memory.is_empty())
        {
            let declared = cold.claim.iter().flat_map(Claim::declared);
            let shares = declared.chain(cold.input_memory.iter().map(|memory| memory.share()));
            cold.holder = Some(holders.add(job.borrowed_waker().data(), shares.collect()));
        }
    }

    /// The body is about to start.
    #[inline]
    pub(super) fn start_using_inputs(&self) {
        for memory in self.cold().iter().flat_map(|cold| &cold.input_memory) {
            memory.start_using();
        }
    }

    /// The body has succeeded.
    #[inline]
    pub(super) fn leave_memory_to_result(&mut self) {
        if let Some(cold) = self.cold_if_any()
            && let (Some(memory), Some(claim)) = (&cold.result_memory, &mut cold.claim)
        {
            memory.take_over(claim);
        }
    }

    /// Runs the task's own code from within its job.
    #[inline]
    pub fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        let membership = self.membership().map(|own| &**own);
        // SAFETY: no parent is given.
        unsafe { enter_task(None, membership, self.trace(), code) }
    }

    /// For running the task's own code elsewhere. It does not allocate.
    pub fn context(&self) -> TaskContext {
        TaskContext::new(self.membership(), self.trace())
    }

    /// Ends the accesses as a success, though the task goes on. A later failure poisons nothing.
    pub fn release(&self, job: &mut JobContext<'_>) {
        clear_poison(job);
        job.release();
    }

    /// Makes an error this task's failure, which is reported unless its handle takes it.
    pub(super) fn blame(
        &self,
        error: Error,
        default_name: impl FnOnce() -> Option<TaskName>,
    ) -> UnobservedError {
        if let Some(trace) = self.trace() {
            trace.emit(|| TaskEvent::Failed(error.kind()));
        }
        let reports = self
            .group()
            .map_or(&self.shared().reports, |group| &group.reports);
        UnobservedError::new(error.of(&self.label_or(default_name)), reports.clone())
    }
}
