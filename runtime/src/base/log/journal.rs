//! The log of a context that records: every pending task, and a bounded history.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem::discriminant;
use std::sync::Arc;
use std::thread::{self, Thread};

use smallvec::SmallVec;

use super::event::{
    AccessRecord, Event, OperationId, Sent, Stage, StreamName, SubmittedTask, TaskEvent, TaskId,
    Time,
};
use super::history::{History, Interval, OperationRecord, TaskRecord};
use crate::base::label::{Label, clipped};

pub(super) struct Journal {
    pub pending: Pending,
    pub history: History,
    /// By stream, where the history has the operations that were not seen to complete, oldest first.
    unfinished: HashMap<usize, VecDeque<usize>>,
}

#[derive(Clone, Default)]
pub(crate) struct Pending {
    pub tasks: BTreeMap<TaskId, PendingTask>,
    /// By stream, its name and the number of the last operation that was sent to it.
    pub sent: HashMap<usize, (StreamName, u64)>,
}

#[derive(Clone)]
pub(crate) struct PendingTask {
    pub label: Label,
    pub accesses: Arc<[AccessRecord]>,
    pub awaited: Vec<TaskId>,
    pub stage: Stage,
    pub since: Time,
    /// Those that run its code now.
    pub threads: SmallVec<[Thread; 1]>,
}

impl Journal {
    pub fn new(limit: usize, workers: Vec<String>) -> Self {
        Self {
            pending: Pending::default(),
            history: History::new(limit, workers),
            unfinished: HashMap::new(),
        }
    }

    pub fn add(&mut self, event: Event<'_>, now: Time) {
        match event {
            Event::StreamOpened { stream, name } => {
                self.pending.sent.insert(stream, (name.clone(), 0));
                self.history.streams.insert(stream, name);
            }
            Event::Sent(sent) => self.add_operation(&sent),
            Event::Completed(id) => self.complete(id, now),
            Event::Compiled { name, started } => {
                if self.history.admit_detail() {
                    let time = Interval {
                        start: started,
                        end: now,
                    };
                    self.history
                        .compiles
                        .push((clipped(name).into_owned(), time));
                }
            }
            Event::Task(id, event) => self.add_to_task(id, event, now),
            Event::Allocated { .. }
            | Event::Freed { .. }
            | Event::Evicted
            | Event::WaitsElided(_)
            | Event::CacheHit => {}
        }
    }

    fn add_operation(&mut self, sent: &Sent<'_>) {
        if let Some((_, last)) = self.pending.sent.get_mut(&sent.id.stream) {
            *last = sent.id.number;
        }
        if self.history.admit_detail() {
            let unfinished = self.unfinished.entry(sent.id.stream).or_default();
            unfinished.push_back(self.history.operations.len());
            self.history.operations.push(OperationRecord {
                id: sent.id,
                kind: sent.kind,
                task_name: sent.task_name.map(|name| clipped(name).into_owned()),
                waits: sent.waits.to_vec(),
                bytes: sent.bytes,
                sent_at: sent.at,
                seen_at: None,
            });
        }
    }

    fn complete(&mut self, last: OperationId, now: Time) {
        let unfinished = self.unfinished.entry(last.stream).or_default();
        while let Some(&index) = unfinished.front()
            && self.history.operations[index].id.number <= last.number
        {
            self.history.operations[index].seen_at = Some(now);
            unfinished.pop_front();
        }
    }

    fn add_to_task(&mut self, id: TaskId, event: TaskEvent, now: Time) {
        match event {
            TaskEvent::Submitted { task, parent } => self.submit(id, task, parent, now),
            TaskEvent::Reached(stage) => self.reach(id, stage, now),
            TaskEvent::Awaits(input) => self.add_input(id, input),
            TaskEvent::Entered => self.enter(id, now),
            TaskEvent::Left { started } => self.leave(
                id,
                Interval {
                    start: started,
                    end: now,
                },
            ),
            TaskEvent::OnHost => {
                if let Some(task) = self.history.task_mut(id) {
                    task.on_device = false;
                }
            }
            TaskEvent::Failed(kind) => {
                if let Some(task) = self.history.task_mut(id) {
                    task.failure = Some(kind);
                }
            }
            TaskEvent::Ended => drop(self.pending.tasks.remove(&id)),
        }
    }

    fn submit(
        &mut self,
        id: TaskId,
        task: SubmittedTask,
        parent: Option<(TaskId, Time)>,
        now: Time,
    ) {
        let name = task
            .label
            .name
            .map(|name| clipped(&name).into_owned().into());
        let label = Label { name, ..task.label };
        let parent = parent.and_then(|(parent, entered)| {
            Some((self.history.index_of(parent)?, now.saturating_sub(entered)))
        });
        let record = TaskRecord {
            label: label.clone(),
            accesses: task.accesses.clone(),
            parent,
            awaited: Vec::new(),
            internal: task.internal,
            on_device: task.on_device,
            operation: None,
            body: None,
            failure: None,
        };
        self.history.add_task(id, record);
        let pending = PendingTask {
            label,
            accesses: task.accesses,
            awaited: Vec::new(),
            stage: Stage::Submitted,
            since: now,
            threads: SmallVec::new(),
        };
        self.pending.tasks.insert(id, pending);
    }

    fn reach(&mut self, id: TaskId, stage: Stage, now: Time) {
        if let (Stage::Planned(operation), Some(task)) = (&stage, self.history.task_mut(id)) {
            task.operation = Some(*operation);
        }
        if let Some(task) = self.pending.tasks.get_mut(&id)
            && discriminant(&task.stage) != discriminant(&stage)
        {
            (task.stage, task.since) = (stage, now);
        }
    }

    fn enter(&mut self, id: TaskId, now: Time) {
        if let Some(task) = self.pending.tasks.get_mut(&id) {
            task.since = now;
            task.threads.push(thread::current());
            if !matches!(task.stage, Stage::Planned(_)) {
                task.stage = Stage::Started;
            }
        }
    }

    fn leave(&mut self, id: TaskId, time: Interval) {
        let (here, history) = (thread::current().id(), &mut self.history);
        if let Some(task) = self.pending.tasks.get_mut(&id)
            && let Some(index) = task.threads.iter().position(|thread| thread.id() == here)
        {
            task.threads.swap_remove(index);
            task.since = time.end;
        }
        match history.index_of(id) {
            Some(index) if history.tasks[index].on_device => history.tasks[index].body = Some(time),
            Some(index) => history.add_slice(index, time),
            None => {}
        }
    }

    fn add_input(&mut self, id: TaskId, input: TaskId) {
        let (pending, history) = (&mut self.pending.tasks, &mut self.history);
        if pending.contains_key(&input)
            && let Some(mut task) = pending.remove(&id)
        {
            // A long-lived task may await any number in turn, so finished ones are swept out.
            if task.awaited.len() == task.awaited.capacity() {
                task.awaited.retain(|old| pending.contains_key(old));
                task.awaited.reserve(task.awaited.len());
            }
            task.awaited.push(input);
            pending.insert(id, task);
        }
        if let (Some(task), Some(input)) = (history.index_of(id), history.index_of(input))
            && history.admit_detail()
        {
            history.tasks[task].awaited.push(input);
        }
    }
}
