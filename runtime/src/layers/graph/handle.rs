//! The handle to a recorded graph.

use std::fmt;
use std::sync::Arc;

use super::node::GraphDefinition;
use super::replay::submit_replay;
use crate::api::group::Group;
use crate::api::task::Prepared;
use crate::base::error::Error;
use crate::core::shared::Shared;
use crate::core::task::{Task, TaskSpec};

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
    pub(super) shared: Arc<Shared>,
    pub(super) definition: Arc<GraphDefinition>,
}

impl Graph {
    /// Submits the recorded tasks. It blocks at the limit, as [`run`](crate::TaskBuilder::run) does.
    ///
    /// If some of them fail, the error is that of the first in the recorded order, with their
    /// [count](Error::count).
    #[track_caller]
    pub fn replay(&self) -> Task<()> {
        let spec = TaskSpec::new(&self.shared, ());
        let permit = spec.admit();
        submit_replay(self.definition.clone(), spec.state, permit)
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
        self.prepared(TaskSpec::new(&self.shared, ()))
    }

    /// Like [`replay_in`](Self::replay_in), but leaves the submission to the caller.
    #[track_caller]
    pub fn prepare_in(&self, group: &Group) -> Prepared<'_, ()> {
        let mut spec = TaskSpec::new(&self.shared, ());
        // SAFETY: a prepared task keeps its group, and is admitted through it.
        unsafe { spec.state.set_own_group(&group.state) };
        if group.shared.id() != self.shared.id() {
            spec.state.refuse(Error::invalid(
                "the graph and the group belong to different contexts",
            ));
        }
        self.prepared(spec)
    }

    fn prepared<'a>(&'a self, spec: TaskSpec<'a, ()>) -> Prepared<'a, ()> {
        Prepared::new(spec, |spec, permit| {
            submit_replay(self.definition.clone(), spec.state, permit)
        })
    }

    pub(crate) fn into_definition(self) -> Arc<GraphDefinition> {
        self.definition
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").finish_non_exhaustive()
    }
}
