//! `--trace` and `--dot`, which every subcommand takes.
//!
//! They set the library's variables, so they reach each context that a subcommand builds.

use std::env;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use taskweft::Context;

use crate::common::{Failure, Outcome};

// No doc comment: clap would show it as the description of the whole command.
#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Write a timeline of the run, which Perfetto opens
    #[arg(long, global = true, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write the inferred task graph in Graphviz's DOT language
    #[arg(long, global = true, value_name = "FILE")]
    dot: Option<PathBuf>,
}

/// Empties the file, so that an earlier run's picture cannot pass for this one's.
fn create(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::create(path).map(drop)
}

/// A dropped context cannot return a failed write, but both formats end in a line that closes a brace.
fn check_complete(path: &Path) -> io::Result<()> {
    let (mut file, mut end) = (File::open(path)?, [0; 2]);
    let read = (file.seek(SeekFrom::End(-2))).and_then(|_| file.read_exact(&mut end));
    if read.is_err() || end != *b"}\n" {
        return Err(io::Error::other("it was cut short; the disk may be full"));
    }
    Ok(())
}

impl Flags {
    fn files(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        [("TASKWEFT_TRACE", &self.trace), ("TASKWEFT_DOT", &self.dot)]
            .into_iter()
            .filter_map(|(variable, path)| Some((variable, path.as_ref()?)))
    }

    fn each(&self, action: fn(&Path) -> io::Result<()>) -> Outcome {
        self.files().try_for_each(|(_, path)| {
            action(path).map_err(|error| Failure::input(format!("cannot write {path:?}: {error}")))
        })
    }

    /// Runs a subcommand, and sees that its pictures are written.
    ///
    /// # Safety
    /// The process has one thread.
    pub unsafe fn around(&self, subcommand: impl FnOnce() -> Outcome) -> Outcome {
        self.each(create)?;
        for (variable, path) in self.files() {
            // SAFETY: no other thread can be reading the environment, by the caller's promise.
            unsafe { env::set_var(variable, path) };
        }
        subcommand()?;
        if self.each(check_complete).is_err() {
            // A subcommand that built no context gets the pictures of an empty one.
            Context::new()?.close()?;
        }
        self.each(check_complete)
    }
}
