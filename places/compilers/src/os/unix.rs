//! Linux and macOS.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
pub(crate) use std::os::unix::fs::symlink as link_folder;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

const IS_MACOS: bool = cfg!(target_os = "macos");

pub(crate) const IREE_LIBRARY: &str = match IS_MACOS {
    true => "libIREECompiler.dylib",
    false => "libIREECompiler.so",
};
pub(crate) const NVRTC_LIBRARY: &str = "libnvrtc.so";
pub(crate) const NVRTC_BUILTINS: &str = "libnvrtc-builtins.so.";
/// Early ROCm 5 has hiprtc inside the runtime's library.
pub(crate) const HIPRTC_LIBRARIES: &[&str] = &["libhiprtc.so", "libamdhip64.so.5"];
/// The variable that lists the folders of shared libraries.
pub(crate) const LIBRARY_PATH: &str = match IS_MACOS {
    true => "DYLD_LIBRARY_PATH",
    false => "LD_LIBRARY_PATH",
};
/// Where a toolkit or a package keeps them.
pub(crate) const LIBRARY_FOLDERS: &[&str] = &["lib64", "lib"];
/// The roots of what is installed for all users.
pub(crate) const PREFIXES: &[&str] = match IS_MACOS {
    true => &["/opt/homebrew", "/usr/local", "/usr"],
    false => &["/usr/local", "/usr"],
};
/// As in Rust on Linux, no frame steps over the page that guards a stack.
pub(crate) const C_FLAGS: &[&str] = match IS_MACOS {
    true => &["-fPIC", "-lm"],
    false => &["-fPIC", "-lm", "-fstack-clash-protection"],
};
/// What marks a C function for export.
pub(crate) const C_EXPORT: &str = "";
pub(crate) const CAN_REMOVE_LOADED_LIBRARY: bool = true;
/// Python's program, and how far below its environment's root that is.
pub(crate) const PYTHON: (&str, usize) = ("python3", 2);
/// What a plain path may hold beside letters and digits.
pub(crate) const PATH_PUNCTUATION: &str = "/._-+";

/// The major and minor version in the name of one of NVRTC's or hiprtc's files, such as `libnvrtc.so.12.4`.
pub(crate) fn library_version(name: &str) -> Option<(u32, Option<u32>)> {
    let (_, numbers) = name.split_once(".so.")?;
    let mut numbers = numbers.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next().flatten()))
}

/// Opens a file for reading, and for setting its date if its owner may.
pub(crate) fn open_datable(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// Our folders hold code that we run, so other users get no access.
const PRIVATE: u32 = 0o700;

pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(path)
}

pub(crate) fn temporary_folder(prefix: &str, parent: &Path) -> io::Result<TempDir> {
    (tempfile::Builder::new().prefix(prefix))
        .permissions(Permissions::from_mode(PRIVATE))
        .tempdir_in(parent)
}

/// One whose path is plain.
pub(crate) fn shared_temporary_folder() -> PathBuf {
    "/tmp".into()
}

/// Whether NVRTC can open a path with this character.
pub(crate) fn nvrtc_takes(_: char) -> bool {
    true
}

pub(crate) fn write_program(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut options = File::options();
    let options = options.write(true).create_new(true).mode(PRIVATE);
    options.open(path)?.write_all(contents)
}

pub(crate) fn path_from(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

pub(crate) fn exit_status(code: i32) -> ExitStatus {
    ExitStatus::from_raw(code << 8)
}

/// Processes that end when this is dropped, or when we die.
///
/// They join the process group of a watcher, which holds a pipe from us. If we die the pipe closes, and the
/// watcher removes their folder and kills the group. It is reaped last, so the group's id cannot be reused.
pub(crate) struct Processes {
    watcher: Child,
}

impl Processes {
    pub fn start(helper: &Path, folder: &Path) -> io::Result<Self> {
        let mut command = Command::new(helper);
        command.arg("watch").arg(folder).process_group(0);
        command.stdin(Stdio::piped());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        spawn(&mut command).map(|watcher| Self { watcher })
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let child = spawn(command.process_group(self.watcher.id() as i32))?;
        #[cfg(target_os = "linux")]
        forbid_core_dump(&child);
        Ok(child)
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.watcher), Signal::KILL);
        let _ = self.watcher.wait();
    }
}

/// A program that we just wrote is busy while another thread's child, between its `fork` and its
/// `exec`, still has it open.
fn spawn(command: &mut Command) -> io::Result<Child> {
    for _ in 0..500 {
        match command.spawn() {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(4));
            }
            outcome => return outcome,
        }
    }
    command.spawn()
}

/// A crash is an ordinary outcome, and must not leave a compiler's core in the user's folder.
#[cfg(target_os = "linux")]
fn forbid_core_dump(child: &Child) {
    use rustix::process::{Resource, Rlimit, prlimit};

    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = prlimit(Some(Pid::from_child(child)), Resource::Core, none);
}

/// Mapped files do not count: the compiler's own code is shared, and the kernel can drop it.
#[cfg(not(target_os = "macos"))]
pub(crate) fn memory_in_use(child: &Child) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    let bytes = |label: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(label))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    };
    Some(bytes("RssAnon:").or_else(|| bytes("VmRSS:"))? + bytes("VmSwap:").unwrap_or(0))
}

/// Its footprint, which leaves out mapped files.
#[cfg(target_os = "macos")]
pub(crate) fn memory_in_use(child: &Child) -> Option<u64> {
    let mut usage = std::mem::MaybeUninit::<libc::rusage_info_v0>::uninit();
    let id = child.id() as libc::c_int;
    // SAFETY: the buffer has the type of that version, and a call that succeeds has filled it.
    unsafe {
        (libc::proc_pid_rusage(id, libc::RUSAGE_INFO_V0, usage.as_mut_ptr().cast()) == 0)
            .then(|| usage.assume_init().ri_phys_footprint)
    }
}
