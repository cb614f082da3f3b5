//! Counts the calls into the drivers, so that an exit can wait for them and hold back the rest.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

/// The process is gone by then, unless an exit handler of the user's is waiting for those calls.
const HOLD: Duration = Duration::from_secs(2);

/// Set in every count. A call and the exit change the same word, so the later one sees the other.
const SHUT: usize = 1 << (usize::BITS - 1);

#[repr(align(128))]
struct Count(AtomicUsize);

/// The calls under way. Threads take the counts in turn, so that few share one.
static CALLS: [Count; 16] = [const { Count(AtomicUsize::new(0)) }; 16];
static REOPENS: OnceLock<Instant> = OnceLock::new();

/// A call under way.
pub(super) struct Call(&'static AtomicUsize);

impl Call {
    /// If the gate is shut, it waits until that reopens, and the call is not counted.
    #[inline]
    pub fn start() -> Option<Self> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed));
        let call = Self(&CALLS[OWN.with(|own| own % CALLS.len())].0);
        if call.0.fetch_add(1, Acquire) < SHUT {
            return Some(call);
        }
        drop(call);
        thread::sleep(REOPENS.wait().saturating_duration_since(Instant::now()));
        None
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
    }
}

/// Holds back new calls while `settle` runs, and for [`HOLD`] after. Only the first time does anything.
pub(super) fn shut(settle: impl FnOnce()) {
    REOPENS.get_or_init(|| {
        (CALLS.iter()).for_each(|count| _ = count.0.fetch_or(SHUT, Relaxed));
        settle();
        Instant::now() + HOLD
    });
}

/// Whether it is shut, and every call has returned.
pub(super) fn is_clear() -> bool {
    CALLS.iter().all(|count| count.0.load(Acquire) == SHUT)
}
