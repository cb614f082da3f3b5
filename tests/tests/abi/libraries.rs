//! Loads the real HIP libraries through the back end.

use std::env;
use std::path::Path;
use std::process::Command;

use taskweft_places::{FaultKind, Kind, list};

use crate::{calls, paths};

#[test]
fn hip_exports_every_symbol() {
    for library in paths("TASKWEFT_ABI_HIP_LIBRARIES") {
        let mut nm = Command::new("nm");
        let output = nm
            .args(["--dynamic", "--defined-only"])
            .arg(&library)
            .output()
            .unwrap();
        let listing = String::from_utf8(output.stdout).unwrap();
        let is_old = library.extension().is_some_and(|version| version == "5");
        for call in calls("hip").iter().filter(|call| call.required || !is_old) {
            let found = listing
                .split([' ', '@', '\n'])
                .any(|word| word == call.symbol);
            assert!(found, "{} has no {}", library.display(), call.symbol);
        }
    }
}

#[test]
fn hip_without_a_gpu_is_missing() {
    if let Ok(library) = env::var("TASKWEFT_HIP_LIBRARY") {
        let fault = list(Kind::Hip).unwrap_err();
        assert_eq!(fault.kind, FaultKind::Missing);
        // The driver must have been asked, and must have named its own error.
        let parts = [&library, "gave hipError"];
        return assert!(
            parts.iter().all(|part| fault.message.contains(part)),
            "{fault}"
        );
    }
    if Path::new("/dev/kfd").exists() {
        return eprintln!("skipped: this machine has an AMD GPU");
    }
    for library in paths("TASKWEFT_ABI_HIP_LIBRARIES") {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", "libraries::hip_without_a_gpu_is_missing"]);
        let output = child
            .env("TASKWEFT_HIP_LIBRARY", &library)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && said.contains(" 1 passed"),
            "{library:?}: {output:?}"
        );
    }
}
