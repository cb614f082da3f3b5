//! The job that stands for all the nodes of a stretch in one replay.
//!
//! If the stretch cannot be planned whole, as when its data is poisoned or its group is cancelled, nothing
//! has happened. Its nodes then start one by one (P1), and each meets that or is spared as usual.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use taskweft_scheduler::{Admission, JobContext, discard};

use super::child::NodeOwner;
use super::launcher::{Turn, retry_in_order};
use super::plan::{BoundPlan, Part};
use crate::base::error::{Error, Result};
use crate::base::report::Outcome;
use crate::core::device::StretchRun;
use crate::core::task::{Body, BodyKind, TaskPermit, TaskSpec, TaskState};

/// A replay, as its stretches' jobs see it. Each job counts as one child.
pub(super) trait StretchOwner: NodeOwner {
    /// That of the job which runs the replay.
    fn waker(&self) -> &Waker;

    /// All the part's nodes are planned.
    fn release_part(self: &Arc<Self>, part: &Part);

    /// Starts the part's first node as any other.
    fn start_alone(self: &Arc<Self>, index: usize);

    /// The job has ended, with the nodes that have failed.
    fn end_part(self: &Arc<Self>, failures: impl Iterator<Item = (usize, Error)>);
}

/// Submits a part whose first node is ready.
pub(super) fn start_stretch<O: StretchOwner>(owner: &Arc<O>, plan: &Arc<BoundPlan>, index: usize) {
    let part = plan.part(index);
    let mut spec = TaskSpec::new(owner.shared(), ());
    spec.inline = true;
    let priority = owner.definition().nodes[part.nodes[0]].options.priority;
    spec.state.set_priority(priority);
    if let Some(membership) = owner.membership() {
        spec.state.set_membership(membership.clone());
    }
    // The caller is a job of the replay, so its child is always admitted.
    let permit = TaskPermit::exempt(spec.shared, Admission::Unlimited);
    spec.submit(permit, |()| StretchBody {
        run: StretchRun::new(
            part.stretch.clone(),
            owner.submission(part.nodes[0]),
            owner.waker(),
        ),
        plan: plan.clone(),
        index,
        turn: Turn::default(),
        owner: owner.clone(),
    });
}

struct StretchBody<O> {
    run: StretchRun,
    plan: Arc<BoundPlan>,
    index: usize,
    turn: Turn,
    /// Its graph keeps the data alive, and is the last to let go of the user's kernels.
    owner: Arc<O>,
}

impl<O: StretchOwner> Body for StretchBody<O> {
    type Output = ();

    const KIND: BodyKind = BodyKind::Wait;

    fn is_starting(&self) -> bool {
        !self.run.is_planned()
    }

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        let part = self.plan.part(self.index);
        if !self.run.is_planned() {
            if !self.turn.take() {
                retry_in_order(&self.owner, part.nodes[0], state, job);
                return Poll::Pending;
            }
            let (arguments, release) = (self.plan.arguments(self.index), || {
                self.owner.release_part(part)
            });
            // SAFETY: G2 and P1. A binding keeps the types, the shapes and the overlaps of what is written.
            ready!(unsafe { self.run.poll_planned(arguments, state, job, release) })?;
        }
        let failures = ready!(self.run.poll_retired(state)).into_iter();
        (self.owner).end_part(failures.map(|(step, error)| (part.steps[step], error)));
        Poll::Ready(Ok(()))
    }

    fn finish(&mut self, outcome: Outcome<()>, state: &TaskState) -> Outcome<()> {
        if let Err(why) = outcome {
            discard(why.take());
            self.run.abandon(state);
            self.owner.start_alone(self.plan.part(self.index).nodes[0]);
            self.owner.end_part(std::iter::empty());
        }
        Ok(())
    }
}
