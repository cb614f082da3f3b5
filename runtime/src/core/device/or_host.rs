//! The body of a task that has a kernel for its places and a closure for the host.
//!
//! It is a device task until a worker takes it up with the host chosen. From then on it is a host task.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use taskweft_scheduler::{JobContext, RawAccess, Recycled, discard};

use super::launch::{Action, DeviceBody, LaunchSpec};
use crate::base::error::{Error, Result, catch};
use crate::base::label::TaskName;
use crate::base::memory_budget::ResultMemory;
use crate::base::report::Outcome;
use crate::core::access::{Declare, DeviceAccess, Lender, Side, Sink, is_reducing};
use crate::core::task::{Body, BodyKind, Task, TaskPermit, TaskSpec, TaskState};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It has no place yet, or one that is not the host.
    Inline,
    /// The host was chosen, so workers poll it. The choice is still open.
    Queued,
    OnHost,
    Ran,
}

struct OrHost<A: DeviceAccess, F> {
    device: DeviceBody<A>,
    code: Option<F>,
    /// The accesses as a closure is lent them, which leaves out those to frozen data.
    lent: Vec<RawAccess>,
    stage: Stage,
}

/// Accesses whose reductions are exclusive. Launches and host tasks combine in ways that must not meet (A2).
struct Exclusive<A>(A);

impl<A: Declare> Declare for Exclusive<A> {
    type Kept = A::Kept;

    const ACTIVE: bool = A::ACTIVE;
    const INPUTS: bool = A::INPUTS;

    fn count(&self, side: Side) -> usize {
        self.0.count(side)
    }

    fn declare(&self, sink: &mut Sink<impl FnMut(RawAccess)>) {
        self.0.declare(&mut Sink {
            push: |own| {
                (sink.push)(if is_reducing(own) {
                    own.exclusive()
                } else {
                    own
                })
            },
            on_device: sink.on_device,
            in_order: sink.in_order,
        });
    }

    fn visit_results(&self, visit: &mut dyn FnMut(&Arc<ResultMemory>)) {
        self.0.visit_results(visit);
    }

    fn keep(self) -> A::Kept {
        self.0.keep()
    }
}

impl<'a, A: DeviceAccess> TaskSpec<'a, A> {
    /// `action` is a kernel, which `code` stands in for on the host.
    pub fn submit_or_host(
        self,
        permit: TaskPermit<'a>,
        launch: Recycled<LaunchSpec>,
        action: Action,
        code: impl for<'r> FnOnce(A::Ref<'r>) -> Result<()> + Send + 'static,
    ) -> Task<()> {
        let (engine, mut lent) = (&self.shared.engine, Vec::new());
        self.accesses.declare(&mut Sink {
            push: |access| lent.push(access),
            on_device: false,
            in_order: true,
        });
        self.with_accesses(Exclusive).submit(permit, |kept| OrHost {
            device: DeviceBody::<A>::new(engine.next_submission(), kept, launch, action),
            code: Some(code),
            lent,
            stage: Stage::Inline,
        })
    }
}

impl<A: DeviceAccess, F> Body for OrHost<A, F>
where
    F: for<'r> FnOnce(A::Ref<'r>) -> Result<()> + Send,
{
    type Output = ();

    const KIND: BodyKind = BodyKind::Device;
    const HAS_INPUTS: bool = A::INPUTS;

    fn default_name(&self) -> Option<TaskName> {
        self.device.default_name()
    }

    fn is_on_host(&self) -> bool {
        matches!(self.stage, Stage::OnHost | Stage::Ran)
    }

    fn is_starting(&self) -> bool {
        self.stage != Stage::Ran && self.device.is_starting()
    }

    fn poll_inputs(&mut self, waker: &Waker) -> Poll<()> {
        self.device.poll_inputs(waker)
    }

    fn take_failed_input(&mut self) -> Result<()> {
        self.device.take_failed_input()
    }

    fn poll_prepare(&mut self, state: &TaskState, job: &JobContext<'_>) -> Poll<Result<()>> {
        if self.stage == Stage::OnHost {
            return Poll::Ready(Ok(()));
        }
        let has_place = ready!(self.device.poll_choice(true, state, job));
        job.set_inline(has_place);
        if has_place {
            self.stage = Stage::Inline;
            return self.device.poll_program(state, job);
        }
        if self.stage == Stage::Inline {
            self.stage = Stage::Queued;
            job.borrowed_waker().wake_by_ref();
            return Poll::Pending;
        }
        self.stage = Stage::OnHost;
        state.note_on_host();
        Poll::Ready(Ok(()))
    }

    fn stand_back(&mut self, state: &TaskState) {
        self.device.stand_back(state);
    }

    fn skip(&mut self, why: &Error, state: &TaskState) {
        self.device.skip(why, state);
    }

    fn has_operations(&self, state: &TaskState) -> bool {
        self.device.has_operations(state)
    }

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        if self.stage != Stage::OnHost {
            // SAFETY: the caller's promise, and it has taken the steps of a device task.
            return unsafe { self.device.poll(state, job) };
        }
        self.stage = Stage::Ran;
        let Some((turn, kept)) = self.device.take_host_turn() else {
            return Poll::Ready(Ok(()));
        };
        let code = self.code.take().expect("a job is not polled after it ends");
        Poll::Ready(state.enter(|| {
            turn.run(|| {
                catch(|| {
                    // SAFETY: these name the data of this task's accesses, in order, and the caller saw to V2.
                    code(unsafe { A::lend(kept, &mut Lender(self.lent.iter())) })?;
                    A::conclude(kept)
                })
            })
        }))
    }

    fn has_started(&self) -> bool {
        self.stage == Stage::Ran || self.device.has_started()
    }

    fn finish(&mut self, outcome: Outcome<()>, state: &TaskState) -> Outcome<()> {
        discard(self.code.take());
        self.device.finish(outcome, state)
    }
}
