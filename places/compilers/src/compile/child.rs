//! Runs compilers as child processes, within limits.

use std::env::consts::EXE_EXTENSION;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use taskweft_places::total_memory;

use super::Settings;
use crate::os::{Processes, memory_in_use, write_program};

/// The program that `build.rs` made from `helper/`, unless it has errors to tell.
const HELPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/helper.bin"));
const LINK_ERRORS: &str = include_str!(concat!(env!("OUT_DIR"), "/link-errors"));

const POLL_INTERVAL: Duration = Duration::from_millis(4);

/// How a child ended.
pub(super) enum Ending {
    Exited(ExitStatus),
    PassedTimeLimit(Duration),
    PassedMemoryLimit(u64),
}

/// The child processes of one compile.
pub(super) struct Group {
    pub helper: PathBuf,
    processes: Processes,
    started: Instant,
    time_limit: Duration,
    memory_limit: u64,
}

impl Group {
    pub fn start(folder: &Path, settings: &Settings) -> io::Result<Self> {
        let helper = write_helper(folder)?;
        Ok(Self {
            processes: Processes::start(&helper, folder)?,
            helper,
            started: Instant::now(),
            time_limit: settings.time_limit,
            memory_limit: (settings.memory_limit).unwrap_or_else(|| total_memory() as u64 / 2),
        })
    }

    /// Runs a command to its end, with all its output in `log`.
    pub fn run(&self, mut command: Command, log: File) -> io::Result<Ending> {
        command.stdin(Stdio::null());
        command.stdout(log.try_clone()?).stderr(log);
        let mut child = self.processes.spawn(command)?;
        let ending = loop {
            if let Some(status) = child.try_wait()? {
                return Ok(Ending::Exited(status));
            } else if self.started.elapsed() > self.time_limit {
                break Ending::PassedTimeLimit(self.time_limit);
            } else if memory_in_use(&child).is_some_and(|bytes| bytes > self.memory_limit) {
                break Ending::PassedMemoryLimit(self.memory_limit);
            }
            thread::sleep(POLL_INTERVAL);
        };
        child.kill()?;
        child.wait()?;
        Ok(ending)
    }
}

/// Writes the helper into a folder, and gives its path.
pub(super) fn write_helper(folder: &Path) -> io::Result<PathBuf> {
    if HELPER.is_empty() {
        let cause = format!("this build could not link its compiler helper: {LINK_ERRORS}");
        return Err(io::Error::other(cause));
    }
    let path = folder.join("helper").with_extension(EXE_EXTENSION);
    write_program(&path, HELPER).map(|()| path)
}
