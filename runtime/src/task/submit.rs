//! The one way into the scheduler: room, tickets, start.

use std::panic::Location;
use std::sync::Arc;

use taskweft_scheduler::{Admission, Draft, Job, Options, Permit, Refusal, inside_task};

use super::{Life, Task};
use crate::Error;
use crate::access::sealed::{Declare, Side, Sink};
use crate::access::{refusal, repeats_a_writer};
use crate::device::release_holds;
use crate::group::{GroupState, Membership};
use crate::observe::Trail;
use crate::report::Outcome;
use crate::shared::Shared;
use crate::wait::{block, releasing};

/// A task's room under the context's limit and under its groups'. No permit means a closed context.
pub(crate) struct Room<'a> {
    pub permit: Option<Permit<'a>>,
    pub membership: Option<Membership>,
}

impl<'a> Room<'a> {
    /// `None` if the group has no room for the admitted task.
    #[inline]
    fn join(
        shared: &Shared,
        permit: Option<Permit<'a>>,
        group: Option<&Arc<GroupState>>,
    ) -> Option<Self> {
        if permit.is_none() || (group.is_none() && !Membership::is_inherited()) {
            return Some(Self {
                permit,
                membership: None,
            });
        }
        let membership = Membership::join(shared.id(), group, !inside_task())?;
        Some(Self {
            permit,
            membership: Some(membership),
        })
    }

    #[inline]
    pub fn blocking(shared: &'a Shared, group: Option<&Arc<GroupState>>) -> Self {
        loop {
            let permit = shared.scheduler.admit(|| release_holds(shared.id())).ok();
            match (Self::join(shared, permit, group), group) {
                (Some(room), _) => return room,
                // Only a thread outside any task is ever turned away, so this wait cannot fail.
                (None, Some(group)) => drop(block(shared.id(), group.has_room(), None)),
                (None, None) => {}
            }
        }
    }

    pub fn if_free(shared: &'a Shared, group: Option<&Arc<GroupState>>) -> Option<Self> {
        match shared.scheduler.try_admit(Admission::Limited) {
            Err(Refusal::Full) => None,
            admitted => Self::join(shared, admitted.ok(), group),
        }
    }

    /// It holds no room across a suspension, so a future that is dropped or forgotten keeps none.
    pub async fn eventually(shared: &'a Shared, group: Option<&Arc<GroupState>>) -> Self {
        loop {
            if let Some(group) = group {
                releasing(shared.id(), group.has_room()).await;
            }
            let permit = shared
                .scheduler
                .admit_async(|| release_holds(shared.id()))
                .await
                .ok();
            if let Some(room) = Self::join(shared, permit, group) {
                return room;
            }
        }
    }

    /// For the runtime's own jobs, which belong to no group.
    pub fn exempt(shared: &'a Shared, admission: Admission) -> Self {
        Self {
            permit: shared.scheduler.try_admit(admission).ok(),
            membership: None,
        }
    }
}

/// A task that is described but for its body.
pub(crate) struct Submission<'a, A> {
    pub shared: &'a Shared,
    pub accesses: A,
    pub life: Life,
    pub on_device: bool,
    /// Polled by whichever thread makes it due, rather than by a worker.
    pub inline: bool,
    /// It does part of another task's work, and is observed as that task.
    pub assists: bool,
}

impl<'a, A: Declare> Submission<'a, A> {
    #[inline]
    pub fn new(shared: &'a Shared, accesses: A, location: &'static Location<'static>) -> Self {
        Self {
            shared,
            accesses,
            life: Life::new(shared, location),
            on_device: false,
            inline: false,
            assists: false,
        }
    }

    #[inline]
    pub fn group(&self) -> Option<&Arc<GroupState>> {
        self.life.extras()?.group.as_ref()
    }

    /// Blocks until there is room.
    #[inline]
    pub fn room(&self) -> Room<'a> {
        Room::blocking(self.shared, self.group())
    }

    /// Gives the task its place in the order, and starts the job that `make` builds. `make` must not
    /// panic, because later tasks already wait for this one.
    ///
    /// # Safety
    /// What the job borrows outlives the task's group's wait.
    #[inline]
    pub unsafe fn submit<R: Send + 'static, J: Job<Output = Outcome<R>>>(
        self,
        room: Room<'a>,
        make: impl FnOnce(A::Kept, Life) -> J,
    ) -> Task<R> {
        let Self {
            shared,
            accesses,
            mut life,
            on_device,
            inline,
            assists,
        } = self;
        let Some(permit) = room.permit else {
            return Task::refused(shared.id(), life.untaken(Error::closed()));
        };
        if let Some(membership) = room.membership {
            life.extras_mut().membership = Some(Arc::new(membership));
        }
        let mut draft = Draft::<J>::new(accesses.count(Side { on_device }));
        accesses.declare(&mut Sink {
            push: |link| draft.push(link),
            on_device,
            in_order: A::INPUTS,
        });
        // SAFETY: the accesses hold the handles until `keep`, which keeps those of untracked links.
        let ticketed = unsafe { draft.ticket(&shared.scheduler, permit) };
        if ticketed.is_irregular() || (A::ACTIVE && repeats_a_writer(ticketed.links())) {
            // SAFETY: the accesses still hold the handles.
            let found = unsafe { refusal(ticketed.links()) };
            let extras = life.extras_mut();
            extras.refusal = extras.refusal.take().or(found);
            // Dropping a foreign handle may run a user's `Drop`, which must not stall the order.
            let foreign = ticketed
                .links()
                .iter()
                .filter(|link| link.mode() == taskweft_scheduler::Mode::Foreign);
            // SAFETY: as above.
            extras.foreign = foreign.map(|link| unsafe { link.share() }).collect();
        }
        let number = if Trail::is_wanted(shared) && !assists {
            // SAFETY: the accesses still hold the handles.
            unsafe { life.observe(ticketed.links(), on_device, inline) }
        } else {
            0
        };
        let options = Options {
            priority: life.extras().map_or(0, |extras| extras.priority),
            inline,
        };
        // SAFETY: the caller's promise, and the output borrows nothing.
        Task::submitted(shared.id(), number, unsafe {
            ticketed.start(make(accesses.keep(), life), options)
        })
    }
}
