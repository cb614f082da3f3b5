//! The body of a device task. It ends its accesses once it is planned, and itself once it has retired.
//!
//! With reductions it has several steps: it clears an accumulator for each, launches its kernel on those,
//! and combines them. It has started once the kernel is planned, and keeps its accesses until the last step is.

mod mlir;

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use smallvec::SmallVec;
use taskweft_places::{Argument, Dimensions, Event, Kind};
use taskweft_scheduler::device::{
    Access, HostTurn, Intent, Launch, Planned, Point, Reducing, Request, Unplaced,
};
use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::{JobContext, RawAccess, Recycled, contain};

use super::accumulator::{Accumulator, PendingLoad};
use super::choice::Choice;
use super::host_call::HostCall;
use super::load::Loading;
use super::results::{NewResults, Returns};
use super::running::{Follower, MlirCall, RawBody, Running, Work};
use super::stages::{self, Stages};
use super::step::Site;
use crate::base::claim::Claim;
use crate::base::error::{Error, Result};
use crate::base::label::TaskName;
use crate::base::log::Stage;
use crate::base::report::Outcome;
use crate::core::access::{DeviceAccess, Reducers, Scalars, data_accesses};
use crate::core::data::DeviceUse;
use crate::core::engine::{Attempt, operation_id};
use crate::core::kernel::{Code, Kernel, Loaded};
use crate::core::place::OpenPlace;
use crate::core::shared::Shared;
use crate::core::task::{Body, BodyKind, TaskState, clear_poison};

/// What is to become of a datum's replica on a place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Residence {
    Prefetch,
    Pin,
    Unpin,
}

pub(crate) enum Action {
    /// `true` if the caller vouches for implementations whose signature cannot be checked.
    Kernel(Kernel, bool),
    Raw(RawBody),
    Lead(Box<Follower>),
    Keep(Residence),
}

/// A device task, but for its accesses and its action.
#[derive(Clone, Default)]
pub(crate) struct LaunchSpec {
    /// One place, or those to choose from.
    pub places: SmallVec<[Arc<OpenPlace>; 1]>,
    pub cost: Option<f64>,
    pub items: Option<[usize; 3]>,
    pub group: Option<[usize; 3]>,
    pub shared_bytes: usize,
    pub scalars: Scalars,
    pub scratch: SmallVec<[usize; 2]>,
    pub after: Vec<Event>,
    pub reducers: Reducers,
}

pub(crate) struct DeviceBody<A: DeviceAccess, R = ()> {
    kept: A::Kept,
    task: DeviceTask,
    returns: PhantomData<R>,
}

/// The part that does not depend on the types of the accesses.
struct DeviceTask {
    spec: Recycled<LaunchSpec>,
    /// Until it has become `running`.
    action: Option<Action>,
    running: Option<Running>,
    /// Its place in program order.
    submission: u64,
    /// If it has more than one place, or the host too.
    choice: Option<Box<Choosing>>,
    loading: Option<PendingLoad>,
    attempt: Attempt,
    planned: Option<Planned<Error>>,
    /// One for each reducer, all made before any is cleared.
    accumulators: Vec<Accumulator>,
    /// Its turn to have large ones in the host's memory.
    host_turn: Option<Box<Claim>>,
    /// If it makes the buffers of its function's results.
    results: Option<Box<NewResults>>,
}

struct Choosing {
    choice: Choice,
    /// What the task was before it had a place: its kernel, and its numbers of scalars and scratch buffers.
    kernel: Option<(Kernel, bool)>,
    scalars: usize,
    scratch: usize,
}

type Accesses<'a> = SmallVec<[DeviceUse<'a>; 20]>;

#[inline]
fn accesses_of<'a>(job: &JobContext<'a>) -> impl Iterator<Item = DeviceUse<'a>> + use<'a> {
    // SAFETY: the accesses of a task that is being polled are granted.
    unsafe { data_accesses(job.accesses()) }.map(DeviceUse::from)
}

/// Puts each accumulator in its total's place. Both lists are in the order of the task's accesses.
#[inline(never)]
fn lend_accumulators<'a>(accumulators: &'a [Accumulator], accesses: &mut Accesses<'a>) {
    let mut rest = accesses.iter_mut();
    for accumulator in accumulators {
        let total = rest.find(|access| std::ptr::eq(access.datum, accumulator.total()));
        *total.expect("a reducer is among its task's accesses") = accumulator.for_kernel();
    }
    accesses.extend(accumulators.iter().map(Accumulator::for_order));
}

