//! Turns ids into indices, and finds an order for the tasks or a cycle among them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use super::entries::{Document, TaskEntry};
use super::lists::Ids;
use super::{Task, Workflow, limits};
use crate::text_input::quote;

/// The most tasks of a cycle that a message names.
const CYCLE_TASKS_SHOWN: usize = 8;

pub(super) fn distinct(mut indices: Vec<usize>) -> Vec<usize> {
    indices.sort_unstable();
    indices.dedup();
    indices
}

pub(super) fn resolve(document: Document) -> Result<Workflow, String> {
    let path = document.tasks_path;
    if document.tasks.is_empty() {
        return Err(format!("{path} has no tasks"));
    }
    let mut task_indices = HashMap::with_capacity(document.tasks.len());
    for (index, entry) in document.tasks.iter().enumerate() {
        if let Some(first) = task_indices.insert(entry.id.0.as_str(), index) {
            let id = quote(&entry.id.0);
            return Err(format!(
                "duplicate task id {id}: {path}[{index}] repeats that of tasks[{first}]"
            ));
        }
    }
    let mut files = FileTable::default();
    let mut tasks = Vec::with_capacity(document.tasks.len());
    for (index, entry) in document.tasks.iter().enumerate() {
        let task = resolve_task(entry, &task_indices, &mut files)
            .map_err(|cause| format!("task {} ({path}[{index}]) {cause}", quote(&entry.id.0)))?;
        tasks.push(task);
    }
    for &(parent, child) in &document.edges {
        tasks[child].parents.push(parent);
    }
    for task in &mut tasks {
        task.parents = distinct(std::mem::take(&mut task.parents));
    }
    for run in &document.runs {
        if let Some(&index) = task_indices.get(run.id.0.as_str()) {
            let seconds = run.runtime_in_seconds;
            tasks[index].runtime = seconds.and_then(|time| Duration::try_from_secs_f64(time).ok());
        }
    }
    let order = submission_order(&tasks)
        .map_err(|cycle| format!("the parents form a cycle at {path}{cycle}"))?;
    let files = files.ids.into_iter().map(str::to_owned).collect();
    Ok(Workflow {
        tasks,
        files,
        order,
    })
}

fn resolve_task<'a>(
    entry: &'a TaskEntry,
    task_indices: &HashMap<&str, usize>,
    files: &mut FileTable<'a>,
) -> Result<Task, String> {
    let parents = entry.parents.iter().flat_map(Ids::iter).map(|id| {
        let index = task_indices.get(id).copied();
        index.ok_or_else(|| format!("names an unknown parent {}", quote(id)))
    });
    Ok(Task {
        id: entry.id.0.clone(),
        parents: parents.collect::<Result<_, _>>()?,
        inputs: files.indices_of(&entry.input_files)?,
        outputs: distinct(files.indices_of(&entry.output_files)?),
        runtime: None,
    })
}

#[derive(Default)]
struct FileTable<'a> {
    ids: Vec<&'a str>,
    indices: HashMap<&'a str, usize>,
}

impl<'a> FileTable<'a> {
    fn indices_of(&mut self, ids: &'a Option<Ids>) -> Result<Vec<usize>, String> {
        let index_of = |id| {
            let index = *self.indices.entry(id).or_insert_with(|| {
                self.ids.push(id);
                self.ids.len() - 1
            });
            if index == limits::FILES {
                return Err(format!("names a file past the limit of {index} files"));
            }
            Ok(index)
        };
        ids.iter().flat_map(Ids::iter).map(index_of).collect()
    }
}

/// The error is the index of a task in a cycle, in brackets, and that cycle.
pub(super) fn submission_order(tasks: &[Task]) -> Result<Vec<usize>, String> {
    let mut children = vec![Vec::new(); tasks.len()];
    for (index, task) in tasks.iter().enumerate() {
        for &parent in &task.parents {
            children[parent].push(index);
        }
    }
    let mut blockers: Vec<usize> = tasks.iter().map(|task| task.parents.len()).collect();
    let roots = (0..tasks.len()).filter(|&index| blockers[index] == 0);
    let mut ready: BinaryHeap<_> = roots.map(Reverse).collect();
    let mut order = Vec::with_capacity(tasks.len());
    while let Some(Reverse(index)) = ready.pop() {
        order.push(index);
        for &child in &children[index] {
            blockers[child] -= 1;
            if blockers[child] == 0 {
                ready.push(Reverse(child));
            }
        }
    }
    if order.len() < tasks.len() {
        return Err(describe_cycle(tasks, |index| blockers[index] > 0));
    }
    Ok(order)
}

/// Every stuck task has a stuck parent, so following those must come round.
fn describe_cycle(tasks: &[Task], is_stuck: impl Fn(usize) -> bool) -> String {
    let mut path = Vec::new();
    let mut positions = HashMap::new();
    let mut next = (0..tasks.len()).find(|&index| is_stuck(index));
    let mut start = 0;
    while let Some(index) = next {
        if let Some(position) = positions.insert(index, path.len()) {
            start = position;
            break;
        }
        path.push(index);
        next = (tasks[index].parents.iter().copied()).find(|&parent| is_stuck(parent));
    }
    let cycle = &path[start..];
    let name = |&index: &usize| quote(&tasks[index].id);
    let mut names: Vec<String> = cycle.iter().take(CYCLE_TASKS_SHOWN).map(name).collect();
    if cycle.len() > CYCLE_TASKS_SHOWN {
        names.push(format!("({} more)", cycle.len() - CYCLE_TASKS_SHOWN));
    }
    names.push(name(&cycle[0]));
    let (first, chain) = (cycle[0], names.join(" waits for "));
    format!("[{first}]: {chain}")
}

pub(super) fn prerequisites(workflow: &Workflow) -> Vec<Vec<usize>> {
    let mut writers = vec![None; workflow.files.len()];
    let mut readers = vec![Vec::new(); workflow.files.len()];
    let mut all = vec![Vec::new(); workflow.tasks.len()];
    for &index in &workflow.order {
        let task = &workflow.tasks[index];
        let mut before = task.parents.clone();
        for file in task.read_only() {
            before.extend(writers[file]);
            readers[file].push(index);
        }
        for &file in &task.outputs {
            before.extend(writers[file].replace(index));
            before.append(&mut readers[file]);
        }
        all[index] = distinct(before);
    }
    all
}
