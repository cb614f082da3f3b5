//! The private accumulator that a kernel gets for one reduction, and its way into the total.
//!
//! The place clears and combines it if it can, in launches of the same task. Otherwise the host fills it,
//! and a worker folds it in.
//!
//! - **A2.** A launch's reducers share their access to the total, and each combines into it only while it
//!   holds the total's commute lock. Reducers on the host have another key, and so are not among them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use taskweft_places::{Kind, SMALL_COPY};
use taskweft_scheduler::device::{Access, Intent, KernelCost, Launch, Point, Reducing, Request};
use taskweft_scheduler::sync::Mutex;

use super::load::Loading;
use super::reduction_kernel::{dimensions, kernel_of, scalars};
use super::running::{Running, Step, StepCode, Work};
use super::step::Site;
use crate::base::claim::Claim;
use crate::base::error::{Error, ErrorKind, Result, catch};
use crate::base::label::Label;
use crate::core::access::Reducer;
use crate::core::data::{Datum, DeviceUse, Poison};
use crate::core::engine::{Attempt, Engine};
use crate::core::kernel::Code;
use crate::core::place::OpenPlace;
use crate::core::task::spawn_helper;

/// An accumulator below this share of its place's budget may be cleared ahead of its kernel's turn. Those
/// of all pending tasks then still fit.
const SMALL_SHARE: usize = 1 << 13;

pub(super) type PendingLoad = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// It must not move once it has been polled, since the engine refers to its launches (E7).
pub(super) struct Accumulator {
    reducer: Reducer,
    label: Label,
    /// Gone once it is combined, so that its memory is reused in stream order and never written back.
    datum: Option<Datum>,
    /// `None` if the place has no code for them.
    launches: Option<[StepLaunch; 2]>,
    stage: Stage,
    /// That of a small one's clearing.
    early: Attempt,
    lock: Option<Claim>,
    /// One that belongs to no launch.
    failure: Option<Error>,
}

struct StepLaunch {
    running: Running,
    cost: Arc<KernelCost>,
    point: Option<Point>,
}

enum Stage {
    Clear,
    Combine,
    /// From here on the host combines it.
    FetchOwn,
    FetchTotal,
    /// With where the worker leaves its outcome.
    Fold(Arc<Mutex<Option<Result<()>>>>),
    Done,
}

fn reading(datum: &Datum) -> DeviceUse<'_> {
    DeviceUse {
        needs: true,
        fetches: true,
        ..DeviceUse::idle(datum)
    }
}

fn writing(datum: &Datum) -> DeviceUse<'_> {
    DeviceUse {
        writes: true,
        ..reading(datum)
    }
}

/// The code that the place has for a reducer's steps, with where it keeps their times.
fn poll_code(
    reducer: &Reducer,
    loading: &mut Option<PendingLoad>,
    site: &Site<'_>,
) -> Poll<Option<(StepCode, Arc<KernelCost>)>> {
    let place = site.place;
    if reducer.total.bytes() == 0 {
        return Poll::Ready(None);
    }
    if place.info.device.kind == Kind::Cpu {
        let code = StepCode::Rust(reducer.operation.clone(), reducer.total.len());
        return Poll::Ready(Some((code, place.reduction_cost.clone())));
    }
    let Some((kernel, bit)) = kernel_of(reducer) else {
        return Poll::Ready(None);
    };
    loop {
        let mut waited = Ok(());
        if let Some(load) = loading {
            let waker = site.job.borrowed_waker();
            waited = ready!(load.as_mut().poll(&mut Context::from_waker(&waker)));
            *loading = None;
        }
        if place.missing_reductions.load(Ordering::Relaxed) & bit != 0 {
            return Poll::Ready(None);
        }
        match waited.and_then(|()| kernel.load(site.state.shared(), place, true)) {
            Ok(Loading::Ready(resolved)) => {
                let loaded = match &resolved.code {
                    Code::Loaded(loaded) => loaded.upgrade(),
                    Code::Rust(_) => None,
                };
                return Poll::Ready(
                    loaded.map(|own| (StepCode::Loaded(own), resolved.cost.clone())),
                );
            }
            Ok(pending) => *loading = Some(Box::pin(pending.loaded())),
            Err(error) => {
                if place.missing_reductions.fetch_or(bit, Ordering::Relaxed) & bit == 0 {
                    let (place, element) = (place.info.name(), reducer.total.element.name());
                    tracing::warn!(place, element, "the host combines reductions: {error}");
                }
            }
        }
    }
}

