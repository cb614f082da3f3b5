//! Describes a task for a place.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytemuck::Pod;
use taskweft_scheduler::Recycled;

use super::parameter::Parameter;
use super::place::Place;
use crate::api::task::{Prepared, TaskBuilder};
use crate::base::error::{BoxError, Error, Result};
use crate::core::access::DeviceAccess;
use crate::core::device::{Action, Block, DeviceBody, LaunchSpec, ParameterUse, RepeatLaunch};
use crate::core::kernel::Kernel;
use crate::core::task::{Task, TaskPermit, TaskSpec, TaskState};

mod sealed {
    pub trait Axes {
        fn axes(self) -> [usize; 3];
    }
}

/// A size on one, two or three axes: `n`, `[x, y]` or `[x, y, z]`.
pub trait Extent: sealed::Axes {}

macro_rules! extents {
    ($($type:ty: $pattern:pat => $axes:expr;)*) => {$(
        impl sealed::Axes for $type {
            fn axes(self) -> [usize; 3] {
                let $pattern = self;
                $axes
            }
        }
        impl Extent for $type {}
    )*};
}

extents! {
    usize: x => [x, 1, 1];
    [usize; 1]: [x] => [x, 1, 1];
    [usize; 2]: [x, y] => [x, y, 1];
    [usize; 3]: axes => axes;
}

/// A task for a place, being described. See [`TaskBuilder::on`].
///
/// Its kernel's parameters are, in order: a buffer for each access but tokens, the
/// [scratch](Self::scratch) buffers, the results of input tasks, and the [scalars](Self::arg).
#[must_use = "a task is not submitted until it has a kernel"]
pub struct DeviceTaskBuilder<'a, A> {
    pub(crate) spec: TaskSpec<'a, A>,
    pub(crate) launch: Recycled<LaunchSpec>,
    pub(crate) cut: Option<Box<Cut>>,
    parameters: Vec<ParameterUse>,
    /// Submits it with the closure that it has for the host. The lock only keeps the builder `Sync`.
    host: Option<Box<Mutex<SubmitOrHost<A>>>>,
    /// It is refused for having no place, which such a closure would mend.
    lacks_only_a_place: bool,
}

type SubmitOrHost<A> = Box<
    dyn for<'s> FnOnce(TaskSpec<'s, A>, TaskPermit<'s>, Recycled<LaunchSpec>, Action) -> Task<()>
        + Send,
>;

/// What [`DeviceTaskBuilder::over`] has made of a task.
pub(crate) struct Cut {
    pub blocks: Vec<Block>,
    /// It leaves some data intact if no block starts.
    pub spares_data: bool,
    /// Makes the blocks one task, which a later layer knows how to do.
    pub join: fn(&TaskState, &RepeatLaunch, &[Block]) -> Result<SubmitLoop>,
}

pub(crate) type SubmitLoop = Box<dyn FnOnce(TaskState, TaskPermit<'_>) -> Task<()> + Send>;

impl<'a, A: DeviceAccess> TaskBuilder<'a, '_, A> {
    /// Runs the task on a place's streams. It then takes a kernel, not a closure.
    #[inline]
    pub fn on(self, place: &Place) -> DeviceTaskBuilder<'a, A> {
        self.on_any([place])
    }

    /// Runs the task on whichever of these places should finish it first, given what its kernel has taken
    /// on each, where its data is, and what each has yet to do. A place that has not run the kernel
    /// gets a few tasks to find out, and so does a slow one from time to time.
    ///
    /// [`or_host`](DeviceTaskBuilder::or_host) adds the host's workers to the choice.
    pub fn on_any<'p>(
        self,
        places: impl IntoIterator<Item = &'p Place>,
    ) -> DeviceTaskBuilder<'a, A> {
        DeviceTaskBuilder::new(self.spec, places)
    }
}

