//! The scheduler's lifecycle: start, admission, waiting and teardown.

use std::any::Any;
use std::io;
use std::ptr;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Waker};

use super::admission::{Admission, AdmissionControl, Permit, Refusal};
use super::current;
use super::deadlock::{self, Deadlock, Found, HeldUp, Holdings, OpenWait, OpenWaits};
use super::node::Handle;
use super::pool::{self, Pool};
use super::tracker::Tracked;
use crate::idle::Awaited;
use crate::signal::Signal;
use crate::sync::{MODELLED, Mutex, thread};
use crate::wait::{Unfinished, WaitHook, block_on, inside_task};

/// Orders jobs and runs them on its workers. The workers keep it alive until [`Scheduler::close`].
pub struct Scheduler {
    id: u64,
    this: Weak<Self>,
    pub(super) admission: AdmissionControl,
    pub(super) pool: Pool,
    open_waits: OpenWaits,
    phase: Mutex<Phase>,
    closed: Signal,
    wait_hook: OnceLock<Weak<dyn WaitHook>>,
}

/// How the workers' threads start and end.
pub struct WorkerSettings {
    /// One for each worker. None has a NUL.
    pub names: Vec<String>,
    /// `None` for the default.
    pub stack_bytes: Option<usize>,
    /// Gets a worker's index, on its thread and before its first job. It does not unwind.
    pub on_start: Box<dyn Fn(usize) + Send + Sync>,
    /// The same, after its last.
    pub on_exit: Box<dyn Fn(usize) + Send + Sync>,
}

impl WorkerSettings {
    /// So many workers, with the usual names and no hooks.
    pub fn new(workers: usize, stack_bytes: Option<usize>) -> Self {
        Self {
            names: Vec::from_iter((0..workers).map(|index| format!("weft-worker-{index}"))),
            stack_bytes,
            on_start: Box::new(|_| ()),
            on_exit: Box::new(|_| ()),
        }
    }
}

enum Phase {
    Running(Vec<thread::JoinHandle<()>>),
    Closing,
    Closed,
}

impl Scheduler {
    /// Starts the workers. The limit on pending jobs is at least one.
    pub fn start(settings: WorkerSettings, limit: usize) -> io::Result<Arc<Self>> {
        use std::sync::atomic::{AtomicU64, Ordering};
        static SCHEDULERS: AtomicU64 = AtomicU64::new(0);
        let workers = settings.names.len();
        let shards = if MODELLED {
            1
        } else {
            (4 * workers).next_power_of_two().max(16)
        };
        let (pool, locals) = Pool::new(workers, shards);
        let scheduler = Arc::new_cyclic(|this: &Weak<Self>| Self {
            id: SCHEDULERS.fetch_add(1, Ordering::Relaxed),
            this: this.clone(),
            admission: AdmissionControl::new(this.clone(), shards, workers, limit),
            pool,
            open_waits: OpenWaits::new(shards),
            phase: Mutex::new(Phase::Closing),
            closed: Signal::default(),
            wait_hook: OnceLock::new(),
        });
        // Only the workers keep the hooks, which are the user's.
        let (settings, mut threads) = (Arc::new(settings), Vec::new());
        for (index, queues) in locals.into_iter().enumerate() {
            let mut builder = thread::Builder::new().name(settings.names[index].clone());
            if let Some(bytes) = settings.stack_bytes {
                builder = builder.stack_size(bytes);
            }
            let (shared, own) = (scheduler.clone(), settings.clone());
            let work = move || {
                pool::work(
                    &shared.pool,
                    index,
                    queues,
                    &*shared,
                    [&own.on_start, &own.on_exit],
                )
            };
            match builder.spawn(work) {
                Ok(thread) => threads.push(thread),
                Err(error) => {
                    scheduler.join(threads);
                    return Err(error);
                }
            }
        }
        *scheduler.phase.lock() = Phase::Running(threads);
        Ok(scheduler)
    }

