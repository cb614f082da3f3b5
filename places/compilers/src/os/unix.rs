//! Linux and macOS.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
pub(crate) use std::os::unix::fs::symlink as link_folder;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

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
pub(crate) const CAN_REMOVE_LOADED_LIBRARY: bool = true;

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

pub(crate) fn write_program(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::write(path, contents)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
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

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let child = spawn(command.process_group(self.watcher.id() as i32))?;
        #[cfg(target_os = "linux")]
        forbid_core_dump(&child);
        Ok(child)
    }
}

impl Drop for Processes {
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
    let none = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    let id = child.id() as libc::pid_t;
    // SAFETY: the limit outlives the call, and the old one is not asked for.
    unsafe { libc::prlimit(id, libc::RLIMIT_CORE, &none, std::ptr::null_mut()) };
}

/// Mapped files do not count: the compiler's own code is shared, and the kernel can drop it.
#[cfg(not(target_os = "macos"))]
pub(crate) fn memory_in_use(child: &Child) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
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
