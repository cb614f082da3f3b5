//! `exits PLACE MILLISECONDS` returns from `main` while a task blocks, a thread submits, and launches are in flight.

use std::time::Duration;
use std::{env, thread};

use taskweft::BoxError;
use taskweft_embedding::{CONTEXT, plugin_block, submit};

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> i32;
}

/// It runs after the drivers' handlers, and gives any thread that would still call them the time to.
extern "C" fn linger() {
    thread::sleep(Duration::from_millis(150));
}

fn main() -> Result<(), BoxError> {
    let [place, pause] = [1, 2].map(|nth| env::args().nth(nth).unwrap_or_default());
    atexit(linger);
    plugin_block();
    let submitter = thread::spawn(move || submit(&place, u32::MAX).expect("the place opens"));
    thread::sleep(Duration::from_millis(pause.parse()?));
    assert!(CONTEXT.pending_tasks() > 0 && !submitter.is_finished());
    Ok(())
}
