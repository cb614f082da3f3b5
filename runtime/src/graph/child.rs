//! The job of a step that a runner cannot simply call: it runs on a device, has to wait, or fails.
//!
//! It goes through the life of an ordinary task, with untracked links (G2).

use std::sync::Arc;
use std::task::{Poll, ready};

use taskweft_scheduler::{Admission, Job, Run};

use super::replay::Replay;
use super::step::Work;
use crate::Error;
use crate::report::{Outcome, Untaken};
use crate::task::{Life, Room, Submission};

/// Starts the job. With a failure, the body has run already and only the marks are left to make.
pub(super) fn start(replay: &Arc<Replay>, index: usize, failure: Option<Error>) {
    let step = &replay.recording.steps[index];
    let settings = &step.settings;
    let mut submission =
        Submission::new(&replay.shared, step.links.clone(), settings.label.location);
    let extras = submission.life.extras_mut();
    extras.name.clone_from(&settings.label.name);
    extras.priority = settings.priority;
    extras.demand.clone_from(&settings.demand);
    extras.membership.clone_from(&replay.membership);
    if let Work::Device(launch) = &step.work {
        (submission.on_device, submission.inline) = (true, true);
        submit(submission, replay, index, |life| launch.job(life));
    } else {
        submit(submission, replay, index, |life| HostStep {
            replay: replay.clone(),
            index,
            failure,
            life,
        });
    }
}

fn submit<J: Job<Output = Outcome<()>> + 'static>(
    submission: Submission<'_, super::step::Links>,
    replay: &Arc<Replay>,
    index: usize,
    make: impl FnOnce(Life) -> J,
) {
    // The caller is a job of the replay, so its child is always admitted.
    let room = Room::exempt(submission.shared, Admission::Unlimited);
    // SAFETY: the job borrows nothing, and holds the recording with the data of its links.
    unsafe {
        submission.submit(room, |(), life| Child {
            job: make(life),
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
        let failure = ready!(poll).err().map(Untaken::take);
        self.replay.end_child(self.index, failure);
        Poll::Ready(Ok(()))
    }
}

struct HostStep {
    replay: Arc<Replay>,
    index: usize,
    failure: Option<Error>,
    life: Life,
}

impl Job for HostStep {
    type Output = Outcome<()>;

    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<()>> {
        if let Some(error) = self.failure.take() {
            return Poll::Ready(self.life.conclude(Err(error), run));
        }
        if let Err(error) = ready!(self.life.poll_start(run)) {
            return Poll::Ready(self.life.fail(error, false, run));
        }
        let outcome = match &self.replay.recording.steps[self.index].work {
            // SAFETY: G2, since the step was ready, and `poll_start` saw to V2.
            Work::Host(body) => self.life.enter(|| unsafe { body.call(run.links()) }),
            _ => Ok(()),
        };
        Poll::Ready(self.life.conclude(outcome, run))
    }
}
