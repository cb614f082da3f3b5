//! The part of a launch's task that the engine and the stream use, from any thread, until it retires.

use std::ffi::c_void;
use std::marker::PhantomPinned;
use std::sync::{Arc, OnceLock};

use taskweft_compilers::caller::Caller;
use taskweft_compilers::plan::Stage;
use taskweft_places::{Device, Encoder, Fault, FaultKind, Launch, Program, Stream};
use taskweft_scheduler::device::Task;
use taskweft_scheduler::discard;
use taskweft_scheduler::sync::Mutex;

use super::host_call::HostCall;
use super::stages::Stages;
use crate::base::error::{Error, ErrorKind, Result, catch};
use crate::base::label::Label;
use crate::base::promise::PromiseGuard;
use crate::core::access::PlainOperation;
use crate::core::kernel::{Call, Code, Kernel, Loaded, Resolved};
use crate::core::task::TaskContext;

/// A caller's closure that enqueues its own work on a raw stream.
pub(crate) type RawBody = Box<dyn FnOnce(*mut c_void, Launch<'_>) -> Result<()> + Send>;

/// A caller's stream that is to wait for an operation, and who to tell when it does.
pub(crate) struct Follower {
    pub device: Arc<dyn Device>,
    pub stream: Stream,
    pub told: PromiseGuard<Option<taskweft_places::Result<()>>>,
}

/// A launch that a reduction adds to its task. Its buffers are the accumulator, or the total and then that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Clear,
    Combine,
}

#[derive(Clone)]
pub(super) enum StepCode {
    /// For a `cpu` place, with the number of elements.
    Rust(Arc<dyn PlainOperation>, usize),
    Loaded(Arc<Loaded>),
}

pub(super) enum Work {
    Kernel {
        kernel: Kernel,
        resolved: Arc<Resolved>,
        /// `None` for a Rust kernel.
        loaded: Option<Arc<Loaded>>,
        /// The caller asked for no items, so a Rust kernel does not run. It does for empty data.
        no_items: bool,
    },
    Raw(Mutex<Option<RawBody>>),
    Lead(Mutex<Option<Box<Follower>>>),
    Step(Step, StepCode),
    /// This and the next are boxed, so that other launches are no larger for them.
    Mlir(Box<MlirCall>),
    Sizes(Box<SizesCall>),
}

/// The launch of an MLIR function.
pub(super) struct MlirCall {
    pub kernel: Kernel,
    pub resolved: Arc<Resolved>,
    pub loaded: Arc<Loaded>,
    /// On a `cpu` place.
    pub host_call: Option<HostCall>,
    /// On any other, once its arguments are checked. Nothing changes them while the launch is in flight.
    pub stages: Option<Stages>,
    /// The one that the launch runs, once the others have retired.
    pub last_stage: Option<Stage>,
}

/// Asks a function on a `cpu` place for the extents of its results.
pub(super) struct SizesCall {
    pub loaded: Arc<Loaded>,
    pub host_call: HostCall,
    pub extents: OnceLock<Vec<i64>>,
}

pub(super) struct Running {
    pub work: Work,
    /// Its name is the one that the task was given.
    label: Label,
    /// So that what the user's code submits counts with this task.
    context: TaskContext,
    /// The failure of the user's own code, whole.
    raised: OnceLock<Error>,
    failure: OnceLock<Error>,
    /// Other threads refer to this while its job is polled, as a future's own references do.
    _pinned: PhantomPinned,
}

impl Running {
    #[inline]
    pub fn new(work: Work, label: Label, context: TaskContext) -> Self {
        Self {
            work,
            label,
            context,
            raised: OnceLock::new(),
            failure: OnceLock::new(),
            _pinned: PhantomPinned,
        }
    }

    #[inline]
    pub fn kernel(&self) -> Option<(&Kernel, &Resolved)> {
        match &self.work {
            Work::Kernel {
                kernel, resolved, ..
            } => Some((kernel, resolved)),
            Work::Mlir(call) => Some((&call.kernel, &call.resolved)),
            _ => None,
        }
    }

    #[inline]
    pub fn mlir(&self) -> Option<&MlirCall> {
        match &self.work {
            Work::Mlir(call) => Some(call),
            _ => None,
        }
    }

    #[inline]
    pub fn mlir_mut(&mut self) -> Option<&mut MlirCall> {
        match &mut self.work {
            Work::Mlir(call) => Some(call),
            _ => None,
        }
    }

    /// What a step that asks for extents has found.
    pub fn take_extents(&mut self) -> Vec<i64> {
        match &mut self.work {
            Work::Sizes(call) => call.extents.take().unwrap_or_default(),
            _ => Vec::new(),
        }
    }

