//! The context: how it is built, waited for and closed.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use taskweft_scheduler::device::Workers;
use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::{Awaited, Deadlock, Scheduler, WorkerSettings, inside_task};

use crate::api::task::TaskBuilder;
use crate::api::workers::WorkerOptions;
use crate::base::admission_queue::AdmissionQueue;
use crate::base::error::{Error, Result};
use crate::base::log::EventLog;
use crate::base::promise::Promise;
use crate::base::report::{Forward, Hook, Reports};
use crate::base::threads::{Threads, spawn_error};
use crate::base::throttle::Throttle;
use crate::base::timer::Timer;
use crate::core::access::Access;
use crate::core::compile::{Compiler, Compiles};
use crate::core::costs::{CostModel, CostTable};
use crate::core::deadlock::detect_deadlocks;
use crate::core::engine::{Client, Engine};
use crate::core::place::Places;
use crate::core::shared::{Exporter, Shared};
use crate::core::task::{Task, deliver, spawn_future};
use crate::core::wait::{awaited, block, deadlock_error, in_task_error, unless_part};

const LEAST_DEFAULT_PENDING: usize = 4096;
const PENDING_PER_WORKER: usize = 256;
const MOST_WORKERS: usize = 4096;

/// A runtime: its workers, its places, and one order of tasks. Clone it freely between threads.
///
/// Dropping the last clone closes it, as [`Context::close`] does.
#[derive(Clone)]
pub struct Context {
    owner: Arc<Owner>,
}

/// Closes the context when its last clone goes.
struct Owner(Arc<Shared>);

/// The settings of a [`Context`].
///
/// ```
/// let ctx = taskweft::Context::builder().workers(2).max_pending_tasks(1024).build()?;
/// assert_eq!(ctx.workers(), 2);
/// # Ok::<(), taskweft::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct ContextBuilder {
    workers: Option<usize>,
    max_pending_tasks: Option<usize>,
    stack_size: Option<usize>,
    memory_budget: Option<usize>,
    classes: BTreeMap<String, usize>,
    compiler: Option<Compiler>,
    cost_model: CostModel,
    hook: Option<Hook>,
    worker_options: WorkerOptions,
    pub(crate) record: RecordSettings,
}

/// What the caller asked to record, and into which files.
#[derive(Default)]
pub(crate) struct RecordSettings {
    pub tasks: Option<usize>,
    pub trace: Option<PathBuf>,
    pub dot: Option<PathBuf>,
}

impl ContextBuilder {
    /// The number of threads that run host tasks, from 1 to 4096. The default is one per core.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// Names each worker's thread, given its [index](crate::worker_index). The default is `weft-worker-0` and so on.
    pub fn worker_name(mut self, name: impl Fn(usize) -> String + Send + Sync + 'static) -> Self {
        self.worker_options.name = Some(Box::new(name));
        self
    }