impl StepLaunch {
    /// # Safety
    /// The accesses are the step's buffers, and the task has them.
    unsafe fn poll_planned(
        &mut self,
        step: Step,
        reducer: &Reducer,
        accesses: &[DeviceUse<'_>],
        site: &mut Site<'_>,
    ) -> Poll<Result<()>> {
        let combines = step == Step::Combine;
        let scalars = scalars(reducer, combines);
        let request = Request {
            intent: Intent::Launch(Launch {
                task: &self.running,
                scalars: scalars.as_ref().map_or(&[], |scalars| &scalars[..]),
                dimensions: dimensions(reducer.total.len()),
                cost: Some(&self.cost),
                hint: None,
                eager: combines && site.state.is_throttled(),
                is_cancellable: !combines && site.state.group().is_some(),
            }),
            accesses,
            // One kernel does both steps, so clearing passes it a null second buffer.
            scratch: if combines { &[] } else { &[0] },
            // The total may be a buffer of the caller's.
            after: if combines { site.after } else { &[] },
            priority: site.state.priority(),
            submission: site.submission,
            // Only the kernel waits for the clearing.
            attended: !combines || site.job.is_attended(),
        };
        // SAFETY: the caller's promise, with A2, and these are the step's arguments. The accumulator stays
        // in place, and its task ends only once `is_retired` (E7).
        unsafe { site.poll_planned(&request, &mut self.point) }
    }
}

impl Accumulator {
    /// Waits for the place to load what it needs. `label` is that of its task.
    pub fn poll_new(
        reducer: &Reducer,
        label: &Label,
        loading: &mut Option<PendingLoad>,
        site: &Site<'_>,
    ) -> Poll<Result<Self>> {
        let code = ready!(poll_code(reducer, loading, site));
        let total = &reducer.total;
        let datum = Datum::lazy(&total.shared, total.element, &total.shape)?;
        let launches = code.map(|(code, cost)| {
            [Step::Clear, Step::Combine].map(|step| {
                // SAFETY: the task ends only after these launches have retired (E7).
                let context = unsafe { site.state.context().for_any_thread(site.job) };
                StepLaunch {
                    running: Running::new(Work::Step(step, code.clone()), label.clone(), context),
                    cost: cost.clone(),
                    point: None,
                }
            })
        });
        Poll::Ready(Ok(Self {
            reducer: reducer.clone(),
            label: label.clone(),
            datum: Some(datum),
            launches,
            stage: Stage::Clear,
            early: Attempt::default(),
            lock: None,
            failure: None,
        }))
    }

    pub fn total(&self) -> &Datum {
        &self.reducer.total
    }

    /// Whether the host has to fill it, and it is too large to do that for every pending task.
    pub fn is_large_on_host(&self) -> bool {
        self.launches.is_none() && self.total().bytes() > SMALL_COPY
    }

    /// What the kernel has in the total's place.
    pub fn for_kernel(&self) -> DeviceUse<'_> {
        writing(own(&self.datum))
    }

