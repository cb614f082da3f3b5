//! The program that the build embeds. It uses the standard library alone.
//!
//! `helper watch FOLDER` guards a compile on Unix, and `helper TOOL LIBRARY ARGUMENTS...` makes one.

use std::env;
use std::ffi::{OsString, c_int};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

#[path = "mod.rs"]
mod helper;

unsafe extern "C" {
    #[cfg(unix)]
    safe fn kill(process: c_int, signal: c_int) -> c_int;
    #[cfg(unix)]
    fn signal(signal: c_int, handler: usize) -> usize;
    safe fn _exit(status: c_int) -> !;
}

/// Standard input closes when the application dies. Its folder and this process group then go too.
#[cfg(unix)]
fn watch(folder: &Path) {
    const SIGKILL: c_int = 9;
    const SIGTERM: c_int = 15;
    const IGNORE: usize = 1;
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    // The compiler must stop writing there first, and `SIGKILL` would end this process too.
    // SAFETY: this installs no code.
    unsafe { signal(SIGTERM, IGNORE) };
    kill(0, SIGTERM);
    for _ in 0..100 {
        std::thread::sleep(std::time::Duration::from_millis(10));
        if std::fs::remove_dir_all(folder).is_ok() || !folder.exists() {
            break;
        }
    }
    kill(0, SIGKILL);
}

fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let [tool, path, rest @ ..] = arguments.as_slice() else {
        return ExitCode::FAILURE;
    };
    #[cfg(unix)]
    if tool == "watch" {
        watch(Path::new(path));
        return ExitCode::FAILURE;
    }
    let rest: Vec<String> = rest.iter().map(|a| a.to_string_lossy().into()).collect();
    let job = helper::Job {
        tool: &tool.to_string_lossy(),
        library: Path::new(path),
        arguments: &rest,
        owns_process: true,
    };
    let status = job.run(&|text| drop(io::stderr().write_all(text.as_bytes())));
    // The compilers' exit handlers take time, and can crash after a good compile.
    _exit(status)
}
