//! Launches the stages of an MLIR plan on a CUDA or HIP place.
//!
//! A plan's own memory is data that no task can name: its weights, its globals, and the temporaries that
//! outlast a stage. So the engine uploads, counts and evicts it like any other. It needs no tickets, since
//! either nothing writes it any more, or only one run at a time knows it.

use std::future::poll_fn;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker, ready};

use smallvec::SmallVec;
use taskweft_compilers::plan::{Memory, MemoryUse, Plan, Run, Stage};
use taskweft_places::{Dimensions, Event, Program, Stream};
use taskweft_scheduler::device::{Intent, Launch, Point, Request, Task};

use super::step::poll_step;
use crate::base::claim::Claim;
use crate::base::element::ElementType;
use crate::base::error::{Error, Result};
use crate::base::label::Label;
use crate::base::memory::HostMemory;
use crate::base::semaphore::Semaphore;
use crate::core::data::{Datum, DeviceUse};
use crate::core::engine::{Attempt, Engine};
use crate::core::place::OpenPlace;
use crate::core::shared::Shared;

/// For a program that decides its own dimensions.
pub(super) const ONE_ITEM: Dimensions = Dimensions {
    items: [1; 3],
    group: None,
    shared_bytes: 0,
};

fn datum(memory: &Memory) -> Option<&Datum> {
    memory.record.get()?.downcast_ref()
}

fn make_datum(shared: &Shared, memory: &Memory) -> Result<()> {
    if memory.record.get().is_some() {
        return Ok(());
    }
    let (element, shape) = (ElementType::of::<u8>(), [memory.bytes()]);
    let datum = Datum::lazy(&shared.share(), element, &shape)?;
    if let Some(contents) = memory.contents() {
        // No stage writes it, so neither does the engine. A stage holds it until its launch has retired,
        // and with that the upload (E6).
        datum.cold.lock().memory = Some(HostMemory::Borrowed(NonNull::from(contents).cast()));
    }
    // Of two calls that both made one, the later drops its own.
    _ = memory.record.set(Box::new(datum));
    Ok(())
}

/// Puts a stage's memories ahead of its call's accesses, which hold what any earlier stage has written.
pub(super) fn accesses_of<'a>(
    stage: &'a Stage,
    call: &[DeviceUse<'a>],
    is_first: bool,
) -> impl Iterator<Item = DeviceUse<'a>> {
    let own = stage.memories().iter().map(|own: &MemoryUse| DeviceUse {
        needs: own.needs,
        fetches: own.needs,
        writes: own.writes,
        is_hidden: true,
        ..DeviceUse::idle(datum(&own.memory).expect("it was made with its stage"))
    });
    own.chain(call.iter().map(move |access| {
        let is_begun = access.writes && !is_first;
        DeviceUse {
            needs: access.needs || is_begun,
            // If a later stage fails, what is not yet overwritten must be as it was.
            fetches: access.fetches || is_begun || (access.writes && !stage.is_last()),
            ..*access
        }
    }))
}

/// Where stages are launched, and for whom. It names no task, since an initialiser has none.
pub(super) struct StageSite<'a> {
    pub shared: &'a Shared,
    pub place: &'a OpenPlace,
    /// The call's own.
    pub accesses: &'a [DeviceUse<'a>],
    pub scratch: &'a [usize],
    pub after: &'a [Event],
    pub priority: i32,
    pub submission: u64,
    pub attempt: &'a mut Attempt,
    pub waker: &'a Waker,
    /// Fails if the run is to stop between two stages.
    pub check: &'a dyn Fn() -> Result<()>,
    /// Told when a stage is planned, before it is sent.
    pub planned: &'a dyn Fn(),
}

/// A stage whose end somebody waits for on the host.
struct Awaited {
    stage: Stage,
    label: Option<Label>,
    failure: OnceLock<Error>,
}

impl Task<Error> for Awaited {
    fn program(&self) -> Option<&dyn Program> {
        Some(&self.stage)
    }

