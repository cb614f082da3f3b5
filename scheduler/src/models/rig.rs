//! A scheduler, data and jobs for models.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, Waker};

use super::memory::LIVE_NODES;
use crate::host::{
    Draft, Handle, Job, JobContext, Mode, Options, Permit, Scheduler, Ticketed, Tracked,
    WorkerSettings,
};
use crate::sync::explore::{STACK, explore, warm_up, wind_down};
use crate::sync::{Cell, Mutex};
use crate::wait::block_on;

pub const UNLIMITED: usize = 1 << 20;

/// A count that loom does not see, so that it orders nothing and adds no schedule.
#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn subtract(&self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// A number with no synchronisation of its own. Its drop is a write.
#[derive(Default)]
pub struct Value {
    number: Cell<u64>,
    pub drops: Counter,
}

// SAFETY: loom runs one thread at a time, and reports the races that this would allow.
unsafe impl Sync for Value {}

impl Value {
    pub fn get(&self) -> u64 {
        self.number.get()
    }

    /// Adds one, and returns the number before.
    pub fn bump(&self) -> u64 {
        self.number.replace(self.get() + 1)
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.bump();
            self.drops.add();
        }
    }
}

pub type Datum = Tracked<Value>;
pub type Accesses<'a> = &'a [(&'a Datum, Mode)];

/// Keeps one job suspended until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<Mutex<(bool, Option<Waker>)>>);

impl Gate {
    pub fn open(&self) {
        let (_, waker) = std::mem::replace(&mut *self.0.lock(), (true, None));
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn poll(&self, job: &JobContext<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        if state.0 {
            return Poll::Ready(());
        }
        state.1 = Some(job.waker());
        Poll::Pending
    }
}

pub struct Closure<F>(F);

impl<T: Send, F: FnMut(&mut JobContext<'_>) -> Poll<T> + Send> Job for Closure<F> {
    type Output = T;

    fn poll(&mut self, job: &mut JobContext<'_>) -> Poll<T> {
        self.0(job)
    }
}

#[derive(Clone)]
pub struct Rig {
    pub scheduler: Arc<Scheduler>,
    pub options: Options,
}

/// Runs the body, then closes the scheduler and checks that no node is left.
fn run(rig: Rig, body: fn(&Rig)) {
    LIVE_NODES.set(0);
    body(&rig);
    wind_down();
    rig.scheduler.close(|| ()).unwrap();
    assert_eq!(LIVE_NODES.get(), 0, "nodes were not freed");
}

/// Explores a model on a scheduler whose workers are asleep.
pub fn model(workers: usize, limit: usize, preemptions: usize, body: fn(&Rig)) {
    explore(preemptions, move || {
        run(warm_up(|| Rig::new(workers, limit)), body);
    });
}

/// Explores a model on a scheduler whose workers have only just started.
pub fn searching_model(workers: usize, preemptions: usize, body: fn(&Rig)) {
    explore(preemptions, move || run(Rig::new(workers, UNLIMITED), body));
}

impl Rig {
    pub fn new(workers: usize, limit: usize) -> Self {
        Self {
            scheduler: Scheduler::start(WorkerSettings::new(workers, Some(STACK)), limit).unwrap(),
            options: Options {
                priority: 0,
                inline: workers == 0,
            },
        }
    }

    /// Data in the order of their addresses, so that every run takes the locks alike.
    pub fn data<const N: usize>(&self) -> [Datum; N] {
        let mut data = std::array::from_fn(|_| Tracked::new(&self.scheduler, Value::default()));
        data.sort_by_key(|datum: &Datum| datum.access(Mode::Untracked, 0, 0).address());
        data
    }

    pub fn start<T: Send + 'static>(
        &self,
        permit: Permit<'_>,
        accesses: Accesses<'_>,
        poll: impl FnMut(&mut JobContext<'_>) -> Poll<T> + Send + 'static,
    ) -> Handle<T> {
        self.start_ticketed(self.ticket(permit, accesses), poll)
    }

    pub fn ticket<'a, J: Job>(
        &'a self,
        permit: Permit<'a>,
        accesses: Accesses<'_>,
    ) -> Ticketed<'a, J> {
        let mut draft = Draft::new(accesses.len());
        for (datum, mode) in accesses {
            draft.push(datum.access(*mode, 0, 0));
        }
        LIVE_NODES.set(LIVE_NODES.get() + 1);
        // SAFETY: the permit is this scheduler's, and the accesses hold their handles.
        unsafe { draft.ticket(&self.scheduler, permit) }
    }

    pub fn start_ticketed<T: Send + 'static, F>(
        &self,
        job: Ticketed<'_, Closure<F>>,
        poll: F,
    ) -> Handle<T>
    where
        F: FnMut(&mut JobContext<'_>) -> Poll<T> + Send + 'static,
    {
        // SAFETY: the job borrows nothing.
        unsafe { job.start(Closure(poll), self.options) }
    }

    pub fn job<T: Send + 'static>(
        &self,
        accesses: Accesses<'_>,
        poll: impl FnMut(&mut JobContext<'_>) -> Poll<T> + Send + 'static,
    ) -> Handle<T> {
        self.start(self.scheduler.admit().unwrap(), accesses, poll)
    }

    /// A job that calls [`touch`].
    pub fn touch(&self, accesses: Accesses<'_>) -> Handle<Vec<u64>> {
        self.job(accesses, |job| Poll::Ready(touch(job)))
    }

    /// A job that keeps its accesses until the gate opens, and then calls [`touch`].
    pub fn gated(&self, accesses: Accesses<'_>) -> (Gate, Handle<Vec<u64>>) {
        let gate = Gate::default();
        let inner = gate.clone();
        let job = self.job(accesses, move |job| inner.poll(job).map(|()| touch(job)));
        (gate, job)
    }

    pub fn wait_all(&self) {
        block_on(self.scheduler.drain(), None).unwrap().unwrap();
    }
}

/// Reads the job's shared data and bumps the rest. Returns the numbers that it found.
pub fn touch(job: &JobContext<'_>) -> Vec<u64> {
    let tracked = job.accesses().iter().filter(|access| access.is_tracked());
    tracked
        .map(|access| {
            // SAFETY: T3, and every datum of a model is a `Value`.
            let value = unsafe { access.slot::<Value>() };
            match access.mode() {
                Mode::Shared => value.get(),
                _ => value.bump(),
            }
        })
        .collect()
}

pub fn wait<T>(mut handle: Handle<T>) -> T {
    let output = block_on(poll_fn(|context| handle.poll(context.waker())), None);
    output.unwrap().expect("the output is taken once")
}

/// The output of a job that must have ended by now.
pub fn output<T>(mut handle: Handle<T>) -> T {
    handle.try_take().expect("the job has not ended")
}

impl Scheduler {
    /// Blocks at the limit, as the first of the runtime's waiting submitters does.
    pub(super) fn admit(&self) -> Result<Permit<'_>, crate::Refusal> {
        match self.admit_soon() {
            Err(crate::Refusal::Full) => block_on(self.admit_async(), None).unwrap(),
            outcome => outcome,
        }
    }
}