impl LaunchSpec {
    /// The default is one for each element of the first written buffer.
    #[inline]
    fn items(&self, accesses: &[DeviceUse<'_>]) -> [usize; 3] {
        self.items.unwrap_or_else(|| {
            let mut buffers = accesses
                .iter()
                .filter(|access| access.datum.element.size() > 0);
            let sized_by = buffers
                .clone()
                .find(|access| access.writes)
                .or_else(|| buffers.next());
            [sized_by.map_or(1, |access| access.datum.len()), 1, 1]
        })
    }

    #[inline]
    pub(super) fn dimensions(&self, accesses: &[DeviceUse<'_>]) -> Dimensions {
        Dimensions {
            items: self.items(accesses),
            group: self.group,
            shared_bytes: self.shared_bytes,
        }
    }

    #[inline]
    pub(super) fn has_no_items(&self) -> bool {
        self.items.is_some_and(|items| items.contains(&0))
    }

    /// The access, marked if it is to the total of a reduction.
    #[inline]
    fn marked<'a>(&self, access: DeviceUse<'a>) -> DeviceUse<'a> {
        let mut reducers = self.reducers.0.iter();
        let reducer = reducers.find(|own| std::ptr::eq(access.datum, &*own.total));
        DeviceUse {
            reducing: reducer.map(|own| Reducing::Combines(own.key)),
            ..access
        }
    }

    /// Its place has been chosen.
    fn site<'a>(
        &'a self,
        submission: u64,
        attempt: &'a mut Attempt,
        state: &'a TaskState,
        job: &'a JobContext<'a>,
    ) -> Site<'a> {
        Site {
            state,
            job,
            place: &self.places[0],
            after: &self.after,
            submission,
            attempt,
        }
    }
}

impl<A: DeviceAccess, R: Returns> DeviceBody<A, R> {
    /// `submission` is its place in program order.
    #[inline]
    pub fn new(submission: u64, kept: A::Kept, spec: Recycled<LaunchSpec>, action: Action) -> Self {
        Self {
            kept,
            task: DeviceTask {
                spec,
                action: Some(action),
                running: None,
                submission,
                choice: None,
                loading: None,
                attempt: Attempt::default(),
                planned: None,
                accumulators: Vec::new(),
                host_turn: None,
                results: R::NEW_DATA.then(Box::default),
            },
            returns: PhantomData,
        }
    }

