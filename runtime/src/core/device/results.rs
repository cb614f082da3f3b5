//! The new data that a call of an MLIR function gives its results in.
//!
//! If only the function knows their extents, a step of the same task asks it first. No other task can name
//! the data before this one has ended, so it needs no tickets.

use std::sync::{Arc, OnceLock};
use std::task::{Poll, ready};

use smallvec::SmallVec;
use taskweft_places::{Argument, Kind, Scalar};
use taskweft_scheduler::device::{Access, Intent, Launch, Point, Request};

use super::host_call::HostCall;
use super::running::{Running, SizesCall, Work};
use super::stages::{ONE_ITEM, StageSite, Stages};
use super::step::Site;
use crate::base::claim::Claim;
use crate::base::element::ElementType;
use crate::base::error::{Error, Result};
use crate::base::label::Label;
use crate::core::data::{Datum, DatumRef, DeviceUse};
use crate::core::engine::Engine;
use crate::core::kernel::Loaded;

/// What a device task ends with.
pub(crate) trait Returns: Send + 'static {
    /// Whether the task makes the buffers of its function's results.
    const NEW_DATA: bool;

    fn of(results: Vec<DatumRef>) -> Self;
}

impl Returns for () {
    const NEW_DATA: bool = false;

    #[inline]
    fn of(_: Vec<DatumRef>) {}
}

/// It must not move once it has been polled, since the engine refers to its step (E7).
#[derive(Default)]
pub(super) struct NewResults {
    /// On a `cpu` place, if the arguments' shapes do not tell the extents.
    sizing: Option<Sizing>,
    /// The same on any other. Mostly that is arithmetic, which launches nothing.
    pub stages: Option<Stages>,
    /// `None` until the extents are known.
    pub data: Option<Vec<DatumRef>>,
}

/// The step that asks for the extents.
struct Sizing {
    running: Running,
    point: Option<Point>,
}

fn reading<'a>(accesses: &[DeviceUse<'a>]) -> SmallVec<[DeviceUse<'a>; 8]> {
    let reading = |&access| DeviceUse {
        writes: false,
        ..access
    };
    accesses.iter().map(reading).collect()
}

impl NewResults {
    /// What the launch has behind the task's own accesses.
    pub fn accesses(&self) -> impl Iterator<Item = DeviceUse<'_>> {
        self.data.iter().flatten().map(|datum| DeviceUse {
            writes: true,
            ..DeviceUse::idle(datum)
        })
    }

    pub fn is_retired(&self, engine: &Engine) -> bool {
        let point = self.sizing.as_ref().and_then(|sizing| sizing.point);
        point.is_none_or(|point| engine.is_retired(point))
    }

    /// Checks the arguments, and makes the data. If the extents came from mutable globals, this gives the
    /// turn with those, which the launch must keep.
    ///
    /// # Safety
    /// The accesses are the task's own, and are granted.
    pub unsafe fn poll_made(
        &mut self,
        loaded: &Arc<Loaded>,
        (accesses, scalars): (&[DeviceUse<'_>], &[Scalar]),
        label: &Label,
        site: &mut Site<'_>,
    ) -> Poll<Result<Option<Claim>>> {
        let (function, place, shared) = (loaded.mlir(), site.place, site.state.shared());
        let blame = |fault| place.error(fault, "a call");
        let buffers: SmallVec<[Argument; 8]> =
            (accesses.iter().filter_map(Access::argument)).collect();
        if self.sizing.is_none() && self.stages.is_none() {
            function.check_arguments(&buffers, scalars).map_err(blame)?;
        }
        let mut turn = None;
        let extents = if !function.has_dynamic_results() {
            Vec::new()
        } else if self.sizing.is_none()
            && let Some(extents) = function.extents_from_shapes(&buffers, scalars)
        {
            extents
        } else if place.info.device.kind == Kind::Cpu {
            let new = || Sizing::new(loaded, label, site);
            let sizing = self.sizing.get_or_insert_with(new);
            // SAFETY: the caller's promise, and the check above.
            ready!(unsafe { sizing.poll(accesses, scalars, site) })?
        } else {
            let stages = self.stages.get_or_insert_with(|| {
                let run = function.start_sizing(&buffers, scalars);
                Stages::new(run.expect("its place is a GPU"), Some(label.clone()))
            });
            let mut site = StageSite {
                shared,
                place,
                accesses: &reading(accesses),
                scratch: &[],
                after: site.after,
                priority: site.state.priority(),
                submission: site.submission,
                attempt: site.attempt,
                waker: &site.job.borrowed_waker(),
                check: &|| site.state.check_wanted(),
                planned: &|| {},
            };
            // SAFETY: the caller's promise, and the check above.
            let outcome = ready!(unsafe { stages.poll_all(&mut site) });
            // It has written none of the task's data, so even after a failure that task has yet to start.
            let stages = self.stages.take().expect("it was made above");
            outcome?;
            let extents = Vec::from_iter(stages.run.results().iter().map(|&bits| bits as i64));
            turn = stages.pass_turn();
            extents
        };
        let results = function.new_results(&extents).map_err(blame)?;
        let data = results.iter().map(|result| {
            let element = ElementType::from(result.element);
            let datum = Datum::lazy(&shared.share(), element, &result.shape)?;
            Ok(DatumRef::new(&shared.scheduler, datum))
        });
        self.data = Some(data.collect::<Result<_, Error>>()?);
        Poll::Ready(Ok(turn))
    }
}

impl Sizing {
    fn new(loaded: &Arc<Loaded>, label: &Label, site: &Site<'_>) -> Self {
        // SAFETY: the task ends only after this step has retired (E7).
        let context = unsafe { site.state.context().for_any_thread(site.job) };
        let work = Work::Sizes(Box::new(SizesCall {
            loaded: loaded.clone(),
            host_call: HostCall::new(site.state, site.job),
            extents: OnceLock::new(),
        }));
        Self {
            running: Running::new(work, label.clone(), context),
            point: None,
        }
    }

    /// # Safety
    /// As for [`NewResults::poll_made`], and the accesses and scalars suit the function.
    unsafe fn poll(
        &mut self,
        accesses: &[DeviceUse<'_>],
        scalars: &[Scalar],
        site: &mut Site<'_>,
    ) -> Poll<Result<Vec<i64>>> {
        let engine = &*site.state.shared().engine;
        if self.point.is_none() {
            let request = Request {
                intent: Intent::Launch(Launch {
                    task: &self.running,
                    scalars,
                    dimensions: ONE_ITEM,
                    cost: None,
                    // Mostly it reads a few numbers.
                    hint: Some(0.0),
                    eager: true,
                    is_cancellable: site.state.group().is_some(),
                }),
                accesses: &reading(accesses),
                scratch: &[],
                after: site.after,
                priority: site.state.priority(),
                submission: site.submission,
                attended: false,
            };
            // SAFETY: the caller's promise. This stays in place, and its task ends only once `is_retired` (E7).
            ready!(unsafe { site.poll_planned(&request, &mut self.point) })?;
        }
        if self.point.is_some_and(|point| !engine.is_retired(point)) {
            return Poll::Pending;
        }
        self.running.outcome()?;
        Poll::Ready(Ok(self.running.take_extents()))
    }
}
