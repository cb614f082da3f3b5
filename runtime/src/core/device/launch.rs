//! The job of a device task. It ends its accesses once it is planned, and itself once it has retired.

use std::ffi::c_void;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;
use taskweft_places::{Argument, Dimensions, Element};
use taskweft_scheduler::{Job, Run, discard};

use super::engine::{Errand, Intent, Request};
use super::load::{Loaded, Loading};
use super::port::Port;
use super::work::{Code, EventSlot, Follower, Launch, Op, RawBody};
use crate::base::error::{Error, Label, Result, catch};
use crate::base::log::TraceContext;
use crate::base::report::Outcome;
use crate::core::access::{DataAccess, DeviceAccess, Scalars, data_accesses};
use crate::core::group::Membership;
use crate::core::kernel::{Bound, Call, Kernel};
use crate::core::task::TaskState;

pub(crate) enum Action {
    /// `true` if the caller vouches for implementations whose signature cannot be checked.
    Kernel(Kernel, bool),
    Raw(RawBody),
    Lead(Follower),
    Keep(Intent),
}

/// A device task, but for its accesses.
#[derive(Default)]
pub(crate) struct LaunchSpec {
    /// One place, or those to choose from.
    pub ports: SmallVec<[Arc<Port>; 1]>,
    pub cost: Option<f64>,
    pub items: Option<[usize; 3]>,
    pub group: Option<[usize; 3]>,
    pub shared_bytes: usize,
    pub scalars: Scalars,
    pub scratch: SmallVec<[usize; 2]>,
    pub after: Vec<EventSlot>,
    pub body: Option<Action>,
}

pub(crate) struct DeviceJob<A: DeviceAccess> {
    kept: A::Kept,
    task: DeviceTask,
}

struct DeviceTask {
    spec: LaunchSpec,
    loading: Option<Pin<Box<dyn Future<Output = Result<Loaded>> + Send>>>,
    planning: Option<(Intent, Arc<Label>)>,
    errand: Errand,
    sent: Option<Arc<Op>>,
    state: TaskState,
}

impl<A: DeviceAccess> DeviceJob<A> {
    pub fn new(kept: A::Kept, state: TaskState, spec: LaunchSpec) -> Self {
        Self {
            kept,
            task: DeviceTask {
                spec,
                loading: None,
                planning: None,
                errand: Errand::default(),
                sent: None,
                state,
            },
        }
    }
}

impl<A: DeviceAccess> Job for DeviceJob<A> {
    type Output = Outcome<()>;

    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<()>> {
        let Self { kept, task } = self;
        if task.sent.is_some() {
            return task.poll_retired();
        }
        let started = ready!(task.state.poll_inputs::<A>(kept, run));
        task.poll_sent(started, &|scalars| A::scalars(kept, scalars), run)
    }
}

impl DeviceTask {
    fn poll_sent(
        &mut self,
        started: Result<()>,
        inputs: &dyn Fn(&mut Scalars),
        run: &mut Run<'_>,
    ) -> Poll<Outcome<()>> {
        let engine = &self.state.shared().engine;
        let planned = match started {
            Ok(()) => self.poll_planned(inputs, run),
            Err(error) => Poll::Ready(Err(error)),
        };
        let poll = match planned {
            Poll::Pending => Poll::Pending,
            Poll::Ready(Err(error)) => {
                engine.abandon(&self.errand);
                discard((self.spec.body.take(), self.planning.take()));
                Poll::Ready(self.state.fail(error, false, run))
            }
            Poll::Ready(Ok(op)) => {
                self.state.succeed(run);
                if let Some(op) = &op {
                    self.state.note_sent(op.stamp);
                }
                run.release();
                self.sent = op;
                if self.sent.is_some() {
                    Poll::Pending
                } else {
                    Poll::Ready(Ok(()))
                }
            }
        };
        engine.send();
        poll
    }

    fn poll_retired(&mut self) -> Poll<Outcome<()>> {
        let Some((op, outcome)) = self
            .sent
            .as_ref()
            .and_then(|op| Some((op, op.outcome.get()?)))
        else {
            return Poll::Pending;
        };
        // A prefetch may wait for another task's launch, whose failure is not its own.
        let own = matches!(self.planning, Some((Intent::Launch(_), _)));
        let raised = own.then(|| op.raised.lock().take()).flatten();
        let outcome = outcome.clone().map_err(|error| match raised {
            Some(raised) if raised.kind() == error.kind() => raised,
            _ if !own && error.first_cause().location().is_some() => Error::skipped(&error),
            other => {
                discard(other);
                error
            }
        });
        discard(self.spec.body.take());
        Poll::Ready(outcome.map_err(|error| self.state.unobserved(error)))
    }