    fn name(&self) -> Option<&str> {
        (self.label.as_ref()).map_or(Some("initialise globals"), |label| label.name.as_deref())
    }

    fn sent(&self, _: &Stream, _: u64) {}

    fn fail(&self, error: Error, _: bool) -> Error {
        let error = self.label.iter().fold(error, Error::of);
        self.failure.get_or_init(|| error).clone()
    }
}

/// A run, and how far its launches have got. It must not drop while one is in flight.
pub(super) struct Stages {
    pub run: Run,
    /// That of its task. An initialiser has none.
    label: Option<Label>,
    /// The engine refers to it until it has retired (E7).
    awaited: Option<Arc<Awaited>>,
    point: Option<Point>,
    has_planned: bool,
    /// If it uses mutable globals, and whether it has got that.
    turn: Option<(Claim, bool)>,
}

impl Stages {
    pub fn new(run: Run, label: Option<Label>) -> Self {
        Self {
            run,
            label,
            awaited: None,
            point: None,
            has_planned: false,
            turn: None,
        }
    }

    /// Whether it has planned a stage.
    pub fn has_planned(&self) -> bool {
        self.has_planned
    }

    /// From then on its task must keep its class and its memory, which one that waits for the turn may want.
    pub fn has_begun(&self) -> bool {
        self.has_planned || matches!(self.turn, Some((_, true)))
    }

    /// Leaves the queue for the turn, while its task waits for something else.
    pub fn stand_back(&mut self) {
        self.turn.take_if(|(_, is_held)| !*is_held);
    }

    /// After a failure. If it has planned nothing, its task has not begun after all, and is skipped.
    pub fn give_up(&mut self) {
        self.turn = None;
    }

    fn poll_turn(&mut self, site: &mut StageSite<'_>) -> Poll<()> {
        let new = || Box::new(Semaphore::new(1)) as _;
        let turns = (self.run.turns()).and_then(|own| own.get_or_init(new).downcast_ref());
        let Some(turns) = turns.map(Arc::<Semaphore>::clone) else {
            return Poll::Ready(());
        };
        let (claim, is_held) = self.turn.get_or_insert_with(|| {
            // With the turn it must not defer to an earlier task, which may need that.
            (site.shared.engine).abandon(&site.place.dispatcher, site.attempt);
            (Claim::new(site.priority, [turns]), false)
        });
        claim.poll(site.waker).map(|()| *is_held = true)
    }

    /// The last stage has succeeded.
    pub fn finish(&mut self) {
        self.run.finish();
        self.turn = None;
    }

    /// The same, but it gives its turn for [another run](Self::take_turn) of its task.
    pub fn pass_turn(mut self) -> Option<Claim> {
        self.run.finish();
        self.turn.map(|(claim, _)| claim)
    }

    /// Goes on with a turn that is held, so that it finds the globals as the run before it did.
    pub fn take_turn(&mut self, turn: Claim) {
        self.turn = Some((turn, true));
    }

    /// Launches each stage but the last, once the one before has retired. Gives the last.
    ///
    /// # Safety
    /// The run was started with the site's accesses and scratch memory, and its task has those.
    pub unsafe fn poll_last(&mut self, site: &mut StageSite<'_>) -> Poll<Result<Stage>> {
        ready!(self.poll_turn(site));
        loop {
            // SAFETY: the caller's promise.
            ready!(unsafe { self.poll_awaited(site) })?;
            if self.has_planned {
                (site.check)()?;
            }
            let stage = self.run.next_stage();
            let stage = stage.map_err(|fault| site.place.error(fault, "a launch"))?;
            for own in stage.memories() {
                make_datum(site.shared, &own.memory)?;
            }
            if stage.is_last() {
                return Poll::Ready(Ok(stage));
            } else if !site.scratch.is_empty() {
                return Poll::Ready(Err(Error::invalid(
                    "scratch memory cannot be a buffer of a function that the host must step through",
                )));
            }
            self.set_awaited(stage);
        }
    }

