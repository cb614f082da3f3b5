//! Windows.

use std::any::Any;
use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::os::windows::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus, Stdio};

pub(crate) use junction::create as link_folder;
use process_wrap::std::{
    ChildWrapper, CommandWrap, CreationFlags, JobObject, JobObjectChild, KillOnDrop,
};
use tempfile::TempDir;
use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

pub(crate) const IREE_LIBRARY: &str = "IREECompiler.dll";
pub(crate) const NVRTC_LIBRARY: &str = "nvrtc64_";
pub(crate) const NVRTC_BUILTINS: &str = "nvrtc-builtins64_";
pub(crate) const HIPRTC_LIBRARIES: &[&str] = &["hiprtc0"];
pub(crate) const LIBRARY_PATH: &str = "PATH";
pub(crate) const LIBRARY_FOLDERS: &[&str] = &["bin", r"bin\x64", r"bin\x86_64", r"Library\bin"];
pub(crate) const PREFIXES: &[&str] = &[];
pub(crate) const C_FLAGS: &[&str] = &[];
pub(crate) const C_EXPORT: &str = "__declspec(dllexport) ";
pub(crate) const CAN_REMOVE_LOADED_LIBRARY: bool = false;
pub(crate) const PYTHON: (&str, usize) = ("python", 1);
pub(crate) const PATH_PUNCTUATION: &str = "/._-+:~";

/// NVRTC 12.4 is `nvrtc64_120_0.dll` with `nvrtc-builtins64_124.dll`, and hiprtc 6.2 is `hiprtc0602.dll`.
pub(crate) fn library_version(name: &str) -> Option<(u32, Option<u32>)> {
    let number = |after: &str| -> Option<u32> {
        let (digits, _) = name.strip_prefix(after)?.split_once(['_', '.'])?;
        digits.parse().ok()
    };
    (number(NVRTC_LIBRARY).map(|own| (own / 10, None)))
        .or(number(NVRTC_BUILTINS).map(|own| (own / 10, Some(own % 10))))
        .or(number("hiprtc").map(|own| (own / 100, Some(own % 100))))
}

/// Only a file that is open for writing can be dated. A read-only one can still be read.
pub(crate) fn open_datable(path: &Path) -> io::Result<File> {
    (File::options().read(true).write(true).open(path)).or_else(|_| File::open(path))
}

/// It inherits its parent's access, and the user's own folders are private.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

pub(crate) fn temporary_folder(prefix: &str, parent: &Path) -> io::Result<TempDir> {
    TempDir::with_prefix_in(prefix, parent)
}

/// What a user makes there is that user's alone.
pub(crate) fn shared_temporary_folder() -> PathBuf {
    Path::new(&env::var_os("SystemRoot").unwrap_or(r"C:\Windows".into())).join("Temp")
}

/// It reads paths in the system's code page.
pub(crate) fn nvrtc_takes(character: char) -> bool {
    character.is_ascii()
}

pub(crate) fn write_program(path: &Path, contents: &[u8]) -> io::Result<()> {
    File::create_new(path)?.write_all(contents)
}

pub(crate) fn path_from(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub(crate) fn exit_status(code: i32) -> ExitStatus {
    ExitStatus::from_raw(code as u32)
}

/// Processes that end when this is dropped, or when we die.
///
/// Each child is in a job with its own children, which the system kills when our handle closes. If we die, a watcher outside it sees its
/// pipe close, and removes their folder. That is `cmd`, since a running helper could not remove its own file.
pub(crate) struct Processes {
    watcher: process::Child,
    folder: PathBuf,
}

impl Processes {
    /// The folder's own name needs no quotes, and `cmd` sees no other part of its path.
    pub fn start(_helper: &Path, folder: &Path) -> io::Result<Self> {
        let (parent, name) = folder
            .parent()
            .zip(folder.file_name())
            .ok_or(io::ErrorKind::InvalidInput)?;
        let name = name.display();
        // A killed process holds its files for a moment longer.
        let remove = format!("for /l %i in (1,1,5000) do if exist {name} rd /s /q {name}");
        let mut command = Command::new("cmd.exe");
        command.args(["/d", "/q", "/e:on", "/c"]);
        command.raw_arg(format!("set /p end= & {remove}"));
        command.current_dir(parent);
        command
            .creation_flags(CREATE_NO_WINDOW)
            .stdin(Stdio::piped());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self {
            watcher: command.spawn()?,
            folder: folder.into(),
        })
    }

    pub fn spawn(&self, command: Command) -> io::Result<Child> {
        let mut command = CommandWrap::from(command);
        command.wrap(CreationFlags(CREATE_NO_WINDOW));
        let child = command.wrap(KillOnDrop).wrap(JobObject).spawn()?;
        if let Some(child) = (&*child as &dyn Any).downcast_ref() {
            forbid_crash_dialog(child);
        }
        Ok(Child(child))
    }
}

/// A crash is an ordinary outcome, and must not wait for a click.
fn forbid_crash_dialog(child: &JobObjectChild) {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    let job = child.job_handle().as_handle().as_raw_handle();
    let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits));
    // SAFETY: the handle is open, and the limits have that class's type and this size.
    unsafe { SetInformationJobObject(job, class, (&raw const limits).cast(), size as u32) };
}

impl Drop for Processes {
    fn drop(&mut self) {
        // The watcher is slow, so it acts only if a process that was just killed still holds a file.
        if fs::remove_dir_all(&self.folder).is_ok() {
            let _ = self.watcher.kill();
        }
        let _ = self.watcher.wait();
    }
}

/// It has ended when its first process has. Dropping it kills the rest.
pub(crate) struct Child(Box<dyn ChildWrapper>);

impl Child {
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.0.inner_mut().try_wait()
    }

    pub fn kill(&mut self) -> io::Result<()> {
        self.0.start_kill()
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.inner_mut().wait()
    }
}

/// What it has committed, which leaves out mapped files.
pub(crate) fn memory_in_use(child: &Child) -> Option<u64> {
    let process = child.0.process_handle()?.as_raw_handle();
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    let size = size_of_val(&counters) as u32;
    // SAFETY: the handle is open, and the counters have this size.
    let is_read = unsafe { K32GetProcessMemoryInfo(process, &mut counters, size) };
    (is_read != 0).then_some(counters.PagefileUsage as u64)
}

#[test]
fn a_library_s_name_gives_its_version() {
    assert_eq!(library_version("nvrtc64_120_0.dll"), Some((12, None)));
    assert_eq!(
        library_version("nvrtc-builtins64_124.dll"),
        Some((12, Some(4)))
    );
    assert_eq!(library_version("hiprtc0602.dll"), Some((6, Some(2))));
    assert_eq!(library_version("hiprtc-builtins0602.dll"), None);
}