    /// Differs between any two schedulers of a process.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("a borrowed scheduler is alive")
    }

    /// A permit for one job, without blocking. Near the limit it may wake others, so hold no lock.
    pub fn try_admit(&self, admission: Admission) -> Result<Permit<'_>, Refusal> {
        self.admission.try_admit(admission, 0)
    }

    /// A permit under the limit, without blocking, unless that would leave fewer than `reserved`.
    pub fn try_admit_leaving(&self, reserved: usize) -> Result<Permit<'_>, Refusal> {
        self.admission.try_admit(Admission::Limited, reserved)
    }

    /// A permit for one job, if one is to be had without a lock.
    #[inline]
    pub fn admit_quickly(&self) -> Option<Permit<'_>> {
        self.admission.admit_quickly()
    }

    /// A permit for one job. Near the limit it may tell the wait hook, and block for a moment.
    pub fn admit_soon(&self) -> Result<Permit<'_>, Refusal> {
        self.admission.admit_soon(|| self.hurry())
    }

    /// A permit for one job. At the limit it tells the wait hook, and yields.
    pub async fn admit_async(&self) -> Result<Permit<'_>, Refusal> {
        self.admission
            .admit_eventually(|| self.before_waiting(Awaited::Permit))
            .await
    }

    /// Ends when the jobs admitted before this call have finished, with their descendants. It fails if
    /// one of them polls it.
    pub fn drain(&self) -> impl Future<Output = Result<(), Deadlock>> + Send + use<> {
        let (scheduler, generation) = (self.share(), self.admission.seal(false));
        async move { scheduler.admission.drained(generation).await }
    }

    /// Whether this thread is part of one of its jobs.
    pub fn is_running_here(&self) -> bool {
        current::with_wait_group(|group| ptr::addr_eq(group.scheduler.as_ptr(), self)) == Some(true)
    }

    /// Runs `code` so that idle workers may take halves of its [joins](crate::join). It is for a thread that
    /// is no worker, and that has [entered](crate::Parent::enter) one of this scheduler's jobs.
    pub fn as_guest(&self, code: impl FnOnce()) {
        self.pool.as_guest(code);
    }

    /// `start` is called when a job begins an [`OpenWait`], unless searches are under way. It sees to it
    /// that [`Scheduler::break_deadlocks`] is called until that finds no wait, or returns false. Only the
    /// first call has an effect.
    pub fn on_open_wait(&self, start: impl Fn() -> bool + Send + Sync + 'static) {
        (self.open_waits.start_searching).get_or_init(|| Box::new(start));
    }

    /// Searches once for jobs that wait for each other. It takes two searches to fail one of their waits.
    pub fn break_deadlocks(&self, holdings: Holdings<'_>, held_up: HeldUp<'_>) -> Found {
        deadlock::search(&self.open_waits, holdings, held_up)
    }

    /// Only the first call has an effect.
    pub fn set_wait_hook(&self, hook: Weak<dyn WaitHook>) {
        self.wait_hook.get_or_init(|| hook);
    }

    /// The wait hook, if one is set and alive.
    pub fn wait_hook(&self) -> Option<Arc<dyn WaitHook>> {
        self.wait_hook.get()?.upgrade()
    }

    /// Tells the wait hook that jobs are waited for. Hold no lock.
    pub fn hurry(&self) {
        self.wait_hook().inspect(|hook| hook.hurry());
    }

    /// Tells the wait hook that a caller waits for jobs. Hold no lock.
    pub fn before_waiting(&self, awaited: Awaited) {
        self.begin_wait(awaited);
        if let Some(hook) = self.wait_hook() {
            hook.release_holds();
            hook.hurry();
        }
    }

    /// Tells the workers that a caller waits for jobs.
    pub fn begin_wait(&self, awaited: Awaited) {
        self.set_awaited(true);
        if awaited == Awaited::Result && !inside_task() {
            self.pool.note_result_due();
        }
    }

    /// Says whether a caller is taken to be waiting for jobs. At first one is.
    #[inline]
    pub fn set_awaited(&self, is_awaited: bool) {
        self.pool.set_awaited(is_awaited);
    }

    /// Has a worker wake this, in place of any earlier one, once none has a job while a caller waits.
    pub fn when_stuck(&self, waker: Waker) {
        self.pool.when_stuck(waker);
    }

    /// Whether a job may be ready whose priority is above this one, and is not zero.
    #[inline]
    pub fn has_above(&self, priority: i32) -> bool {
        self.pool.has_above(priority)
    }

    /// The number of unfinished jobs.
    pub fn pending(&self) -> usize {
        self.admission.pending()
    }

    /// The number of jobs ever admitted.
    pub fn admitted(&self) -> u64 {
        self.admission.admitted()
    }

    /// Admits no more jobs but the children of admitted ones.
    pub fn refuse_more(&self) {
        self.admission.seal(true);
    }

    /// Refuses more jobs, waits for the rest, runs `teardown` and joins the workers. Of concurrent
    /// callers one does that, and all return after it.
    pub fn close(&self, teardown: impl FnOnce()) -> Result<(), Unfinished> {
        if inside_task() && !matches!(*self.phase.lock(), Phase::Closed) {
            return Err(Unfinished::InsideTask);
        }
        self.set_awaited(true);
        block_on(self.admission.drained(self.admission.seal(true)), None)?
            .map_err(|Deadlock| Unfinished::InsideTask)?;
        let mut phase = self.phase.lock();
        let Phase::Running(threads) = &mut *phase else {
            drop(phase);
            return block_on(
                self.closed
                    .until(|| matches!(*self.phase.lock(), Phase::Closed).then_some(())),
                None,
            );
        };
        let threads = std::mem::take(threads);
        *phase = Phase::Closing;
        drop(phase);
        teardown();
        self.join(threads);
        *self.phase.lock() = Phase::Closed;
        self.closed.notify();
        Ok(())
    }

    fn join(&self, threads: Vec<thread::JoinHandle<()>>) {
        self.pool.stop();
        for thread in threads {
            // A worker contains every panic of user code, and the hook has shown any other.
            let _ = thread.join();
        }
    }
}

