//! What switches recording on: the builder, or else the environment.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use super::output::{Format, Output, write_files};
use crate::api::context::{ContextBuilder, RecordSettings};
use crate::base::error::{Error, Result};
use crate::core::shared::Exporter;

const DEFAULT_TASKS: usize = 100_000;

impl ContextBuilder {
    /// Records the first `tasks` tasks for [`Context::recording`](crate::Context::recording), and
    /// follows every pending task for [`Context::dump`](crate::Context::dump), even past that number.
    ///
    /// The default is the variable `TASKWEFT_RECORD`. Without it a context records 100,000 tasks if it
    /// has a file to write, and otherwise nothing.
    pub fn record(mut self, tasks: usize) -> Self {
        self.record.tasks = Some(tasks);
        self
    }

    /// Writes the [timeline](crate::observe::Recording::write_trace) to this file when the context closes. The
    /// default is the variable `TASKWEFT_TRACE`.
    ///
    /// [`build`](Self::build) creates the file, and fails if it cannot. If another context of this
    /// process has used `run.json`, this one gets `run.2.json`, and so on.
    pub fn trace_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.record.trace = Some(path.into());
        self
    }

    /// Like [`trace_file`](Self::trace_file), for the [graph](crate::observe::Recording::write_dot). The default
    /// is the variable `TASKWEFT_DOT`.
    pub fn dot_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.record.dot = Some(path.into());
        self
    }
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn tasks_from_environment() -> Result<Option<usize>> {
    let parse = |value: OsString| {
        let tasks = value.to_str().and_then(|text| text.parse().ok());
        tasks.ok_or_else(|| {
            Error::invalid(format!(
                "TASKWEFT_RECORD must be a number of tasks, not {value:?}"
            ))
        })
    };
    variable("TASKWEFT_RECORD").map(parse).transpose()
}

impl RecordSettings {
    /// The number of tasks to record, if any, and the exporter of the files that are wanted. Those are
    /// created now, because a context that is dropped cannot return an error.
    pub(crate) fn resolve(self) -> Result<(Option<usize>, Option<Exporter>)> {
        let tasks = match self.tasks {
            None => tasks_from_environment()?,
            given => given,
        };
        let mut outputs = Vec::new();
        for (format, given, name) in [
            (Format::Trace, self.trace, "TASKWEFT_TRACE"),
            (Format::Dot, self.dot, "TASKWEFT_DOT"),
        ] {
            let source = given.is_none().then_some(name);
            if let Some(path) = given.or_else(|| variable(name).map(PathBuf::from)) {
                outputs.push(Output::create(format, &path, source)?);
            }
        }
        if outputs.is_empty() {
            return Ok((tasks, None));
        }
        let exporter: Exporter = Box::new(|log| write_files(outputs, log));
        Ok((tasks.or(Some(DEFAULT_TASKS)), Some(exporter)))
    }
}
