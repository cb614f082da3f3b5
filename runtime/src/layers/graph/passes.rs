//! The job of a control node. It replays the node's graphs, one *pass* after another.
//!
//! - **C1.** A pass starts only once the one before it is released, and the node is released only after
//!   its last. So what G2 gives the node, it gives each pass in turn.
//! - **C2.** After a failure the graphs that were still to run are replayed once more, refused, which
//!   poisons what they write. So the node is released only when all passes but the last have ended.
//! - **C3.** One refusal replays each graph once, however often it is nested. Whatever conflicts with the
//!   graph is ordered against the node that does it, so the others need not wait for that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, ready};

use taskweft_scheduler::{Admission, JobContext, discard};

use super::child::{NodeOwner, Refusal};
use super::node::{Control, GraphDefinition, Work};
use crate::base::error::{Error, Result};
use crate::core::task::{Body, BodyKind, TaskPermit, TaskSpec, TaskState};

/// So many passes may be released and unfinished. It bounds their memory, and how many follow one that
/// has failed on a device.
const PASSES_AHEAD: usize = 64;

/// A replay within a control node's job, which it wakes when it is released and when it ends.
pub(super) trait Pass: NodeOwner {
    fn start_pass(
        graph: &Arc<GraphDefinition>,
        refusal: Option<Arc<Refusal>>,
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Arc<Self>;

    /// Each node has finished or is planned.
    fn is_released(&self) -> bool;

    fn has_ended(&self) -> bool;

    /// The first of those that are known. Once it is released, only a launch's can still come.
    fn failure(&self) -> Option<Error>;
}

pub(super) fn start_control<P: Pass>(owner: &Arc<P>, index: usize, control: &Control) {
    let mut spec = TaskSpec::new(owner.shared(), ());
    (spec.state).set_options(&owner.definition().nodes[index].options);
    if let Some(membership) = owner.membership() {
        spec.state.set_membership(membership.clone());
    }
    // Anything longer goes to a worker, or it could keep a submitter or a place's thread for ever.
    spec.inline = matches!(control, Control::Repeat { passes: 1, body } if !body.is_light);
    let stage = match control {
        Control::Repeat { passes: 0, .. } => Stage::Ending { is_released: false },
        _ => Stage::Issuing,
    };
    let permit = TaskPermit::exempt(spec.shared, Admission::Unlimited);
    spec.submit(permit, |()| Passes {
        owner: owner.clone(),
        index,
        stage,
        started: 0,
        latest: None,
        unfinished: VecDeque::new(),
        last: None,
        failure: owner.refusal().map(|refusal| refusal.why.clone()),
        refusal: owner.refusal().cloned(),
    });
}

#[derive(Clone, Copy)]
enum Stage {
    Issuing,
    /// No other pass will run. So many of its graphs have been refused (C2).
    Draining(usize),
    Ending {
        is_released: bool,
    },
}

struct Passes<P> {
    owner: Arc<P>,
    index: usize,
    stage: Stage,
    /// The passes so far. A condition's test is one too.
    started: u64,
    latest: Option<Arc<P>>,
    /// In their order, and without the `last`.
    unfinished: VecDeque<Arc<P>>,
    /// The pass that was known to be the last, so that its failure skips no other.
    last: Option<Arc<P>>,
    /// That of the earliest pass.
    failure: Option<Error>,
    /// The owner's, or else one that stems from the failure.
    refusal: Option<Arc<Refusal>>,
}

impl<P: Pass> Passes<P> {
    /// The graph that runs next, and whether it is known to be the last.
    fn next<'a>(&self, control: &'a Control) -> Option<(&'a Arc<GraphDefinition>, bool)> {
        let holds = || self.latest.as_ref().is_some_and(|test| test.answer().get());
        match control {
            Control::Repeat { passes, body } => Some((body, self.started + 1 == *passes)),
            Control::While { test, .. } | Control::Branch { test, .. }
                if self.started.is_multiple_of(2) =>
            {
                Some((test, false))
            }
            Control::While { body, .. } => holds().then_some((body, false)),
            Control::Branch { then, .. } if holds() => Some((then, true)),
            Control::Branch { otherwise, .. } => Some((otherwise.as_ref()?, true)),
        }
    }

