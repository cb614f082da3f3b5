//! Admission: a task's permit under the limits on pending tasks.
//!
//! Every way to submit asks the context and then the group, and takes no permit that is reserved for a
//! waiter. They differ only in what they do when turned away.

use std::sync::Arc;

use taskweft_scheduler::{Admission, Awaited, Permit, Refusal};

use crate::base::admission_queue::Submitter;
use crate::base::semaphore::Rank;
use crate::core::group::GroupState;
use crate::core::membership::{Membership, Seat};
use crate::core::shared::Shared;
use crate::core::wait::{awaited, block_for};

/// Whoever must leave this many permits is admitted only where the limit does not apply.
const ALL: usize = usize::MAX;

/// A task's permit under the context's limit and under its groups'.
pub(crate) struct TaskPermit<'a> {
    /// `None` if the context is closed.
    pub admitted: Option<Permit<'a>>,
    pub membership: Option<Seat>,
}

type Group<'g> = Option<&'g Arc<GroupState>>;

/// `None` at the limit, and `Some(None)` once closed.
#[inline]
fn unless_full(answer: Result<Permit<'_>, Refusal>) -> Option<Option<Permit<'_>>> {
    (!matches!(answer, Err(Refusal::Full))).then(|| answer.ok())
}

impl<'a> TaskPermit<'a> {
    /// `None` unless the group has more permits than are `reserved`.
    #[inline(always)]
    fn join(
        shared: &Shared,
        permit: Option<Permit<'a>>,
        group: Group<'_>,
        reserved: impl FnOnce(&GroupState) -> usize,
    ) -> Option<Self> {
        if permit.is_none() || (group.is_none() && !Membership::is_inherited()) {
            return Some(Self {
                admitted: permit,
                membership: None,
            });
        }
        let reserved = group.map(|group| reserved(group));
        Some(Self {
            membership: Some(Membership::join(shared.id(), group, reserved)?),
            admitted: permit,
        })
    }

    #[inline(always)]
    fn join_as_newcomer(
        shared: &Shared,
        permit: Option<Permit<'a>>,
        group: Group<'_>,
        priority: i32,
    ) -> Option<Self> {
        let reserved = |group: &GroupState| group.submitters.reserved_against(priority);
        Self::join(shared, permit, group, reserved)
    }

    #[inline(always)]
    pub fn blocking(shared: &'a Shared, group: Group<'_>, priority: i32) -> Self {
        if let Some(permit) = shared.scheduler.admit_quickly()
            && let Some(this) = Self::join_as_newcomer(shared, Some(permit), group, priority)
        {
            return this;
        }
        Self::blocking_slowly(shared, group, priority)
    }

    #[cold]
    fn blocking_slowly(shared: &'a Shared, group: Group<'_>, priority: i32) -> Self {
        let answer = match shared.submitters.reserved_against(priority) {
            0 => shared.scheduler.admit_soon(),
            reserved => shared.scheduler.try_admit_leaving(reserved),
        };
        unless_full(answer)
            .and_then(|permit| Self::join_as_newcomer(shared, permit, group, priority))
            .unwrap_or_else(|| {
                let in_turn = Self::in_turn(shared, group, priority, Submitter::Thread);
                block_for(
                    Some(&shared.scheduler),
                    Awaited::Permit,
                    None,
                    in_turn,
                    None,
                )
                .expect("a task is never turned away")
            })
    }

    pub fn if_free(shared: &'a Shared, group: Group<'_>, priority: i32) -> Option<Self> {
        let reserved = shared.submitters.reserved_against(priority);
        let permit = unless_full(shared.scheduler.try_admit_leaving(reserved))
            .and_then(|permit| Self::join_as_newcomer(shared, permit, group, priority));
        if permit.is_none() {
            shared.scheduler.hurry();
        }
        permit
    }

    /// It holds no permit across a suspension, so a future that is dropped or forgotten keeps none.
    pub async fn eventually(shared: &'a Shared, group: Group<'_>, priority: i32) -> Self {
        if let Some(permit) = Self::if_free(shared, group, priority) {
            return permit;
        }
        // Boxed, or every caller's future would carry the room for a wait.
        let in_turn = Self::in_turn(shared, group, priority, Submitter::Future);
        Box::pin(awaited(&shared.scheduler, Awaited::Permit, in_turn)).await
    }

    /// Waits in the group's queue and, as its first, in the context's. So a full group holds up no other.
    async fn in_turn(
        shared: &'a Shared,
        group: Group<'_>,
        priority: i32,
        submitter: Submitter,
    ) -> Self {
        let (scheduler, rank) = (&shared.scheduler, Rank::next(priority));
        let exempt = || unless_full(scheduler.try_admit_leaving(ALL));
        let as_first = || async move {
            loop {
                if let Some(group) = group {
                    group.has_capacity().await;
                }
                let admit = || async move { scheduler.admit_async().await.ok() };
                let permit = shared.submitters.wait(rank, submitter, admit, exempt).await;
                if let Some(permit) = Self::join(shared, permit, group, |_| 0) {
                    return permit;
                }
            }
        };
        let Some(own) = group else {
            return as_first().await;
        };
        let as_exempt = || Self::join(shared, exempt()?, group, |_| ALL);
        (own.submitters.wait(rank, submitter, as_first, as_exempt)).await
    }

    /// For the runtime's own jobs, which belong to no group.
    pub fn exempt(shared: &'a Shared, admission: Admission) -> Self {
        Self {
            admitted: shared.scheduler.try_admit(admission).ok(),
            membership: None,
        }
    }
}
