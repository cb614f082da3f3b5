//! Workflows: tasks that read and write files, from WfFormat JSON or built in.
//!
//! Schema versions 1.3 to 1.6 are read, plain or in gzip. From 1.5 on, dependencies come from `parents`
//! alone. A file past a [`limits`] value is refused at that point.

mod built_in;
mod digest;
mod document;
mod entries;
mod graph;
mod guard;
mod lists;
mod older;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

pub use digest::{digest_of, fnv1a, mix};

/// What a workflow file may hold at most.
pub mod limits {
    /// Bytes in the file, once unpacked.
    pub const FILE_BYTES: u64 = 256 << 20;
    /// Arrays and objects inside each other.
    pub const NESTING: usize = 512;
    /// Bytes in any JSON string.
    pub const STRING_BYTES: usize = 8 << 20;
    /// Bytes in the id of a task or a file.
    pub const ID_BYTES: usize = 4096;
    /// Tasks.
    pub const TASKS: usize = 500_000;
    /// Different files that the tasks name.
    pub const FILES: usize = 2_000_000;
}

/// Why a workflow was refused: the cause and the place.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct WorkflowError(String);

/// One task. Its numbers index [`Workflow::tasks`] and [`Workflow::files`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// Its id, unique in the workflow.
    pub id: String,
    /// The tasks that come before it, each once, ascending.
    pub parents: Vec<usize>,
    /// The files that it reads, as listed. The digest mixes a repeated file in again.
    pub inputs: Vec<usize>,
    /// The files that it writes, each once, ascending. Some may be inputs too.
    pub outputs: Vec<usize>,
    /// Its recorded run time, unless that is absent, negative or beyond a `Duration`.
    pub runtime: Option<Duration>,
}

impl Task {
    /// The files that it reads and does not write, each once, ascending.
    pub fn read_only(&self) -> Vec<usize> {
        let mut files = graph::distinct(self.inputs.clone());
        files.retain(|file| self.outputs.binary_search(file).is_err());
        files
    }
}

/// At least one task, with known parents and no cycle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workflow {
    tasks: Vec<Task>,
    files: Vec<String>,
    order: Vec<usize>,
}

impl Workflow {
    /// Reads a WfFormat file. Errors start with its path.
    pub fn open(path: &Path) -> Result<Self, WorkflowError> {
        let read = || {
            let file = File::open(path).map_err(|error| format!("cannot open it: {error}"))?;
            if (file.metadata()).is_ok_and(|metadata| metadata.len() > limits::FILE_BYTES) {
                return Err(guard::too_large(limits::FILE_BYTES));
            }
            Self::read(file).map_err(|error| error.0)
        };
        read().map_err(|cause| WorkflowError(format!("{}: {cause}", path.display())))
    }

    /// Reads WfFormat JSON as it arrives, keeping only the parts that it uses.
    pub fn read(reader: impl Read) -> Result<Self, WorkflowError> {
        (document::parse(reader).and_then(graph::resolve)).map_err(WorkflowError)
    }

    /// A sky survey of a few hundred tasks with run times, the same on every call.
    pub fn built_in() -> Self {
        built_in::sky_survey()
    }

    /// The tasks, in the file's order.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// The ids of the files that any task names.
    pub fn files(&self) -> &[String] {
        &self.files
    }

    /// One submitter's order: of the tasks whose parents are submitted, the first in the file.
    pub fn submission_order(&self) -> &[usize] {
        &self.order
    }

    /// For each task, those to submit before it so that every such order gives the same digest: its
    /// parents, and the last earlier users of its files that it conflicts with. Where the parents
    /// already order all conflicts, the extra tasks are ancestors and forbid nothing more.
    pub fn prerequisites(&self) -> Vec<Vec<usize>> {
        graph::prerequisites(self)
    }

    /// The digest of running the tasks one by one in submission order.
    pub fn sequential_digest(&self) -> u64 {
        digest::run_in_order(self, &self.order)
    }
}
