//! What every public wait has in common.

use std::future::poll_fn;
use std::pin::pin;
use std::time::{Duration, Instant};

use taskweft_scheduler::{Unfinished, block_on, inside_task};

use crate::base::error::{Error, ErrorKind, Result};
use crate::core::device::release_holds;

pub(crate) fn in_task_error() -> Error {
    Error::new(
        ErrorKind::WaitInTask,
        "a task cannot block on unfinished work; name that work as an access of another task",
    )
}

/// Awaits the future, releasing the context's held places rather than waiting behind them.
pub(crate) async fn releasing<F: Future>(context: u64, future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|cx| {
        let poll = future.as_mut().poll(cx);
        if poll.is_pending() {
            release_holds(context);
        }
        poll
    })
    .await
}

/// Blocks on a future of this context.
pub(crate) fn block<F: Future>(
    context: u64,
    future: F,
    timeout: Option<Duration>,
) -> Result<F::Output> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let outcome = if inside_task() {
        block_on(future, deadline)
    } else {
        block_on(releasing(context, future), deadline)
    };
    outcome.map_err(|why| match why {
        Unfinished::InsideTask => in_task_error(),
        Unfinished::TimedOut => Error::new(
            ErrorKind::TimedOut,
            format!("the wait timed out after {:?}", timeout.unwrap_or_default()),
        ),
    })
}
