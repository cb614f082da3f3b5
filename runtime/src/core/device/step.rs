//! Plans a step that releases no access: one of a task's beside its own launch, or one of a place's.

use std::sync::Arc;
use std::task::{Poll, Waker};

use taskweft_places::Event;
use taskweft_scheduler::JobContext;
use taskweft_scheduler::device::{Point, Request};

use crate::base::error::Result;
use crate::core::data::DeviceUse;
use crate::core::engine::{Attempt, Client, Dispatcher, Engine};
use crate::core::place::OpenPlace;
use crate::core::task::TaskState;

/// Plans a step and follows up. `planned` gets its point, if it has one, before it is sent.
///
/// # Safety
/// As for [`Engine::plan`].
pub(super) unsafe fn poll_step(
    engine: &Engine,
    dispatcher: &Dispatcher,
    request: &Request<'_, Client, DeviceUse<'_>>,
    attempt: &mut Attempt,
    waker: &Waker,
    planned: impl FnOnce(Option<Point>),
) -> Poll<Result<()>> {
    // SAFETY: the caller's promise.
    let (poll, follow_up) = unsafe { engine.plan(dispatcher, request, attempt, waker) };
    let poll = poll.map_ok(|own| planned(own.last()));
    engine.follow_up(dispatcher, follow_up);
    poll
}

/// What a task's steps share with its kernel.
pub(super) struct Site<'a> {
    pub state: &'a TaskState,
    pub job: &'a JobContext<'a>,
    pub place: &'a Arc<OpenPlace>,
    pub after: &'a [Event],
    pub submission: u64,
    pub attempt: &'a mut Attempt,
}

impl Site<'_> {
    /// Plans one step, and leaves its point.
    ///
    /// # Safety
    /// As for [`Engine::plan`].
    pub unsafe fn poll_planned(
        &mut self,
        request: &Request<'_, Client, DeviceUse<'_>>,
        point: &mut Option<Point>,
    ) -> Poll<Result<()>> {
        let (engine, dispatcher) = (&*self.state.shared().engine, &*self.place.dispatcher);
        let (waker, planned) = (self.job.borrowed_waker(), |own| *point = own);
        // SAFETY: the caller's promise.
        unsafe { poll_step(engine, dispatcher, request, self.attempt, &waker, planned) }
    }
}
