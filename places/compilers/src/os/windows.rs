//! Windows.

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::os::windows::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{fs, io, ptr, thread};

pub(crate) use junction::create as link_folder;
use tempfile::TempDir;
use windows_sys::Win32::Foundation::{HANDLE, NTSTATUS};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, SetInformationJobObject,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::{CREATE_NO_WINDOW, CREATE_SUSPENDED};

pub(crate) const IREE_LIBRARY: &str = "IREECompiler.dll";
pub(crate) const NVRTC_LIBRARY: &str = "nvrtc64_";
pub(crate) const NVRTC_BUILTINS: &str = "nvrtc-builtins64_";
pub(crate) const HIPRTC_LIBRARIES: &[&str] = &["hiprtc0"];
pub(crate) const LIBRARY_PATH: &str = "PATH";
pub(crate) const LIBRARY_FOLDERS: &[&str] = &["bin", r"bin\x64", r"bin\x86_64", r"Library\bin"];
pub(crate) const PREFIXES: &[&str] = &[];
pub(crate) const C_FLAGS: &[&str] = &[];
pub(crate) const CAN_REMOVE_LOADED_LIBRARY: bool = false;

/// It inherits its parent's access, and the user's own folders are private.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

pub(crate) fn temporary_folder(prefix: &str, parent: &Path) -> io::Result<TempDir> {
    TempDir::with_prefix_in(prefix, parent)
}

pub(crate) fn write_program(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::write(path, contents)
}

pub(crate) fn path_from(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub(crate) fn exit_status(code: i32) -> ExitStatus {
    ExitStatus::from_raw(code as u32)
}

#[link(name = "ntdll")]
unsafe extern "system" {
    /// The standard library does not give a child's thread, which `ResumeThread` would need.
    fn NtResumeProcess(process: HANDLE) -> NTSTATUS;
}

/// Processes that end when this is dropped, or when we die.
///
/// They are in a job, which the system kills when our handle closes. If we die, a watcher outside it sees its
/// pipe close, and removes their folder. That is `cmd`, since a running helper could not remove its own file.
pub(crate) struct Processes {
    job: Option<OwnedHandle>,
    watcher: Child,
    folder: PathBuf,
}

impl Processes {
    /// The folder's own name needs no quotes, and `cmd` sees no other part of its path.
    pub fn start(_helper: &Path, folder: &Path) -> io::Result<Self> {
        let job = Some(create_job()?);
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
            job,
            watcher: command.spawn()?,
            folder: folder.into(),
        })
    }

    /// It is suspended until it is in the job, so that all its own children are.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let mut child = (command.creation_flags(CREATE_NO_WINDOW | CREATE_SUSPENDED)).spawn()?;
        let job = (self.job.as_ref()).map_or(ptr::null_mut(), AsRawHandle::as_raw_handle);
        let process = child.as_raw_handle();
        // SAFETY: both handles are open.
        let error = match unsafe { AssignProcessToJobObject(job, process) } {
            0 => io::Error::last_os_error(),
            // SAFETY: as above.
            _ => match unsafe { NtResumeProcess(process) } {
                0.. => return Ok(child),
                status => io::Error::other(format!("it did not resume: status {status:#x}")),
            },
        };
        child.kill().and(Err(error))
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.job = None;
        for _ in 0..100 {
            if fs::remove_dir_all(&self.folder).is_ok() {
                break;
            }
            thread::sleep(Duration::from_millis(20));
        }
        let _ = self.watcher.kill().and_then(|()| self.watcher.wait());
    }
}

fn create_job() -> io::Result<OwnedHandle> {
    // SAFETY: it takes no name and no attributes, and gives null or a handle that nothing else owns.
    let job = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(ptr::null(), ptr::null())) };
    let job = OwnedHandle::try_from(job).map_err(|_| io::Error::last_os_error())?;
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    // A crash is an ordinary outcome, and must not wait for a click.
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits));
    let limits = (&raw const limits).cast();
    // SAFETY: the handle is open, and the limits have that class's type and this size.
    match unsafe { SetInformationJobObject(job.as_raw_handle(), class, limits, size as u32) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(job),
    }
}

/// What it has committed, which leaves out mapped files.
pub(crate) fn memory_in_use(child: &Child) -> Option<u64> {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    let size = size_of_val(&counters) as u32;
    // SAFETY: the handle is open, and the counters have this size.
    let is_read = unsafe { K32GetProcessMemoryInfo(child.as_raw_handle(), &mut counters, size) };
    (is_read != 0).then_some(counters.PagefileUsage as u64)
}
