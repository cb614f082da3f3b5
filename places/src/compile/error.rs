//! Why a compile failed, and how to repeat it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::child::HELPER;
use super::find::Tool;
use crate::{Fault, FaultKind};

/// The way in which a compile failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompileErrorKind {
    /// The compiler is not there, or does not load. The message says how to install it.
    Missing,
    /// The compiler refused the source, an option or the tuning spec.
    Rejected,
    /// The compiler crashed.
    Crashed,
    /// The compiler passed the time limit.
    TimedOut,
    /// The compiler passed the memory limit.
    OutOfMemory,
    /// The language, the target and the options do not go together.
    Unsupported,
    /// A temporary file or a process could not be made.
    System,
}

/// A failed compile. Its text is the message and then the diagnostics.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}{}{diagnostics}", if diagnostics.is_empty() { "" } else { ":\n" })]
pub struct CompileError {
    /// The way in which it failed.
    pub kind: CompileErrorKind,
    /// What happened, in one line.
    pub message: String,
    /// What the compiler wrote.
    pub diagnostics: String,
    /// The call that failed, if it came to one.
    pub reproducer: Option<Arc<Reproducer>>,
}

impl CompileError {
    pub(super) fn new(kind: CompileErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            diagnostics: String::new(),
            reproducer: None,
        }
    }

    pub(super) fn system(action: &str, error: io::Error) -> Self {
        Self::new(
            CompileErrorKind::System,
            format!("cannot {action}: {error}"),
        )
    }
}

impl From<CompileError> for Fault {
    fn from(error: CompileError) -> Self {
        Self::new(FaultKind::Compile, error.to_string())
    }
}

/// All that it takes to repeat one call of a compiler, with no application around it.
#[derive(Debug)]
pub struct Reproducer {
    pub(super) tool: Tool,
    /// With paths relative to the folder of `files`.
    pub(super) arguments: Vec<String>,
    pub(super) files: Vec<(&'static str, String)>,
}

impl Reproducer {
    /// Writes the inputs and a shell script to `folder`, and gives the script's path.
    pub fn write_to(&self, folder: &Path) -> io::Result<PathBuf> {
        let write_program = |name: &str, contents: &[u8]| {
            let path = folder.join(name);
            fs::write(&path, contents)?;
            fs::set_permissions(&path, Permissions::from_mode(0o755)).map(|()| path)
        };
        fs::create_dir_all(folder)?;
        for (name, contents) in &self.files {
            fs::write(folder.join(name), contents)?;
        }
        if !self.tool.is_program {
            write_program("helper", HELPER)?;
        }
        let command = self.tool.command(Path::new("./helper"), &self.arguments);
        let words: Vec<String> = ([command.get_program()].into_iter())
            .chain(command.get_args())
            .map(|word| format!("'{}'", word.to_string_lossy().replace('\'', r"'\''")))
            .collect();
        let script = format!(
            "#!/bin/sh\ncd \"$(dirname \"$0\")\" && exec {}\n",
            words.join(" ")
        );
        write_program("repeat.sh", script.as_bytes())
    }
}
