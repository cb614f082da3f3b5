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
    safe fn _exit(status: c_int) -> !;
}

/// Standard input closes when the application dies. Its folder and this process group then go too.
#[cfg(unix)]
fn watch(folder: &Path) {
    const SIGKILL: c_int = 9;
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    let _ = std::fs::remove_dir_all(folder);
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
