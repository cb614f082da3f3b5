//! `weft --trace` and `weft --dot`.

#![cfg(feature = "cholesky")]

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn weft(folder: &Path, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weft"));
    command.current_dir(folder).args(arguments.split(' '));
    command.output().unwrap()
}

fn slices(trace: &Path, category: &str) -> usize {
    let trace: Value = serde_json::from_slice(&fs::read(trace).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    events.filter(|event| event["cat"] == category).count()
}

#[test]
fn a_subcommand_writes_both_pictures() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let output = weft(
        folder,
        "cholesky --n 32 --tile 8 --place cpu:0 --trace t.json --dot g.dot",
    );
    assert!(output.status.success(), "{output:?}");
    assert!(slices(&folder.join("t.json"), "launch") >= 20);
    assert!(
        fs::read_to_string(folder.join("g.dot"))
            .unwrap()
            .contains("->")
    );
    assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
}

#[test]
fn a_subcommand_that_runs_no_task_replaces_an_old_trace_with_an_empty_one() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("t.json");
    fs::write(&trace, "{\"traceEvents\":[{\"cat\":\"task\"}]}\n").unwrap();
    assert!(
        weft(folder.path(), "devices --trace t.json")
            .status
            .success()
    );
    assert_eq!(slices(&trace, "task"), 0);
}

#[test]
fn a_path_that_cannot_be_written_is_bad_input() {
    let folder = tempfile::tempdir().unwrap();
    for path in ["missing/t.json", "."] {
        let output = weft(folder.path(), &format!("cholesky --n 8 --trace {path}"));
        assert_eq!(output.status.code(), Some(2));
        assert!(output.stdout.is_empty());
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("{path:?}")));
    }
}
