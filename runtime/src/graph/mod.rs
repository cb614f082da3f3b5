//! Recorded graphs: the order of many tasks is inferred once, and they are replayed as one submission.

mod child;
mod edges;
mod record;
mod repeat;
mod replay;
mod step;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

pub use record::GraphBuilder;
pub use repeat::RepeatAccess;
pub(crate) use repeat::{Handles, for_tuples};
pub(crate) use step::Recording;

use crate::shared::Shared;
use crate::task::Submission;
use crate::{Error, Group, Prepared, Task};

/// Tasks that were recorded once, to be replayed any number of times and from any thread.
///
/// A replay has the effect of submitting the tasks in their recorded order, all at one instant. It
/// counts as one task against the limits. Clones share the recording, which keeps its data alive.
///
/// ```
/// # let ctx = taskweft::Context::new()?;
/// let (x, sum) = (ctx.value(1u32), ctx.value(0u32));
/// let mut step = ctx.graph_builder();
/// ctx.task(x.write()).record(&mut step, |x| *x *= 2);
/// ctx.task((x.read(), sum.write())).record(&mut step, |(x, sum)| *sum += x);
/// let step = step.build()?;
///
/// for _ in 0..3 {
///     step.replay();
/// }
/// assert_eq!(sum.get()?, 2 + 4 + 8);
/// # Ok::<(), taskweft::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph {
    shared: Arc<Shared>,
    recording: Arc<Recording>,
}

impl Graph {
    /// Submits the recorded tasks. It blocks at the limit, as [`run`](crate::TaskBuilder::run) does.
    ///
    /// If some of them fail, the error is that of the first in the recorded order, with their
    /// [count](Error::count).
    #[track_caller]
    pub fn replay(&self) -> Task<()> {
        let submission = self.submission(None);
        let room = submission.room();
        replay::submit(self.recording.clone(), submission.life, room)
    }

    /// Like [`replay`](Self::replay), as a task of a group. Cancelling the group fails the recorded
    /// tasks that have not started.
    #[track_caller]
    pub fn replay_in(&self, group: &Group) -> Task<()> {
        self.prepare_in(group).submit()
    }

    /// Like [`replay`](Self::replay), but leaves the submission to the caller, who need not block.
    #[track_caller]
    pub fn prepare(&self) -> Prepared<'_, ()> {
        self.prepared(self.submission(None))
    }

    /// Like [`replay_in`](Self::replay_in), but leaves the submission to the caller.
    #[track_caller]
    pub fn prepare_in(&self, group: &Group) -> Prepared<'_, ()> {
        self.prepared(self.submission(Some(group)))
    }

    #[track_caller]
    fn submission(&self, group: Option<&Group>) -> Submission<'_, ()> {
        let mut submission = Submission::new(&self.shared, (), Location::caller());
        if let Some(group) = group {
            let extras = submission.life.extras_mut();
            extras.group = Some(group.state.clone());
            if group.shared.id() != self.shared.id() {
                extras.refusal = Some(Error::invalid(
                    "the graph and the group belong to different contexts",
                ));
            }
        }
        submission
    }

    fn prepared<'a>(&'a self, submission: Submission<'a, ()>) -> Prepared<'a, ()> {
        Prepared::new(submission, |submission, room| {
            replay::submit(self.recording.clone(), submission.life, room)
        })
    }

    pub(crate) fn into_recording(self) -> Arc<Recording> {
        self.recording
    }
}

pub(crate) use replay::submit as submit_replay;

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").finish_non_exhaustive()
    }
}
