//! How a task is named and scheduled, apart from what it does and to which data.

use crate::base::label::{SourceLocation, TaskName};
use crate::base::throttle::Demand;

/// Plain values, so that a graph or a loop can keep them and make many tasks from them.
#[derive(Clone, Default)]
pub(crate) struct TaskOptions {
    /// Without one the task takes its body's, if that has one.
    pub name: Option<TaskName>,
    /// Without one it is the caller that made the task.
    pub location: Option<SourceLocation>,
    pub priority: i32,
    pub demand: Demand,
}
