//! What every public wait has in common.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use taskweft_scheduler::{Awaited, Scheduler, Unfinished, inside_task};

use crate::base::error::{Error, ErrorKind, Result};

pub(crate) fn in_task_error() -> Error {
    Error::new(
        ErrorKind::WaitInTask,
        "a task cannot block on unfinished work; name that work as an access of another task",
    )
}

pub(crate) fn deadlock_error(awaited: &str) -> Error {
    Error::new(
        ErrorKind::Deadlock,
        format!("deadlock: a task awaits {awaited}, so it waits for its own end"),
    )
}

/// Awaits a future, and fails if a task polls it for which `is_part` says that the future waits for it.
pub(crate) async fn unless_part<F: Future>(
    of: &str,
    is_part: impl Fn() -> bool,
    future: F,
) -> Result<F::Output> {
    let mut future = pin!(future);
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Pending if is_part() => Poll::Ready(Err(deadlock_error(of))),
        poll => poll.map(Ok),
    })
    .await
}

/// Awaits a future of this scheduler, and sees to it that no place is held or late meanwhile.
pub(crate) async fn awaited<F: Future>(
    scheduler: &Scheduler,
    what: Awaited,
    future: F,
) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|cx| {
        let poll = future.as_mut().poll(cx);
        if poll.is_pending() {
            taskweft_places::exit::resume_if_exiting();
            scheduler.before_waiting(what);
        }
        poll
    })
    .await
}

/// Blocks on a future of this scheduler.
pub(crate) fn block<F: Future>(
    scheduler: &Scheduler,
    future: F,
    timeout: Option<Duration>,
) -> Result<F::Output> {
    block_for(Some(scheduler), Awaited::Result, None, future, timeout)
}

/// [`block`], on a future that may be for a permit, or that cannot end before the job of this identity has.
pub(crate) fn block_for<F: Future>(
    scheduler: Option<&Scheduler>,
    what: Awaited,
    job: Option<*const ()>,
    future: F,
    timeout: Option<Duration>,
) -> Result<F::Output> {
    taskweft_places::exit::resume_if_exiting();
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let scheduler = scheduler.filter(|_| !inside_task());
    let mut future = pin!(future);
    let helping = poll_fn(|cx| {
        let mut poll = future.as_mut().poll(cx);
        let waited_for = scheduler.filter(|_| poll.is_pending());
        waited_for.inspect(|scheduler| scheduler.begin_wait(what));
        if let Some(hook) = waited_for.and_then(Scheduler::wait_hook) {
            hook.release_holds();
            // The engine's work includes other tasks' code, which could overrun a deadline.
            match deadline {
                Some(_) => hook.hurry(),
                None => hook.work_while_waiting(what, job, &mut || {
                    poll = future.as_mut().poll(cx);
                    poll.is_ready()
                }),
            }
        }
        poll
    });
    taskweft_scheduler::block_for(what, helping, deadline).map_err(|why| match why {
        Unfinished::InsideTask => in_task_error(),
        Unfinished::TimedOut => Error::new(
            ErrorKind::TimedOut,
            format!("the wait timed out after {:?}", timeout.unwrap_or_default()),
        ),
    })
}
