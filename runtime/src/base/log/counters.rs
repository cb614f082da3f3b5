//! Totals that are always kept.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use super::event::Event;

/// The totals that the runtime adds to as it goes. None is on a host task's path.
#[derive(Clone, Copy)]
enum Counter {
    WaitsMade,
    WaitsSaved,
    BytesCopied,
    Evictions,
    CacheHits,
    Compiles,
}

const COUNTERS: usize = Counter::Compiles as usize + 1;

#[derive(Default)]
pub(super) struct Totals([AtomicU64; COUNTERS]);

impl Totals {
    #[inline]
    pub fn add(&self, event: &Event<'_>) {
        match event {
            Event::Sent(sent) => {
                self.increase(Counter::WaitsMade, sent.waits.len());
                self.increase(Counter::BytesCopied, sent.bytes);
            }
            Event::WaitsElided(waits) => self.increase(Counter::WaitsSaved, *waits),
            Event::Evicted => self.increase(Counter::Evictions, 1),
            Event::CacheHit => self.increase(Counter::CacheHits, 1),
            Event::Compiled { .. } => self.increase(Counter::Compiles, 1),
            _ => {}
        }
    }

    #[inline]
    fn increase(&self, counter: Counter, amount: usize) {
        if amount > 0 {
            self.0[counter as usize].fetch_add(amount as u64, Ordering::Relaxed);
        }
    }

    pub fn read(&self, tasks: u64) -> Counters {
        let totals = self.0.each_ref().map(|total| total.load(Ordering::Relaxed));
        Counters { tasks, totals }
    }
}

/// What a context has done since it was built. It prints as one line.
#[derive(Clone, PartialEq, Eq)]
pub struct Counters {
    tasks: u64,
    totals: [u64; COUNTERS],
}

impl Counters {
    /// The tasks submitted, with those that the runtime makes for calls such as
    /// [`Data::get`](crate::Data::get) and for loading kernels.
    pub fn tasks(&self) -> u64 {
        self.tasks
    }

    /// The times that a stream was told to wait for another stream.
    pub fn waits_made(&self) -> u64 {
        self.totals[Counter::WaitsMade as usize]
    }

    /// The times that a launch depended on another stream and needed no wait, because that work was
    /// known to be complete or another wait covered it.
    pub fn waits_saved(&self) -> u64 {
        self.totals[Counter::WaitsSaved as usize]
    }

    /// The bytes of the copies to, from and between places.
    pub fn bytes_copied(&self) -> u64 {
        self.totals[Counter::BytesCopied as usize]
    }

    /// The times that data left a place to keep it within its budget.
    pub fn evictions(&self) -> u64 {
        self.totals[Counter::Evictions as usize]
    }

    /// The kernels that were found in the compiler's cache.
    pub fn cache_hits(&self) -> u64 {
        self.totals[Counter::CacheHits as usize]
    }

    /// The times that a compiler ran for this context, whether or not it succeeded.
    pub fn compiles(&self) -> u64 {
        self.totals[Counter::Compiles as usize]
    }

    fn named(&self) -> [(&'static str, u64); COUNTERS + 1] {
        [
            ("tasks", self.tasks()),
            ("waits_made", self.waits_made()),
            ("waits_saved", self.waits_saved()),
            ("bytes_copied", self.bytes_copied()),
            ("evictions", self.evictions()),
            ("cache_hits", self.cache_hits()),
            ("compiles", self.compiles()),
        ]
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.named().map(|(name, total)| format!("{name}={total}"));
        f.write_str(&pairs.join(" "))
    }
}

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Counters({self})")
    }
}
