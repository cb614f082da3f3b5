//! Tasks as a file gives them, in the fields of the current schema.

use serde::Deserialize;

use super::lists::{Id, Ids};

/// A workflow whose ids have yet to be checked.
pub(super) struct Document {
    /// Where the tasks are, for messages.
    pub tasks_path: &'static str,
    pub tasks: Vec<TaskEntry>,
    /// Further parents and their children, by index.
    pub edges: Vec<(usize, usize)>,
    pub runs: Vec<RunEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a task")]
pub(super) struct TaskEntry {
    pub id: Id,
    pub parents: Option<Ids>,
    pub input_files: Option<Ids>,
    pub output_files: Option<Ids>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a task's execution")]
pub(super) struct RunEntry {
    pub id: Id,
    pub runtime_in_seconds: Option<f64>,
}
