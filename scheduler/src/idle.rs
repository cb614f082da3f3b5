//! How long a thread with nothing to do stays awake.
//!
//! Each thread measures what being woken takes, and the host's short waits are multiples of that. A thread
//! that waits awake yields, so that the one that it waits for can have its core. If a yield gives the core to
//! other work instead, and a result is late for that, the thread sleeps at once for a while, whenever a result
//! may be due. Sleeping at once in a stream of jobs would cost a wake-up for every few.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crate::sync::{MODELLED, is_counted, thread};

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
    /// Until when the penalty lasts, and how late the result was.
    static PENALISED: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

/// About the median time from a wake to this thread's running again.
#[inline]
pub fn wake_up_time() -> Duration {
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

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// A job, or the end of some jobs, which it wants as soon as it can have it.
    Result,
    /// Room under a limit, while the workers have plenty to do.
    Permit,
}

/// The time for which a waiting thread stays awake.
#[derive(Debug)]
pub struct Idling {
    until: Instant,
    awaited: Awaited,
}

impl Idling {
    /// The thread has just run out of work, or begun to wait. A permit loses little by coming late.
    pub fn begin(awaited: Awaited) -> Self {
        let wake_ups = match awaited {
            Awaited::Result => AWAKE_FOR,
            Awaited::Permit => 1,
        };
        Self {
            until: Instant::now() + wake_up_time() * wake_ups,
            awaited,
        }
    }

    /// Lets a moment pass, or returns false because it is time to sleep. A result that it waits for is due.
    pub fn pause(&self) -> bool {
        self.pause_unless_due(Some)
    }

    /// The same, where `due_after` says since when a result has been due, if that was after some moment.
    pub(crate) fn pause_unless_due(&self, due_after: impl Fn(Instant) -> Option<Instant>) -> bool {
        let (start, unit) = (Instant::now(), wake_up_time());
        let due_after = |moment| (self.awaited == Awaited::Result).then(|| due_after(moment))?;
        // A caller that has waited so recently is likely to wait again within the slice that a yield would lose.
        let is_penalised = |(until, late): (Instant, Duration)| {
            start < until && due_after(start.checked_sub(late).unwrap_or(start)).is_some()
        };
        if MODELLED
            || is_counted()
            || start > self.until
            || PENALISED.get().is_some_and(is_penalised)
        {
            return false;
        }
        thread::yield_now();
        let end = Instant::now();
        if end - start > unit * LATE
            && let Some(late) = due_after(start).map(|since| end - since.max(start))
            && late > unit * LATE
        {
            PENALISED.set(Some((end + penalty(late), late)));
        }
        true
    }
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
        let until = Instant::now() + Duration::from_secs(60);
        let [idling, for_permit] =
            [Awaited::Result, Awaited::Permit].map(|awaited| Idling { until, awaited });
        assert!(idling.pause_unless_due(|_| None));
        assert_eq!(PENALISED.get(), None);
        while PENALISED.get().is_none() {
            assert!(idling.pause());
        }
        let late = Duration::from_millis(5);
        assert_eq!(
            [late, 1000 * late].map(penalty),
            [100 * late, LONGEST_PENALTY]
        );
        PENALISED.set(Some((idling.until, late)));
        assert!(!idling.pause() && for_permit.pause());
        assert!(idling.pause_unless_due(|_| None));
    }
}
