//! What every kind of task goes through around its body: checks before it, and marks after it.

use std::borrow::Cow;
use std::panic::Location;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use taskweft_scheduler::{Link, Run, Slot, Stamp};

use crate::base::error::{Error, Label, Result};
use crate::base::log::{Arrival, Awaiting, Stage, TraceContext, TraceOwner};
use crate::base::report::{Outcome, UnobservedError};
use crate::base::throttle::{Demand, ThrottlePermits};
use crate::core::access::{Declare, data_accesses};
use crate::core::data::{Datum, Poison, flag};
use crate::core::device::Errand;
use crate::core::group::{GroupState, Membership, unless_cancelled};
use crate::core::shared::Shared;

/// The state of one task. An ordinary one has no extras, and costs three words.
pub(crate) struct TaskState {
    /// Closing waits for every task while it holds the context, and an internal task holds it itself.
    shared: NonNull<Shared>,
    location: &'static Location<'static>,
    extras: Option<Box<Extras>>,
}

// SAFETY: `Shared` is `Sync`, and the extras are `Send`.
unsafe impl Send for TaskState {}

#[derive(Default)]
pub(crate) struct Extras {
    pub name: Option<Cow<'static, str>>,
    pub priority: i32,
    pub demand: Demand,
    /// The group that the task was submitted through.
    pub group: Option<Arc<GroupState>>,
    /// Found at submission, and given as the outcome once the predecessors have finished.
    pub refusal: Option<Error>,
    /// Data of another context, kept so that its drop runs where a panic is caught.
    pub foreign: Vec<Arc<Slot<Datum>>>,
    /// An internal task may run after the context has closed, when nothing else is sure to hold this.
    pub keep_alive: Option<Arc<Shared>>,
    pub errand: Errand,
    throttled: Throttled,
    trace: Option<Box<TraceOwner>>,
    /// Last, so that a group empties only after everything else is let go.
    pub membership: Option<Arc<Membership>>,
}

#[derive(Default)]
enum Throttled {
    #[default]
    Unasked,
    Waiting(Pin<Box<dyn Future<Output = Result<ThrottlePermits>> + Send>>),
    Admitted {
        _permits: ThrottlePermits,
    },
}

impl TaskState {
    #[inline]
    pub fn new(shared: &Shared, location: &'static Location<'static>) -> Self {
        Self {
            shared: shared.into(),
            location,
            extras: None,
        }
    }

    #[inline]
    pub fn shared<'a>(&self) -> &'a Shared {
        // SAFETY: a builder borrows the context, and it outlives every unfinished task.
        unsafe { self.shared.as_ref() }
    }

    #[inline]
    pub fn extras(&self) -> Option<&Extras> {
        self.extras.as_deref()
    }

    pub fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub fn membership(&self) -> Option<&Arc<Membership>> {
        self.extras()?.membership.as_ref()
    }

    /// The group that cancels the task and takes its failure.
    pub fn group(&self) -> Option<&Arc<GroupState>> {
        self.membership()
            .and_then(|membership| membership.group())
            .or(self.extras()?.group.as_ref())
    }

    pub fn label(&self) -> Label {
        Label {
            name: self.extras().and_then(|extras| extras.name.clone()),
            location: self.location,
        }
    }

    /// Takes the submitter's span, and enters the task in the journal. Returns its number there, or zero.
    ///
    /// # Safety
    /// The links are this task's, with their tickets, and the caller holds a handle to each datum.
    #[cold]
    pub unsafe fn observe(&mut self, links: &[Link], on_device: bool, inline: bool) -> u64 {
        let arrival = || Arrival {
            label: self.label(),
            links,
            on_device,
            internal: inline && !on_device,
        };
        // SAFETY: the caller's promise.
        let Some(trace) = (unsafe { TraceContext::begin(self.shared(), arrival) }) else {
            return 0;
        };
        let number = trace.number();
        self.extras_mut().trace = Some(Box::new(TraceOwner(trace)));
        number
    }

    /// `None` unless the context records or the submitter was in a span.
    #[inline]
    pub fn trace(&self) -> Option<&TraceContext> {
        Some(&self.extras()?.trace.as_ref()?.0)
    }

    fn reach(&self, stage: impl FnOnce() -> Stage) {
        if let Some(trace) = self.trace() {
            trace.reach(stage);
        }
    }

    /// Notes the stream operation that a device task ends with.
    pub fn note_sent(&self, stamp: Stamp) {
        self.reach(|| Stage::Planned(stamp));
    }

