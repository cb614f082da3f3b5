//! The temporary folder and the processes of one compile. Both go when it is dropped.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{self, Path};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use taskweft_places::locking::lock;
use tempfile::TempDir;

use super::CompileErrorKind::{Crashed, OutOfMemory, Rejected, TimedOut};
use super::aliases::{path_characters, temporary_parent};
use super::child::{Ending, Group};
use super::find::missing;
use super::helper::{Job, REJECTED, UNUSABLE};
use super::reproducer::write_below;
use super::tool::Tool;
use super::{CompileError, Reproducer, Settings};
use crate::os::{create_private_folder, exit_status, temporary_folder};

/// Compilers dump whole modules into their diagnostics. The cause comes first.
const LOG_LIMIT: u64 = 64 << 10;

/// Compilers recurse deeply, and expect at least the stack of a main thread.
const IN_PROCESS_STACK: usize = 32 << 20;

pub(super) struct Sandbox {
    tool: Tool,
    /// The names of the files that a reproducer needs.
    inputs: Vec<String>,
    /// `None` for compiles inside this process. It is dropped before the folder that it writes to.
    group: Option<Group>,
    folder: TempDir,
}

impl Sandbox {
    pub fn open(tool: &Tool, settings: &Settings) -> Result<Self, CompileError> {
        let temporary = temporary_parent(path_characters(tool.language));
        // Either folder may be read-only, or mounted so that programs in it cannot run.
        Self::open_in(&temporary, tool, settings)
            .or_else(|error| {
                let cache = settings.cache_folder.as_ref().ok_or(error)?;
                create_private_folder(cache)?;
                Self::open_in(cache, tool, settings)
            })
            .map_err(|error| {
                CompileError::system("run a compiler in TMPDIR or the cache folder", error)
            })
    }

    fn open_in(parent: &Path, tool: &Tool, settings: &Settings) -> io::Result<Self> {
        let folder = temporary_folder("taskweft-compile-", &path::absolute(parent)?)?;
        if folder.path().to_str().is_none() {
            return Err(io::Error::other("its path is not UTF-8"));
        }
        let isolated = tool.is_program || !settings.in_process;
        let group = isolated.then(|| Group::start(folder.path(), settings));
        Ok(Self {
            tool: tool.clone(),
            inputs: Vec::new(),
            group: group.transpose()?,
            folder,
        })
    }

    pub fn is_isolated(&self) -> bool {
        self.group.is_some()
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_string_lossy().into()
    }

    /// Writes an input, and gives its path.
    pub fn write(&mut self, name: &str, contents: &[u8]) -> Result<String, CompileError> {
        let path = self.path(name);
        write_below(self.folder.path(), name, contents)
            .map_err(|e| CompileError::system("write a source file", e))?;
        self.inputs.push(name.into());
        Ok(path)
    }

    /// The same, for text that is too large to hold twice.
    pub fn print(&mut self, name: &str, contents: &impl Display) -> Result<String, CompileError> {
        let path = self.write(name, b"")?;
        let printed = File::create(&path)
            .map(BufWriter::new)
            .and_then(|mut file| {
                write!(file, "{contents}")?;
                file.flush()
            });
        printed.map_err(|e| CompileError::system("write a source file", e))?;
        Ok(path)
    }

    /// Reads a file that the compiler made.
    pub fn read(&self, name: &str) -> Result<Vec<u8>, CompileError> {
        fs::read(self.path(name)).map_err(|e| CompileError::system("read the compiler's output", e))
    }

    /// Compiles one file, and gives the output and the diagnostics.
    pub fn compile(
        &self,
        input: &str,
        flags: &[String],
    ) -> Result<(Vec<u8>, String), CompileError> {
        // MinGW would give a name with no extension one of its own.
        const OUTPUT: &str = "output.bin";
        let files = [input.into(), "-o".into(), self.path(OUTPUT)];
        let diagnostics = self.call(&[&files, flags].concat())?;
        Ok((self.read(OUTPUT)?, diagnostics))
    }

    /// Calls the compiler, and gives what it said.
    pub fn call(&self, arguments: &[String]) -> Result<String, CompileError> {
        let (ending, log) = match &self.group {
            Some(group) => self.call_child(group, arguments),
            None => self.call_here(arguments),
        }
        .map_err(|e| CompileError::system(&format!("run {}", self.tool.path.display()), e))?;
        let folder = self.path("");
        let log = log.replace(&folder, "").trim().to_owned();
        let Some(mut error) = self.failure(ending, &log) else {
            return Ok(log);
        };
        error.diagnostics = log;
        error.reproducer = Some(Arc::new(Reproducer {
            tool: self.tool.clone(),
            arguments: arguments.iter().map(|a| a.replace(&folder, "")).collect(),
            files: (self.inputs.iter())
                .filter_map(|name| Some((name.clone(), self.read(name).ok()?)))
                .collect(),
        }));
        Err(error)
    }

    fn call_child(&self, group: &Group, arguments: &[String]) -> io::Result<(Ending, String)> {
        let mut command = self.tool.command(&group.helper, arguments);
        // The compiler's own temporary files then go with the folder, even after a crash.
        command.envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, self.folder.path())));
        let path = self.path("log");
        let ending = group.run(command, File::create(&path)?)?;
        let mut log = Vec::new();
        File::open(path)?.take(LOG_LIMIT).read_to_end(&mut log)?;
        Ok((ending, String::from_utf8_lossy(&log).into()))
    }

    fn call_here(&self, arguments: &[String]) -> io::Result<(Ending, String)> {
        let log = Mutex::new(String::new());
        let append = |text: &str| {
            let mut log = lock(&log);
            if (log.len() as u64) < LOG_LIMIT {
                log.push_str(text);
            }
        };
        let job = Job {
            tool: &self.tool.name(),
            library: &self.tool.path,
            arguments,
            owns_process: false,
        };
        let code = thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(IN_PROCESS_STACK);
            let outcome = builder.spawn_scoped(scope, || job.run(&append))?.join();
            outcome.map_err(|_| io::Error::other("its thread panicked"))
        })?;
        let log = log.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok((Ending::Exited(exit_status(code)), log))
    }

    fn failure(&self, ending: Ending, log: &str) -> Option<CompileError> {
        let says = |words: &str| log.contains(words);
        let (kind, what) = match ending {
            Ending::PassedTimeLimit(limit) => {
                (TimedOut, format!("passed its time limit of {limit:?}"))
            }
            Ending::PassedMemoryLimit(limit) => {
                let what = format!("passed its memory limit of {} MiB", limit >> 20);
                (OutOfMemory, what)
            }
            Ending::Exited(status) => match status.code() {
                Some(0) => return None,
                Some(UNUSABLE) => {
                    let problem = format!("at {} does not load", self.tool.path.display());
                    return Some(missing(self.tool.language, None, &problem));
                }
                Some(REJECTED) if !says("LLVM ERROR") => (Rejected, "reported errors".into()),
                _ if says("bad_alloc") || says("out of memory") => {
                    (OutOfMemory, "ran out of memory".into())
                }
                _ => (Crashed, format!("crashed ({status})")),
            },
        };
        let compiler = self.tool.language.compiler();
        Some(CompileError::new(kind, format!("{compiler} {what}")))
    }
}