    /// Launches all stages, and ends when the last has retired.
    ///
    /// # Safety
    /// As for `poll_last`.
    pub unsafe fn poll_all(&mut self, site: &mut StageSite<'_>) -> Poll<Result<()>> {
        if !(self.awaited.as_ref()).is_some_and(|own| own.stage.is_last()) {
            // SAFETY: the caller's promise.
            let last = ready!(unsafe { self.poll_last(site) })?;
            if last.is_empty() {
                return Poll::Ready(Ok(()));
            }
            self.set_awaited(last);
        }
        // SAFETY: the caller's promise.
        unsafe { self.poll_awaited(site) }
    }

    fn set_awaited(&mut self, stage: Stage) {
        self.awaited = Some(Arc::new(Awaited {
            stage,
            label: self.label.clone(),
            failure: OnceLock::new(),
        }));
    }

    /// Plans the stage that is due, if there is one, and waits for it to retire.
    ///
    /// # Safety
    /// As for `poll_last`.
    unsafe fn poll_awaited(&mut self, site: &mut StageSite<'_>) -> Poll<Result<()>> {
        let (engine, dispatcher) = (&*site.shared.engine, &*site.place.dispatcher);
        let Some(awaited) = &self.awaited else {
            return Poll::Ready(Ok(()));
        };
        if self.point.is_none() {
            let stage = &awaited.stage;
            let own = Some(stage.scratch_bytes()).filter(|&bytes| bytes > 0);
            let request = Request {
                intent: Intent::Launch(Launch {
                    task: &**awaited,
                    scalars: &[],
                    dimensions: ONE_ITEM,
                    cost: None,
                    hint: None,
                    eager: true,
                    is_cancellable: false,
                }),
                accesses: &Vec::from_iter(accesses_of(stage, site.accesses, !self.has_planned)),
                scratch: &SmallVec::<[_; 2]>::from_iter(site.scratch.iter().copied().chain(own)),
                after: site.after,
                priority: site.priority,
                submission: site.submission,
                attended: false,
            };
            let (attempt, waker) = (&mut *site.attempt, site.waker);
            let planned = |point| {
                (self.point, self.has_planned) = (point, true);
                (site.planned)();
            };
            // SAFETY: the caller's promise, and these are the buffers that a stage takes. It is kept
            // until it has retired (E7).
            ready!(unsafe { poll_step(engine, dispatcher, &request, attempt, waker, planned) })?;
            *attempt = Attempt::default();
        }
        if self.is_in_flight(engine) {
            return Poll::Pending;
        }
        let failure = awaited.failure.get().cloned();
        (self.awaited, self.point) = (None, None);
        Poll::Ready(failure.map_or(Ok(()), Err))
    }

    /// Whether a stage has yet to retire, which will wake its task.
    fn is_in_flight(&self, engine: &Engine) -> bool {
        (self.point).is_some_and(|point| !engine.is_retired(point))
    }
}

/// Gives a new plan its module's globals, and runs the initialisers unless the place has those already. They
/// go ahead of all launches, of which some are waiting for them. The future must not be dropped midway.
pub(super) async fn initialise(shared: &Shared, place: &OpenPlace, plan: &Arc<Plan>) -> Result<()> {
    let _turn = Claim::acquire(place.reserving.clone(), 1).await;
    let Some(run) = place.residents.lock().initialise(plan) else {
        return Ok(());
    };
    // Or their globals would be written back to make room.
    place.unload_dropped();
    let (submission, mut attempt) = (shared.engine.next_submission(), Attempt::default());
    let mut stages = Stages::new(run, None);
    poll_fn(|context| {
        let mut site = StageSite {
            shared,
            place,
            accesses: &[],
            scratch: &[],
            after: &[],
            priority: i32::MAX,
            submission,
            attempt: &mut attempt,
            waker: context.waker(),
            check: &|| Ok(()),
            planned: &|| {},
        };
        // SAFETY: an initialiser has no arguments.
        unsafe { stages.poll_all(&mut site) }
    })
    .await?;
    place.residents.lock().initialised(plan, &stages.run);
    Ok(())
}
