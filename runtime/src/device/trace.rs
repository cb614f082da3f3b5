//! A record of what a place's driver was told.

use std::sync::{Arc, OnceLock};

use taskweft_scheduler::Stamp;
use taskweft_scheduler::sync::{AtomicBool, Mutex, Ordering};

use super::{Driver, Place, Port};
use crate::observe::{Observer, StreamName};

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
    pub(super) kind: OperationKind,
    pub(super) task: Option<String>,
    pub(super) position: Option<(usize, u64)>,
    pub(super) waits: Vec<u64>,
    pub(super) bytes: usize,
}

pub(super) fn id_of(stamp: Stamp) -> u64 {
    (stamp.stream as u64) << 48 | stamp.sequence
}

impl Operation {
    pub(super) fn memory(kind: OperationKind, bytes: usize) -> Self {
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
pub(super) struct Recorder {
    on: AtomicBool,
    trace: Mutex<(usize, Trace)>,
    observer: OnceLock<Arc<Observer>>,
}

impl Port {
    /// Joins the place to its context's observer, before it is offered.
    pub(super) fn report_to(&self, observer: &Arc<Observer>) {
        self.recorder.observer.get_or_init(|| observer.clone());
        let Some(journal) = &observer.journal else {
            return;
        };
        for (lane, stream) in (self.first_stream..).take(self.lanes.len()).enumerate() {
            let role = match lane.checked_sub(self.compute_streams) {
                None => format!("stream {lane}"),
                Some(copies) => format!("copy stream {copies}"),
            };
            let name = StreamName {
                place: self.info.name().to_owned(),
                role,
                is_thread: self.info.driver() == Driver::Cpu,
            };
            journal.add_stream(stream, name);
        }
    }

    pub(crate) fn observer(&self) -> &Observer {
        let observer = self.recorder.observer.get();
        observer.expect("a place is offered only once it has an observer")
    }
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

    fn restart(&self, limit: Option<usize>) -> Trace {
        let mut trace = self.trace.lock();
        self.on.store(limit.is_some(), Ordering::Relaxed);
        std::mem::replace(&mut *trace, (limit.unwrap_or(0), Trace::default())).1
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
        self.0.recorder.restart(Some(limit));
    }

    /// Ends the record and returns it.
    pub fn take_trace(&self) -> Trace {
        self.0.recorder.restart(None)
    }
}
