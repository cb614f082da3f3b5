//! Leaves the drivers idle when the process exits, since their exit handlers destroy what their work uses.

mod gate;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(crate) use gate::Call;
pub use gate::{resume, resume_if_exiting};

use crate::locking::lock;
#[cfg(feature = "drivers")]
use crate::own_library::keep_loaded;

/// How long one settling waits in all. A kernel may be endless.
const PATIENCE: Duration = Duration::from_secs(5);

/// Waits for what a queue has been given, until a deadline.
type Drain = Box<dyn Fn(Instant) + Send>;

static QUEUES: Mutex<BTreeMap<u64, Drain>> = Mutex::new(BTreeMap::new());

/// Makes an exit wait for a queue. Its `drain` does not run once this is dropped.
pub(crate) struct Awaited(u64);

impl Awaited {
    pub fn new(drain: impl Fn(Instant) + Send + 'static) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Relaxed);
        lock(&QUEUES).insert(id, Box::new(drain));
        Self(id)
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        // What it holds is dropped under no lock.
        let _drain = lock(&QUEUES).remove(&self.0);
    }
}

/// Shuts the gate and drains the queues, unless it is shut still.
fn settle() {
    if gate::is_own() && !gate::is_shut() {
        let deadline = Instant::now() + PATIENCE;
        gate::shut(deadline, || {
            lock(&QUEUES).values().for_each(|drain| drain(deadline))
        });
    }
}

/// Only the first time counts, since a later one may follow handlers of a driver's. It counts after the main
/// thread's watch too, since a handler of the user's may have opened the gate in between.
#[cfg(feature = "drivers")]
extern "C" fn on_exit() {
    use std::sync::atomic::AtomicBool;

    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if !HAS_RUN.swap(true, Relaxed) {
        settle();
    }
}

/// Has an exit settle the drivers before it runs any handler that is registered so far. A driver adds
/// handlers as it starts and as it builds, so call this after each.
#[cfg(feature = "drivers")]
pub(crate) fn watch() {
    keep_loaded();
    watch_main_thread();
    // Windows ends the other threads before it runs a library's handlers.
    if cfg!(unix) {
        // SAFETY: the function now lasts as long as the process.
        unsafe { libc::atexit(on_exit) };
    }
}

/// If this is the main thread, has its exit settle them before all handlers, even those that a build under way is
/// adding. That takes a thread-local, which glibc drops first.
pub fn watch_main_thread() {
    struct Watch;
    impl Drop for Watch {
        fn drop(&mut self) {
            settle();
        }
    }
    thread_local!(static WATCH: Watch = const { Watch });

    #[cfg(target_os = "linux")]
    let is_main = rustix::thread::gettid() == rustix::process::getpid();
    #[cfg(not(target_os = "linux"))]
    let is_main = false;
    if is_main && cfg!(feature = "drivers") {
        let _ = WATCH.try_with(|_| {});
    }
}

#[cfg(all(test, target_os = "linux", feature = "drivers"))]
mod tests {
    use super::*;

    #[test]
    fn a_forked_child_leaves_its_parents_queues_alone() {
        drop(Call::start());
        // SAFETY: `_exit` has no conditions.
        let _queue = Awaited::new(|_| unsafe { libc::_exit(1) });
        let mut status = -1;
        // SAFETY: the child takes no lock but the allocator's, which the C library resets.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                watch_main_thread();
                on_exit();
                libc::_exit(0);
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
    }
}
