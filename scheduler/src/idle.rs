//! How long a thread with nothing to do stays awake.
//!
//! Each thread measures what being woken takes, and the host's short waits are multiples of that. A thread
//! that waits awake yields, so that the one that it waits for can have its core. If a yield gives the core to
//! other work instead, and a result is late for that, the thread sleeps at once from then on, for a while.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crate::sync::{MODELLED, thread};

/// A wake-up that seems to take more found no free core, and one that takes less found nobody asleep.
const PLAUSIBLE: RangeInclusive<Duration> = Duration::from_micros(2)..=Duration::from_micros(50);
const FIRST_GUESS: Duration = Duration::from_micros(10);
/// A sleep is paid for by both threads, and again in cold caches. In wake-ups:
const AWAKE_FOR: u32 = 4;
/// A result that is later than this has waited for another thread's time slice. In wake-ups:
const LATE: u32 = 16;
/// A thread does without yields for so many times what one has cost, so they cost a hundredth at most.
const PENALTY: u32 = 100;
const LONGEST_PENALTY: Duration = Duration::from_secs(1);

thread_local! {
    static WAKE_UP_TIME: Cell<Duration> = const { Cell::new(FIRST_GUESS) };
    static NO_YIELD_BEFORE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// About the median time from a wake to this thread's running again.
#[inline]
pub(crate) fn wake_up_time() -> Duration {
    WAKE_UP_TIME.get()
}

/// This thread has slept, and was woken at that moment.
pub(crate) fn note_wake_up(woken_at: Instant) {
    let old = wake_up_time();
    let new = match woken_at.elapsed() > old {
        true => old + old / 8,
        false => old - old / 8,
    };
    WAKE_UP_TIME.set(new.clamp(*PLAUSIBLE.start(), *PLAUSIBLE.end()));
}

fn penalty(late: Duration) -> Duration {
    (late * PENALTY).min(LONGEST_PENALTY)
}

/// The start of a wait, in which a thread stays awake.
#[derive(Debug)]
pub struct Idling(Instant);

impl Idling {
    /// The thread has just run out of work.
    pub fn begin() -> Self {
        Self(Instant::now())
    }

    /// Lets a moment pass, or returns false because it is time to sleep. What the thread waits for is due.
    pub fn pause(&self) -> bool {
        self.pause_unless_due(Some)
    }

    /// The same, where `due_since` is told when a long pause began, and says since when a result is due.
    pub(crate) fn pause_unless_due(
        &self,
        due_since: impl FnOnce(Instant) -> Option<Instant>,
    ) -> bool {
        let (start, unit) = (Instant::now(), wake_up_time());
        if MODELLED || start > self.0 + unit * AWAKE_FOR || NO_YIELD_BEFORE.get() > Some(start) {
            return false;
        }
        thread::yield_now();
        let end = Instant::now();
        if end - start > unit * LATE
            && let Some(late) = due_since(start).map(|since| end - since.max(start))
            && late > unit * LATE
        {
            NO_YIELD_BEFORE.set(Some(end + penalty(late)));
        }
        true
    }
}

/// Has this thread sleep at once, so that what a test counts does not depend on the clock.
#[cfg(all(test, not(any(loom, shuttle))))]
pub(crate) fn never_idle() {
    NO_YIELD_BEFORE.set(Some(Instant::now() + Duration::from_secs(86_400)));
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use super::*;

    #[test]
    fn the_time_of_a_wake_up_follows_the_samples_within_bounds() {
        let long_ago = Instant::now() - Duration::from_secs(1);
        note_wake_up(long_ago);
        assert_eq!(wake_up_time(), FIRST_GUESS + FIRST_GUESS / 8);
        (0..100).for_each(|_| note_wake_up(long_ago));
        assert_eq!(wake_up_time(), *PLAUSIBLE.end());
        (0..100).for_each(|_| note_wake_up(Instant::now() + Duration::from_secs(60)));
        assert_eq!(wake_up_time(), *PLAUSIBLE.start());
    }

    #[test]
    fn a_yield_that_makes_a_result_late_is_the_last_for_a_while() {
        // So every yield counts as long, and the wait has hardly begun.
        WAKE_UP_TIME.set(Duration::ZERO);
        let idling = Idling(Instant::now() + Duration::from_secs(60));
        assert!(idling.pause_unless_due(|_| None));
        assert_eq!(NO_YIELD_BEFORE.get(), None);
        let late = Duration::from_millis(5);
        let start = Instant::now();
        while NO_YIELD_BEFORE.get().is_none() {
            assert!(idling.pause());
        }
        assert!(NO_YIELD_BEFORE.get() > Some(start));
        assert_eq!(
            [late, 1000 * late].map(penalty),
            [100 * late, LONGEST_PENALTY]
        );
        NO_YIELD_BEFORE.set(Some(idling.0));
        assert!(!idling.pause());
    }
}
