//! The body that calls a closure on the host.

use std::task::{Poll, Waker};

use taskweft_scheduler::{JobContext, discard};

use super::body::{Body, BodyKind};
use super::handle::Task;
use super::numbering::Window;
use super::permit::TaskPermit;
use super::spec::TaskSpec;
use super::state::TaskState;
use crate::base::error::{Error, Result, catch};
use crate::core::access::{Access, Lender};

/// It holds the user's values, which are dropped before the task counts as finished.
struct Closure<A: Access, F>(Option<(A::Kept, F)>);

impl<A: Access, F> Closure<A, F> {
    #[inline]
    fn new<R>(kept: A::Kept, code: F) -> Self
    where
        F: for<'a> FnOnce(A::Ref<'a>) -> Result<R>,
    {
        Self(Some((kept, code)))
    }
}

impl<A: Access, F, R> Body for Closure<A, F>
where
    F: for<'a> FnOnce(A::Ref<'a>) -> Result<R> + Send,
    R: Send + 'static,
{
    type Output = R;

    const KIND: BodyKind = BodyKind::Host;
    const HAS_INPUTS: bool = A::INPUTS;

    fn poll_inputs(&mut self, waker: &Waker) -> Poll<()> {
        (self.0.as_mut()).map_or(Poll::Ready(()), |(kept, _)| A::poll_inputs(kept, waker))
    }

    fn take_failed_input(&mut self) -> Result<()> {
        (self.0.as_mut()).map_or(Ok(()), |(kept, _)| A::take_failed_input(kept))
    }

    fn skip(&mut self, _: &Error, state: &TaskState) {
        state.enter(|| discard(self.0.take()));
    }

    #[inline]
    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<R>> {
        let work = self.0.take();
        Poll::Ready(state.enter(|| {
            catch(|| {
                let (mut kept, code) = work.expect("a job is not polled after it ends");
                // SAFETY: the accesses are this task's, in order, and the caller saw to V2.
                let value =
                    code(unsafe { A::lend(&mut kept, &mut Lender(job.accesses().iter())) })?;
                if A::ACTIVE {
                    A::conclude(&mut kept)?;
                }
                Ok(value)
            })
        }))
    }
}

impl<'a, A: Access> TaskSpec<'a, A> {
    /// # Safety
    /// What the closure borrows outlives the task's group's wait.
    #[inline]
    pub unsafe fn submit_closure<R: Send + 'static>(
        mut self,
        permit: TaskPermit<'a>,
        code: impl for<'r> FnOnce(A::Ref<'r>) -> Result<R> + Send,
    ) -> Task<R> {
        if A::ACTIVE
            && permit.admitted.is_some()
            && let Some((window, numbering)) = Window::enter(self.shared, &mut self.accesses)
        {
            let make = |kept| {
                drop(numbering);
                Closure::<(A, Window), _>::new(kept, |(refs, ())| code(refs))
            };
            let spec = self.with_accesses(|accesses| (accesses, window));
            // SAFETY: the caller's promise.
            return unsafe { spec.submit_unchecked(permit, make) };
        }
        // SAFETY: the caller's promise.
        unsafe { self.submit_unchecked(permit, |kept| Closure::<A, _>::new(kept, code)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::access::UntypedAccess;
    use crate::core::task::job::TaskJob;

    #[test]
    fn an_ordinary_job_is_three_words_and_its_closure() {
        assert_eq!(
            size_of::<TaskJob<Closure<UntypedAccess, &u8>>>(),
            4 * size_of::<usize>()
        );
    }
}
