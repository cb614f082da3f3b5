//! `exits PLACE WHEN` returns from `main` while a task blocks, a thread submits, and launches are in flight.
//!
//! `WHEN` is a number of milliseconds, or `running` for the time when some launches have ended.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{env, thread};

use taskweft::BoxError;
use taskweft_embedding::{CONTEXT, ROUNDS, plugin_block, submit};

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

fn main() -> Result<(), BoxError> {
    let [place, when] = [1, 2].map(|nth| env::args().nth(nth).unwrap_or_default());
    if cfg!(target_os = "linux") && !place.starts_with("cpu") {
        atexit(assert_driver_is_idle);
    }
    plugin_block();
    let submitter = thread::spawn(move || submit(&place, u32::MAX).expect("the place opens"));
    if when == "running" {
        let start = Instant::now();
        while ROUNDS.load(SeqCst) < 3 {
            assert!(start.elapsed() < Duration::from_secs(50), "no launch ends");
            thread::sleep(Duration::from_millis(1));
        }
    } else {
        thread::sleep(Duration::from_millis(when.parse()?));
    }
    assert!(CONTEXT.pending_tasks() > 0 && !submitter.is_finished());
    Ok(())
}
