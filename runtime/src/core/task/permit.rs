//! Admission: a task's permit under the limits on pending tasks.
//!
//! Every way to submit asks the context and then the group. They differ only in what they do when
//! turned away.

use std::sync::Arc;

use taskweft_scheduler::{Admission, Permit, Refusal};

use crate::core::group::{GroupState, Membership};
use crate::core::shared::Shared;
use crate::core::wait::{awaited, block};

/// A task's permit under the context's limit and under its groups'.
pub(crate) struct TaskPermit<'a> {
    /// `None` if the context is closed.
    pub admitted: Option<Permit<'a>>,
    pub membership: Option<Membership>,
}

impl<'a> TaskPermit<'a> {
    /// `None` if the group is at its limit.
    #[inline]
    fn join(
        shared: &Shared,
        permit: Option<Permit<'a>>,
        group: Option<&Arc<GroupState>>,
    ) -> Option<Self> {
        if permit.is_none() || (group.is_none() && !Membership::is_inherited()) {
            return Some(Self {
                admitted: permit,
                membership: None,
            });
        }
        let membership = Membership::join(shared.id(), group, true)?;
        Some(Self {
            admitted: permit,
            membership: Some(membership),
        })
    }

    #[inline]
    pub fn blocking(shared: &'a Shared, group: Option<&Arc<GroupState>>) -> Self {
        loop {
            let permit = shared.scheduler.admit().ok();
            match (Self::join(shared, permit, group), group) {
                (Some(permit), _) => return permit,
                // Only a thread outside any task is ever turned away, so this wait cannot fail.
                (None, Some(group)) => drop(block(&shared.scheduler, group.has_capacity(), None)),
                (None, None) => {}
            }
        }
    }

    pub fn if_free(shared: &'a Shared, group: Option<&Arc<GroupState>>) -> Option<Self> {
        let permit = match shared.scheduler.try_admit(Admission::Limited) {
            Err(Refusal::Full) => None,
            admitted => Self::join(shared, admitted.ok(), group),
        };
        if permit.is_none() {
            shared.scheduler.hurry();
        }
        permit
    }

    /// It holds no permit across a suspension, so a future that is dropped or forgotten keeps none.
    pub async fn eventually(shared: &'a Shared, group: Option<&Arc<GroupState>>) -> Self {
        loop {
            if let Some(permit) =
                Self::join(shared, shared.scheduler.admit_async().await.ok(), group)
            {
                return permit;
            }
            if let Some(group) = group {
                awaited(&shared.scheduler, group.has_capacity()).await;
            }
        }
    }

    /// For the runtime's own jobs, which belong to no group.
    pub fn exempt(shared: &'a Shared, admission: Admission) -> Self {
        Self {
            admitted: shared.scheduler.try_admit(admission).ok(),
            membership: None,
        }
    }
}
