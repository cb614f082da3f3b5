//! A node that a runner cannot simply call: it runs on a device, has to wait, or fails.
//!
//! It is submitted as an ordinary task, with untracked accesses (G2).

use std::collections::HashSet;
use std::sync::Arc;
use std::task::Poll;

use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::{Admission, JobContext, RawAccess};

use super::launcher::{LaunchOwner, Turn, retry_in_order};
use super::node::{Answer, GraphDefinition, Work};
use crate::base::error::{Error, Result};
use crate::base::report::{Outcome, UnobservedError};
use crate::core::membership::Seat;
use crate::core::shared::Shared;
use crate::core::task::{Body, BodyKind, TaskPermit, TaskSpec, TaskState};

/// Why a replay runs none of its tasks. The graphs within it share this.
pub(super) struct Refusal {
    pub why: Error,
    /// The graphs that have been replayed with it, by address (C3).
    replayed: Mutex<HashSet<usize>>,
}

impl Refusal {
    pub fn new(why: Error) -> Arc<Self> {
        let replayed = Mutex::default();
        Arc::new(Self { why, replayed })
    }

    pub fn is_new_to(&self, graph: &Arc<GraphDefinition>) -> bool {
        self.replayed.lock().insert(Arc::as_ptr(graph).addr())
    }
}

/// A replay, as its nodes' tasks see it. It is told what the tracker and a handle would be.
pub(super) trait NodeOwner: LaunchOwner {
    fn shared(&self) -> &Shared;

    fn definition(&self) -> &GraphDefinition;

    /// That of the replay's own task, which stands for all its nodes in their groups.
    fn membership(&self) -> Option<&Seat>;

    /// A node's place in program order.
    fn submission(&self, index: usize) -> u64;

    /// Why the replay was refused, and so every node is.
    fn refusal(&self) -> Option<&Arc<Refusal>>;

    fn answer(&self) -> &Answer;

    /// The node has finished with its data, or is planned.
    fn release(self: &Arc<Self>, index: usize);

    /// The node has failed before it could start, and is yet to be released.
    fn skip(&self, index: usize, why: &Error);

    /// The node's task has ended.
    fn end_child(self: &Arc<Self>, index: usize, failure: Option<Error>);
}

/// Submits the node. With a failure, its code has run already and only its data is left to poison.
pub(super) fn start_child<O: NodeOwner>(owner: &Arc<O>, index: usize, failure: Option<Error>) {
    match &owner.definition().nodes[index].work {
        Work::Device(launch) => submit(owner, index, launch.body(owner.submission(index))),
        Work::Loop(jobs) => submit(owner, index, jobs.again()),
        _ => submit(
            owner,
            index,
            HostNode {
                owner: owner.clone(),
                index,
                failure,
            },
        ),
    }
}

fn submit<O: NodeOwner>(owner: &Arc<O>, index: usize, inner: impl Body<Output = ()> + 'static) {
    let node = &owner.definition().nodes[index];
    let mut spec = TaskSpec::new(owner.shared(), node.raw_accesses.clone());
    spec.state.set_options(&node.options);
    if let Some(membership) = owner.membership() {
        spec.state.set_membership(membership.clone());
    }
    if let Some(refusal) = owner.refusal() {
        spec.state.refuse(refusal.why.clone());
    }
    // The caller is a job of the replay, so its child is always admitted.
    let permit = TaskPermit::exempt(spec.shared, Admission::Unlimited);
    spec.submit(permit, |()| Child {
        inner,
        owner: owner.clone(),
        index,
        released: false,
        turn: Turn::default(),
    });
}

/// Another body, which takes no input tasks, and whose progress goes to the owner.
struct Child<O, B> {
    inner: B,
    /// It keeps the data of the accesses alive.
    owner: Arc<O>,
    index: usize,
    released: bool,
    turn: Turn,
}

impl<O: NodeOwner, B> Child<O, B> {
    fn release_once(&mut self) {
        if !std::mem::replace(&mut self.released, true) {
            self.owner.release(self.index);
        }
    }
}

impl<O: NodeOwner, B: Body<Output = ()>> Body for Child<O, B> {
    type Output = ();

    const KIND: BodyKind = B::KIND;

    unsafe fn ticketed(&mut self, state: &TaskState, accesses: &[RawAccess]) {
        // SAFETY: the caller's promise.
        unsafe { self.inner.ticketed(state, accesses) };
    }

    fn is_starting(&self) -> bool {
        self.inner.is_starting()
    }

    fn poll_prepare(&mut self, state: &TaskState, job: &JobContext<'_>) -> Poll<Result<()>> {
        self.inner.poll_prepare(state, job)
    }

    fn stand_back(&mut self, state: &TaskState) {
        self.inner.stand_back(state);
    }

    fn skip(&mut self, why: &Error, state: &TaskState) {
        self.inner.skip(why, state);
    }

    fn has_operations(&self, state: &TaskState) -> bool {
        self.inner.has_operations(state)
    }

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        // To wait for a turn it would have to give up its claim.
        if matches!(B::KIND, BodyKind::Device)
            && self.inner.is_starting()
            && state.claim().is_none()
            && !self.turn.take()
        {
            retry_in_order(&self.owner, self.index, state, job);
            return Poll::Pending;
        }
        // SAFETY: the caller's promise, since both are of one kind.
        let poll = unsafe { self.inner.poll(state, job) };
        // A launch gives up its accesses once it is planned.
        if matches!(B::KIND, BodyKind::Device) && poll.is_pending() && job.accesses().is_empty() {
            self.release_once();
        }
        poll
    }

    fn has_started(&self) -> bool {
        self.inner.has_started()
    }

    fn finish(&mut self, outcome: Outcome<()>, state: &TaskState) -> Outcome<()> {
        let failure = self.inner.finish(outcome, state).err();
        if let Some(failure) = failure.as_ref().filter(|_| self.inner.is_starting()) {
            self.owner.skip(self.index, failure.error());
        }
        // A loop must hear of a failure before it can start another pass.
        if failure.is_none() {
            self.release_once();
        }
        self.owner
            .end_child(self.index, failure.map(UnobservedError::take));
        self.release_once();
        Ok(())
    }
}

struct HostNode<O> {
    owner: Arc<O>,
    index: usize,
    failure: Option<Error>,
}

impl<O: NodeOwner> Body for HostNode<O> {
    type Output = ();

    const KIND: BodyKind = BodyKind::Host;

    fn is_starting(&self) -> bool {
        self.failure.is_none()
    }

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let answer = self.owner.answer();
        Poll::Ready(match &self.owner.definition().nodes[self.index].work {
            // SAFETY: G2, since the node was ready, and the caller saw to V2.
            Work::Host(body) => state.enter(|| unsafe { body.call(job.accesses(), answer) }),
            _ => Ok(()),
        })
    }
}