    fn poll_planned(
        &mut self,
        inputs: &dyn Fn(&mut Scalars),
        run: &Run<'_>,
    ) -> Poll<Result<Option<Arc<Op>>>> {
        // SAFETY: the links of a task that is being polled are due.
        let accesses: SmallVec<[DataAccess<'_>; 8]> =
            unsafe { data_accesses(run.links()) }.collect();
        let shared = self.state.shared();
        if self.spec.ports.len() > 1 {
            let body = &self.spec.body;
            let able = self.spec.ports.iter().filter(|port| match body {
                Some(Action::Kernel(kernel, unchecked)) => {
                    kernel.runs_on(port.info.device.kind, *unchecked)
                }
                _ => true,
            });
            let chosen = shared
                .engine
                .choose_place(able, &accesses, &self.spec.scratch)
                .unwrap_or(&self.spec.ports[0])
                .clone();
            self.spec.ports = smallvec::smallvec![chosen];
        }
        if self.planning.is_none() {
            // The kernel comes before the throttle, since its compile may need the same memory.
            let loaded = ready!(self.poll_kernel(run))?;
            let intent = self.intent(loaded, &accesses, inputs, run)?;
            self.planning = Some((intent, Arc::new(self.state.label())));
        }
        ready!(self.state.poll_throttle(run))?;
        let Some((intent, label)) = &mut self.planning else {
            return Poll::Pending;
        };
        let request = Request {
            port: &self.spec.ports[0],
            claims: &accesses,
            scratch: &self.spec.scratch,
            after: &self.spec.after,
            cost: self.spec.cost,
            priority: self.state.extras().map_or(0, |extras| extras.priority),
            label,
        };
        shared.engine.plan(&request, intent, &mut self.errand, run)
    }

    fn poll_kernel(&mut self, run: &Run<'_>) -> Poll<Result<Option<Loaded>>> {
        let Some(Action::Kernel(kernel, unchecked)) = &self.spec.body else {
            return Poll::Ready(Ok(None));
        };
        let loading = match &mut self.loading {
            Some(loading) => loading,
            None => match kernel.load(self.state.shared(), &self.spec.ports[0], *unchecked)? {
                Loading::Ready(loaded) => return Poll::Ready(Ok(Some(loaded))),
                pending => self.loading.insert(Box::pin(pending.loaded())),
            },
        };
        loading
            .as_mut()
            .poll(&mut Context::from_waker(&run.waker()))
            .map_ok(Some)
    }

    fn intent(
        &mut self,
        loaded: Option<Loaded>,
        accesses: &[DataAccess<'_>],
        inputs: &dyn Fn(&mut Scalars),
        run: &Run<'_>,
    ) -> Result<Intent> {
        let mut bound = self.bind(accesses, inputs);
        let no_items = self.spec.items.is_some_and(|items| items.contains(&0));
        let (code, follower) = match (
            loaded,
            self.spec
                .body
                .take_if(|body| !matches!(body, Action::Kernel(..))),
        ) {
            (_, Some(Action::Keep(intent))) => return Ok(intent),
            (_, Some(Action::Lead(follower))) => (Code::Nothing, Some(follower)),
            (_, Some(Action::Raw(body))) => (self.as_part_of_task(body, run), None),
            (Some(Loaded::Rust(body)), _) if !no_items => {
                let body = Box::new(move |_: *mut c_void, bound: &Bound| Call::run(&*body, bound));
                (self.as_part_of_task(body, run), None)
            }
            (Some(Loaded::Unchecked(program)), _) => (Code::Program(program), None),
            (Some(Loaded::Mlir(program)), _) => {
                let port = &self.spec.ports[0];
                program
                    .check(&bound.arguments, &bound.scalars)
                    .map_err(|fault| port.error(fault, "a launch"))?;
                if program.scratch_bytes() > 0 {
                    self.spec.scratch.push(program.scratch_bytes());
                    add_scratch(&mut bound, program.scratch_bytes());
                }
                (Code::Program(program), None)
            }
            _ => (Code::Nothing, None),
        };
        Ok(Intent::Launch(Some(Box::new(Launch {
            code,
            bound,
            blocks: SmallVec::new(),
            follower,
        }))))
    }

    fn bind(&self, accesses: &[DataAccess<'_>], inputs: &dyn Fn(&mut Scalars)) -> Bound {
        let spec = &self.spec;
        let buffers = || accesses.iter().filter(|access| access.is_argument());
        let sized_by = buffers()
            .find(|access| access.writes())
            .or_else(|| buffers().next());
        let items = spec
            .items
            .unwrap_or([sized_by.map_or(1, |access| access.datum.len()), 1, 1]);
        let mut scalars = Scalars::default();
        inputs(&mut scalars);
        scalars.0.extend_from_slice(&spec.scalars.0);
        let argument = |access: &DataAccess<'_>| Argument {
            buffer: None,
            bytes: access.datum.bytes(),
            element: access.datum.element.element(),
            shape: access.datum.shape.clone(),
            reads: access.needs(),
            writes: access.writes(),
        };
        let mut bound = Bound {
            arguments: buffers().map(argument).collect(),
            types: buffers().map(|access| Some(access.datum.element)).collect(),
            addresses: SmallVec::new(),
            scalars: scalars.0,
            dimensions: Dimensions {
                items,
                group: spec.group,
                shared_bytes: spec.shared_bytes,
            },
        };
        spec.scratch
            .iter()
            .for_each(|&bytes| add_scratch(&mut bound, bytes));
        bound
    }

    /// Wraps user code that another thread runs, so that what it submits counts with this task.
    fn as_part_of_task(&self, body: RawBody, run: &Run<'_>) -> Code {
        let (parent, membership) = (run.parent(), self.state.membership().cloned());
        let trace = self.state.trace().cloned();
        Code::Raw(Box::new(move |stream, bound| {
            let _visit = trace.as_ref().map(TraceContext::visit);
            // SAFETY: the task ends only after its operation has retired.
            unsafe {
                parent.enter(|| {
                    Membership::enter(membership.as_deref(), || catch(|| body(stream, bound)))
                })
            }
        }))
    }
}

fn add_scratch(bound: &mut Bound, bytes: usize) {
    let shape = Arc::from([bytes]);
    bound.arguments.push(Argument {
        buffer: None,
        bytes,
        element: Element::U8,
        shape,
        reads: false,
        writes: true,
    });
    bound.types.push(None);
}