    /// Chooses where it runs, or chooses again. False for the host.
    pub(super) fn poll_choice(
        &mut self,
        with_host: bool,
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Poll<bool> {
        self.task.poll_choice(with_host, state, job)
    }

    /// The kernel comes before the throttle, since its compile may need the same memory.
    #[inline]
    pub(super) fn poll_program(
        &mut self,
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Poll<Result<()>> {
        if self.task.running.is_some() {
            return Poll::Ready(Ok(()));
        }
        ready!(self.task.poll_work(state, job))?;
        if A::INPUTS {
            let mut inputs = Scalars::default();
            A::scalars(&self.kept, &mut inputs);
            self.task.spec.scalars.0.insert_from_slice(0, &inputs.0);
        }
        Poll::Ready(match R::NEW_DATA {
            true => Ok(()),
            false => self.task.check_signature(state, job),
        })
    }

    /// What the host needs to do the task, once it is chosen. `None` if the kernel would be skipped.
    pub(super) fn take_host_turn(&mut self) -> Option<(HostTurn, &mut A::Kept)> {
        let turn = self.task.choice.as_mut()?.choice.take_host_turn()?;
        (!self.task.spec.has_no_items()).then_some((turn, &mut self.kept))
    }
}

impl<A: DeviceAccess, R: Returns> Body for DeviceBody<A, R> {
    type Output = R;
    const KIND: BodyKind = BodyKind::Device;
    const HAS_INPUTS: bool = A::INPUTS;

    fn default_name(&self) -> Option<TaskName> {
        self.task.default_name()
    }

    #[inline]
    unsafe fn ticketed(&mut self, state: &TaskState, accesses: &[RawAccess]) {
        let task = &mut self.task;
        if let [place] = &task.spec.places[..] {
            // SAFETY: T3, by the caller's promise.
            let accesses =
                unsafe { data_accesses(accesses) }.map(|access| task.spec.marked(access.into()));
            let rank = (state.priority(), task.submission);
            (state.shared().engine).announce(&place.dispatcher, accesses, rank, &mut task.attempt);
        }
    }

    #[inline]
    fn is_starting(&self) -> bool {
        self.task.planned.is_none() && !self.task.has_begun_stages()
    }

    fn poll_inputs(&mut self, waker: &Waker) -> Poll<()> {
        A::poll_inputs(&mut self.kept, waker)
    }

    fn take_failed_input(&mut self) -> Result<()> {
        A::take_failed_input(&mut self.kept)
    }

    #[inline]
    fn poll_prepare(&mut self, state: &TaskState, job: &JobContext<'_>) -> Poll<Result<()>> {
        if self.task.spec.places.len() > 1 || self.task.choice.is_some() {
            ready!(self.poll_choice(false, state, job));
        }
        self.poll_program(state, job)
    }

    fn skip(&mut self, _: &Error, state: &TaskState) {
        self.stand_back(state);
    }

    fn stand_back(&mut self, state: &TaskState) {
        // The task that has its class or its memory may be waiting for a turn.
        self.task.host_turn = None;
        self.task
            .stages_mut()
            .into_iter()
            .for_each(Stages::stand_back);
        if let Some(place) = self.task.spec.places.first() {
            let engine = &state.shared().engine;
            engine.abandon(&place.dispatcher, &mut self.task.attempt);
            (self.task.accumulators.iter_mut()).for_each(|own| own.stand_back(engine, place));
        }
    }

    fn has_operations(&self, state: &TaskState) -> bool {
        let engine = &state.shared().engine;
        !(self.task.accumulators.iter()).all(|own| own.is_retired(engine))
            || (self.task.results.as_ref()).is_some_and(|own| !own.is_retired(engine))
    }

    #[inline]
    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<R>> {
        if !self.task.accumulators.is_empty() {
            return (self.task.poll_reducing(state, job)).map_ok(|()| R::of(Vec::new()));
        }
        if R::NEW_DATA {
            ready!(self.task.poll_results(state, job))?;
        }
        if self.task.planned.is_none() {
            ready!(self.task.poll_planned(state, job))?;
        }
        ready!(self.task.poll_retired(state.shared()))?;
        let results = (self.task.results.as_mut()).filter(|_| R::NEW_DATA);
        let data = results.and_then(|own| own.data.take());
        Poll::Ready(Ok(R::of(data.unwrap_or_default())))
    }

    /// Once a launch has started, it is the engine that poisons its data. It does not between two stages.
    fn has_started(&self) -> bool {
        self.task.launch_stages().is_some_and(Stages::has_planned)
    }

    #[inline]
    fn finish(&mut self, outcome: Outcome<R>, _: &TaskState) -> Outcome<R> {
        contain(|| self.task.action = None);
        if outcome.is_ok()
            && let Some(stages) = self.task.stages_mut()
        {
            stages.finish();
        }
        contain(|| self.task.running = None);
        if R::NEW_DATA {
            contain(|| self.task.results = None);
        }
        if self.task.choice.is_some() {
            contain(|| self.task.choice = None);
        }
        if !self.task.spec.reducers.0.is_empty() {
            contain(|| self.task.accumulators.clear());
            contain(|| self.task.spec.reducers.0.clear());
        }
        outcome
    }
}

impl DeviceTask {
    fn default_name(&self) -> Option<TaskName> {
        match (&self.action, &self.running) {
            (Some(Action::Kernel(kernel, _)), _) => Some(kernel.label()),
            (_, running) => Some(running.as_ref()?.kernel()?.0.label()),
        }
    }

    #[inline(never)]
    fn poll_choice(
        &mut self,
        with_host: bool,
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Poll<bool> {
        let (shared, spec) = (state.shared(), &mut *self.spec);
        let mut is_new = self.choice.is_none();
        let own = self.choice.get_or_insert_with(|| {
            let kernel = match &self.action {
                Some(Action::Kernel(kernel, unchecked)) => Some((kernel, *unchecked)),
                _ => None,
            };
            // Accumulators and new results belong to their place. And a task that is offered its claim must not
            // go off to wait for something else, such as a compile that needs that very memory.
            let may_change = kernel.is_some()
                && spec.reducers.0.is_empty()
                && self.results.is_none()
                && state.claim().is_none();
            Box::new(Choosing {
                choice: Choice::new(shared, &spec.places, kernel, with_host, may_change),
                kernel: kernel.map(|(kernel, unchecked)| (kernel.clone(), unchecked)),
                scalars: spec.scalars.0.len(),
                scratch: spec.scratch.len(),
            })
        });
        if !own.choice.is_settled() {
            let accesses: Accesses<'_> = accesses_of(job).map(|own| spec.marked(own)).collect();
            let task = Unplaced {
                accesses: &accesses,
                scratch: &spec.scratch[..own.scratch],
                items: spec.items(&accesses),
                hint: spec.cost,
                priority: state.priority(),
            };
            is_new =
                ready!((own.choice).poll(shared, &task, &mut self.attempt, &job.borrowed_waker()));
        }
        if is_new {
            spec.places = own.choice.place().into_iter().cloned().collect();
            self.loading = None;
            if let (Some(_), Some((kernel, unchecked))) = (self.running.take(), &own.kernel) {
                self.action = Some(Action::Kernel(kernel.clone(), *unchecked));
                spec.scalars.0.drain(..spec.scalars.0.len() - own.scalars);
                spec.scratch.truncate(own.scratch);
            }
        }
        Poll::Ready(!spec.places.is_empty())
    }

    /// Loads the kernel on its place.
    fn poll_work(&mut self, state: &TaskState, job: &JobContext<'_>) -> Poll<Result<()>> {
        if self.accumulators.len() < self.spec.reducers.0.len() {
            ready!(self.poll_accumulators(state, job))?;
        }
        let resolved = loop {
            let Some(Action::Kernel(kernel, unchecked)) = &self.action else {
                break None;
            };
            if let Some(loading) = &mut self.loading {
                let loaded = ready!(
                    loading
                        .as_mut()
                        .poll(&mut Context::from_waker(&job.waker()))
                );
                self.loading = None;
                if let Err(error) = loaded {
                    return self.go_elsewhere(error, state, job);
                }
            }
            match kernel.load(state.shared(), &self.spec.places[0], *unchecked) {
                Ok(Loading::Ready(resolved)) => break Some(resolved),
                Ok(pending) => self.loading = Some(Box::pin(pending.loaded())),
                Err(error) => return self.go_elsewhere(error, state, job),
            }
        };
        let loaded = match resolved.as_ref().map(|resolved| &resolved.code) {
            Some(Code::Loaded(loaded)) => Some(loaded.upgrade().ok_or_else(Error::closed)?),
            _ => None,
        };
        let work = match (
            self.action
                .take_if(|action| !matches!(action, Action::Keep(_))),
            resolved,
        ) {
            (Some(Action::Kernel(kernel, _)), Some(resolved)) => match loaded {
                Some(loaded) if matches!(*loaded, Loaded::Mlir(..)) => {
                    let is_on_cpu = self.spec.places[0].info.device.kind == Kind::Cpu;
                    Work::Mlir(Box::new(MlirCall {
                        kernel,
                        resolved,
                        loaded,
                        host_call: is_on_cpu.then(|| HostCall::new(state, job)),
                        stages: None,
                        last_stage: None,
                    }))
                }
                loaded => Work::Kernel {
                    kernel,
                    resolved,
                    loaded,
                    no_items: self.spec.has_no_items(),
                },
            },
            (Some(Action::Raw(body)), _) => Work::Raw(Mutex::new(Some(body))),
            (Some(Action::Lead(follower)), _) => Work::Lead(Mutex::new(Some(follower))),
            _ => return Poll::Ready(Ok(())),
        };
        // SAFETY: the task ends only after its launch has retired.
        let context = unsafe { state.context().for_any_thread(job) };
        self.running = Some(Running::new(work, state.label(), context));
        Poll::Ready(Ok(()))
    }

    /// Its place cannot load the kernel. That fails the task only if it has nowhere else to run.
    #[cold]
    fn go_elsewhere(
        &mut self,
        why: Error,
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Poll<Result<()>> {
        if !(self.choice.as_mut()).is_some_and(|own| own.choice.strike_out()) {
            return Poll::Ready(Err(why));
        }
        let place = &self.spec.places[0];
        if let Some(Action::Kernel(kernel, unchecked)) = &self.action {
            place.warn_left_out(kernel, *unchecked, &why);
        }
        (state.shared().engine).abandon(&place.dispatcher, &mut self.attempt);
        self.attempt = Attempt::default();
        // None is cleared before the kernel is loaded.
        self.accumulators.clear();
        job.borrowed_waker().wake_by_ref();
        Poll::Pending
    }

    #[inline(never)]
    fn poll_accumulators(&mut self, state: &TaskState, job: &JobContext<'_>) -> Poll<Result<()>> {
        let label = state.label_or(|| self.default_name());
        let site = self
            .spec
            .site(self.submission, &mut self.attempt, state, job);
        let missing = &self.spec.reducers.0[self.accumulators.len()..];
        self.accumulators.reserve_exact(missing.len());
        for reducer in missing {
            let made = Accumulator::poll_new(reducer, &label, &mut self.loading, &site);
            self.accumulators.push(ready!(made)?);
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn loaded(&self) -> Option<&Loaded> {
        match &self.running.as_ref()?.work {
            Work::Kernel { loaded, .. } => loaded.as_deref(),
            Work::Mlir(call) => Some(&call.loaded),
            _ => None,
        }
    }

    /// Checks the arguments of a WGSL or MLIR function, and starts its plan if it has one.
    #[inline]
    fn check_signature(&mut self, state: &TaskState, job: &JobContext<'_>) -> Result<()> {
        let arguments = || {
            let results = self.results.iter().flat_map(|own| own.accesses());
            let data = accesses_of(job).filter_map(|access| access.argument());
            let data = data.chain(results.filter_map(|access| access.argument()));
            let scratch = self.spec.scratch.iter().copied().map(Argument::scratch);
            SmallVec::<[Argument; 8]>::from_iter(data.chain(scratch))
        };
        let scalars = &self.spec.scalars.0;
        let checked = match self.loaded() {
            Some(Loaded::Mlir(own, _)) => own.start(&arguments(), scalars),
            Some(Loaded::Wgsl(own)) => own.check(&arguments(), scalars).map(|()| None),
            Some(Loaded::Unchecked(_)) | None => return Ok(()),
        };
        if let Some(run) = checked.map_err(|fault| self.spec.places[0].error(fault, "a launch"))? {
            let label = state.label_or(|| self.default_name());
            let call = self.running.as_mut().and_then(Running::mlir_mut);
            call.expect("only MLIR has plans").stages = Some(Stages::new(run, Some(label)));
        }
        Ok(())
    }

    #[inline]
    fn poll_planned(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        (self.try_to_plan(state, job)).map_err(|why| self.fail_unplanned(why))
    }

    fn try_to_plan(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        let engine = &*state.shared().engine;
        let mut accesses = Accesses::new();
        for access in accesses_of(job) {
            accesses.push(access);
        }
        if let Some(results) = &self.results {
            accesses.extend(results.accesses());
        }
        if !self.accumulators.is_empty() {
            lend_accumulators(&self.accumulators, &mut accesses);
        }
        if let Some(call) = self.running.as_mut().and_then(Running::mlir_mut) {
            let task = (&mut *self.spec, self.submission, &mut self.attempt);
            ready!(Self::poll_stages(call, task, &accesses, state, job))?;
        }
        let spec = &*self.spec;
        let dimensions = spec.dimensions(&accesses);
        // A halo shifts a loop's blocks within their replicas, which MLIR's code cannot take.
        let has_halo = |access: &DeviceUse<'_>| access.datum.room().is_some_and(|own| own.has_halo);
        if let Some(call) = self.running.as_ref().and_then(Running::mlir) {
            if let (Some(stages), Some(last)) = (&call.stages, &call.last_stage) {
                accesses = stages::accesses_of(last, &accesses, !stages.has_planned()).collect();
            }
        } else if accesses.iter().any(has_halo) {
            (accesses.iter_mut()).for_each(|access| access.is_unaligned = has_halo(access));
        }
        let intent = match (&self.running, &self.action) {
            (Some(running), _) => Intent::Launch(Launch {
                task: running,
                scalars: &spec.scalars.0,
                dimensions,
                cost: running.kernel().map(|(_, resolved)| &resolved.cost),
                // Marking a point takes no time, and tells nothing of the caller's closures.
                hint: (matches!(running.work, Work::Lead(_)).then_some(0.0)).or(spec.cost),
                // Other tasks wait for its class, its memory or its turn, and a caller for its stream.
                eager: state.is_throttled()
                    || matches!(running.work, Work::Lead(_))
                    || self.has_begun_stages(),
                is_cancellable: state.group().is_some(),
            }),
            (_, Some(Action::Keep(Residence::Pin))) => Intent::Pin,
            (_, Some(Action::Keep(Residence::Unpin))) => Intent::Unpin,
            _ => Intent::Prefetch,
        };
        let request = Request {
            intent,
            accesses: &accesses,
            scratch: &spec.scratch,
            after: &spec.after,
            priority: state.priority(),
            submission: self.submission,
            attended: job.is_attended(),
        };
        let dispatcher = &*spec.places[0].dispatcher;
        // SAFETY: the accesses are granted. The arguments were checked, or will be as a Rust kernel asks
        // for them, or the caller vouched for them. A job never moves, and this one ends only once
        // `poll_retired` has seen its launch retire.
        let (planned, follow_up) = unsafe {
            engine.plan(
                dispatcher,
                &request,
                &mut self.attempt,
                &job.borrowed_waker(),
            )
        };
        // The data may be gone once the accesses are released.
        accesses.clear();
        let poll = planned.map_ok(|planned| {
            if let Some(point) = planned.last() {
                state.reach(|| Stage::Planned(operation_id(point)));
            }
            self.planned = Some(planned);
            match self.accumulators.is_empty() {
                true => state.release(job),
                // Later this could clear the launch's own failure.
                false => clear_poison(job),
            }
        });
        engine.follow_up(dispatcher, follow_up);
        poll
    }

    /// All the steps of a task that has reductions.
    #[inline(never)]
    fn poll_reducing(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        if self.planned.is_none() {
            if self.accumulators.iter().any(Accumulator::is_large_on_host) {
                let place = &self.spec.places[0];
                let turn = || {
                    // With a turn it must not defer to an earlier task, which may need one.
                    (state.shared().engine).abandon(&place.dispatcher, &mut self.attempt);
                    let turns = [place.host_accumulators.clone()];
                    Box::new(Claim::new(state.priority(), turns))
                };
                ready!(
                    self.host_turn
                        .get_or_insert_with(turn)
                        .poll(&job.borrowed_waker())
                );
            }
            let mut site = self
                .spec
                .site(self.submission, &mut self.attempt, state, job);
            for accumulator in &mut self.accumulators {
                ready!(accumulator.poll_cleared(&mut site))?;
            }
            ready!(self.poll_planned(state, job)).map_err(|why| self.blame_clearing(why))?;
            self.attempt = Attempt::default();
        }
        if !(self.accumulators.last()).is_some_and(Accumulator::is_combined) {
            let mut site = self
                .spec
                .site(self.submission, &mut self.attempt, state, job);
            for accumulator in (self.accumulators.iter_mut()).filter(|own| !own.is_combined()) {
                // SAFETY: A2; the accesses are released only below.
                ready!(unsafe { accumulator.poll_combined(&mut site) });
            }
            self.host_turn = None;
            job.release();
        }
        let shared = state.shared();
        if !(self.accumulators.iter()).all(|own| own.is_retired(&shared.engine)) {
            return Poll::Pending;
        }
        ready!(self.poll_retired(shared)).map_err(|why| self.blame_clearing(why))?;
        Poll::Ready((self.accumulators.iter_mut()).try_for_each(Accumulator::take_combined))
    }

    /// A kernel is skipped if its accumulator was not cleared, but that failure is its task's own.
    fn blame_clearing(&self, why: Error) -> Error {
        let mut accumulators = self.accumulators.iter();
        (accumulators.find_map(Accumulator::failure_to_clear)).unwrap_or(why)
    }

    #[inline]
    fn poll_retired(&mut self, shared: &Shared) -> Poll<Result<()>> {
        let is_retired = |point: &Point| shared.engine.is_retired(*point);
        Poll::Ready(match &self.planned {
            Some(Planned::Launch(point)) if !is_retired(point) => return Poll::Pending,
            Some(Planned::Launch(_)) => self.running.as_mut().map_or(Ok(()), Running::outcome),
            Some(Planned::Fill(fills)) if !fills.iter().all(|(point, _)| is_retired(point)) => {
                return Poll::Pending;
            }
            // A prefetch may wait for another task's launch, whose failure is not its own.
            Some(Planned::Fill(fills)) => match fills.iter().find_map(|(_, failure)| failure.get())
            {
                Some(error) if error.originates_in_task() => Err(Error::skipped(error)),
                failure => failure.cloned().map_or(Ok(()), Err),
            },
            _ => Ok(()),
        })
    }
}
