//! The parts of a WfFormat file that a replay uses, as the file spells them.

use std::fmt;
use std::io::{self, BufReader, Read};
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::error::Category;

use super::guard::Guard;
use super::limits;
use crate::text_input::{quote, utf8};

/// Where the tasks are, for messages.
pub(super) const TASKS_PATH: &str = "workflow.specification.tasks";
/// The parser's messages repeat the value that they are about, however long it is.
const MESSAGE_CHARACTERS: usize = 400;

/// A workflow whose ids have yet to be checked.
pub(super) struct Document {
    pub tasks: Vec<TaskEntry>,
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

#[derive(Deserialize)]
#[serde(expecting = "a WfFormat object")]
struct Root {
    #[serde(rename = "schemaVersion")]
    _version: KnownVersion,
    workflow: Body,
}

/// Both parts are optional here, so that an older layout is refused for its version, wherever in
/// the file that stands.
#[derive(Deserialize)]
#[serde(expecting = "a workflow object")]
struct Body {
    specification: Option<Section<TaskEntry>>,
    execution: Option<Section<RunEntry>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `tasks`")]
struct Section<T> {
    tasks: Option<TaskList<T>>,
}

pub(super) fn parse(reader: impl Read) -> Result<Document, String> {
    let reader = utf8(reader).map_err(|error| format!("cannot read it: {error}"))?;
    let reader = BufReader::new(Guard::new(reader, limits::FILE_BYTES));
    let root: Root = serde_json::from_reader(reader).map_err(describe)?;
    let tasks = (root.workflow.specification).and_then(|section| section.tasks);
    let runs = (root.workflow.execution).and_then(|section| section.tasks);
    Ok(Document {
        tasks: tasks.ok_or_else(|| format!("{TASKS_PATH} is missing"))?.0,
        runs: runs.map(|list| list.0).unwrap_or_default(),
    })
}

fn describe(error: serde_json::Error) -> String {
    let place = format!(" at line {} column {}", error.line(), error.column());
    let text = error.to_string();
    let cause = text.strip_suffix(&place).unwrap_or(&text);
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
struct KnownVersion;

impl TryFrom<String> for KnownVersion {
    type Error = String;

    fn try_from(version: String) -> Result<Self, String> {
        let advice = match version.as_str() {
            "1.5" | "1.6" => return Ok(Self),
            "1.0" | "1.1" | "1.2" | "1.3" | "1.4" => {
                ", and WfFormat's wfcommons-migrate-instance.py converts older files"
            }
            _ => "",
        };
        let version = quote(&version);
        Err(format!(
            "unknown schema version {version} (schemaVersion must be 1.5 or 1.6{advice})"
        ))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Id(pub String);

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        if id.len() > limits::ID_BYTES {
            let (id, limit) = (quote(&id), limits::ID_BYTES);
            return Err(format!(
                "the id {id} is longer than the limit of {limit} bytes"
            ));
        }
        Ok(Self(id))
    }
}

/// A list of ids in one string, so that it takes little more memory than it took of the file.
#[derive(Default)]
pub(super) struct Ids {
    text: String,
    lengths: Vec<u16>,
}

const _: () = assert!(limits::ID_BYTES <= u16::MAX as usize);

impl Ids {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.lengths.iter().scan(&*self.text, |rest, &length| {
            let id;
            (id, *rest) = rest.split_at(length.into());
            Some(id)
        })
    }
}

struct TaskList<T>(Vec<T>);

impl<T> Default for TaskList<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// A JSON array that is taken in item by item, and can be refused part of the way.
trait List: Default {
    type Item;
    const EXPECTED: &str;
    fn push(&mut self, item: Self::Item) -> Result<(), String>;
}

impl List for Ids {
    type Item = Id;
    const EXPECTED: &str = "a list of ids";

    fn push(&mut self, id: Id) -> Result<(), String> {
        self.text.push_str(&id.0);
        self.lengths.push(id.0.len() as u16);
        Ok(())
    }
}

impl<T> List for TaskList<T> {
    type Item = T;
    const EXPECTED: &str = "a list of tasks";

    fn push(&mut self, task: T) -> Result<(), String> {
        if self.0.len() == limits::TASKS {
            return Err(format!("more tasks than the limit of {}", limits::TASKS));
        }
        self.0.push(task);
        Ok(())
    }
}

struct ListVisitor<L>(PhantomData<L>);

impl<'de, L: List<Item: Deserialize<'de>>> Visitor<'de> for ListVisitor<L> {
    type Value = L;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(L::EXPECTED)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<L, A::Error> {
        let mut list = L::default();
        while let Some(item) = items.next_element()? {
            list.push(item).map_err(A::Error::custom)?;
        }
        Ok(list)
    }
}

impl<'de> Deserialize<'de> for Ids {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TaskList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}
