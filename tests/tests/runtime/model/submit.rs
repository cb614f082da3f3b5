//! Turns a step into calls of the typed API.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use taskweft::access::{FrozenRead, Read, Reduce, Write};
use taskweft::{
    Access, BoxError, Context, Data, DeviceAccess, DeviceTaskBuilder, Error, Frozen, GraphBuilder,
    Group, Kernel, LoopAccess, LoopRange, Matrix, Parameter, Place, Prepared, Reduction,
    RepeatAccess, Scope, Spread, Task, TaskBuilder, Volume,
};
use taskweft_tests::{block_on, double};

use super::arguments::Addresses;
use super::body::{Bodies, append};
use super::program::{CLASS, Drivers, Flaw, Kind, Mode, Step, Use, Way};

#[derive(Clone)]
pub enum AnyData {
    Slice(Data<[u64]>),
    Matrix(Data<Matrix<u64>>),
    Volume(Data<Volume<u64>>),
    Frozen(Frozen<[u64]>),
}

pub enum AnyTask {
    Unit(Task<()>),
    Digest(Task<u64>),
    Contents(Task<Vec<u64>>),
    Cleared(Task<Option<Error>>),
}

/// What tasks are described through.
pub trait Owner<'a, 'body>: Copy {
    fn describe<A: Access>(self, accesses: A) -> TaskBuilder<'a, 'body, A>;
}

macro_rules! owners {
    ($($owner:ty: $body:lifetime),*) => {$(
        impl<'a> Owner<'a, $body> for &'a $owner {
            fn describe<A: Access>(self, accesses: A) -> TaskBuilder<'a, $body, A> {
                self.task(accesses)
            }
        }
    )*};
}

