//! The one way into the scheduler: room, tickets, start.

use std::panic::Location;
use std::sync::Arc;

use taskweft_scheduler::{Draft, Job, Options};

use super::handle::Task;
use super::permit::TaskPermit;
use super::state::TaskState;
use crate::base::error::Error;
use crate::base::log::TraceContext;
use crate::base::report::Outcome;
use crate::core::access::{Declare, Side, Sink, refusal, repeats_a_writer};
use crate::core::group::GroupState;
use crate::core::shared::Shared;

/// A task that is described but for its body.
pub(crate) struct TaskSpec<'a, A> {
    pub shared: &'a Shared,
    pub accesses: A,
    pub state: TaskState,
    pub on_device: bool,
    /// Polled by whichever thread makes it due, rather than by a worker.
    pub inline: bool,
    /// It does part of another task's work, and is observed as that task.
    pub assists: bool,
}

impl<'a, A: Declare> TaskSpec<'a, A> {
    #[inline]
    pub fn new(shared: &'a Shared, accesses: A, location: &'static Location<'static>) -> Self {
        Self {
            shared,
            accesses,
            state: TaskState::new(shared, location),
            on_device: false,
            inline: false,
            assists: false,
        }
    }

    #[inline]
    pub fn group(&self) -> Option<&Arc<GroupState>> {
        self.state.extras()?.group.as_ref()
    }

    /// Blocks until there is room.
    #[inline]
    pub fn permit(&self) -> TaskPermit<'a> {
        TaskPermit::blocking(self.shared, self.group())
    }

    /// Gives the task its place in the order, and starts the job that `make` builds. `make` must not
    /// panic, because later tasks already wait for this one.
    ///
    /// # Safety
    /// What the job borrows outlives the task's group's wait.
    #[inline]
    pub unsafe fn submit<R: Send + 'static, J: Job<Output = Outcome<R>>>(
        self,
        permit: TaskPermit<'a>,
        make: impl FnOnce(A::Kept, TaskState) -> J,
    ) -> Task<R> {
        let Self {
            shared,
            accesses,
            mut state,
            on_device,
            inline,
            assists,
        } = self;
        let Some(admitted) = permit.admitted else {
            return Task::refused(shared.id(), state.unobserved(Error::closed()));
        };
        if let Some(membership) = permit.membership {
            state.extras_mut().membership = Some(Arc::new(membership));
        }
        let mut draft = Draft::<J>::new(accesses.count(Side { on_device }));
        accesses.declare(&mut Sink {
            push: |link| draft.push(link),
            on_device,
            in_order: A::INPUTS,
        });
        // SAFETY: the accesses hold the handles until `keep`, which keeps those of untracked links.
        let ticketed = unsafe { draft.ticket(&shared.scheduler, admitted) };
        if ticketed.is_irregular() || (A::ACTIVE && repeats_a_writer(ticketed.links())) {
            // SAFETY: the accesses still hold the handles.
            let found = unsafe { refusal(ticketed.links()) };
            let extras = state.extras_mut();
            extras.refusal = extras.refusal.take().or(found);
            // Dropping a foreign handle may run a user's `Drop`, which must not stall the order.
            let foreign = ticketed
                .links()
                .iter()
                .filter(|link| link.mode() == taskweft_scheduler::Mode::Foreign);
            // SAFETY: as above.
            extras.foreign = foreign.map(|link| unsafe { link.share() }).collect();
        }
        let number = if TraceContext::is_wanted(shared) && !assists {
            // SAFETY: the accesses still hold the handles.
            unsafe { state.observe(ticketed.links(), on_device, inline) }
        } else {
            0
        };
        let options = Options {
            priority: state.extras().map_or(0, |extras| extras.priority),
            inline,
        };
        // SAFETY: the caller's promise, and the output borrows nothing.
        Task::submitted(shared.id(), number, unsafe {
            ticketed.start(make(accesses.keep(), state), options)
        })
    }
}