    /// While the guard lives, the tasks that this thread polls count as this task's inputs.
    pub fn awaiting(&self) -> Option<Awaiting<'_>> {
        self.trace()?.awaiting()
    }

    /// Whether a host task can go straight to its body (V2).
    ///
    /// # Safety
    /// The links are this task's, and are due.
    #[inline]
    pub unsafe fn is_plain(&self, links: &[Link]) -> bool {
        // SAFETY: T3. A task with a foreign link has a refusal, and so has extras.
        self.extras.is_none()
            && links
                .iter()
                .all(|link| unsafe { link.slot::<Datum>() }.flags() == 0)
    }

    /// Whether the task may still start, as far as its group and its data's marks go.
    pub fn check(&self, run: &Run<'_>) -> Result<()> {
        if let Some(extras) = self.extras() {
            extras.refusal.clone().map_or(Ok(()), Err)?;
            self.group().map_or(Ok(()), |group| group.check())?;
        }
        // SAFETY: the links of a task that is being polled are due.
        unsafe { data_accesses(run.links()) }
            .try_for_each(|access| access.datum.check(access.needs(), access.writes()))
    }

    /// Waits for the input tasks, and makes the checks. Like the other polls, it may be called again.
    pub fn poll_inputs<A: Declare>(&self, kept: &mut A::Kept, run: &Run<'_>) -> Poll<Result<()>> {
        let inputs = if A::ACTIVE {
            let _awaiting = self.awaiting();
            A::poll_inputs(kept, &run.waker())
        } else {
            Poll::Ready(Ok(()))
        };
        if let Some(trace) = self.trace() {
            trace.polled_inputs(inputs.is_ready());
        }
        let inputs = ready!(inputs);
        Poll::Ready(self.check(run).and(inputs))
    }

    /// Waits for the task's class and its declared memory.
    pub fn poll_throttle(&mut self, run: &Run<'_>) -> Poll<Result<()>> {
        let Some(extras) = self.extras().filter(|extras| !extras.demand.is_light()) else {
            return Poll::Ready(Ok(()));
        };
        if let Throttled::Unasked = extras.throttled {
            let acquired = self.shared().throttle.admit(&extras.demand)?;
            let acquired = unless_cancelled(self.group().cloned(), acquired);
            self.extras_mut().throttled = Throttled::Waiting(Box::pin(acquired));
        }
        let Extras {
            throttled,
            demand,
            trace,
            ..
        } = self.extras_mut();
        if let Throttled::Waiting(acquired) = throttled {
            let waker = run.waker();
            let Poll::Ready(permits) = acquired.as_mut().poll(&mut Context::from_waker(&waker))
            else {
                if let Some(TraceOwner(trace)) = trace.as_deref() {
                    let class = || demand.class.as_deref().map(str::to_owned);
                    trace.reach(|| Stage::Throttled(class(), demand.memory));
                }
                return Poll::Pending;
            };
            // A future that has ended is not polled again, even if it failed.
            *throttled = Throttled::Unasked;
            *throttled = Throttled::Admitted { _permits: permits? };
        }
        Poll::Ready(Ok(()))
    }

    /// Makes the host's memory hold what the task needs, with no device still using it (V2).
    pub fn poll_host_valid(&mut self, run: &Run<'_>) -> Poll<Result<()>> {
        // SAFETY: the links of a task that is being polled are due.
        let mut accesses = unsafe { data_accesses(run.links()) };
        if accesses
            .clone()
            .any(|access| access.datum.whole().flags() & flag::ON_DEVICE != 0)
        {
            self.reach(|| Stage::Fetching);
            ready!(self.shared().engine.bring_home(
                accesses.clone(),
                &mut self.extras_mut().errand,
                run
            ))?;
        }
        // Failures on a device come to light only now, also where another reader fetched the data.
        self.check(run)?;
        Poll::Ready(accesses.try_for_each(|access| access.datum.bind()))
    }

    /// Runs the task's own code, so that the tasks that it submits join its groups. The code runs in its
    /// submitter's span, and each call is one slice of the timeline.
    #[inline]
    pub fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        let _visit = self.trace().map(TraceContext::visit);
        Membership::enter(self.membership().map(Arc::as_ref), code)
    }

    /// Makes the overwritten data good.
    pub fn succeed(&self, run: &Run<'_>) {
        // SAFETY: the links of a task that is being polled are due.
        for access in unsafe { data_accesses(run.links()) }.filter(|access| access.clears_poison())
        {
            access.datum.set_poison(None);
        }
    }

    /// Marks the written data as failed, and makes the task's outcome.
    #[cold]
    pub fn fail<R>(&self, error: Error, started: bool, run: &Run<'_>) -> Outcome<R> {
        let failure = self.unobserved(error);
        let cause = failure.error().first_cause();
        // SAFETY: the links of a task that is being polled are due.
        for access in unsafe { data_accesses(run.links()) }.filter(|access| access.poisons(started))
        {
            if access.datum.whole().flags() & (flag::FROZEN | flag::GONE) == 0 {
                // Contents that had failed already keep their first cause.
                let earlier = access
                    .datum
                    .poison()
                    .filter(|poison| access.needs() && matches!(poison, Poison::Failed(_)));
                access
                    .datum
                    .set_poison(earlier.or_else(|| Some(Poison::Failed(cause.clone()))));
            }
        }
        Err(failure)
    }

    pub fn unobserved(&self, error: Error) -> UnobservedError {
        if let Some(trace) = self.trace() {
            trace.fail(error.kind());
        }
        let reports = self
            .group()
            .map_or(&self.shared().reports, |group| &group.reports);
        UnobservedError::new(error.of(&self.label()), reports.clone())
    }
}
