//! What a recording holds, and the limits that bound it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use super::event::{AccessRecord, OperationId, OperationKind, StreamName, TaskId, Time};
use crate::base::error::ErrorKind;
use crate::base::label::{Label, clipped};

/// The details (accesses, runs of host code, stream operations) allowed for each task of the limit.
const DETAILS_PER_TASK: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Interval {
    pub start: Time,
    pub end: Time,
}

impl Interval {
    pub fn length(self) -> Time {
        self.end.saturating_sub(self.start)
    }
}

#[derive(Clone)]
pub(crate) struct TaskRecord {
    pub label: Label,
    pub accesses: Arc<[AccessRecord]>,
    /// The task that submitted it, and how long that one had been running.
    pub parent: Option<(usize, Time)>,
    /// The tasks whose results it took.
    pub awaited: Vec<usize>,
    /// One of the runtime's own jobs.
    pub internal: bool,
    pub on_device: bool,
    /// The stream operation that it ended with.
    pub operation: Option<OperationId>,
    /// When a device task's closure or Rust kernel ran.
    pub body: Option<Interval>,
    pub failure: Option<ErrorKind>,
}

/// One run of a host task's code.
#[derive(Clone)]
pub(crate) struct Slice {
    pub task: usize,
    pub thread: usize,
    pub time: Interval,
}

#[derive(Clone)]
pub(crate) struct OperationRecord {
    pub id: OperationId,
    pub kind: OperationKind,
    pub task_name: Option<String>,
    pub waits: Vec<OperationId>,
    pub bytes: usize,
    pub sent_at: Time,
    /// When the host saw it complete.
    pub seen_at: Option<Time>,
}

/// Tasks are recorded up to the first that does not fit.
#[derive(Clone, Default)]
pub(crate) struct History {
    pub limit: usize,
    details: usize,
    /// Their threads' names.
    pub workers: Vec<String>,
    pub tasks: Vec<TaskRecord>,
    task_indices: HashMap<TaskId, usize>,
    pub slices: Vec<Slice>,
    pub threads: Vec<String>,
    thread_indices: HashMap<ThreadId, usize>,
    /// An operation comes after those that it waits for.
    pub operations: Vec<OperationRecord>,
    pub streams: HashMap<usize, StreamName>,
    pub compiles: Vec<(String, Interval)>,
    pub dropped_tasks: u64,
    pub dropped_details: u64,
    /// When the snapshot was taken.
    pub now: Time,
}

impl TaskRecord {
    pub fn source(&self) -> String {
        self.label.location.to_string()
    }

    /// Its name, or else its file's name and its line.
    pub fn title(&self) -> Cow<'_, str> {
        self.label.name.as_deref().map_or_else(
            || {
                let source = self.source();
                let short = source.rsplit(['/', '\\']).next().unwrap_or_default();
                short.to_owned().into()
            },
            Cow::from,
        )
    }
}

impl History {
    pub fn new(limit: usize, workers: Vec<String>) -> Self {
        Self {
            limit,
            details: limit.saturating_mul(DETAILS_PER_TASK),
            workers,
            ..Self::default()
        }
    }

    pub fn add_task(&mut self, id: TaskId, task: TaskRecord) {
        let fits = self.tasks.len() < self.limit && task.accesses.len() <= self.details;
        if fits && self.dropped_tasks == 0 {
            self.details -= task.accesses.len();
            self.task_indices.insert(id, self.tasks.len());
            self.tasks.push(task);
        } else {
            self.dropped_tasks += 1;
        }
    }

    /// Takes room for one detail, or counts it as dropped.
    pub fn admit_detail(&mut self) -> bool {
        let fits = self.details > 0;
        self.details -= usize::from(fits);
        self.dropped_details += u64::from(!fits);
        fits
    }

    pub fn index_of(&self, id: TaskId) -> Option<usize> {
        self.task_indices.get(&id).copied()
    }

    pub fn task_mut(&mut self, id: TaskId) -> Option<&mut TaskRecord> {
        self.index_of(id).map(|index| &mut self.tasks[index])
    }

    pub fn add_slice(&mut self, task: usize, time: Interval) {
        if self.admit_detail() {
            let (current, threads) = (thread::current(), &mut self.threads);
            let thread = *self.thread_indices.entry(current.id()).or_insert_with(|| {
                threads.push(clipped(current.name().unwrap_or("unnamed thread")).into_owned());
                threads.len() - 1
            });
            self.slices.push(Slice { task, thread, time });
        }
    }

    /// What is missing, if anything is.
    pub fn truncation(&self) -> Option<String> {
        let (tasks, details, limit) = (self.dropped_tasks, self.dropped_details, self.limit);
        (tasks + details > 0).then(|| {
            format!(
                "truncated: {tasks} tasks and {details} other events are left out; \
                 raise TASKWEFT_RECORD or ContextBuilder::record from {limit}"
            )
        })
    }
}
