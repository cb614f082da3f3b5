//! Leaves the drivers idle when the process exits, since their exit handlers destroy what their work uses.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{process, ptr, thread};

use super::api::{Api, CL_COMPLETE, Raw};
use super::{event, gate};
use crate::locking::lock;

/// How long an exit waits in all. A kernel may be endless.
const PATIENCE: Duration = Duration::from_secs(5);

/// The live queues.
static QUEUES: Mutex<Vec<usize>> = Mutex::new(Vec::new());
/// The child of a `fork` has our handlers, but none of the threads that they would wait for.
static PROCESS: LazyLock<u32> = LazyLock::new(process::id);

/// Makes an exit wait for a queue's commands.
pub(super) struct Awaited(usize);

impl Awaited {
    /// # Safety
    /// The queue outlives the result.
    pub unsafe fn new(queue: Raw) -> Self {
        lock(&QUEUES).push(queue.expose_provenance());
        Self(queue.addr())
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let mut queues = lock(&QUEUES);
        if let Some(at) = queues.iter().position(|&own| own == self.0) {
            queues.swap_remove(at);
        }
    }
}

fn settle() {
    let start = Instant::now();
    let comes_true = |condition: &dyn Fn() -> bool| {
        while !condition() && start.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(1));
        }
        start.elapsed() < PATIENCE
    };
    let (true, Ok(api)) = (comes_true(&gate::is_clear), Api::direct()) else {
        return;
    };
    let queues = lock(&QUEUES);
    let mark = |&queue: &usize| {
        let (queue, mut marker) = (ptr::with_exposed_provenance_mut(queue), ptr::null_mut());
        // SAFETY: a listed queue is live.
        unsafe {
            let status = (api.clEnqueueMarkerWithWaitList)(queue, 0, ptr::null(), &mut marker);
            (status == 0 && (api.clFlush)(queue) == 0).then_some(marker)
        }
    };
    let markers = Vec::from_iter(queues.iter().filter_map(mark));
    // SAFETY: the markers are never released.
    let is_pending =
        |&marker: &Raw| unsafe { event::status(api, marker) }.is_ok_and(|own| own > CL_COMPLETE);
    comes_true(&|| !markers.iter().any(is_pending));
}

extern "C" fn on_exit() {
    if *PROCESS == process::id() {
        gate::shut(settle);
    }
}

/// Has an exit settle the drivers before it runs any handler that is registered so far. A driver adds
/// handlers as it starts and as it builds, so call this after each.
pub(super) fn watch_for_exit() {
    LazyLock::force(&PROCESS);
    #[cfg(target_os = "linux")]
    if rustix::thread::gettid() == rustix::process::getpid() {
        // The main thread's thread-locals go before all handlers, even those of a build that is under way.
        struct Watch;
        impl Drop for Watch {
            fn drop(&mut self) {
                on_exit();
            }
        }
        thread_local!(static WATCH: Watch = const { Watch });
        let _ = WATCH.try_with(|_| {});
    }
    // Windows ends the other threads before it runs a library's handlers.
    if cfg!(unix) {
        // SAFETY: the loader is open, so `keep_loaded` has made the function last as long as the process.
        unsafe { libc::atexit(on_exit) };
    }
}
