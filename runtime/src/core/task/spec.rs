//! The description of a task, and the one way into the scheduler.

use taskweft_scheduler::{Draft, Options};

use super::body::{Body, BodyKind};
use super::handle::Task;
use super::job::TaskJob;
use super::permit::TaskPermit;
use super::state::TaskState;
use crate::base::error::Error;
use crate::base::label::TaskName;
use crate::base::log::TraceContext;
use crate::core::access::{Declare, Side, Sink, repeats_a_writer};
use crate::core::shared::Shared;

/// A task's accesses and options. With a [`Body`], which is its implementation, it is a whole task.
///
/// Nothing here knows a datum's type: `A` only declares accesses. A `Vec<UntypedAccess>` can stand for any
/// list, and a typed tuple spares the `Vec`.
pub(crate) struct TaskSpec<'a, A> {
    pub shared: &'a Shared,
    pub accesses: A,
    pub state: TaskState,
    /// Polled by whichever thread makes it due, rather than by a worker. A device task always is.
    pub inline: bool,
}

impl<'a, A: Declare> TaskSpec<'a, A> {
    #[inline]
    #[track_caller]
    pub fn new(shared: &'a Shared, accesses: A) -> Self {
        Self {
            shared,
            accesses,
            state: TaskState::new(shared),
            inline: false,
        }
    }

    /// A short task of the runtime's own, which needs no worker.
    #[track_caller]
    pub fn internal(shared: &'a Shared, accesses: A, name: impl Into<TaskName>) -> Self {
        let mut spec = Self::new(shared, accesses);
        spec.inline = true;
        spec.state.set_name(name);
        spec
    }

    pub fn with_accesses<B>(self, change: impl FnOnce(A) -> B) -> TaskSpec<'a, B> {
        TaskSpec {
            shared: self.shared,
            accesses: change(self.accesses),
            state: self.state,
            inline: self.inline,
        }
    }

    /// Blocks while the context or the task's group is at its limit.
    #[inline(always)]
    pub fn admit(&self) -> TaskPermit<'a> {
        TaskPermit::blocking(self.shared, self.state.own_group(), self.state.priority())
    }

    /// [`submit_unchecked`](Self::submit_unchecked), for a body that borrows nothing.
    #[inline]
    pub fn submit<B: Body + 'static>(
        self,
        permit: TaskPermit<'a>,
        make: impl FnOnce(A::Kept) -> B,
    ) -> Task<B::Output> {
        // SAFETY: the body borrows nothing.
        unsafe { self.submit_unchecked(permit, make) }
    }

    /// Gives the task its place in the order, and starts it with the body that `make` builds. `make`
    /// must not panic, because later tasks already wait for this one.
    ///
    /// # Safety
    /// What the body borrows outlives the task's group's wait.
    #[inline]
    pub unsafe fn submit_unchecked<B: Body>(
        self,
        permit: TaskPermit<'a>,
        make: impl FnOnce(A::Kept) -> B,
    ) -> Task<B::Output> {
        let Self {
            shared,
            accesses,
            mut state,
            inline,
        } = self;
        let Some(admitted) = permit.admitted else {
            let failure = state.blame(Error::closed(), || make(accesses.keep()).default_name());
            return Task::refused(shared.id(), failure);
        };
        if let Some(membership) = permit.membership {
            state.set_membership(membership);
        }
        let on_device = matches!(B::KIND, BodyKind::Device);
        let mut draft = Draft::<TaskJob<B>>::new(accesses.count(Side { on_device }));
        accesses.declare(&mut Sink {
            push: |access| draft.push(access),
            on_device,
            in_order: A::INPUTS,
        });
        let turns = shared.records.then(|| shared.turns.lock());
        // SAFETY: the accesses hold the handles until `keep`, which keeps those of untracked accesses.
        let ticketed = unsafe { draft.ticket(&shared.scheduler, admitted) };
        let turn = turns.map_or(0, |mut last| {
            *last += 1;
            *last
        });
        if ticketed.is_irregular() || (A::ACTIVE && repeats_a_writer(ticketed.accesses())) {
            // SAFETY: the accesses still hold the handles.
            unsafe { state.check_irregular(ticketed.accesses()) };
        }
        let is_throttled =
            matches!(B::KIND, BodyKind::Host | BodyKind::Device) && state.is_throttled();
        let result_memory = if is_throttled || ticketed.commutes() {
            // SAFETY: the accesses still hold the handles.
            unsafe { state.make_claim(ticketed.accesses(), is_throttled) }
        } else {
            None
        };
        if A::INPUTS {
            accesses.visit_results(&mut |memory| state.consume(memory));
        }
        let mut body = make(accesses.keep());
        // SAFETY: they are this task's.
        unsafe { body.ticketed(&state, ticketed.accesses()) };
        let id = if TraceContext::is_wanted(shared.records) && !matches!(B::KIND, BodyKind::Helper)
        {
            // SAFETY: the accesses have their tickets, and the task has not started.
            unsafe {
                state.observe(
                    ticketed.accesses(),
                    turn,
                    body.default_name(),
                    on_device,
                    inline && !on_device,
                )
            }
        } else {
            0
        };
        let options = Options {
            priority: state.priority(),
            inline: inline || on_device,
        };
        // SAFETY: the caller's promise, and the output borrows nothing.
        let handle = unsafe { ticketed.start(TaskJob { body, state }, options) };
        Task::submitted(shared.id(), id, handle, result_memory)
    }
}
