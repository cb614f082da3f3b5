//! The parts of a WfFormat file that a replay uses, as the file spells them.

use std::io::{self, BufReader, Read};

use serde::Deserialize;
use serde_json::error::Category;

use super::entries::{Document, RunEntry, TaskEntry};
use super::guard::Guard;
use super::limits;
use super::lists::TaskList;
use super::older::{self, OlderTask};
use crate::text_input::{quote, text};

const TASKS_PATH: &str = "workflow.specification.tasks";
/// The parser's messages repeat the value that they are about, however long it is.
const MESSAGE_CHARACTERS: usize = 400;

#[derive(Deserialize)]
#[serde(expecting = "a WfFormat object")]
struct Root {
    #[serde(rename = "schemaVersion")]
    layout: Layout,
    workflow: Body,
}

/// All parts are optional here, since the version may come later in the file.
#[derive(Deserialize)]
#[serde(expecting = "a workflow object")]
struct Body {
    specification: Option<Section<TaskEntry>>,
    execution: Option<Section<RunEntry>>,
    tasks: Option<TaskList<OlderTask>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `tasks`")]
struct Section<T> {
    tasks: Option<TaskList<T>>,
}

pub(super) fn parse(reader: impl Read) -> Result<Document, String> {
    let reader = text(reader).map_err(|error| format!("cannot read it: {error}"))?;
    let reader = BufReader::new(Guard::new(reader, limits::FILE_BYTES));
    let root: Root = serde_json::from_reader(reader).map_err(describe)?;
    if let Layout::Older = root.layout {
        return older::convert(root.workflow.tasks.map(|list| list.0));
    }
    let tasks = (root.workflow.specification).and_then(|section| section.tasks);
    let runs = (root.workflow.execution).and_then(|section| section.tasks);
    Ok(Document {
        tasks_path: TASKS_PATH,
        edges: Vec::new(),
        tasks: tasks.ok_or_else(|| format!("{TASKS_PATH} is missing"))?.0,
        runs: runs.map(|list| list.0).unwrap_or_default(),
    })
}

fn describe(error: serde_json::Error) -> String {
    let place = format!(" at line {} column {}", error.line(), error.column());
    let message = error.to_string();
    let cause = message.strip_suffix(&place).unwrap_or(&message);
    let cause: String = cause.chars().take(MESSAGE_CHARACTERS).collect();
    match error.classify() {
        Category::Io => format!("cannot read it: {}", io::Error::from(error)),
        Category::Eof if (error.line(), error.column()) == (1, 0) => "the file is empty".to_owned(),
        Category::Eof => format!("the file is cut short{place}: {cause}"),
        Category::Syntax => format!("invalid JSON{place}: {cause}"),
        Category::Data => format!("{cause}{place}"),
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
enum Layout {
    Older,
    Current,
}

impl TryFrom<String> for Layout {
    type Error = String;

    fn try_from(version: String) -> Result<Self, String> {
        let advice = match version.as_str() {
            "1.5" | "1.6" => return Ok(Self::Current),
            "1.3" | "1.4" => return Ok(Self::Older),
            "1.0" | "1.1" | "1.2" => {
                ", and WfFormat's wfcommons-migrate-instance.py converts older files"
            }
            _ => "",
        };
        let version = quote(&version);
        Err(format!(
            "unknown schema version {version} (schemaVersion must be 1.3 to 1.6{advice})"
        ))
    }
}
