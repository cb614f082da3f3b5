//! Runs compilers as child processes, within limits.
//!
//! All children of one compile join the process group of a watcher, which holds a pipe from us. If we
//! die the pipe closes, and the watcher removes the compile's folder and kills the group. Otherwise
//! we kill the group ourselves. The watcher is reaped last, so the group's id cannot be reused.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use taskweft_places::total_memory;

use super::Settings;

/// The program that `build.rs` made from `helper/`.
pub(super) const HELPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/helper"));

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
    watcher: Child,
    started: Instant,
    time_limit: Duration,
    memory_limit: u64,
}

impl Group {
    pub fn start(folder: &Path, settings: &Settings) -> io::Result<Self> {
        let helper = folder.join("helper");
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(0o700);
        options.open(&helper)?.write_all(HELPER)?;
        let mut command = Command::new(&helper);
        command.arg("watch").arg(folder).process_group(0);
        command.stdin(Stdio::piped());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self {
            watcher: spawn(&mut command)?,
            helper,
            started: Instant::now(),
            time_limit: settings.time_limit,
            memory_limit: (settings.memory_limit).unwrap_or_else(|| total_memory() as u64 / 2),
        })
    }

    /// Runs a command to its end, with all its output in `log`.
    pub fn run(&self, mut command: Command, log: File) -> io::Result<Ending> {
        command.process_group(self.watcher.id() as i32);
        command.stdin(Stdio::null());
        command.stdout(log.try_clone()?).stderr(log);
        let mut child = spawn(&mut command)?;
        forbid_core_dump(&child);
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

impl Drop for Group {
    fn drop(&mut self) {
        // SAFETY: `killpg` touches no memory, and the unreaped watcher keeps the group's id ours.
        unsafe { libc::killpg(self.watcher.id() as libc::pid_t, libc::SIGKILL) };
        let _ = self.watcher.wait();
    }
}

/// A program that we just wrote is busy while another thread's child, between its `fork` and its
/// `exec`, still has it open.
fn spawn(command: &mut Command) -> io::Result<Child> {
    for _ in 0..500 {
        match command.spawn() {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                thread::sleep(POLL_INTERVAL);
            }
            outcome => return outcome,
        }
    }
    command.spawn()
}

/// A crash is an ordinary outcome, and must not leave a compiler's core in the user's folder.
#[cfg(target_os = "linux")]
fn forbid_core_dump(child: &Child) {
    let none = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    let id = child.id() as libc::pid_t;
    // SAFETY: the limit outlives the call, and the old one is not asked for.
    unsafe { libc::prlimit(id, libc::RLIMIT_CORE, &none, std::ptr::null_mut()) };
}

#[cfg(not(target_os = "linux"))]
fn forbid_core_dump(_child: &Child) {}

/// The size on the line of a `/proc` file that starts with `label`, in bytes.
fn size_in(text: &str, label: &str) -> Option<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(label))?;
    let kilobytes: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes * 1024)
}

/// Mapped files do not count: the compiler's own code is shared, and the kernel can drop it.
fn memory_in_use(child: &Child) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    let resident = size_in(&status, "RssAnon:").or_else(|| size_in(&status, "VmRSS:"))?;
    Some(resident + size_in(&status, "VmSwap:").unwrap_or(0))
}
