//! The job of a node that a runner cannot simply call: it runs on a device, has to wait, or fails.
//!
//! It goes through the life of an ordinary task, with untracked links (G2).

use std::sync::Arc;
use std::task::{Poll, ready};

use taskweft_scheduler::{Admission, Job, Run};

use super::node::{Links, Work};
use super::replay::Replay;
use crate::base::error::Error;
use crate::base::report::{Outcome, UnobservedError};
use crate::core::task::{TaskPermit, TaskSpec, TaskState};

/// Starts the job. With a failure, the body has run already and only its data is left to poison.
pub(super) fn start_child(replay: &Arc<Replay>, index: usize, failure: Option<Error>) {
    let node = &replay.definition.nodes[index];
    let settings = &node.settings;
    let mut spec = TaskSpec::new(&replay.shared, node.links.clone(), settings.label.location);
    let extras = spec.state.extras_mut();
    extras.name.clone_from(&settings.label.name);
    extras.priority = settings.priority;
    extras.demand.clone_from(&settings.demand);
    extras.membership.clone_from(&replay.membership);
    if let Work::Device(launch) = &node.work {
        (spec.on_device, spec.inline) = (true, true);
        submit(spec, replay, index, |state| launch.job(state));
    } else {
        submit(spec, replay, index, |state| HostNode {
            replay: replay.clone(),
            index,
            failure,
            state,
        });
    }
}

fn submit<J: Job<Output = Outcome<()>> + 'static>(
    spec: TaskSpec<'_, Links>,
    replay: &Arc<Replay>,
    index: usize,
    make: impl FnOnce(TaskState) -> J,
) {
    // The caller is a job of the replay, so its child is always admitted.
    let permit = TaskPermit::exempt(spec.shared, Admission::Unlimited);
    // SAFETY: the job borrows nothing, and holds the recording with the data of its links.
    unsafe {
        spec.submit(permit, |(), state| Child {
            job: make(state),
            replay: replay.clone(),
            index,
            released: false,
        })
    };
}

/// Tells the replay what the tracker and a handle would be told.
struct Child<J> {
    job: J,
    replay: Arc<Replay>,
    index: usize,
    released: bool,
}

impl<J: Job<Output = Outcome<()>>> Job for Child<J> {
    type Output = Outcome<()>;

    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<()>> {
        let poll = self.job.poll(run);
        // A device job gives up its links once it is planned.
        if (poll.is_ready() || run.links().is_empty())
            && !std::mem::replace(&mut self.released, true)
        {
            self.replay.release(self.index);
        }
        let failure = ready!(poll).err().map(UnobservedError::take);
        self.replay.end_child(self.index, failure);
        Poll::Ready(Ok(()))
    }
}

struct HostNode {
    replay: Arc<Replay>,
    index: usize,
    failure: Option<Error>,
    state: TaskState,
}

impl Job for HostNode {
    type Output = Outcome<()>;

    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<()>> {
        if let Some(error) = self.failure.take() {
            return Poll::Ready(self.state.conclude(Err(error), run));
        }
        if let Err(error) = ready!(self.state.poll_start(run)) {
            return Poll::Ready(self.state.fail(error, false, run));
        }
        let outcome = match &self.replay.definition.nodes[self.index].work {
            // SAFETY: G2, since the node was ready, and `poll_start` saw to V2.
            Work::Host(body) => self.state.enter(|| unsafe { body.call(run.links()) }),
            _ => Ok(()),
        };
        Poll::Ready(self.state.conclude(outcome, run))
    }
}
