//! What a task is called in errors and traces.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;

pub(crate) type TaskName = Cow<'static, str>;

/// The line that submitted a task.
#[derive(Clone, Debug)]
pub(crate) struct SourceLocation(pub &'static Location<'static>);

#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub name: Option<TaskName>,
    pub location: SourceLocation,
}

impl From<&'static Location<'static>> for SourceLocation {
    fn from(location: &'static Location<'static>) -> Self {
        Self(location)
    }
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.file(), self.0.line())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "task {name:?} ({})", self.location),
            None => write!(f, "the task at {}", self.location),
        }
    }
}

/// The start of a name, so that keeping it takes bounded memory.
pub(crate) fn clipped(name: &str) -> Cow<'_, str> {
    const LONGEST_NAME: usize = 256;
    match name.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => format!("{}…", &name[..end]).into(),
        None => name.into(),
    }
}
