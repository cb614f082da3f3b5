//! A record of what a place's driver was told.

use std::sync::{Arc, OnceLock};

use taskweft_scheduler::Stamp;
use taskweft_scheduler::sync::{AtomicBool, Mutex, Ordering};

use super::observer::Observer;

/// What an [`Operation`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperationKind {
    /// Runs a task.
    Launch,
    /// Copies from the host.
    CopyIn,
    /// Copies to the host.
    CopyOut,
    /// Copies from another device.
    CopyPeer,
    /// Allocates memory.
    Allocate,
    /// Frees memory.
    Free,
}

/// One thing that a driver was told.
#[derive(Clone, Debug)]
pub struct Operation {
    pub(crate) kind: OperationKind,
    pub(crate) task: Option<String>,
    pub(crate) position: Option<(usize, u64)>,
    pub(crate) waits: Vec<u64>,
    pub(crate) bytes: usize,
}

pub(crate) fn id_of(stamp: Stamp) -> u64 {
    (stamp.stream as u64) << 48 | stamp.sequence
}

impl Operation {
    pub(crate) fn memory(kind: OperationKind, bytes: usize) -> Self {
        Self {
            kind,
            task: None,
            position: None,
            waits: Vec::new(),
            bytes,
        }
    }

    /// What it does.
    pub fn kind(&self) -> OperationKind {
        self.kind
    }

    /// The name of the task that a launch runs, or else of its kernel.
    pub fn task_name(&self) -> Option<&str> {
        self.task.as_deref()
    }

    /// Its stream within the place. Kernels run on those below [`Place::streams`], and copies on the
    /// rest. Allocating and freeing have none.
    pub fn stream(&self) -> Option<usize> {
        self.position.map(|(stream, _)| stream)
    }

    /// A number that no other operation of the context has, if it is on a stream.
    pub fn id(&self) -> Option<u64> {
        self.position.map(|(_, id)| id)
    }

    /// The operations, of any place, whose events its stream was made to wait for just before it.
    pub fn waits(&self) -> &[u64] {
        &self.waits
    }

    /// The bytes copied, allocated or freed.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// The operations of one place, in the order in which they were sent.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    operations: Vec<Operation>,
    dropped: usize,
}

impl Trace {
    /// The operations that fitted under the limit.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// The number of later ones that did not.
    pub fn dropped(&self) -> usize {
        self.dropped
    }
}

#[derive(Default)]
pub(crate) struct Recorder {
    on: AtomicBool,
    trace: Mutex<(usize, Trace)>,
    pub observer: OnceLock<Arc<Observer>>,
}

impl Recorder {
    pub fn record(&self, operation: impl FnOnce() -> Operation) {
        if self.on.load(Ordering::Relaxed) {
            let (limit, trace) = &mut *self.trace.lock();
            if trace.operations.len() < *limit {
                trace.operations.push(operation());
            } else {
                trace.dropped += 1;
            }
        }
    }

    pub fn restart(&self, limit: Option<usize>) -> Trace {
        let mut trace = self.trace.lock();
        self.on.store(limit.is_some(), Ordering::Relaxed);
        std::mem::replace(&mut *trace, (limit.unwrap_or(0), Trace::default())).1
    }
}
