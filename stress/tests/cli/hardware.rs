use std::fs;

use serde_json::Value;

use crate::{assert_refused, finish, report, weft};

/// Gives the report in the file, and the messages.
fn hardware(
    flags: &str,
    status: i32,
    configure: impl FnOnce(&mut std::process::Command),
) -> (Value, String) {
    let folder = tempfile::TempDir::with_prefix("my данные ").unwrap();
    let mut command = weft(&format!("hardware {flags}"));
    configure(command.current_dir(&folder));
    let (_, stderr) = finish(&mut command, status);
    let text = fs::read_to_string(folder.path().join("weft-hardware.json")).unwrap();
    (serde_json::from_str(&text).unwrap(), stderr)
}

#[test]
fn a_measurement_says_what_it_skipped() {
    let measured = report(&mut weft("measure graph --quick"));
    assert!(measured["taskweft"]["replayed_ns"].as_f64().unwrap() > 0.0);
    assert_eq!(measured["skipped"][0]["name"], "raw");
    assert_eq!(
        measured["skipped"][0]["reason"],
        "a cpu place has no driver to call"
    );
    assert_refused(&mut weft("measure launch --place cpu:x"), "not a place");
}

#[test]
fn a_place_that_cannot_run_a_kernel_still_gets_its_report() {
    let place = "--x \"y\"";
    let (report, stderr) = hardware("", 2, |command| _ = command.arg(format!("--place={place}")));
    assert!(
        stderr.contains("cannot run a kernel") && stderr.contains("is not a place"),
        "{stderr}"
    );
    assert_eq!(
        (&report["place"], &report["passed"]),
        (&place.into(), &false.into())
    );
    assert_eq!(report["failed"], serde_json::json!(["first kernel"]));
    assert_eq!(
        report["skipped"][0]["reason"],
        "the place cannot run a kernel"
    );
    assert_refused(
        &mut weft("hardware --output /no/such/folder/report.json"),
        "cannot write",
    );
}

/// Loading a driver from a pipe that nobody writes never ends.
#[cfg(target_os = "linux")]
#[test]
fn a_step_that_hangs_is_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let driver = folder.path().join("libcuda.so");
    finish(std::process::Command::new("mkfifo").arg(&driver), 0);
    let (report, _) = hardware("--place cuda:0 --timeout 2", 2, |command| {
        command.env("TASKWEFT_CUDA_LIBRARY", &driver);
    });
    assert_eq!(
        report["failed"],
        serde_json::json!(["devices", "first kernel"])
    );
    let reason = report["steps"][1]["reason"].as_str().unwrap();
    assert!(reason.starts_with("it was stopped after"), "{reason}");
}