impl<'a, A: DeviceAccess> DeviceTaskBuilder<'a, A> {
    pub(super) fn new<'p>(
        spec: TaskSpec<'a, A>,
        places: impl IntoIterator<Item = &'p Place>,
    ) -> Self {
        let mut builder = Self {
            spec,
            launch: Recycled::new(LaunchSpec::default),
            cut: None,
            parameters: Vec::new(),
            host: None,
            lacks_only_a_place: false,
        };
        (builder.spec.accesses).reducers(&mut builder.launch.reducers);
        for place in places {
            let open = match place.shared.id() == builder.spec.shared.id() {
                true => place.open.check_open(),
                false => Err(Error::invalid(format!(
                    "its place {place} belongs to another context"
                ))),
            };
            match open {
                Ok(()) => builder.launch.places.push(place.open.clone()),
                Err(error) => builder.refuse(error),
            }
        }
        if builder.launch.places.is_empty() {
            let is_sound = builder.spec.state.check_refusal().is_ok();
            builder.refuse(Error::invalid("it has no place to run on"));
            builder.lacks_only_a_place = is_sound;
        }
        builder
    }

    pub(super) fn refuse(&mut self, error: Error) {
        self.lacks_only_a_place = false;
        self.spec.state.refuse(error);
    }

    /// The task is to be something that the host cannot stand in for.
    pub(crate) fn forgo_host(&mut self, what: &str) {
        self.lacks_only_a_place = false;
        if self.host.take().is_some() {
            self.refuse(Error::invalid(format!(
                "or_host cannot be used with {what}"
            )));
        }
    }

    /// Lets a worker run `body` instead of the kernel, if that should finish first. It gets the host's
    /// own copy of the data, as any host task does, so nothing is copied that the host has already.
    /// Its times are learnt as a kernel's are, under the kernel's name. With no places at all, it always runs.
    ///
    /// It must do what the kernel does, and gets no [scalars](Self::arg) or [scratch](Self::scratch).
    /// The task is refused if it is a [loop](Self::over), is [recorded](Self::record), has no kernel, or
    /// [follows](Self::after_stream) your own work on the device.
    ///
    /// ```
    /// use taskweft::Kernel;
    ///
    /// # let ctx = taskweft::Context::new()?;
    /// let twice = |x: &mut [u32]| x.iter_mut().for_each(|x| *x *= 2);
    /// let kernel = Kernel::new("twice").rust(move |call| Ok(twice(&mut call.write(0)?)));
    /// let x = ctx.data(vec![1u32, 2]);
    /// ctx.task(x.write())
    ///     .on(&ctx.place("cpu:0")?)
    ///     .or_host(move |x| Ok(twice(x)))
    ///     .launch(&kernel);
    /// assert_eq!(x.to_vec()?, [2, 4]);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn or_host<F>(mut self, body: F) -> Self
    where
        F: for<'r> FnOnce(A::Ref<'r>) -> Result<(), BoxError> + Send + 'static,
    {
        if std::mem::take(&mut self.lacks_only_a_place) {
            self.spec.state.take_refusal();
        }
        let submit: SubmitOrHost<A> = Box::new(|spec, permit, launch, action| {
            spec.submit_or_host(permit, launch, action, |refs| {
                body(refs).map_err(Error::failed)
            })
        });
        self.host = Some(Box::new(Mutex::new(submit)));
        self
    }

    /// Names the task in errors and traces. The default is its kernel's name.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.spec.state.set_name(name);
        self
    }

    /// Among tasks that are ready and not sent yet, a higher priority goes first. The default is zero.
    pub fn priority(mut self, priority: i32) -> Self {
        self.spec.state.set_priority(priority);
        self
    }

    /// About how long the kernel runs. Hints improve the choice of stream and place.
    pub fn cost(mut self, time: Duration) -> Self {
        self.launch.cost = Some(time.as_secs_f64());
        self
    }

    /// Adds a scalar argument: a number, or an array or `#[repr(C)]` struct that the kernel takes by
    /// value. One of no size is no parameter.
    #[inline]
    pub fn arg<T: Pod>(mut self, value: T) -> Self {
        self.launch.scalars.push(&value);
        self
    }

    /// Adds a scalar argument as [`arg`](Self::arg) does. If the launch is recorded, its graph can be
    /// [bound](crate::Graph::bind) to other values.
    pub fn parameter<T: Pod>(mut self, parameter: &Parameter<T>) -> Self {
        self.parameters.push(ParameterUse {
            id: parameter.id,
            first_word: self.launch.scalars.0.len(),
        });
        self.arg(parameter.default)
    }

    /// The work items in all. A place may round them up to whole groups, so kernels check their bounds.
    /// A zero skips the kernel but keeps its order. The default is one item for each element of the
    /// first written buffer.
    #[inline]
    pub fn items(mut self, items: impl Extent) -> Self {
        self.launch.items = Some(items.axes());
        self
    }

    /// The work items of one group, which CUDA calls a block. By default the place chooses.
    pub fn group_size(mut self, items: impl Extent) -> Self {
        self.launch.group = Some(items.axes());
        self
    }

    /// Dynamic shared memory per group. On OpenCL, each `__local` parameter gets so many bytes, and
    /// takes no argument.
    pub fn shared_memory(mut self, bytes: usize) -> Self {
        self.launch.shared_bytes = bytes;
        self
    }

    /// Adds a buffer of device memory for this task alone, with unspecified contents. It is aligned for
    /// any element that its size is a multiple of, up to an alignment of 4096.
    pub fn scratch(mut self, bytes: usize) -> Self {
        self.launch.scratch.push(bytes);
        self
    }

    /// Submits the task with the kernel's Rust, WGSL or MLIR implementation, whose arguments can be checked.
    /// It blocks at the limits as [`TaskBuilder::run`] does, but never for a compile.
    #[inline]
    pub fn launch(self, kernel: &Kernel) -> Task<()> {
        let action = self.action_of(kernel, false);
        self.submit(action)
    }

    /// Like [`launch`](Self::launch), with any implementation of the kernel.
    ///
    /// # Safety
    /// The kernel takes exactly these parameters, stays within its buffers for these
    /// [items](Self::items), and changes no buffer that the task only reads.
    pub unsafe fn launch_unchecked(self, kernel: &Kernel) -> Task<()> {
        let action = self.action_of(kernel, true);
        self.submit(action)
    }

    /// Like [`launch`](Self::launch), but leaves the submission to the caller, who need not block.
    pub fn prepare(self, kernel: &Kernel) -> Prepared<'a, ()> {
        let action = self.action_of(kernel, false);
        self.prepared(action)
    }

    /// Like [`launch_unchecked`](Self::launch_unchecked), but leaves the submission to the caller.
    ///
    /// # Safety
    /// As for [`launch_unchecked`](Self::launch_unchecked).
    pub unsafe fn prepare_unchecked(self, kernel: &Kernel) -> Prepared<'a, ()> {
        let action = self.action_of(kernel, true);
        self.prepared(action)
    }

    #[inline]
    pub(super) fn action_of(&self, kernel: &Kernel, unchecked: bool) -> Action {
        self.start_compile(kernel, unchecked);
        Action::Kernel(kernel.clone(), unchecked)
    }

    /// The compile starts now, beside the task's predecessors. The task asks again for any error.
    #[inline]
    fn start_compile(&self, kernel: &Kernel, unchecked: bool) {
        if let [place] = &self.launch.places[..]
            && kernel.resolved(place, unchecked, |_| ()).is_none()
            // With a choice, a load that has failed is not tried for every task.
            && self.host.is_none()
        {
            let _ = kernel.load(self.spec.shared, place, unchecked);
        }
    }

    /// The launch as a graph keeps it, and its blocks if it is a loop that is not refused.
    pub(crate) fn repeatable(
        &mut self,
        kernel: &Kernel,
        unchecked: bool,
    ) -> (RepeatLaunch, Option<Box<Cut>>) {
        self.forgo_host("a loop or a graph");
        self.start_compile(kernel, unchecked);
        let state = &mut self.spec.state;
        if state.name().is_none() {
            state.set_name(kernel.label());
        }
        let launch = RepeatLaunch {
            spec: LaunchSpec::clone(&self.launch),
            kernel: kernel.clone(),
            unchecked,
            parameters: std::mem::take(&mut self.parameters),
        };
        let cut = self.cut.take().filter(|_| state.check_refusal().is_ok());
        (launch, cut)
    }

    #[inline]
    pub(super) fn submit(self, action: Action) -> Task<()> {
        if self.cut.is_some() || self.host.is_some() {
            return self.prepared(action).submit();
        }
        let shared = self.spec.shared;
        if let [place] = &self.launch.places[..] {
            shared.engine.pace(&place.dispatcher);
        }
        let permit = self.spec.admit();
        self.spec.submit(permit, |kept| {
            DeviceBody::<A>::new(shared.engine.next_submission(), kept, self.launch, action)
        })
    }

    #[inline(never)]
    fn prepared(mut self, action: Action) -> Prepared<'a, ()> {
        match self.join_blocks(&action) {
            Ok(Some(submit)) => {
                return Prepared::new(self.spec, |spec, permit| submit(spec.state, permit));
            }
            Ok(None) => {}
            // As one launch with the loop's accesses, it poisons what the loop would have written.
            Err(error) => self.refuse(error),
        }
        if !matches!(action, Action::Kernel(..)) {
            self.forgo_host("a task that has no kernel");
        } else if !self.launch.after.is_empty() {
            self.forgo_host("after_stream or after_event");
        }
        let (launch, shared) = (self.launch, self.spec.shared);
        if let Some(host) = self.host {
            let submit = host.into_inner().unwrap_or_else(PoisonError::into_inner);
            return Prepared::new(self.spec, move |spec, permit| {
                submit(spec, permit, launch, action)
            });
        }
        Prepared::new(self.spec, move |spec, permit| {
            spec.submit(permit, |kept| {
                DeviceBody::<A>::new(shared.engine.next_submission(), kept, launch, action)
            })
        })
    }

    fn join_blocks(&mut self, action: &Action) -> Result<Option<SubmitLoop>> {
        match (&self.cut, action) {
            (None, _) => Ok(None),
            (_, Action::Kernel(kernel, unchecked)) => {
                let (launch, cut) = self.repeatable(kernel, *unchecked);
                let joined = cut.map(|cut| (cut.join)(&self.spec.state, &launch, &cut.blocks));
                joined.transpose()
            }
            _ => Err(Error::invalid("a loop over places needs a kernel")),
        }
    }
}

impl<A> fmt::Debug for DeviceTaskBuilder<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceTaskBuilder({})", self.spec.state.label())
    }
}
