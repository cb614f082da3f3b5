//! The body of a device task. It ends its accesses once it is planned, and itself once it has retired.

use std::ffi::c_void;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use smallvec::SmallVec;
use taskweft_places::{Argument, Dimensions, Element};
use taskweft_scheduler::{JobContext, discard};

use super::engine::{Errand, Intent, Request};
use super::load::Loading;
use super::port::{Port, operation_id};
use super::work::{Code, EventSlot, Follower, Launch, Op, RawBody};
use crate::base::error::{Error, Result, catch};
use crate::base::label::{Label, TaskName};
use crate::base::log::Stage;
use crate::base::report::Outcome;
use crate::core::access::{DataAccess, DeviceAccess, Scalars, data_accesses};
use crate::core::kernel::{Bound, Call, Kernel, Loaded};
use crate::core::task::{Body, BodyKind, TaskState};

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
    pub action: Option<Action>,
}

pub(crate) struct DeviceBody<A: DeviceAccess> {
    kept: A::Kept,
    task: DeviceTask,
}

/// The part that does not depend on the types of the accesses.
struct DeviceTask {
    spec: LaunchSpec,
    loading: Option<Pin<Box<dyn Future<Output = Result<Loaded>> + Send>>>,
    planning: Option<(Intent, Arc<Label>)>,
    errand: Errand,
    sent: Option<Arc<Op>>,
}

type Accesses<'a> = SmallVec<[DataAccess<'a>; 8]>;

fn accesses_of<'a>(job: &JobContext<'a>) -> Accesses<'a> {
    // SAFETY: the accesses of a task that is being polled are granted.
    unsafe { data_accesses(job.accesses()) }.collect()
}

impl<A: DeviceAccess> DeviceBody<A> {
    pub fn new(kept: A::Kept, spec: LaunchSpec) -> Self {
        Self {
            kept,
            task: DeviceTask {
                spec,
                loading: None,
                planning: None,
                errand: Errand::default(),
                sent: None,
            },
        }
    }
}

impl<A: DeviceAccess> Body for DeviceBody<A> {
    type Output = ();

    const KIND: BodyKind = BodyKind::Device;
    const HAS_INPUTS: bool = A::INPUTS;

    fn default_name(&self) -> Option<TaskName> {
        self.task.default_name()
    }

    fn is_starting(&self) -> bool {
        self.task.sent.is_none()
    }

    fn poll_inputs(&mut self, waker: &Waker) -> Poll<Result<()>> {
        A::poll_inputs(&mut self.kept, waker)
    }

    /// The kernel comes before the throttle, since its compile may need the same memory.
    fn poll_prepare(&mut self, state: &TaskState, job: &JobContext<'_>) -> Poll<Result<()>> {
        self.task
            .poll_bound(&|scalars| A::scalars(&self.kept, scalars), state, job)
    }

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        match self.task.sent {
            None => self.task.poll_sent(state, job),
            Some(_) => self.task.poll_retired(),
        }
    }

    /// Once a launch has started, it is the engine that poisons its data.
    fn has_started(&self) -> bool {
        false
    }

    fn finish(&mut self, outcome: Outcome<()>, state: &TaskState) -> Outcome<()> {
        if self.task.sent.is_none() {
            state.shared().engine.abandon(&self.task.errand);
        }
        discard((self.task.spec.action.take(), self.task.planning.take()));
        outcome
    }
}

impl DeviceTask {
    fn default_name(&self) -> Option<TaskName> {
        match &self.spec.action {
            Some(Action::Kernel(kernel, _)) => Some(kernel.label()),
            _ => None,
        }
    }