    /// Runs on each worker's thread before its first task, and gets its [index](crate::worker_index). Like a
    /// task, it may not block on the runtime. A panic is reported as a failure that nobody took.
    ///
    /// ```
    /// let (started, indices) = std::sync::mpsc::channel();
    /// let builder = taskweft::Context::builder().workers(3);
    /// builder.on_worker_start(move |index| started.send(index).unwrap()).build()?.close()?;
    /// assert_eq!(indices.try_iter().sum::<usize>(), 0 + 1 + 2);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn on_worker_start(mut self, hook: impl Fn(usize) + Send + Sync + 'static) -> Self {
        self.worker_options.on_start = Some(Box::new(hook));
        self
    }

    /// Like [`on_worker_start`](Self::on_worker_start), after the worker's last task. Closing waits for it.
    pub fn on_worker_exit(mut self, hook: impl Fn(usize) + Send + Sync + 'static) -> Self {
        self.worker_options.on_exit = Some(Box::new(hook));
        self
    }

    /// Whether each worker stays on one core: worker `i` on the `i`th of those that the building thread may
    /// use, starting again if there are too few. By default they move freely. It needs Linux.
    ///
    /// A thread that a task's own code or a driver starts on a worker inherits its core. The runtime's own do not.
    pub fn pin_workers(mut self, are_pinned: bool) -> Self {
        self.worker_options.are_pinned = are_pinned;
        self
    }

    /// The number of unfinished tasks at which submitters wait. The default is 256 for each worker, and at
    /// least 4096.
    pub fn max_pending_tasks(mut self, tasks: usize) -> Self {
        self.max_pending_tasks = Some(tasks);
        self
    }

    /// The stack in bytes of each thread that may run your code. The default is that of [`std::thread`].
    /// Less than that applies to the workers alone, because the other threads also call drivers.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
        self
    }

    /// The bytes that running compiles, [tasks](TaskBuilder::memory) and their
    /// [results](TaskBuilder::result_memory) may declare between them. The default is the lesser of
    /// the cgroup's limit and the machine's free memory.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = Some(bytes);
        self
    }

    /// Lets at most `limit` tasks of this [class](TaskBuilder::class) run at once. If no task joins it,
    /// closing the context warns through `tracing`.
    pub fn class(mut self, name: impl Into<String>, limit: usize) -> Self {
        self.classes.insert(name.into(), limit);
        self
    }

    /// How kernels are compiled and cached.
    pub fn compiler(mut self, compiler: Compiler) -> Self {
        self.compiler = Some(compiler);
        self
    }

    /// Starts from the times and bandwidths of an earlier run, so that [placement](TaskBuilder::on_any)
    /// need not try each place again. An entry applies to the place that has its name and its device.
    /// New measurements replace it.
    pub fn cost_model(mut self, model: CostModel) -> Self {
        self.cost_model = model;
        self
    }

    /// Receives the failures that nobody takes, in place of [`Context::wait_all`]. It runs on the
    /// thread that notices, which may be a worker.
    pub fn on_failure(mut self, hook: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        self.hook = Some(Box::new(hook));
        self
    }

    /// Starts the context. Once the settings are checked, `resolve` gives the number of tasks to record
    /// and what to do with them on closing.
    pub(crate) fn start(
        self,
        resolve: impl FnOnce(RecordSettings) -> Result<(Option<usize>, Option<Exporter>)>,
    ) -> Result<Context> {
        let cores = || {
            std::thread::available_parallelism()
                .map_or(1, usize::from)
                .min(MOST_WORKERS)
        };
        let workers = self.workers.unwrap_or_else(cores);
        if !(1..=MOST_WORKERS).contains(&workers) {
            return Err(Error::invalid(format!(
                "workers must be from 1 to {MOST_WORKERS}, not {workers}"
            )));
        }
        let limit = (self.max_pending_tasks)
            .unwrap_or(LEAST_DEFAULT_PENDING.max(PENDING_PER_WORKER * workers));
        for (setting, value) in [
            ("max_pending_tasks", Some(limit)),
            ("memory_budget", self.memory_budget),
        ] {
            if value == Some(0) {
                return Err(Error::invalid(format!("{setting} must be at least 1")));
            }
        }
        if let Some((name, _)) = self.classes.iter().find(|(_, limit)| **limit == 0) {
            return Err(Error::invalid(format!(
                "the limit of class {name:?} must be at least 1"
            )));
        }
        let (recorded_tasks, exporter) = resolve(self.record)?;
        let reports = Reports::new(self.hook.map_or(Forward::Nowhere, Forward::Hook));
        let usual = WorkerSettings::new(workers, self.stack_size);
        let settings = (self.worker_options).into_settings(usual, &reports)?;
        let log = Arc::new(EventLog::new(recorded_tasks, settings.names.clone()));
        let scheduler = Scheduler::start(settings, limit).map_err(spawn_error)?;
        let engine = Arc::new(Engine::new(Client {
            log: log.clone(),
            reports: reports.clone(),
            pinned: Default::default(),
        }));
        taskweft_places::exit::watch_main_thread();
        let timer = Timer::new(Threads::new(self.stack_size));
        let holders = detect_deadlocks(&scheduler, &timer);
        let throttle = Throttle::new(self.memory_budget, self.classes, &scheduler, &timer);
        let shared = Arc::new_cyclic(|this| Shared {
            numbering: Default::default(),
            turns: Default::default(),
            this: this.clone(),
            scheduler,
            records: recorded_tasks.is_some(),
            log,
            exporter: Mutex::new(exporter),
            workers,
            submitters: AdmissionQueue::new(&timer),
            throttle,
            holders,
            engine,
            places: Places::default(),
            costs: CostTable::new(self.cost_model),
            host_load: Arc::new(Workers::new(workers)),
            host_calls: Default::default(),
            reports,
            compiles: Compiles::new(self.compiler.unwrap_or_default(), workers),
            threads: Threads::new(self.stack_size),
            timer,
        });
        Ok(Context {
            owner: Arc::new(Owner(shared)),
        })
    }
}

