//! The handle to an open place.

use std::fmt;
use std::sync::{Arc, Weak};

use taskweft_scheduler::inside_task;

use crate::base::error::{Error, Result};
use crate::base::log::Trace;
use crate::core::device::{PlaceInfo, Port, hold};
use crate::core::kernel::Kernel;
use crate::core::shared::Shared;
use crate::core::task::{Task, spawn_future};

/// An open device of one context. Clones name the same place, and do not keep the context open.
#[derive(Clone)]
pub struct Place(pub(super) Arc<PlaceState>);

pub(super) struct PlaceState {
    pub shared: Arc<Shared>,
    /// Gone once the context is closed.
    pub port: Weak<Port>,
    pub index: usize,
    pub info: PlaceInfo,
    pub streams: usize,
    pub budget: usize,
}

impl Place {
    pub(super) fn of(shared: &Arc<Shared>, port: &Arc<Port>) -> Self {
        Self(Arc::new(PlaceState {
            shared: shared.clone(),
            port: Arc::downgrade(port),
            index: port.index,
            info: port.info.clone(),
            streams: port.compute_streams,
            budget: port.budget,
        }))
    }

    pub(super) fn port(&self) -> Result<Arc<Port>> {
        self.0.port.upgrade().ok_or_else(Error::closed)
    }

    /// Its name, such as `cuda:0`.
    pub fn name(&self) -> &str {
        self.0.info.name()
    }

    /// What the device says about itself.
    pub fn info(&self) -> &PlaceInfo {
        &self.0.info
    }

    /// The number of streams that run kernels.
    pub fn streams(&self) -> usize {
        self.0.streams
    }

    /// The bytes of device memory that it may hold.
    pub fn memory_budget(&self) -> usize {
        self.0.budget
    }

    /// The bytes of device memory that it holds, in replicas and in its pool.
    pub fn memory_in_use(&self) -> usize {
        self.0.shared.engine.memory(self.0.index).0
    }

    /// The most bytes that it has held at once.
    pub fn peak_memory(&self) -> usize {
        self.0.shared.engine.memory(self.0.index).1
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
        hold(&self.0.shared, self.0.index)
    }

    /// Sends what was held.
    pub fn release(&self) {
        self.0.shared.engine.release(Some(self.0.index));
    }

    /// Compiles and loads a kernel ahead of its first launch.
    #[track_caller]
    pub fn load(&self, kernel: &Kernel) -> Task<()> {
        let shared = &self.0.shared;
        let loading = self
            .port()
            .and_then(|port| kernel.load(shared, &port, true));
        spawn_future(shared, format!("load {}", kernel.name()), async move {
            loading?.loaded().await.map(drop)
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
        self.0.shared.log.restart_trace(self.0.index, Some(limit));
    }

    /// Ends the record and returns it.
    pub fn take_trace(&self) -> Trace {
        self.0.shared.log.restart_trace(self.0.index, None)
    }
}
