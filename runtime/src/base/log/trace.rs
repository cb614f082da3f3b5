//! A record of what a place's driver was told.

use std::collections::BTreeMap;

use super::event::{Event, OperationId, OperationKind, Sent};

/// One thing that a driver was told.
#[derive(Clone, Debug)]
pub struct Operation {
    kind: OperationKind,
    task: Option<String>,
    position: Option<(usize, u64)>,
    waits: Vec<u64>,
    bytes: usize,
}

impl Operation {
    fn on_stream(sent: &Sent<'_>) -> Self {
        let packed = |id: &OperationId| (id.stream as u64) << 47 | id.number;
        Self {
            kind: sent.kind,
            task: sent.task_name.map(str::to_owned),
            position: Some((sent.stream_in_place, packed(&sent.id))),
            waits: sent.waits.iter().map(packed).collect(),
            bytes: sent.bytes,
        }
    }

    fn on_memory(kind: OperationKind, bytes: usize) -> Self {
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

    /// Its stream within the place. Kernels run on those below [`Place::streams`](crate::Place::streams), and copies on the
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

/// The traces that are being taken, by place, each with its limit.
#[derive(Default)]
pub(super) struct Traces(BTreeMap<usize, (usize, Trace)>);

impl Traces {
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.0.keys().copied()
    }

    /// Ends the place's trace and returns it. With a limit, it starts another.
    pub fn restart(&mut self, place: usize, limit: Option<usize>) -> Trace {
        let ended = match limit {
            Some(limit) => self.0.insert(place, (limit, Trace::default())),
            None => self.0.remove(&place),
        };
        ended.unwrap_or_default().1
    }

    pub fn add(&mut self, event: &Event<'_>) {
        match *event {
            Event::Sent(ref sent) => self.push(sent.place, || Operation::on_stream(sent)),
            Event::Allocated { place, bytes } => self.push(place, || {
                Operation::on_memory(OperationKind::Allocate, bytes)
            }),
            Event::Freed { place, bytes } => {
                self.push(place, || Operation::on_memory(OperationKind::Free, bytes))
            }
            _ => {}
        }
    }

    fn push(&mut self, place: usize, operation: impl FnOnce() -> Operation) {
        match self.0.get_mut(&place) {
            Some((limit, trace)) if trace.operations.len() < *limit => {
                trace.operations.push(operation())
            }
            Some((_, trace)) => trace.dropped += 1,
            None => {}
        }
    }
}
