//! `exits PLACE WHEN` returns from `main` while a task blocks, a thread submits, and launches are in flight.
//!
//! `WHEN` is a number of milliseconds, or one of these, which wait until some launches have ended:
//!
//! - `running`
//! - `aside`, where another thread has built the context
//! - `reopened`, where an exit handler lets the driver calls go on

use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, thread};

use taskweft::{BoxError, Context};
use taskweft_embedding::{CONTEXT, ROUNDS, plugin_block, submit};
use taskweft_tests::eventually;

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> i32;
}

/// It runs after the drivers' handlers, when no thread may call them any more.
extern "C" fn assert_driver_is_idle() {
    let before = ROUNDS.load(SeqCst);
    thread::sleep(Duration::from_millis(150));
    // One may have been ready already.
    assert!(ROUNDS.load(SeqCst) <= before + 1, "launches went on");
}

extern "C" fn close_another_context() {
    Context::new()
        .and_then(|ctx| ctx.close())
        .expect("it closes");
}

fn main() -> Result<(), BoxError> {
    let [place, when] = [1, 2].map(|nth| env::args().nth(nth).unwrap_or_default());
    if cfg!(target_os = "linux") && !place.starts_with("cpu") {
        atexit(assert_driver_is_idle);
    }
    if when == "aside" {
        let builder = thread::spawn(|| LazyLock::force(&CONTEXT));
        builder.join().expect("a context");
    }
    plugin_block();
    let submitter = thread::spawn(move || submit(&place, u32::MAX).expect("the place opens"));
    match when.as_str() {
        "running" | "aside" | "reopened" => {
            eventually(|| ROUNDS.load(SeqCst) >= 3 || submitter.is_finished());
        }
        milliseconds => thread::sleep(Duration::from_millis(milliseconds.parse()?)),
    }
    if when == "reopened" {
        atexit(close_another_context);
    }
    assert!(CONTEXT.pending_tasks() > 0 && !submitter.is_finished());
    Ok(())
}