owners!(Context: 'static, Group: 'static, Scope<'a, '_>: 'a);

pub fn submit_prepared<R>(prepared: Prepared<'_, R>, way: Way) -> Task<R> {
    match way {
        Way::Direct | Way::Blocking => prepared.submit(),
        Way::Try => prepared.try_submit().unwrap_or_else(Prepared::submit),
        Way::Async => block_on(prepared.submit_async()),
    }
}

pub type Accesses = (
    Vec<Read<[u64]>>,
    Vec<Read<Matrix<u64>>>,
    Vec<Read<Volume<u64>>>,
    Vec<FrozenRead<[u64]>>,
    Vec<Write<[u64]>>,
    Vec<Write<Matrix<u64>>>,
    Vec<Write<Volume<u64>>>,
    Vec<Reduce<[u64]>>,
);

fn write<T: ?Sized>(data: &Data<T>, used: Use) -> Write<T> {
    let access = match used.mode {
        Mode::Overwrite => data.overwrite(),
        Mode::Commute => data.commute(),
        _ => data.write(),
    };
    if used.intact {
        access.intact_if_skipped()
    } else {
        access
    }
}

fn reduce(data: &Data<[u64]>, used: Use) -> Reduce<[u64]> {
    static ORDERED: LazyLock<Reduction<u64>> = LazyLock::new(|| {
        Reduction::new(|| 0, |total, part| *total = append(*total, part)).ordered()
    });
    let access = data.reduce(&match used.mode {
        Mode::Ordered => ORDERED.clone(),
        Mode::Max => Reduction::max(),
        _ => Reduction::sum(),
    });
    if used.intact {
        access.intact_if_skipped()
    } else {
        access
    }
}

fn host_body(
    bodies: &Bodies,
    id: usize,
    (slices, tiles, boxes, frozen, written, written_tiles, written_boxes, reduced): <Accesses as Access>::Ref<'_>,
    inputs: &[u64],
) -> Result<u64, BoxError> {
    let rows = tiles.iter().flat_map(|tile| tile.iter_rows());
    let rows = rows.chain(boxes.iter().flat_map(|own| own.iter_rows()));
    let read = (slices.iter().copied().chain(rows)).chain(frozen.iter().copied());
    let elements = |slice| <[u64]>::iter_mut(slice).collect();
    let written_tiles =
        (written_tiles.into_iter()).map(|tile| tile.iter_rows_mut().flatten().collect());
    let written_boxes =
        (written_boxes.into_iter()).map(|own| own.iter_rows_mut().flatten().collect());
    let targets = (written.into_iter().map(elements).chain(written_tiles))
        .chain(written_boxes)
        .chain(reduced.into_iter().map(elements));
    bodies.task(
        id,
        read.chain([inputs]).flatten().copied().collect(),
        targets.collect(),
    )
}

/// What a script's steps are submitted with.
pub struct Tools {
    pub ctx: Context,
    pub places: Vec<Place>,
    pub bodies: Arc<Bodies>,
    /// Each step's number, for its kernel.
    pub numbers: Vec<Parameter<u64>>,
    kernels: Mutex<HashMap<Signature, Kernel>>,
}

/// A kernel's numbers of inputs and, for a GPU, of buffers and of scalars.
type Signature = (usize, Option<[usize; 2]>);

impl Tools {
    pub fn new(ctx: &Context, places: &[Place], bodies: Arc<Bodies>) -> Arc<Self> {
        Arc::new(Self {
            ctx: ctx.clone(),
            places: places.to_vec(),
            numbers: Vec::from_iter((0..bodies.script().steps.len() as u64).map(Parameter::new)),
            kernels: Mutex::default(),
            bodies,
        })
    }

    /// A kernel that takes just the step's arguments, which is all that an unchecked launch asks.
    fn kernel(&self, step: &Step) -> Kernel {
        let (inputs, bodies) = (step.inputs.len(), self.bodies.clone());
        let axes = match step.kind {
            Kind::Spread(_) => 3 - bodies.script().views[step.uses[1].view].form.outermost(),
            _ => 0,
        };
        let buffers = step.uses.len() + usize::from(step.scratch > 0);
        let on_gpu =
            (bodies.drivers() == Drivers::Double).then_some([buffers, inputs + 1 + 2 * axes]);
        let make = || match on_gpu {
            None => Kernel::new("step").rust(move |call| bodies.kernel(inputs, call)),
            Some([buffers, scalars]) => double::callback(buffers, scalars, move |words| {
                let (buffers, scalars) = words.split_at(buffers);
                let outcome = bodies.kernel(inputs, &Addresses { buffers, scalars });
                outcome.expect("no kernel on a GPU is flawed");
            }),
        };
        let mut kernels = self.kernels.lock().unwrap();
        kernels.entry((inputs, on_gpu)).or_insert_with(make).clone()
    }
}

/// What becomes of a loop.
enum Sending<'a> {
    Submit(Way),
    Record(&'a mut GraphBuilder),
}

/// A step with the handles to its data.
pub struct BoundStep {
    pub tools: Arc<Tools>,
    pub id: usize,
    /// One for each use.
    pub data: Vec<AnyData>,
}

impl BoundStep {
    fn step(&self) -> &Step {
        self.tools.bodies.step(self.id)
    }

    fn kernel(&self) -> Kernel {
        self.tools.kernel(self.step())
    }

    fn accesses(&self) -> Accesses {
        let mut all = Accesses::default();
        for (&used, data) in self.step().uses.iter().zip(&self.data) {
            match (data, used.mode) {
                (AnyData::Slice(data), Mode::Read) => all.0.push(data.read()),
                (AnyData::Matrix(data), Mode::Read) => all.1.push(data.read()),
                (AnyData::Volume(data), Mode::Read) => all.2.push(data.read()),
                (AnyData::Frozen(data), _) => all.3.push(data.read()),
                (AnyData::Slice(data), mode) if mode.reduces() => all.7.push(reduce(data, used)),
                (AnyData::Slice(data), _) => all.4.push(write(data, used)),
                (AnyData::Matrix(data), _) => all.5.push(write(data, used)),
                (AnyData::Volume(data), _) => all.6.push(write(data, used)),
            }
        }
        all
    }

    fn options<'a, 'body, A: Access>(
        &self,
        mut task: TaskBuilder<'a, 'body, A>,
    ) -> TaskBuilder<'a, 'body, A> {
        let step = self.step();
        // A task with no name and no options takes a path of its own.
        if !self.id.is_multiple_of(3) {
            task = task.name(self.id.to_string());
        }
        if step.priority != 0 {
            task = task.priority(step.priority);
        }
        if step.in_class {
            task = task.class(CLASS);
        }
        if step.result_memory > 0 {
            task = task.result_memory(step.result_memory);
        }
        if step.memory > 0 {
            task = task.memory(step.memory);
        }
        task
    }

    fn placed<'a, A: DeviceAccess>(
        &self,
        task: TaskBuilder<'a, '_, A>,
    ) -> DeviceTaskBuilder<'a, A> {
        let task = match self.step().kind {
            Kind::Launch(Some(place)) => task.on(&self.tools.places[place]),
            _ => task.on_any(&self.tools.places),
        };
        let mut task = task.parameter(&self.tools.numbers[self.id]);
        if self.tools.bodies.drivers() == Drivers::Double && !self.step().kind.is_loop() {
            // It runs even if its data is empty, and a graph need not wait to learn its time.
            task = task.items(1).cost(Duration::from_micros(1));
        }
        match self.step().scratch {
            0 => task,
            bytes => task.scratch(bytes),
        }
    }

    pub fn record(&self, graph: &mut GraphBuilder) {
        if self.step().kind.is_loop() {
            self.any_loop(&self.tools.ctx, Sending::Record(graph));
            return;
        }
        let (id, bodies) = (self.id, self.tools.bodies.clone());
        let task = self.options(self.tools.ctx.task(self.accesses()));
        match self.step().kind {
            Kind::Host => task.try_record(graph, move |refs| {
                host_body(&bodies, id, refs, &[]).map(drop)
            }),
            _ => self.record_launch(self.placed(task), graph),
        }
    }

    /// The accesses and the code of a condition, which fails by a panic.
    pub fn condition(
        &self,
    ) -> (
        Accesses,
        impl Fn(<Accesses as Access>::Ref<'_>) + Send + Sync + use<>,
    ) {
        let (id, bodies) = (self.id, self.tools.bodies.clone());
        (self.accesses(), move |refs| {
            _ = host_body(&bodies, id, refs, &[])
        })
    }

    pub fn submit<'a, 'body: 'a>(
        &self,
        owner: impl Owner<'a, 'body>,
        inputs: Vec<Task<u64>>,
        way: Way,
    ) -> AnyTask {
        let (id, bodies, all) = (self.id, self.tools.bodies.clone(), self.accesses());
        if !self.step().kind.is_loop() {
            return if inputs.is_empty() {
                self.task(owner.describe(all), way, move |refs| {
                    host_body(&bodies, id, refs, &[])
                })
            } else {
                self.task(owner.describe((all, inputs)), way, move |(refs, inputs)| {
                    host_body(&bodies, id, refs, &inputs)
                })
            };
        }
        let task = self.any_loop(owner, Sending::Submit(way));
        AnyTask::Unit(task.expect("it was submitted"))
    }

    fn any_loop<'a, 'body: 'a>(
        &self,
        owner: impl Owner<'a, 'body>,
        sending: Sending<'_>,
    ) -> Option<Task<()>> {
        if let Kind::Spread(_) = self.step().kind {
            return self.spread(owner, sending);
        }
        let (id, bodies, mut all) = (self.id, self.tools.bodies.clone(), self.accesses());
        let [planes, rows, cols] = self.target_extents();
        let visit = move |index, source: &[u64], own: &mut u64, total: Option<&mut [u64]>| {
            bodies
                .index(id, index, source, own, total)
                .expect("a host loop fails by a panic");
        };
        let source = all.0.remove(0);
        match (all.4.pop(), all.5.pop(), all.7.pop()) {
            (Some(target), _, Some(total)) => {
                let task = owner.describe((source, target, total));
                self.looped(task, 0..cols, sending, move |i, (source, own, total)| {
                    visit(i, source, own, Some(total))
                })
            }
            (Some(target), _, None) => {
                let task = owner.describe((source, target));
                self.looped(task, 0..cols, sending, move |i, (source, own)| {
                    visit(i, source, own, None)
                })
            }
            (None, Some(target), _) => {
                let (task, range) = (owner.describe((source, target)), (0..rows, 0..cols));
                self.looped(task, range, sending, move |(i, j), (source, own)| {
                    visit(i * cols + j, source, own, None);
                })
            }
            (None, None, _) => {
                let task = owner.describe((source, all.6.remove(0)));
                let range = (0..planes, 0..rows, 0..cols);
                self.looped(task, range, sending, move |(i, j, k), (source, own)| {
                    visit((i * rows + j) * cols + k, source, own, None);
                })
            }
        }
    }

    fn target_extents(&self) -> [usize; 3] {
        self.tools.bodies.script().views[self.step().uses[1].view].extents
    }

    fn spread<'a, 'body: 'a>(
        &self,
        owner: impl Owner<'a, 'body>,
        sending: Sending<'_>,
    ) -> Option<Task<()>> {
        let (mut all, [planes, rows, cols]) = (self.accesses(), self.target_extents());
        macro_rules! over {
            ($range:expr, $sources:expr, $($rest:expr),*) => {
                match self.step().halo {
                    Some(width) => {
                        let source = $sources.remove(0).halo(width);
                        self.send(owner.describe((source, $($rest),*)), $range, sending)
                    }
                    None => self.send(owner.describe((all.0.remove(0), $($rest),*)), $range, sending),
                }
            };
        }
        match (all.4.pop(), all.5.pop(), all.7.pop()) {
            (Some(target), _, Some(total)) => over!(0..cols, all.0, target, total),
            (Some(target), _, None) => over!(0..cols, all.0, target),
            (None, Some(target), _) => over!((0..rows, 0..cols), all.1, target),
            (None, None, _) => over!((0..planes, 0..rows, 0..cols), all.2, all.6.remove(0)),
        }
    }

    fn send<R: LoopRange, A: LoopAccess<R> + DeviceAccess>(
        &self,
        task: TaskBuilder<'_, '_, A>,
        range: R,
        sending: Sending<'_>,
    ) -> Option<Task<()>> {
        let spread = match self.step().kind {
            Kind::Spread(Some(block)) => Spread::Cyclic(block),
            _ => Spread::Blocked,
        };
        let task = self.placed(self.options(task)).over(range, spread);
        match sending {
            Sending::Submit(way) => return Some(self.launch(task, way)),
            Sending::Record(graph) => self.record_launch(task, graph),
        }
        None
    }

    /// The double's kernels have no signature, so only they go unchecked.
    fn is_checked(&self) -> bool {
        self.tools.bodies.drivers() != Drivers::Double
    }

    fn launch<A: DeviceAccess>(&self, task: DeviceTaskBuilder<'_, A>, way: Way) -> Task<()> {
        let kernel = &self.kernel();
        match (way, self.is_checked()) {
            (Way::Direct, true) => task.launch(kernel),
            (_, true) => submit_prepared(task.prepare(kernel), way),
            // SAFETY: see `Tools::kernel`.
            (Way::Direct, false) => unsafe { task.launch_unchecked(kernel) },
            // SAFETY: as above.
            (_, false) => submit_prepared(unsafe { task.prepare_unchecked(kernel) }, way),
        }
    }

    fn record_launch<A: DeviceAccess + RepeatAccess>(
        &self,
        task: DeviceTaskBuilder<'_, A>,
        graph: &mut GraphBuilder,
    ) {
        match self.is_checked() {
            true => task.record(graph, &self.kernel()),
            // SAFETY: see `Tools::kernel`.
            false => unsafe { task.record_unchecked(graph, &self.kernel()) },
        }
    }

    fn task<'a, 'body: 'a, A: DeviceAccess>(
        &self,
        task: TaskBuilder<'a, 'body, A>,
        way: Way,
        body: impl for<'r> FnOnce(A::Ref<'r>) -> Result<u64, BoxError> + Send + 'static,
    ) -> AnyTask {
        let task = self.options(task);
        if self.step().kind == Kind::Host {
            return AnyTask::Digest(match way {
                Way::Direct => task.try_run(body),
                _ => submit_prepared(task.try_prepare(body), way),
            });
        }
        let mut task = self.placed(task);
        // The host would run what is too large for a place.
        if self.id % 4 == 1 && self.step().flaw != Some(Flaw::TooLarge) {
            task = task.or_host(|refs| body(refs).map(drop));
        }
        AnyTask::Unit(self.launch(task, way))
    }

    fn looped<'a, 'body: 'a, R: LoopRange, A: LoopAccess<R>>(
        &self,
        task: TaskBuilder<'a, 'body, A>,
        range: R,
        sending: Sending<'_>,
        body: impl for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync + 'static,
    ) -> Option<Task<()>> {
        let task = self.options(task);
        match sending {
            Sending::Submit(Way::Direct) => Some(task.parallel_for(range, body)),
            Sending::Submit(way) => {
                Some(submit_prepared(task.prepare_parallel_for(range, body), way))
            }
            Sending::Record(graph) => {
                task.record_parallel_for(graph, range, body);
                None
            }
        }
    }
}
