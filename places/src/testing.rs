//! For tests, in any crate, that need an optional library.

use std::fmt::Display;
use std::io::{self, Write};
use std::{env, thread};

/// `scripts/emulate.sh` sets this variable to `wine` or `qemu`.
pub const EMULATOR: &str = "TASKWEFT_TEST_EMULATOR";

/// The value, or `None` after a [`skip`] that gives the error as its reason.
#[track_caller]
pub fn or_skip<T>(found: Result<T, impl Display>) -> Option<T> {
    match found {
        Ok(value) => Some(value),
        Err(reason) => {
            skip(reason);
            None
        }
    }
}

/// Whether WGSL can run on `cpu` places. If not, the test is noted as skipped.
#[track_caller]
pub fn has_c_compiler() -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    // Under an emulator, it would be another system's.
    let has_it = env::var_os(EMULATOR).is_none()
        && env::split_paths(&folders).any(|folder| folder.join("cc").is_file());
    if !has_it {
        skip("WGSL on `cpu` places needs a C compiler");
    }
    has_it
}

/// Says that the current test is skipped, and why.
///
/// # Panics
/// If `TASKWEFT_NO_SKIP` is 1, which promises that every optional library is installed.
#[track_caller]
pub fn skip(reason: impl Display) {
    let forbidden = env::var_os("TASKWEFT_NO_SKIP").is_some_and(|value| value == "1");
    assert!(!forbidden, "TASKWEFT_NO_SKIP=1 forbids skipping: {reason}");
    let thread = thread::current();
    let test = thread.name().unwrap_or("a test");
    // The test harness would hide `eprintln!` from a test that passes.
    let _ = writeln!(io::stderr(), "skipped {test}: {reason}");
}