impl Context {
    /// Starts to describe a context.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.owner.0
    }

    /// Starts to describe a task with these accesses: none, one, or tuples, arrays and `Vec`s of them.
    #[inline]
    #[track_caller]
    pub fn task<A: Access>(&self, accesses: A) -> TaskBuilder<'_, 'static, A> {
        TaskBuilder::new(self.shared(), accesses)
    }

    /// The outcome of the task that a task returns, with no thread waiting for either. It joins a
    /// recursion whose tasks submit their own children.
    ///
    /// The inner task may take its place in the order later than a task that has the result as an input.
    /// So that task must name no data that the inner one needs after it, or each waits for the other.
    /// The result is then an [`ErrorKind::Deadlock`](crate::ErrorKind::Deadlock), and the inner task is
    /// detached.
    ///
    /// ```
    /// use taskweft::{Context, Task};
    ///
    /// fn fibonacci(ctx: &Context, n: u64) -> Task<u64> {
    ///     if n < 2 {
    ///         return ctx.task(()).run(move |()| n);
    ///     }
    ///     let inner = ctx.clone();
    ///     ctx.flatten(ctx.task(()).run(move |()| {
    ///         let halves = (fibonacci(&inner, n - 1), fibonacci(&inner, n - 2));
    ///         inner.task(halves).run(|(a, b)| a + b)
    ///     }))
    /// }
    /// assert_eq!(fibonacci(&Context::new()?, 10).wait()?, 55);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    #[track_caller]
    pub fn flatten<R: Send + 'static>(&self, mut outer: Task<Task<R>>) -> Task<R> {
        spawn_future(self.shared(), "flatten", async move {
            let mut inner =
                deliver(std::future::poll_fn(|cx| outer.poll_quietly(cx.waker())).await)?;
            std::future::poll_fn(|cx| inner.poll_open(cx.waker(), Scheduler::hurry)).await
        })
    }

    /// The number of threads that run host tasks.
    pub fn workers(&self) -> usize {
        self.shared().workers
    }

    /// The number of tasks that are submitted and unfinished.
    pub fn pending_tasks(&self) -> usize {
        self.shared().scheduler.pending()
    }

    /// Waits for all that any thread submitted before this call, and for what those tasks submit.
    ///
    /// The error reports, once, the failures that nobody took: their first cause and their
    /// [count](Error::count). A failure whose [`Task`] is still held is left to that handle.
    pub fn wait_all(&self) -> Result<()> {
        self.wait_within(None)
    }

    /// [`Context::wait_all`], giving up after this long.
    pub fn wait_all_timeout(&self, timeout: Duration) -> Result<()> {
        self.wait_within(Some(timeout))
    }

    /// [`Context::wait_all`] as a future. It covers what was submitted before this call, not before
    /// the first poll. Dropping it loses nothing. It fails if one of the tasks that it covers awaits it.
    pub fn wait_all_async(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let shared = self.shared().clone();
        let drained = shared.scheduler.drain();
        async move {
            (awaited(&shared.scheduler, Awaited::Result, drained).await)
                .map_err(|Deadlock| deadlock_error("all tasks of its context"))?;
            shared.reports.take()
        }
    }

    fn wait_within(&self, timeout: Option<Duration>) -> Result<()> {
        let shared = self.shared();
        block(&shared.scheduler, shared.scheduler.drain(), timeout)?
            .map_err(|Deadlock| in_task_error())?;
        shared.reports.take()
    }

    /// Waits for the work, brings all data back to the host, frees device memory and joins the
    /// threads, whatever clones exist. Later tasks are refused, but data can still be read out.
    ///
    /// It reports failures as [`Context::wait_all`] does, and among them a [trace](ContextBuilder::trace_file)
    /// that could not be written. Inside a task it fails and closes nothing.
    ///
    /// It also joins the thread of an earlier [`close_async`](Self::close_async), so hold no lock which that future's
    /// waker takes. Then a shared library that holds the context may be unloaded, if it has no open `Cluster`.
    pub fn close(&self) -> Result<()> {
        self.shared().close()?;
        self.shared().threads.join_closers();
        self.shared().reports.take()
    }

    /// [`Context::close`] as a future. Closing starts with this call, and goes on if it is dropped.
    /// It fails if a task of this context awaits it.
    pub fn close_async(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let shared = self.shared().clone();
        let closing = close_elsewhere(&shared, |_| {});
        async move {
            let is_its_task = || shared.scheduler.is_running_here();
            unless_part("the closing of its context", is_its_task, closing?.get()).await?;
            shared.reports.take()
        }
    }
}

fn close_elsewhere(shared: &Arc<Shared>, then: fn(&Shared)) -> Result<Arc<Promise<()>>> {
    shared.scheduler.refuse_more();
    let closed = Promise::new();
    let (own, promise) = (shared.clone(), closed.clone());
    shared.threads.spawn_closer(move || {
        // This thread is inside no task, which is the only way that closing can fail.
        let _ = own.close();
        then(&own);
        promise.set(());
    })?;
    Ok(closed)
}

fn warn_if_failed(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(%error, "a context was dropped with a failure that nobody took");
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        warn_if_failed(if inside_task() {
            close_elsewhere(&self.0, |shared| warn_if_failed(shared.reports.take())).map(drop)
        } else {
            self.0.close().and_then(|()| self.0.reports.take())
        });
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("workers", &self.workers())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for ContextBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContextBuilder")
            .field("workers", &self.workers)
            .field("max_pending_tasks", &self.max_pending_tasks)
            .finish_non_exhaustive()
    }
}
