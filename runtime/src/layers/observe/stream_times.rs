//! Works out when each operation on a stream ran, from what the host saw.
//!
//! No device clock is read. An operation ended no later than the host saw it complete, and no later
//! than anything that follows it. It started no sooner than it was sent, or than what it follows ended.
//! Those two bounds are taken as its times, but a closure on a `cpu` stream was timed directly.

use std::collections::HashMap;

use crate::base::log::{History, Interval, OperationId, Time};

/// The least length of an operation and of a gap, so that a viewer cannot confuse neighbours.
pub(super) const GRAIN: Time = 4;

pub(super) struct Timed {
    pub time: Interval,
    /// The time is that of the code itself.
    pub measured: bool,
    /// The task that it was issued for.
    pub task: Option<usize>,
    /// The recorded operations that its stream waited for.
    pub waits: Vec<usize>,
    /// The one before it on its stream.
    previous: Option<usize>,
}

impl Timed {
    fn follows(&self) -> impl Iterator<Item = usize> + use<> {
        self.waits.clone().into_iter().chain(self.previous)
    }
}

/// One for each recorded operation.
pub(super) fn estimate_times(history: &History) -> Vec<Timed> {
    // A prefetch may end with an earlier task's launch, so the first task wins.
    let tasks = history.tasks.iter().enumerate().rev();
    let owners: HashMap<_, _> = tasks
        .filter_map(|(index, task)| Some((task.operation?, index)))
        .collect();
    let (mut indices, mut timed) = (HashMap::new(), Vec::new());
    for operation in &history.operations {
        let id = operation.id;
        let task = owners.get(&id).copied();
        let body = task.and_then(|task| history.tasks[task].body);
        let body = body.filter(|_| history.streams[&id.stream].is_thread);
        let waits = operation.waits.iter();
        let before = OperationId {
            number: id.number - 1,
            ..id
        };
        timed.push(Timed {
            time: body.unwrap_or(Interval {
                start: operation.sent_at,
                end: operation.seen_at.unwrap_or(history.now),
            }),
            measured: body.is_some(),
            task,
            waits: (waits.filter_map(|wait| indices.get(wait).copied())).collect(),
            previous: indices.get(&before).copied(),
        });
        indices.insert(id, timed.len() - 1);
    }
    for later in (0..timed.len()).rev() {
        let Timed { time, measured, .. } = timed[later];
        let bound = if measured { time.start } else { time.end };
        for earlier in timed[later].follows() {
            timed[earlier].time.end = timed[earlier].time.end.min(bound);
        }
    }
    for later in 0..timed.len() {
        let ends = (timed[later].follows()).map(|earlier| timed[earlier].time.end + GRAIN);
        let start = ends.fold(timed[later].time.start, Time::max);
        let end = timed[later].time.end.max(start + GRAIN);
        timed[later].time = Interval { start, end };
    }
    timed
}
