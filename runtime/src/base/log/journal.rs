//! Takes down events as they happen: every pending task, and a bounded history.
//!
//! One lock covers it. Nothing else is locked and no user code runs under that lock, so it can be read
//! from any thread while the program is stuck.

use std::collections::{BTreeMap, HashMap};
use std::mem::discriminant;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Instant;

use smallvec::SmallVec;
use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::{Link, Stamp};

use super::data_table::{AccessRecord, DataName, DataTable};
use super::history::{
    History, Interval, OperationRecord, Sent, StreamName, TaskRecord, Time, clipped, kept_name,
};
use crate::base::error::{ErrorKind, Label};
use crate::core::data::DatumRef;

pub(crate) struct Journal {
    epoch: Instant,
    state: Mutex<State>,
}

struct State {
    submitted: u64,
    data: DataTable,
    pending: Pending,
    history: History,
}

/// The unfinished tasks by number, and by stream the last operation that its driver was told.
#[derive(Clone, Default)]
pub(crate) struct Pending {
    pub tasks: BTreeMap<u64, PendingTask>,
    pub told: HashMap<usize, (StreamName, u64)>,
}

#[derive(Clone)]
pub(crate) struct PendingTask {
    pub label: Label,
    pub accesses: Arc<[AccessRecord]>,
    pub awaited: Vec<u64>,
    pub stage: Stage,
    pub since: Time,
    /// Those that run its code now.
    pub threads: SmallVec<[Thread; 1]>,
}

/// How far a pending task has got.
#[derive(Clone)]
pub(crate) enum Stage {
    Submitted,
    Inputs,
    /// Its data is on its way from a device.
    Fetching,
    /// Its class, if it has one, and the memory that it declared.
    Throttled(Option<String>, usize),
    Planning,
    Planned(Stamp),
    Started,
}

/// A task that has just taken its tickets.
pub(crate) struct Arrival<'a> {
    pub label: Label,
    pub links: &'a [Link],
    pub on_device: bool,
    pub internal: bool,
}