    /// Chooses the place, loads the kernel there, and binds its arguments.
    fn poll_bound(
        &mut self,
        inputs: &dyn Fn(&mut Scalars),
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Poll<Result<()>> {
        if self.planning.is_some() {
            return Poll::Ready(Ok(()));
        }
        let accesses = accesses_of(job);
        if self.spec.ports.len() > 1 {
            let body = &self.spec.action;
            let able = self.spec.ports.iter().filter(|port| match body {
                Some(Action::Kernel(kernel, unchecked)) => {
                    kernel.runs_on(port.info.device.kind, *unchecked)
                }
                _ => true,
            });
            let chosen = state
                .shared()
                .engine
                .choose_place(able, &accesses, &self.spec.scratch)
                .unwrap_or(&self.spec.ports[0])
                .clone();
            self.spec.ports = smallvec::smallvec![chosen];
        }
        let loaded = ready!(self.poll_kernel(state, job))?;
        let intent = self.intent(loaded, &accesses, inputs, state, job)?;
        self.planning = Some((intent, Arc::new(state.label_or(|| self.default_name()))));
        Poll::Ready(Ok(()))
    }

    fn poll_sent(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        let engine = &state.shared().engine;
        let (intent, label) = self.planning.as_mut().expect("the task is prepared");
        let accesses = accesses_of(job);
        let request = Request {
            port: &self.spec.ports[0],
            claims: &accesses,
            scratch: &self.spec.scratch,
            after: &self.spec.after,
            cost: self.spec.cost,
            priority: state.priority(),
            label,
        };
        let planned = engine.plan(&request, intent, &mut self.errand, job);
        // The data may be gone once the accesses are released.
        drop(accesses);
        if let Poll::Ready(Ok(op)) = &planned {
            if let Some(op) = op {
                state.reach(|| Stage::Planned(operation_id(op.stamp)));
            }
            state.release(job);
        }
        engine.send();
        self.sent = ready!(planned)?;
        match self.sent {
            Some(_) => Poll::Pending,
            None => Poll::Ready(Ok(())),
        }
    }

    fn poll_retired(&mut self) -> Poll<Result<()>> {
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
            _ if !own && error.originates_in_task() => Error::skipped(&error),
            other => {
                discard(other);
                error
            }
        });
        Poll::Ready(outcome)
    }

    fn poll_kernel(
        &mut self,
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Poll<Result<Option<Loaded>>> {
        let Some(Action::Kernel(kernel, unchecked)) = &self.spec.action else {
            return Poll::Ready(Ok(None));
        };
        let loading = match &mut self.loading {
            Some(loading) => loading,
            None => match kernel.load(state.shared(), &self.spec.ports[0], *unchecked)? {
                Loading::Ready(loaded) => return Poll::Ready(Ok(Some(loaded))),
                pending => self.loading.insert(Box::pin(pending.loaded())),
            },
        };
        loading
            .as_mut()
            .poll(&mut Context::from_waker(&job.waker()))
            .map_ok(Some)
    }

    fn intent(
        &mut self,
        loaded: Option<Loaded>,
        accesses: &[DataAccess<'_>],
        inputs: &dyn Fn(&mut Scalars),
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Result<Intent> {
        let mut bound = self.bind(accesses, inputs);
        let no_items = self.spec.items.is_some_and(|items| items.contains(&0));
        let (code, follower) = match (
            loaded,
            self.spec
                .action
                .take_if(|body| !matches!(body, Action::Kernel(..))),
        ) {
            (_, Some(Action::Keep(intent))) => return Ok(intent),
            (_, Some(Action::Lead(follower))) => (Code::Nothing, Some(follower)),
            (_, Some(Action::Raw(body))) => (as_part_of_task(body, state, job), None),
            (Some(Loaded::Rust(body)), _) if !no_items => {
                let body = Box::new(move |_: *mut c_void, bound: &Bound| Call::run(&*body, bound));
                (as_part_of_task(body, state, job), None)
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

/// Wraps user code that another thread runs, so that what it submits counts with this task.
fn as_part_of_task(body: RawBody, state: &TaskState, job: &JobContext<'_>) -> Code {
    // SAFETY: the task ends only after its operation has retired.
    let context = unsafe { state.context().for_any_thread(job) };
    Code::Raw(Box::new(move |stream, bound| {
        context.enter(|| catch(|| body(stream, bound)))
    }))
}
