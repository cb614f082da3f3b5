//! The scheduler's life: start, admission, waiting and teardown.

use std::io;
use std::sync::{Arc, Weak};

use crate::host::ledger::Ledger;
use crate::host::pool::Pool;
use crate::host::{Admission, Permit, Refusal};
use crate::signal::Signal;
use crate::sync::{MODELLED, Mutex, thread};
use crate::wait::{Unfinished, block_on, inside_task};

/// How one job is run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Among jobs that may run, higher goes first.
    pub priority: i32,
    /// The job is short and is polled by whichever thread makes it due or wakes it.
    pub inline: bool,
}

/// Orders jobs and runs them on its workers. The workers keep it alive until [`Scheduler::close`].
pub struct Scheduler {
    id: u64,
    this: Weak<Self>,
    pub(crate) ledger: Ledger,
    pub(crate) pool: Pool,
    life: Mutex<Life>,
    closed: Signal,
}

enum Life {
    Running(Vec<thread::JoinHandle<()>>),
    Closing,
    Closed,
}

impl Scheduler {
    /// Starts the workers. Both numbers are at least one.
    pub fn start(
        workers: usize,
        limit: usize,
        stack_bytes: Option<usize>,
    ) -> io::Result<Arc<Self>> {
        use std::sync::atomic::{AtomicU64, Ordering};
        static SCHEDULERS: AtomicU64 = AtomicU64::new(0);
        let lanes = if MODELLED {
            1
        } else {
            (4 * workers).next_power_of_two().clamp(16, 64)
        };
        let (pool, locals) = Pool::new(workers, lanes);
        let scheduler = Arc::new_cyclic(|this| Self {
            id: SCHEDULERS.fetch_add(1, Ordering::Relaxed),
            this: this.clone(),
            ledger: Ledger::new(this.clone(), lanes, limit),
            pool,
            life: Mutex::new(Life::Closing),
            closed: Signal::default(),
        });
        let mut threads = Vec::new();
        for (index, queues) in locals.into_iter().enumerate() {
            let mut builder = thread::Builder::new().name(format!("weft-worker-{index}"));
            if let Some(bytes) = stack_bytes {
                builder = builder.stack_size(bytes);
            }
            let shared = scheduler.clone();
            match builder.spawn(move || crate::host::pool::work(&shared, index, queues)) {
                Ok(thread) => threads.push(thread),
                Err(error) => {
                    scheduler.join(threads);
                    return Err(error);
                }
            }
        }
        *scheduler.life.lock() = Life::Running(threads);
        Ok(scheduler)
    }

    /// Differs between any two schedulers of a process.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("a borrowed scheduler is alive")
    }

    /// Room for one job, without blocking.
    pub fn try_admit(&self, admission: Admission) -> Result<Permit<'_>, Refusal> {
        self.ledger.try_admit(admission)
    }

    /// Room for one job. At the limit it calls `before_blocking`, under no lock, and blocks.
    #[inline]
    pub fn admit(&self, before_blocking: impl Fn()) -> Result<Permit<'_>, Refusal> {
        self.ledger
            .admit_quickly()
            .map_or_else(|| self.ledger.admit_blocking(&before_blocking), Ok)
    }

    /// Room for one job. At the limit it calls `before_blocking` and yields.
    pub async fn admit_async(&self, before_blocking: impl Fn()) -> Result<Permit<'_>, Refusal> {
        self.ledger.admit_eventually(before_blocking).await
    }

    /// Ends when the jobs admitted before this call have finished, with their descendants.
    pub fn drain(&self) -> impl Future<Output = ()> + Send + use<> {
        let (scheduler, generation) = (self.share(), self.ledger.seal(false));
        async move { scheduler.ledger.drained(generation).await }
    }

    /// The number of unfinished jobs.
    pub fn pending(&self) -> usize {
        self.ledger.pending()
    }

    /// The number of jobs ever admitted.
    pub fn admitted(&self) -> u64 {
        self.ledger.admitted()
    }

    /// Admits no more jobs but the children of admitted ones.
    pub fn refuse_more(&self) {
        self.ledger.seal(true);
    }

    /// Refuses more jobs, waits for the rest, runs `teardown` and joins the workers. Of concurrent
    /// callers one does that, and all return after it.
    pub fn close(&self, teardown: impl FnOnce()) -> Result<(), Unfinished> {
        if inside_task() && !matches!(*self.life.lock(), Life::Closed) {
            return Err(Unfinished::InsideTask);
        }
        block_on(self.ledger.drained(self.ledger.seal(true)), None)?;
        let mut life = self.life.lock();
        let Life::Running(threads) = &mut *life else {
            drop(life);
            return block_on(
                self.closed
                    .until(|| matches!(*self.life.lock(), Life::Closed).then_some(())),
                None,
            );
        };
        let threads = std::mem::take(threads);
        *life = Life::Closing;
        drop(life);
        teardown();
        self.join(threads);
        *self.life.lock() = Life::Closed;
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
