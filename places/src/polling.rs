//! Waiting by asking, where a driver's own wait would spin or hold a lock.

use std::thread;
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Sleeps between two queries, for about an eighth of the wait so far.
pub(crate) fn pause(start: Instant) {
    thread::sleep((start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
}

/// Polls, and says whether it held by the deadline.
pub(crate) fn comes_true(deadline: Instant, condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        pause(start);
    }
    true
}
