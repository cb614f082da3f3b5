//! Blocks a caller's thread on a future. Every blocking wait goes through here.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::sync::{AtomicBool, Condvar, MODELLED, Mutex, Ordering, local, thread};

/// About what a sleep and a wake-up cost. Short waits end within it.
const YIELD_FOR: Duration = Duration::from_micros(20);

/// Why a wait gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// Blocking inside a task could deadlock the pool.
    InsideTask,
    /// The deadline passed.
    TimedOut,
}

local! {
    static INSIDE_TASK: Cell<bool> = Cell::new(false);
}

/// Whether this thread runs a job of any scheduler, or belongs to a runtime.
#[inline]
pub fn inside_task() -> bool {
    INSIDE_TASK.with(Cell::get)
}

/// Declares that jobs depend on this thread, so that user code on it never blocks on them.
pub fn mark_runtime_thread() {
    replace_inside_task(true);
}

#[inline]
pub(crate) fn replace_inside_task(inside: bool) -> bool {
    INSIDE_TASK.with(|flag| flag.replace(inside))
}

#[derive(Default)]
struct Parker {
    woken: AtomicBool,
    asleep: Mutex<bool>,
    bell: Condvar,
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        if *self.asleep.lock() {
            self.bell.notify_one();
        }
    }
}

impl Parker {
    fn park(&self, deadline: Option<Instant>) -> Result<(), Unfinished> {
        let start = Instant::now();
        while !MODELLED && !self.woken.load(Ordering::Relaxed) && start.elapsed() < YIELD_FOR {
            thread::yield_now();
        }
        let mut asleep = self.asleep.lock();
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Err(Unfinished::TimedOut);
            }
            if self.woken.swap(false, Ordering::Acquire) {
                return Ok(());
            }
            *asleep = true;
            asleep = match left {
                Some(left) => self.bell.wait_timeout(asleep, left),
                None => self.bell.wait(asleep),
            };
            *asleep = false;
        }
    }
}

/// Drives a future on this thread. Inside a task, it must be ready at once.
pub fn block_on<F: Future>(future: F, deadline: Option<Instant>) -> Result<F::Output, Unfinished> {
    let mut future = pin!(future);
    let parker = Arc::new(Parker::default());
    let waker = Waker::from(parker.clone());
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(value);
        }
        if inside_task() {
            return Err(Unfinished::InsideTask);
        }
        parker.park(deadline)?;
    }
}