    /// Runs an MLIR function on a `cpu` place, as part of the task.
    fn call_on_host<T>(
        &self,
        terms: &HostCall,
        call: impl FnOnce(&dyn Caller) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        match self.context.enter(|| terms.make(call)) {
            (_, Some(cancellation)) => Err(self.raise(cancellation)),
            (outcome, None) => outcome,
        }
    }

    /// Keeps an error whole, to stand for the fault that the stream gets.
    fn raise(&self, error: Error) -> Fault {
        self.raised.get_or_init(|| error);
        Fault::new(FaultKind::Failed, "the task's own code failed")
    }

    /// Its failure, from the moment that its data shows it.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// The outcome of a launch that has retired.
    #[inline]
    pub fn outcome(&mut self) -> Result<()> {
        let Some(error) = self.failure.take() else {
            return Ok(());
        };
        Err(match self.raised.take() {
            Some(raised) if raised.kind() == error.kind() => raised,
            other => {
                discard(other);
                error
            }
        })
    }
}

impl Task<Error> for Running {
    #[inline]
    fn program(&self) -> Option<&dyn Program> {
        match &self.work {
            Work::Kernel {
                loaded: Some(loaded),
                ..
            }
            | Work::Step(_, StepCode::Loaded(loaded)) => Some(loaded.program()),
            Work::Kernel { .. } | Work::Raw(_) | Work::Step(..) | Work::Sizes(..) => Some(self),
            Work::Mlir(call) => Some(match &call.last_stage {
                Some(stage) => stage,
                None => self,
            }),
            Work::Lead(_) => None,
        }
    }

    fn name(&self) -> Option<&str> {
        match &self.work {
            Work::Step(Step::Clear, _) => Some("clear accumulator"),
            Work::Step(Step::Combine, _) => Some("combine accumulator"),
            Work::Sizes(..) => Some("size results"),
            _ => (self.label.name.as_deref()).or_else(|| Some(self.kernel()?.0.name())),
        }
    }

    #[inline]
    fn sent(&self, stream: &Stream, number: u64) {
        if let Work::Lead(follower) = &self.work {
            let follower = follower.lock().take();
            if let Some(follower) = follower {
                let led = follower.device.make_wait(&follower.stream, stream, number);
                follower.told.set(Some(led));
            }
        }
    }

    fn fail(&self, error: Error, inherited: bool) -> Error {
        let raised = self
            .raised
            .get()
            .filter(|_| !inherited && error.kind() != ErrorKind::DeviceLost);
        let mut label = self.label.clone();
        label.name = label.name.or_else(|| Some(self.kernel()?.0.label()));
        let error = raised.map_or(error, Error::text_only).of(&label);
        self.failure.get_or_init(|| error).clone()
    }
}

/// Runs a Rust kernel, an MLIR function on a `cpu` place, a caller's closure or a reduction's operation.
impl Program for Running {
    unsafe fn expand(
        &self,
        launch: Launch<'_>,
        encoder: &mut dyn Encoder,
    ) -> taskweft_places::Result<()> {
        let outcome = match &self.work {
            Work::Mlir(call) => {
                let terms = (call.host_call.as_ref()).expect("a stage is its own program");
                // SAFETY: the caller's promise.
                return self.call_on_host(terms, |caller| unsafe {
                    call.loaded.mlir().expand_for(caller, launch, encoder)
                });
            }
            Work::Sizes(call) => {
                // SAFETY: the caller's promise, and the step is planned only once its arguments are checked.
                let found = self.call_on_host(&call.host_call, |caller| unsafe {
                    call.loaded.mlir().result_extents(caller, launch)
                })?;
                call.extents.get_or_init(|| found);
                Ok(())
            }
            Work::Kernel {
                resolved, no_items, ..
            } => match &resolved.code {
                Code::Rust(kernel) if !no_items => {
                    // SAFETY: the caller's promise, on a `cpu` place.
                    self.context
                        .enter(|| catch(|| unsafe { Call::run(kernel, launch) }))
                }
                _ => Ok(()),
            },
            Work::Raw(body) => {
                let stream = encoder.raw_stream()?;
                let body = body.lock().take();
                body.map_or(Ok(()), |body| {
                    self.context.enter(|| catch(|| body(stream, launch)))
                })
            }
            Work::Step(step, StepCode::Rust(operation, len)) => self.context.enter(|| {
                catch(|| {
                    let [first, second] = [0, 1].map(|at| launch.buffers[at].buffer.0.cast());
                    // SAFETY: A1, by the caller's promise, on a `cpu` place.
                    unsafe {
                        match step {
                            Step::Clear => operation.clear(first, *len),
                            Step::Combine => operation.fold(first, second, *len),
                        }
                    }
                    Ok(())
                })
            }),
            Work::Lead(_) | Work::Step(..) => Ok(()),
        };
        outcome.map_err(|error| self.raise(error))
    }
}