    /// The kernel's access to the total, which gives it no buffer.
    pub fn for_order(&self) -> DeviceUse<'_> {
        DeviceUse {
            needs: true,
            reducing: Some(Reducing::Follows(self.reducer.key)),
            ..DeviceUse::idle(&self.reducer.total)
        }
    }

    /// Makes it the identity, or plans that.
    pub fn poll_cleared(&mut self, site: &mut Site<'_>) -> Poll<Result<()>> {
        if !matches!(self.stage, Stage::Clear) {
            return Poll::Ready(Ok(()));
        }
        let (datum, reducer) = (own(&self.datum), &self.reducer);
        self.stage = if let Some([clear, _]) = &mut self.launches {
            let access = DeviceUse {
                writes: true,
                ..DeviceUse::idle(datum)
            };
            // The first step that plans with the task's attempt is the one that waits for its turn.
            let attempt = match datum.bytes() < site.place.settings.budget / SMALL_SHARE {
                true => &mut self.early,
                false => &mut *site.attempt,
            };
            let site = &mut Site { attempt, ..*site };
            // SAFETY: A1, since no other task can name the accumulator.
            ready!(unsafe { clear.poll_planned(Step::Clear, reducer, &[access], site) })?;
            Stage::Combine
        } else {
            let first = datum.memory()?.address()?;
            site.state.enter(|| {
                catch(|| {
                    // SAFETY: A1, since the memory is new and was made for the total's elements.
                    unsafe { reducer.operation.clear(first, datum.len()) };
                    Ok(())
                })
            })?;
            Stage::FetchOwn
        };
        Poll::Ready(Ok(()))
    }

    /// Once the kernel is planned: combines it into the total, or plans that, or else poisons the total.
    ///
    /// # Safety
    /// The task has its access to the total until this is ready.
    pub unsafe fn poll_combined(&mut self, site: &mut Site<'_>) -> Poll<()> {
        // SAFETY: the caller's promise.
        if let Err(error) = ready!(unsafe { self.poll_stages(site) }) {
            let total = &self.reducer.total;
            let is_own = own(&self.datum).poison().is_some() || !is_anothers(&error);
            let error = error.of(&self.label);
            let cause = || Poison::Failed(error.first_cause().clone());
            total.set_poison(Some(total.poison().unwrap_or_else(cause)));
            self.failure = is_own.then_some(error);
        }
        (self.stage, self.lock, self.datum) = (Stage::Done, None, None);
        *site.attempt = Attempt::default();
        Poll::Ready(())
    }

    /// # Safety
    /// As for [`poll_combined`](Self::poll_combined).
    unsafe fn poll_stages(&mut self, site: &mut Site<'_>) -> Poll<Result<()>> {
        let (datum, reducer) = (own(&self.datum), &self.reducer);
        let (total, state, job) = (&*reducer.total, site.state, site.job);
        let combining = DeviceUse {
            reducing: Some(Reducing::Combines(reducer.key)),
            ..writing(total)
        };
        let poll_lock = |lock: &mut Option<Claim>| {
            lock.get_or_insert_with(|| Claim::new(state.priority(), [total.commute_lock()]))
                .poll(&job.borrowed_waker())
        };
        loop {
            self.stage = match (&self.stage, &mut self.launches) {
                (Stage::Combine, Some([_, combine])) => {
                    if poll_lock(&mut self.lock).is_pending() {
                        // The lock's holder may be behind it in the place's queue.
                        (state.shared().engine).abandon(&site.place.dispatcher, site.attempt);
                        return Poll::Pending;
                    }
                    let accesses = [combining, reading(datum)];
                    // SAFETY: the caller's promise, and A2.
                    let planned =
                        unsafe { combine.poll_planned(Step::Combine, reducer, &accesses, site) };
                    // Reducers whose kernels end sooner go first.
                    if site.attempt.is_parked() {
                        self.lock = None;
                    }
                    match ready!(planned) {
                        // The kernel needed room for only one of the two.
                        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                            (self.lock, *site.attempt) = (None, Attempt::default());
                            Stage::FetchOwn
                        }
                        planned => return Poll::Ready(planned),
                    }
                }
                (Stage::FetchOwn, _) => {
                    ready!(poll_fetched(reading(datum), site))?;
                    Stage::FetchTotal
                }
                (Stage::FetchTotal, _) => {
                    ready!(poll_lock(&mut self.lock));
                    ready!(poll_fetched(combining, site))?;
                    // SAFETY: the caller's promise, and the lock is kept until the outcome is there.
                    Stage::Fold(unsafe { start_fold(reducer, datum, site) }?)
                }
                (Stage::Fold(outcome), _) => {
                    return outcome.lock().take().map_or(Poll::Pending, Poll::Ready);
                }
                _ => return Poll::Ready(Ok(())),
            };
        }
    }

    pub fn is_combined(&self) -> bool {
        self.datum.is_none()
    }

    /// Leaves any queue that its clearing waits in.
    pub fn stand_back(&mut self, engine: &Engine, place: &OpenPlace) {
        engine.abandon(&place.dispatcher, &mut self.early);
    }

    pub fn is_retired(&self, engine: &Engine) -> bool {
        let mut points = self.launches.iter().flatten().filter_map(|step| step.point);
        points.all(|point| engine.is_retired(point))
    }

    /// Why it was not cleared, which skips the kernel.
    pub fn failure_to_clear(&self) -> Option<Error> {
        self.launches.as_ref()?[0].running.failure().cloned()
    }

    /// The outcome of the combining, once it has retired, for a task whose kernel succeeded.
    pub fn take_combined(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        match self
            .launches
            .as_mut()
            .map(|[_, combine]| combine.running.outcome())
        {
            Some(Err(error)) if !is_anothers(&error) => Err(error),
            _ => Ok(()),
        }
    }
}

fn own(datum: &Option<Datum>) -> &Datum {
    datum.as_ref().expect("it is kept until it is combined")
}

/// Whether a step only met the failure of a task beside its own, which that task reports.
fn is_anothers(error: &Error) -> bool {
    error.kind() == ErrorKind::Skipped && error.originates_in_task()
}

fn poll_fetched(access: DeviceUse<'_>, site: &mut Site<'_>) -> Poll<Result<()>> {
    let (engine, waker) = (&site.state.shared().engine, site.job.borrowed_waker());
    ready!(engine.poll_host([access].into_iter(), site.attempt, &waker, true))?;
    Poll::Ready(access.check())
}

/// Has a worker fold the accumulator into the total, and wake the job. The thread that polls a launch may
/// be a place's own, which must not run long or unknown code.
///
/// # Safety
/// Both are on the host, and the task keeps its access and the commute lock until the outcome is there.
unsafe fn start_fold(
    reducer: &Reducer,
    datum: &Datum,
    site: &Site<'_>,
) -> Result<Arc<Mutex<Option<Result<()>>>>> {
    let outcome = Arc::<Mutex<_>>::default();
    let (told, waker, context) = (outcome.clone(), site.job.waker(), site.state.context());
    let (total, operation) = (&reducer.total, reducer.operation.clone());
    let (memories, offset, len) = (
        [total.memory()?, datum.memory()?],
        total.offset(),
        total.len(),
    );
    let fold = move || {
        let [total, part] = &memories;
        // SAFETY: A1, by A2 and the caller's promise. What can be reduced has no gaps.
        unsafe { operation.fold(total.address()?.wrapping_add(offset), part.address()?, len) };
        Ok(())
    };
    let work = move || {
        let folded = context.enter(|| catch(fold));
        drop(context);
        *told.lock() = Some(folded);
        waker.wake();
    };
    // SAFETY: the work borrows nothing but the total's memory, which the task's access keeps (V2).
    unsafe { spawn_helper(site.state.shared(), site.state.priority(), work) };
    Ok(outcome)
}