impl<P: Send + Sync + 'static> Tracked<P> {
    /// A datum that jobs of this scheduler may name.
    pub fn new(scheduler: &Scheduler, payload: P) -> Self {
        Self::for_scheduler(scheduler.id, payload, true)
    }
}

impl<T> Handle<T> {
    /// The job's scheduler, until the job ends. The result may be the last reference to it.
    pub fn scheduler(&self) -> Option<Arc<Scheduler>> {
        let scheduler: Arc<dyn Any + Send + Sync> = self.untyped_scheduler()?;
        scheduler.downcast().ok()
    }

    /// [`Handle::poll`], by a job that is later in the order than this one, with its own waker.
    pub fn poll_earlier(&mut self, waker: &Waker) -> Poll<Option<T>> {
        let poll = self.poll(waker);
        if poll.is_pending() {
            current::watch_running();
        }
        poll
    }

    /// [`Handle::poll`], by anyone. It fails once the wait is found to be part of a cycle.
    pub fn poll_open(
        &mut self,
        waker: &Waker,
        wait: &mut OpenWait,
    ) -> Poll<Result<Option<T>, Deadlock>> {
        // The waker is left first, so a search that comes after the look at the wait finds it.
        let poll = self.poll(waker).map(Ok);
        let mut renewed = std::mem::take(wait);
        if poll.is_pending()
            && let Some(waiter) = current::watch_running()
            && let Some(awaited) = self.job_ref()
            && let Some(scheduler) = running_scheduler()
        {
            renewed.renew(waiter, awaited, &scheduler.open_waits)?;
            *wait = renewed;
        }
        poll
    }
}

fn running_scheduler() -> Option<Arc<Scheduler>> {
    let scheduler: Arc<dyn Any + Send + Sync> =
        current::with_wait_group(|group| group.scheduler.upgrade())??;
    scheduler.downcast().ok()
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[derive(Default)]
    struct Calls(AtomicUsize);

    impl WaitHook for Calls {
        fn hurry(&self) {}

        fn release_holds(&self) {
            self.0.fetch_add(1, Relaxed);
        }

        fn work_while_waiting(
            &self,
            _: Awaited,
            _: Option<*const ()>,
            _: &mut dyn FnMut() -> bool,
        ) {
        }
    }

    #[test]
    fn only_the_first_wait_hook_is_called_and_only_while_it_lives() {
        let scheduler = Scheduler::start(WorkerSettings::new(1, None), 1).unwrap();
        let [first, second] = [(); 2].map(|()| Arc::new(Calls::default()));
        scheduler.before_waiting(Awaited::Result);
        scheduler.set_wait_hook(Arc::<Calls>::downgrade(&first));
        scheduler.set_wait_hook(Arc::<Calls>::downgrade(&second));
        scheduler.before_waiting(Awaited::Result);
        assert_eq!(Arc::into_inner(first).unwrap().0.into_inner(), 1);
        scheduler.before_waiting(Awaited::Result);
        assert_eq!(second.0.load(Relaxed), 0);
        scheduler.close(|| ()).unwrap();
    }
}
