//! Looks for the list's symbols in the real HIP libraries.

use std::process::Command;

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
