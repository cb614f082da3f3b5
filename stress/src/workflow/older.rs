//! The layout of schema versions 1.3 and 1.4: one list of tasks, each with its files and its run time.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Deserializer};

use super::entries::{Document, RunEntry, TaskEntry};
use super::lists::{Id, Ids, List, deserialize_list};
use crate::text_input::quote;

const TASKS_PATH: &str = "workflow.tasks";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a task")]
pub(super) struct OlderTask {
    name: Id,
    id: Option<Id>,
    parents: Option<Ids>,
    children: Option<Ids>,
    files: Option<Files>,
    /// Version 1.3's name for the next field.
    runtime: Option<f64>,
    runtime_in_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(expecting = "a file")]
struct FileEntry {
    name: String,
    path: Option<String>,
    link: String,
}

#[derive(Default)]
struct Files {
    inputs: Ids,
    outputs: Ids,
}

impl List for Files {
    type Item = FileEntry;
    const EXPECTED: &str = "a list of files";

    fn push(&mut self, file: FileEntry) -> Result<(), String> {
        let id = Id::try_from(file.path.unwrap_or_default() + &file.name)?;
        match file.link.to_ascii_lowercase().as_str() {
            "input" => self.inputs.push(id),
            "output" => self.outputs.push(id),
            _ => Err(format!(
                "unknown link {}: use input or output",
                quote(&file.link)
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Files {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_list(deserializer)
    }
}

/// Tasks refer to each other by name. Some writers use ids instead, and then need not keep names apart.
fn refers_by_id(tasks: &[OlderTask]) -> bool {
    let names: HashSet<&str> = tasks.iter().map(|task| &*task.name.0).collect();
    let ids: HashSet<&str> = (tasks.iter().flat_map(|task| &task.id))
        .map(|id| &*id.0)
        .collect();
    let covers = |keys: &HashSet<&str>| {
        let lists = tasks
            .iter()
            .flat_map(|task| [&task.parents, &task.children]);
        let mut references = lists.flatten().flat_map(Ids::iter);
        keys.len() == tasks.len() && references.all(|key| keys.contains(key))
    };
    !covers(&names) && covers(&ids)
}

pub(super) fn convert(tasks: Option<Vec<OlderTask>>) -> Result<Document, String> {
    let tasks = tasks.ok_or_else(|| format!("{TASKS_PATH} is missing"))?;
    let by_id = refers_by_id(&tasks);
    let (mut entries, mut runs, mut children) = (Vec::new(), Vec::new(), Vec::new());
    for task in tasks {
        let id = task.id.filter(|_| by_id).unwrap_or(task.name);
        let files = task.files.unwrap_or_default();
        children.push(task.children.unwrap_or_default());
        runs.push(RunEntry {
            id: id.clone(),
            runtime_in_seconds: task.runtime_in_seconds.or(task.runtime),
        });
        entries.push(TaskEntry {
            id,
            parents: task.parents,
            input_files: Some(files.inputs),
            output_files: Some(files.outputs),
        });
    }
    Ok(Document {
        tasks_path: TASKS_PATH,
        edges: edges_to(&children, &entries)?,
        tasks: entries,
        runs,
    })
}

/// These versions may give a dependency at either end alone.
fn edges_to(children: &[Ids], tasks: &[TaskEntry]) -> Result<Vec<(usize, usize)>, String> {
    let indices: HashMap<&str, usize> = (tasks.iter().map(|task| &*task.id.0)).zip(0..).collect();
    let mut edges = Vec::new();
    for (parent, children) in children.iter().enumerate() {
        for child in children.iter() {
            let index = indices.get(child).ok_or_else(|| {
                let (task, child) = (quote(&tasks[parent].id.0), quote(child));
                format!("task {task} ({TASKS_PATH}[{parent}]) names an unknown child {child}")
            })?;
            edges.push((parent, *index));
        }
    }
    Ok(edges)
}
