//! Counts the calls into the drivers, so that an exit can wait for them and hold back the rest.

use std::cell::Cell;
use std::process;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crate::polling::comes_true;

/// The longest that a call is held, since an exit handler of the user's may be waiting for its thread.
const HOLD: Duration = Duration::from_secs(10);

/// Set in every count. A call and the exit change the same word, so the later one sees the other.
const SHUT: usize = 1 << (usize::BITS - 1);

#[repr(align(128))]
struct Count(AtomicUsize);

/// The calls under way. Threads take the counts in turn, so that few share one.
static CALLS: [Count; 16] = [const { Count(AtomicUsize::new(0)) }; 16];

/// The first to call a driver. The child of a `fork` has its counts and handlers, but none of its threads.
static PROCESS: LazyLock<u32> = LazyLock::new(process::id);

pub(super) fn is_own() -> bool {
    *PROCESS == process::id()
}

thread_local! {
    static IS_CALLING: Cell<bool> = const { Cell::new(false) };
    static HAS_SHUT: Cell<bool> = const { Cell::new(false) };
}

/// A call under way, which covers any that are made within it.
pub(crate) struct Call(&'static AtomicUsize);

impl Call {
    /// It waits while the gate is shut.
    #[inline]
    pub fn start() -> Option<Self> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN: usize = {
            LazyLock::force(&PROCESS);
            THREADS.fetch_add(1, Relaxed)
        });
        if IS_CALLING.replace(true) {
            return None;
        }
        let count = &CALLS[OWN.with(|own| own % CALLS.len())].0;
        while count.fetch_add(1, Acquire) >= SHUT {
            count.fetch_sub(1, Release);
            wait_until_open(count);
        }
        Some(Self(count))
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
        IS_CALLING.set(false);
    }
}

#[cold]
fn wait_until_open(count: &AtomicUsize) {
    resume_if_exiting();
    if !comes_true(Instant::now() + HOLD, || count.load(Relaxed) < SHUT) {
        resume();
    }
}

/// Holds back other threads' calls. If those under way return by the deadline, it runs `settle`, which may make its own.
pub(super) fn shut(deadline: Instant, settle: impl FnOnce()) {
    HAS_SHUT.set(true);
    (CALLS.iter()).for_each(|count| _ = count.0.fetch_or(SHUT, Relaxed));
    // A driver that exits within a call cannot be asked anything.
    if !IS_CALLING.replace(true) {
        if comes_true(deadline, || {
            CALLS.iter().all(|count| count.0.load(Acquire) & !SHUT == 0)
        }) {
            settle();
        }
        IS_CALLING.set(false);
    }
}

pub(super) fn is_shut() -> bool {
    CALLS.iter().all(|count| count.0.load(Relaxed) >= SHUT)
}

/// Lets the calls go on, if an exit holds them back.
pub fn resume() {
    (CALLS.iter()).for_each(|count| _ = count.0.fetch_and(!SHUT, Relaxed));
}

/// The same, if this is the thread that exits. Call it before waiting for what may need a driver.
#[inline]
pub fn resume_if_exiting() {
    if HAS_SHUT.get() {
        resume();
    }
}
