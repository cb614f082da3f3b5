//! Starts submitters together.

use std::panic::resume_unwind;
use std::sync::{Barrier, OnceLock};
use std::thread;

use super::{Failure, Outcome};

/// The most submitters or workers that a flag may ask for.
pub const MOST_THREADS: u32 = 4096;

/// Runs `work(0)` on the caller and `work(1..count)` on new threads, all starting together. If a
/// thread cannot be made, none starts.
pub fn on_threads<R: Send>(count: usize, work: impl Fn(usize) -> R + Sync) -> Outcome<Vec<R>> {
    let all_exist = OnceLock::<bool>::new();
    let ready = Barrier::new(count);
    let start = |index: usize| {
        all_exist.wait().then(|| {
            ready.wait();
            work(index)
        })
    };
    thread::scope(|scope| {
        let spawn = |index: usize| thread::Builder::new().spawn_scoped(scope, move || start(index));
        let others: std::io::Result<Vec<_>> = (1..count).map(spawn).collect();
        all_exist.get_or_init(|| others.is_ok());
        let others = others
            .map_err(|error| Failure::input(format!("cannot start {count} threads: {error}")))?;
        let first = start(0);
        let others = (others.into_iter())
            .filter_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        Ok(first.into_iter().chain(others).collect())
    })
}
