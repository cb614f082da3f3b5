//! The `weft` command, run as a user runs it.

mod bench;
#[cfg(feature = "iree")]
mod call;
mod compile;
mod flags;
mod hardware;
mod paths;
mod race;
mod replay;

use std::process::{Command, Output};

use serde_json::Value;

/// The command with these words as its arguments.
fn weft(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weft"));
    command.args(words.split_whitespace());
    command
}

fn finish(command: &mut Command, status: i32) -> (Output, String) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{command:?}: {stderr}");
    (output, stderr)
}

/// The one object that a command prints when it verifies.
fn report(command: &mut Command) -> Value {
    let (output, stderr) = finish(command.arg("--json"), 0);
    assert_eq!(stderr, "");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn assert_refused(command: &mut Command, cause: &str) {
    let (output, stderr) = finish(command, 2);
    assert!(stderr.contains(cause), "{command:?}: {stderr}");
    assert!(output.stdout.is_empty());
}
