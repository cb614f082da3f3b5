//! A task's result as another task's input.

use std::task::{Poll, Waker, ready};

use taskweft_scheduler::RawAccess;

use crate::base::error::{Error, Result};
use crate::base::scalar::{Scalar, erase};
use crate::core::access::{Access, Declare, DeviceAccess, Lender, Scalars, Side, Sink};
use crate::core::task::Task;

pub struct Input<R> {
    task: Task<R>,
    outcome: Option<Result<R>>,
}

impl<R: Send + 'static> Declare for Task<R> {
    type Kept = Input<R>;

    const ACTIVE: bool = true;
    const INPUTS: bool = true;

    fn count(&self, _: Side) -> usize {
        0
    }

    fn declare(&self, _: &mut Sink<impl FnMut(RawAccess)>) {}

    fn keep(self) -> Input<R> {
        Input {
            task: self,
            outcome: None,
        }
    }

    fn poll_inputs(kept: &mut Input<R>, waker: &Waker) -> Poll<Result<()>> {
        let outcome = match &kept.outcome {
            Some(outcome) => outcome,
            None => kept.outcome.insert(ready!(kept.task.poll_quietly(waker))),
        };
        Poll::Ready(outcome.as_ref().map(drop).map_err(Error::skipped))
    }
}

impl<R: Send + 'static> Access for Task<R> {
    type Ref<'a> = R;

    unsafe fn lend<'a>(kept: &'a mut Input<R>, _: &mut Lender<'a>) -> R {
        kept.outcome
            .take()
            .and_then(Result::ok)
            .expect("a body runs only after its inputs succeeded")
    }
}

impl DeviceAccess for Task<()> {}

impl<R: Scalar> DeviceAccess for Task<R> {
    fn scalars(kept: &Input<R>, scalars: &mut Scalars) {
        scalars
            .0
            .extend(kept.outcome.iter().flatten().map(|&value| erase(value)));
    }
}
