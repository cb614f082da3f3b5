//! Turns a hang into a failed test.

use std::io::{self, Write};
use std::panic::resume_unwind;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use std::{env, thread};

use taskweft_places::testing::EMULATOR;

/// Far more than any test needs, even on a busy machine under a sanitizer.
const LIMIT: Duration = Duration::from_secs(120);
const ALONE: &str = "TASKWEFT_TEST_ALONE";
/// Set on the command of a test that this build cannot run, with the reason.
pub(crate) const SKIP: &str = "TASKWEFT_TEST_SKIP";

/// How long a test may take. `TASKWEFT_WATCHDOG` sets it in seconds.
fn limit() -> Duration {
    let seconds = env::var("TASKWEFT_WATCHDOG").ok();
    seconds
        .and_then(|seconds| seconds.parse().ok())
        .map_or(LIMIT, Duration::from_secs)
}

fn test_name() -> String {
    thread::current().name().unwrap_or("test").to_owned()
}

/// Runs a test on a thread of its own, and panics if it fails or does not end in time.
pub fn watchdog(test: impl FnOnce() -> taskweft::Result<()> + Send + 'static) {
    let (alive, ended) = channel::<()>();
    let runner = thread::Builder::new().name(test_name()).spawn(move || {
        let _alive = alive;
        test()
    });
    let runner = runner.expect("a thread starts");
    let hung = ended.recv_timeout(limit()) == Err(RecvTimeoutError::Timeout);
    assert!(!hung, "the test still runs after {:?}", limit());
    let outcome = runner.join().unwrap_or_else(|panic| resume_unwind(panic));
    outcome.expect("the test succeeds");
}

/// Runs the calling test under the [`watchdog`] in a process of its own, for tests that count threads
/// or memory. `configure` may change that process's environment.
pub fn alone(
    configure: impl FnOnce(&mut Command),
    test: impl FnOnce() -> taskweft::Result<()> + Send + 'static,
) {
    match is_alone() {
        true => watchdog(test),
        false => drop(run_alone(configure)),
    }
}

/// Whether [`run_alone`] started this process.
pub fn is_alone() -> bool {
    env::var_os(ALONE).is_some()
}

/// Runs the calling test again in a process of its own, and gives what it printed, unless it is skipped.
pub fn run_alone(configure: impl FnOnce(&mut Command)) -> Option<String> {
    let mut command = Command::new(env::current_exe().expect("the test's path"));
    command
        .args(["--exact", &test_name(), "--nocapture", "--include-ignored"])
        .env(ALONE, "1");
    configure(&mut command);
    if env::var_os(EMULATOR).is_some_and(|name| name == "qemu") {
        command.env(SKIP, "a program under qemu cannot start itself");
    }
    if let Some((_, Some(reason))) = command.get_envs().find(|(name, _)| *name == SKIP) {
        // No library would help, so `TASKWEFT_NO_SKIP` does not forbid this.
        let _ = writeln!(
            io::stderr(),
            "skipped {}: {}",
            test_name(),
            reason.display()
        );
        return None;
    }
    let output = command.output().expect("the test starts again");
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && printed.contains("1 passed"),
        "{}\n{printed}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Some(printed.into_owned())
}

/// Waits until the condition holds, and panics if it never does.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + limit() / 2;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Gives something that must not happen a chance to. A busy machine can hide a bug from a test that
/// relies on this, but cannot fail it.
pub fn linger() {
    thread::sleep(Duration::from_millis(15));
}