    fn fail(&mut self, error: Option<Error>) {
        match self.failure {
            None => self.failure = error,
            Some(_) => discard(error),
        }
    }

    /// Ends when the latest pass is released (C1), and at most so many are unfinished.
    fn poll_unfinished(&mut self, most: usize) -> Poll<()> {
        if self.latest.as_ref().is_some_and(|pass| !pass.is_released()) {
            return Poll::Pending;
        }
        while let Some(pass) = self.unfinished.front().filter(|pass| pass.has_ended()) {
            self.fail(pass.failure());
            discard(self.unfinished.pop_front());
        }
        if self.unfinished.len() <= most {
            return Poll::Ready(());
        }
        self.owner.shared().scheduler.hurry();
        Poll::Pending
    }

    /// Starts the next pass, if there is to be one.
    fn issue(&mut self, control: &Control, state: &TaskState, job: &JobContext<'_>) -> Stage {
        let has_failed = |pass: &Arc<P>| pass.failure().is_some();
        if self.failure.is_some() || self.unfinished.back().is_some_and(has_failed) {
            return Stage::Draining(0);
        }
        let Some((graph, is_last)) = self.next(control) else {
            return Stage::Draining(0);
        };
        // A pass with no task would never find out.
        if let Some(Err(why)) = state.group().map(|group| group.check())
            && self.unfinished.is_empty()
            && !is_last
        {
            self.failure = Some(why.of(&state.label()));
            return Stage::Draining(0);
        }
        let pass = P::start_pass(graph, None, state, job);
        self.started += 1;
        discard(self.latest.replace(pass.clone()));
        if is_last {
            self.last = Some(pass);
            return Stage::Draining(0);
        }
        self.unfinished.push_back(pass);
        Stage::Issuing
    }

    fn poll_end(&mut self, is_released: bool) -> Poll<()> {
        let has_ended = self.last.as_ref().is_none_or(|last| last.has_ended());
        let failure = self.last.as_ref().and_then(|last| last.failure());
        let has_failed = failure.is_some() || self.failure.is_some();
        if has_ended {
            self.fail(failure);
            self.owner.end_child(self.index, self.failure.take());
        }
        // An outer loop must hear of a failure before it can start another pass.
        if !is_released && (has_ended || !has_failed) {
            self.stage = Stage::Ending { is_released: true };
            self.owner.release(self.index);
        }
        match has_ended {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }
}

impl<P: Pass> Body for Passes<P> {
    type Output = ();

    const KIND: BodyKind = BodyKind::Composite;

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        let owner = self.owner.clone();
        let Work::Control(control) = &owner.definition().nodes[self.index].work else {
            unreachable!("only a control node has passes");
        };
        let before = self.started;
        loop {
            self.stage = match self.stage {
                Stage::Issuing => {
                    ready!(self.poll_unfinished(PASSES_AHEAD - 1));
                    // The worker gets to look at other tasks between passes.
                    if self.started > before {
                        job.borrowed_waker().wake_by_ref();
                        return Poll::Pending;
                    }
                    self.issue(control, state, job)
                }
                Stage::Draining(count) => {
                    ready!(self.poll_unfinished(0));
                    match self.failure.as_ref().zip(control.graphs().nth(count)) {
                        Some((cause, graph)) => {
                            let skipped = || Refusal::new(Error::skipped(cause));
                            let refusal = self.refusal.get_or_insert_with(skipped);
                            if refusal.is_new_to(graph) {
                                let pass = P::start_pass(graph, Some(refusal.clone()), state, job);
                                self.unfinished.push_back(pass);
                            }
                            Stage::Draining(count + 1)
                        }
                        None => Stage::Ending { is_released: false },
                    }
                }
                Stage::Ending { is_released } => return self.poll_end(is_released).map(Ok),
            };
        }
    }
}