impl Journal {
    pub(crate) fn new(limit: usize, workers: usize) -> Self {
        Self {
            epoch: Instant::now(),
            state: Mutex::new(State {
                submitted: 0,
                data: DataTable::default(),
                pending: Pending::default(),
                history: History::new(limit, workers),
            }),
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.epoch.elapsed().as_nanos() as Time
    }

    pub(crate) fn identify(&self, datum: &DatumRef) -> Arc<DataName> {
        self.state.lock().data.of_handle(datum)
    }

    /// Numbers the task, from one. `parent` is the running task and when its code was entered.
    ///
    /// # Safety
    /// The caller holds a handle to each linked datum.
    pub(crate) unsafe fn arrive(&self, arrival: Arrival<'_>, parent: Option<(u64, Time)>) -> u64 {
        let label = Label {
            name: kept_name(&arrival.label.name),
            ..arrival.label
        };
        let since = self.now();
        let state = &mut *self.state.lock();
        // SAFETY: the caller's promise.
        let accesses = unsafe { state.data.accesses(arrival.links) };
        let parent = parent.and_then(|(number, entered)| {
            let index = state.history.index_of(number)?;
            Some((index, since.saturating_sub(entered)))
        });
        state.history.add_task(TaskRecord {
            label: label.clone(),
            accesses: accesses.clone(),
            parent,
            awaited: Vec::new(),
            internal: arrival.internal,
            on_device: arrival.on_device,
            stamp: None,
            body: None,
            failure: None,
        });
        state.submitted += 1;
        let task = PendingTask {
            label,
            accesses,
            awaited: Vec::new(),
            stage: Stage::Submitted,
            since,
            threads: SmallVec::new(),
        };
        state.pending.tasks.insert(state.submitted, task);
        state.submitted
    }

    pub(crate) fn reach(&self, number: u64, stage: Stage) {
        let since = self.now();
        let state = &mut *self.state.lock();
        if let (Stage::Planned(stamp), Some(task)) = (&stage, state.history.task_mut(number)) {
            task.stamp = Some(*stamp);
        }
        if let Some(task) = state.pending.tasks.get_mut(&number)
            && discriminant(&task.stage) != discriminant(&stage)
        {
            (task.stage, task.since) = (stage, since);
        }
    }

    /// The task's code starts on this thread. Returns the time.
    pub(crate) fn enter(&self, number: u64) -> Time {
        let mut state = self.state.lock();
        let now = self.now();
        if let Some(task) = state.pending.tasks.get_mut(&number) {
            task.since = now;
            task.threads.push(thread::current());
            if !matches!(task.stage, Stage::Planned(_)) {
                task.stage = Stage::Started;
            }
        }
        now
    }

    pub(crate) fn leave(&self, number: u64, start: Time) {
        let (end, here) = (self.now(), thread::current().id());
        let State {
            pending, history, ..
        } = &mut *self.state.lock();
        if let Some(task) = pending.tasks.get_mut(&number)
            && let Some(index) = task.threads.iter().position(|thread| thread.id() == here)
        {
            task.threads.swap_remove(index);
            task.since = end;
        }
        let time = Interval { start, end };
        match history.index_of(number) {
            Some(index) if history.tasks[index].on_device => history.tasks[index].body = Some(time),
            Some(index) => history.add_slice(index, time),
            None => {}
        }
    }

    pub(crate) fn awaits(&self, number: u64, input: u64) {
        let State {
            pending, history, ..
        } = &mut *self.state.lock();
        if pending.tasks.contains_key(&input)
            && let Some(mut task) = pending.tasks.remove(&number)
        {
            // A long-lived task may await any number in turn, so finished ones are swept out.
            if task.awaited.len() == task.awaited.capacity() {
                task.awaited.retain(|old| pending.tasks.contains_key(old));
                task.awaited.reserve(task.awaited.len());
            }
            task.awaited.push(input);
            pending.tasks.insert(number, task);
        }
        if let (Some(task), Some(input)) = (history.index_of(number), history.index_of(input))
            && history.admit_detail()
        {
            history.tasks[task].awaited.push(input);
        }
    }

    pub(crate) fn fail(&self, number: u64, kind: ErrorKind) {
        if let Some(task) = self.state.lock().history.task_mut(number) {
            task.failure = Some(kind);
        }
    }

    pub(crate) fn end(&self, number: u64) {
        self.state.lock().pending.tasks.remove(&number);
    }

    pub fn add_stream(&self, stream: usize, name: StreamName) {
        let mut state = self.state.lock();
        state.pending.told.insert(stream, (name.clone(), 0));
        state.history.streams.insert(stream, name);
    }

    /// Returns the entry to give to [`Journal::completed`], if the operation fitted.
    pub fn sending(&self, mut sent: Sent) -> Option<usize> {
        sent.name = kept_name(&sent.name);
        let sent_at = self.now();
        let state = &mut *self.state.lock();
        if let Some((_, told)) = state.pending.told.get_mut(&sent.stamp.stream) {
            *told = sent.stamp.sequence;
        }
        let history = &mut state.history;
        history.admit_detail().then(|| {
            history.operations.push(OperationRecord {
                sent,
                sent_at,
                seen_at: None,
            });
            history.operations.len() - 1
        })
    }

    pub fn completed(&self, entry: usize) {
        let now = self.now();
        self.state.lock().history.operations[entry].seen_at = Some(now);
    }

    pub(crate) fn compiled(&self, name: &str, start: Time) {
        let end = self.now();
        let history = &mut self.state.lock().history;
        if history.admit_detail() {
            let name = clipped(name).into_owned();
            history.compiles.push((name, Interval { start, end }));
        }
    }

    pub(crate) fn snapshot(&self) -> History {
        let mut history = self.state.lock().history.clone();
        history.now = self.now();
        history
    }

    pub(crate) fn pending(&self) -> Pending {
        self.state.lock().pending.clone()
    }
}
