//! Blocks a caller's thread on a future. Every blocking wait goes through here.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::idle::{Awaited, Idling, note_wake_up};
use crate::sync::{AtomicBool, Condvar, MODELLED, Mutex, Ordering, local};

/// Why a wait gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// Blocking inside a task could deadlock the pool.
    InsideTask,
    /// The deadline passed.
    TimedOut,
}

/// Work outside the scheduler that jobs wait for, and that goes faster, or goes on at all, once it
/// knows of a waiter. Each is called under no lock, any number of times for one wait.
pub trait WaitHook: Send + Sync {
    /// Somebody is waiting for jobs, so none should be late.
    fn hurry(&self);
    /// A caller is waiting for jobs, so none may be held back on purpose.
    fn release_holds(&self);
    /// Has a thread that would block do that work itself, while that may soon make it `is_done`. `job`
    /// is the [identity](crate::Handle::identity) of one that the wait cannot end without.
    fn work_while_waiting(
        &self,
        awaited: Awaited,
        job: Option<*const ()>,
        is_done: &mut dyn FnMut() -> bool,
    );
}

local! {
    static SPARE_PARKER: Cell<Option<Arc<Parker>>> = Cell::new(None);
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
    state: Mutex<ParkerState>,
    condvar: Condvar,
}

#[derive(Default)]
struct ParkerState {
    asleep: bool,
    woken_at: Option<Instant>,
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        let mut state = self.state.lock();
        state.woken_at = Some(Instant::now());
        if std::mem::take(&mut state.asleep) {
            drop(state);
            self.condvar.notify_one();
        }
    }
}

impl Parker {
    fn park(&self, deadline: Option<Instant>, awaited: Awaited) -> Result<(), Unfinished> {
        let idling = Idling::begin(awaited);
        let is_woken = || self.woken.load(Ordering::Relaxed);
        let due_after = |moment| {
            let woken_at = self.state.lock().woken_at.filter(|_| is_woken());
            Some(woken_at.unwrap_or_else(Instant::now).max(moment))
        };
        while !MODELLED && !is_woken() && idling.pause_unless_due(due_after) {}
        let mut state = self.state.lock();
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Err(Unfinished::TimedOut);
            }
            if self.woken.swap(false, Ordering::Acquire) {
                return Ok(());
            }
            state.asleep = true;
            state = match left {
                Some(left) => self.condvar.wait_timeout(state, left),
                None => self.condvar.wait(state),
            };
            if !std::mem::take(&mut state.asleep) {
                state.woken_at.into_iter().for_each(note_wake_up);
            }
        }
    }

    fn drive<F: Future>(
        self: &Arc<Self>,
        mut future: Pin<&mut F>,
        deadline: Option<Instant>,
        awaited: Awaited,
    ) -> Result<F::Output, Unfinished> {
        let waker = Waker::from(self.clone());
        loop {
            if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(value);
            }
            if inside_task() {
                return Err(Unfinished::InsideTask);
            }
            self.park(deadline, awaited)?;
        }
    }
}

/// Drives a future on this thread. Inside a task, it must be ready at once.
pub fn block_on<F: Future>(future: F, deadline: Option<Instant>) -> Result<F::Output, Unfinished> {
    block_for(Awaited::Result, future, deadline)
}

/// [`block_on`], for a wait that may not be for a result.
pub fn block_for<F: Future>(
    awaited: Awaited,
    future: F,
    deadline: Option<Instant>,
) -> Result<F::Output, Unfinished> {
    // It is taken out, so that a nested wait gets another and cannot swallow this one's wake. A late
    // wake from an earlier wait only costs a poll.
    let spare = SPARE_PARKER.try_with(Cell::take);
    let parker = spare.ok().flatten().unwrap_or_default();
    let outcome = parker.drive(pin!(future), deadline, awaited);
    let _ = SPARE_PARKER.try_with(|spare| spare.set(Some(parker)));
    outcome
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use std::future::poll_fn;

    use super::*;

    fn waker_of_a_wait() -> Waker {
        block_on(poll_fn(|cx| Poll::Ready(cx.waker().clone())), None).unwrap()
    }

    #[test]
    fn waits_in_turn_share_a_parker_and_nested_ones_do_not() {
        let first = waker_of_a_wait();
        assert_eq!(first.data(), waker_of_a_wait().data());
        let nested = block_on(async { waker_of_a_wait() }, None).unwrap();
        assert_ne!(first.data(), nested.data());
    }

    #[test]
    fn a_late_wake_does_not_end_the_next_wait() {
        waker_of_a_wait().wake();
        let deadline = Instant::now() + Duration::from_millis(2);
        let outcome = block_on(std::future::pending::<()>(), Some(deadline));
        assert_eq!(outcome, Err(Unfinished::TimedOut));
        assert!(Instant::now() >= deadline);
    }
}
