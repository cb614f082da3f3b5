//! Blocks a caller's thread on a future. Every blocking wait goes through here.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::inside_task;
use crate::sync::{AtomicBool, Condvar, MODELLED, Mutex, Ordering, thread};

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
