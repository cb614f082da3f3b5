//! The files that a context writes when it closes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::recording::Recording;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::log::EventLog;

/// The files that this process has used, each with the last number given to a namesake.
static RESERVED: Mutex<BTreeMap<PathBuf, u64>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub(super) enum Format {
    Trace,
    Dot,
}

pub(super) struct Output {
    format: Format,
    path: PathBuf,
    file: File,
}

impl Format {
    fn noun(self) -> &'static str {
        match self {
            Self::Trace => "timeline",
            Self::Dot => "graph",
        }
    }
}

/// `run.json` becomes `run.2.json`.
fn numbered(path: &Path, number: u64) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".{number}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}

/// Creates the file, or a numbered one beside it if it is taken. Pipes and devices are shared.
fn reserve(wanted: &Path) -> io::Result<(PathBuf, File)> {
    if wanted.metadata().is_ok_and(|found| !found.is_file()) {
        return Ok((wanted.to_owned(), File::create(wanted)?));
    }
    let mut reserved = RESERVED.lock().unwrap_or_else(PoisonError::into_inner);
    let mut path = wanted.to_owned();
    // A file that has been deleted since has no real path, and may be used again.
    while let Ok(real) = path.canonicalize()
        && reserved.contains_key(&real)
    {
        let last = reserved.entry(wanted.canonicalize()?).or_insert(1);
        *last += 1;
        path = numbered(wanted, *last);
    }
    let file = File::create(&path)?;
    reserved.entry(path.canonicalize()?).or_insert(1);
    Ok((path, file))
}

impl Output {
    /// `variable` is the one that gave the path, if any did.
    pub fn create(format: Format, path: &Path, variable: Option<&str>) -> Result<Self> {
        let (path, file) = reserve(path).map_err(|error| {
            let source = variable.map_or(String::new(), |name| format!(" (from {name})"));
            let noun = format.noun();
            Error::invalid(format!(
                "cannot create {path:?}{source} for the {noun}: {error}"
            ))
        })?;
        Ok(Self { format, path, file })
    }

    fn write(self, recording: &Recording) -> Result<()> {
        let (noun, path) = (self.format.noun(), &self.path);
        let written = match self.format {
            Format::Trace => recording.write_trace(&self.file),
            Format::Dot => recording.write_dot(&self.file),
        };
        written.map_err(|error| {
            let message = format!("cannot write the {noun} to {path:?}: {error}");
            Error::new(ErrorKind::Unavailable, message)
        })
    }
}

/// Writes every file, and gives the first failure.
pub(super) fn write_files(outputs: Vec<Output>, log: &EventLog) -> Result<()> {
    let recording = Recording(log.history().unwrap_or_default());
    if let Some(notice) = recording.0.truncation() {
        tracing::warn!("{notice}");
    }
    let mut outcome = Ok(());
    for output in outputs {
        if let Err(error) = output.write(&recording) {
            tracing::warn!(%error, "a recording was not saved");
            outcome = outcome.and(Err(error));
        }
    }
    outcome
}
