//! What a context, its data, its places and its tasks have in common.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use taskweft_scheduler::device::Workers;
use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::{Scheduler, block_on, contain};

use crate::base::admission_queue::AdmissionQueue;
use crate::base::error::Result;
use crate::base::holders::Holders;
use crate::base::log::EventLog;
use crate::base::report::Reports;
use crate::base::threads::Threads;
use crate::base::throttle::Throttle;
use crate::base::timer::Timer;
use crate::core::compile::Compiles;
use crate::core::costs::CostTable;
use crate::core::engine::Engine;
use crate::core::place::Places;
use crate::core::wait::in_task_error;

/// Reads the log once, when the context closes.
pub(crate) type Exporter = Box<dyn FnOnce(&EventLog) -> Result<()> + Send>;

/// Holding this does not keep the context open.
pub(crate) struct Shared {
    pub this: Weak<Self>,
    pub scheduler: Arc<Scheduler>,
    /// Whether the log records. It is here to save every submission a pointer chase.
    pub records: bool,
    pub log: Arc<EventLog>,
    pub exporter: Mutex<Option<Exporter>>,
    pub workers: usize,
    pub reports: Arc<Reports>,
    /// Those that wait at the limit on pending tasks.
    pub submitters: Arc<AdmissionQueue>,
    pub throttle: Throttle,
    /// Makes one step of a task's numbers in ordered reductions and its tickets (O1).
    pub numbering: Mutex<()>,
    /// While the context records, the tasks that have taken their tickets. Those alone do not order the
    /// accesses to different views.
    pub turns: Mutex<u64>,
    pub holders: Arc<Holders>,
    pub engine: Arc<Engine>,
    pub places: Places,
    pub costs: CostTable,
    /// What placement has given to the workers.
    pub host_load: Arc<Workers>,
    /// The MLIR functions that are running on `cpu` places, which share the workers. No order rests on it.
    pub host_calls: AtomicUsize,
    pub compiles: Compiles,
    pub threads: Threads,
    pub timer: Arc<Timer>,
}

impl Shared {
    #[inline]
    pub fn id(&self) -> u64 {
        self.scheduler.id()
    }

    pub fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("a borrowed context is alive")
    }

    /// Waits for the work and frees everything. Failures stay in `reports`.
    pub fn close(&self) -> Result<()> {
        if !taskweft_scheduler::inside_task() {
            taskweft_places::exit::resume();
            self.engine.forbid_holds();
            self.scheduler.hurry();
        }
        let mut written = Ok(());
        let teardown = || {
            self.timer.stop();
            // Their globals are not worth bringing back.
            contain(|| self.places.unload());
            // Only a thread outside any task closes, and there is no deadline.
            let _ = block_on(self.engine.evacuate(), None);
            self.engine.stop();
            self.threads.join();
            // A simulated device holds the user's hook.
            contain(|| self.engine.close());
            // SAFETY: the engine is closed.
            unsafe { self.engine.client().pinned.close() };
            contain(|| self.places.close());
            self.throttle.warn_of_unused_classes();
            let exporter = self.exporter.lock().take();
            written = exporter.map_or(Ok(()), |export| export(&self.log));
        };
        self.scheduler
            .close(teardown)
            .map_err(|_| in_task_error())?;
        if let Err(error) = written {
            self.reports.add(error);
        }
        Ok(())
    }
}
