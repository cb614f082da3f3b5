//! `exits PLACE MILLISECONDS` returns from `main` while a task blocks, a thread submits, and launches are in flight.

use std::time::Duration;
use std::{env, thread};

use taskweft::BoxError;
use taskweft_embedding::{CONTEXT, submit};

fn main() -> Result<(), BoxError> {
    let [place, pause] = [1, 2].map(|nth| env::args().nth(nth).unwrap_or_default());
    CONTEXT.task(()).run(|()| thread::sleep(Duration::MAX));
    submit(&place, 100)?;
    thread::spawn(move || submit(&place, u32::MAX));
    thread::sleep(Duration::from_millis(pause.parse()?));
    assert!(CONTEXT.pending_tasks() > 0);
    Ok(())
}
