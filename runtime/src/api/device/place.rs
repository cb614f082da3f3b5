//! The handle to an open place.

use std::fmt;
use std::sync::Arc;

use taskweft_scheduler::inside_task;

use crate::base::error::{Error, Result};
use crate::base::log::Trace;
use crate::core::kernel::Kernel;
use crate::core::place::{OpenPlace, PlaceInfo};
use crate::core::shared::Shared;
use crate::core::task::{Task, spawn_future};

/// An open device of one context. Clones name the same place, and do not keep the context open.
#[derive(Clone)]
pub struct Place {
    pub(super) shared: Arc<Shared>,
    pub(super) open: Arc<OpenPlace>,
}

impl Place {
    /// Its name, such as `cuda:0`.
    pub fn name(&self) -> &str {
        self.open.info.name()
    }

    /// What the device says about itself.
    pub fn info(&self) -> &PlaceInfo {
        &self.open.info
    }

    /// The number of streams that run kernels.
    pub fn streams(&self) -> usize {
        self.open.settings.kernel_streams
    }

    /// The bytes of device memory that it may hold.
    pub fn memory_budget(&self) -> usize {
        self.open.settings.budget
    }

    /// The bytes of device memory that it holds, in replicas and in its pool, and on `cpu` in its kernels' weights.
    pub fn memory_in_use(&self) -> usize {
        self.open.dispatcher.memory().0
    }

    /// The most bytes that it has held at once.
    pub fn peak_memory(&self) -> usize {
        self.open.dispatcher.memory().1
    }

    /// Gives the driver the memory that the place only keeps for reuse, such as before another library
    /// needs it. Memory that unfinished tasks use stays, so wait for those first. An idle place does this
    /// by itself, a quarter of a second later. This call also unloads the kernels that have been dropped,
    /// and frees the temporaries that MLIR functions keep on `cpu`.
    pub fn trim_memory(&self) {
        self.open.trim_kernels();
        self.shared.engine.trim(&self.open.dispatcher);
    }

    /// Plans this place's tasks but sends none, so that a test sees a schedule that no completion has
    /// changed. The limit on tasks in flight is lifted meanwhile.
    ///
    /// It lasts until [`Place::release`], or until a later wait or submission on this context would
    /// block. A task cannot hold a place.
    pub fn hold(&self) -> Result<()> {
        if inside_task() {
            return Err(Error::invalid("a task cannot hold a place"));
        }
        self.shared
            .engine
            .hold(&self.open.dispatcher)
            .then_some(())
            .ok_or_else(Error::closed)
    }

    /// Sends what was held.
    pub fn release(&self) {
        self.shared.engine.release(&self.open.dispatcher);
    }

    /// Compiles and loads a kernel ahead of its first launch.
    #[track_caller]
    pub fn load(&self, kernel: &Kernel) -> Task<()> {
        let shared = &self.shared;
        let loading = self
            .open
            .check_open()
            .and_then(|()| kernel.load(shared, &self.open, true));
        spawn_future(shared, format!("load {}", kernel.name()), async move {
            loading?.loaded().await
        })
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Place").field(&self.name()).finish()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Place {
    /// Starts a new record of what the driver is told, of at most `limit` operations.
    ///
    /// ```
    /// use taskweft::device::OperationKind::{Allocate, CopyIn};
    ///
    /// # let ctx = taskweft::Context::new()?;
    /// let place = ctx.place("cpu:0")?;
    /// place.start_trace(100);
    /// let x = ctx.data(vec![0u8; 10]);
    /// x.prefetch(&place).wait()?;
    /// x.prefetch(&place).wait()?;
    /// let kinds: Vec<_> = place.take_trace().operations().iter().map(|op| op.kind()).collect();
    /// assert_eq!(kinds, [Allocate, CopyIn]);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn start_trace(&self, limit: usize) {
        self.shared
            .log
            .restart_trace(self.open.dispatcher.index(), Some(limit));
    }

    /// Ends the record and returns it.
    pub fn take_trace(&self) -> Trace {
        self.shared
            .log
            .restart_trace(self.open.dispatcher.index(), None)
    }
}
