//! The sync map: what each stream is known to be behind.
//!
//! A stream's row holds, for every other stream, the highest sequence number that it has waited for,
//! directly or not. An operation keeps its stream's row as it was then, so one wait teaches the
//! waiter all that the producer knew.

use std::collections::VecDeque;
use std::sync::Arc;

use super::choice::{Clock, Estimate};
use super::{Stamp, Stamps};

/// Streams that were added later count as zero. Operations share a row until the next wait.
#[derive(Clone, Debug, Default)]
struct Row(Arc<[u64]>);

impl Row {
    fn get(&self, stream: usize) -> u64 {
        self.0.get(stream).copied().unwrap_or(0)
    }
}

#[derive(Debug)]
pub(super) struct Operation {
    row: Row,
    pub estimate: Estimate,
}

#[derive(Debug, Default)]
pub(super) struct Stream {
    row: Row,
    /// The operations that are not retired, oldest first.
    pub operations: VecDeque<Operation>,
    retired: u64,
    /// Known to be complete, directly or through another stream.
    complete: u64,
    /// The estimated cost of `operations`.
    pub backlog: f64,
}

/// The order of all operations on a set of streams. The [`Dispatcher`](super::Dispatcher) locks it.
#[derive(Debug, Default)]
pub struct SyncMap {
    pub(super) streams: Vec<Stream>,
    pub(super) clock: Clock,
}

impl SyncMap {
    /// Adds a stream and returns its index.
    pub fn add_stream(&mut self) -> usize {
        self.streams.push(Stream::default());
        self.streams.len() - 1
    }

    /// The stream's last operation, which is number zero if there was none.
    pub fn tail(&self, stream: usize) -> Stamp {
        let state = &self.streams[stream];
        Stamp {
            stream,
            sequence: state.retired + state.operations.len() as u64,
        }
    }

    /// Whether the operation is known to be over.
    pub fn is_complete(&self, stamp: Stamp) -> bool {
        stamp.sequence <= self.streams[stamp.stream].complete
    }

    /// How many unretired operations are before this one on its stream. `None` if it is retired.
    pub fn position(&self, stamp: Stamp) -> Option<usize> {
        stamp
            .sequence
            .checked_sub(self.streams[stamp.stream].retired + 1)
            .map(|ahead| ahead as usize)
    }

    pub(super) fn operation(&self, stamp: Stamp) -> Option<&Operation> {
        self.streams[stamp.stream]
            .operations
            .get(self.position(stamp)?)
    }

    /// Whether `earlier` is sure to be over by the time that `later` is.
    pub fn implies(&self, later: Stamp, earlier: Stamp) -> bool {
        if later.stream == earlier.stream {
            return later.sequence >= earlier.sequence;
        }
        self.operation(later)
            .is_some_and(|operation| operation.row.get(earlier.stream) >= earlier.sequence)
    }

    /// Drops the dependencies that are complete or that another one implies.
    pub fn reduce(&self, dependencies: &Stamps) -> Stamps {
        let needed = |&stamp: &Stamp| {
            !self.is_complete(stamp)
                && !dependencies
                    .iter()
                    .any(|other| other != stamp && self.implies(other, stamp))
        };
        Stamps(dependencies.iter().filter(needed).collect())
    }

    /// Of reduced dependencies, those that the stream is not behind yet.
    pub fn waits<'a>(
        &'a self,
        stream: usize,
        reduced: &'a Stamps,
    ) -> impl Iterator<Item = Stamp> + 'a {
        let row = &self.streams[stream].row;
        reduced
            .iter()
            .filter(move |stamp| stamp.stream != stream && row.get(stamp.stream) < stamp.sequence)
    }

    /// Whether the stream is behind unfinished work on one of `others` that the dependencies do not need.
    pub fn is_behind_unrelated(
        &self,
        stream: usize,
        dependencies: &Stamps,
        mut others: impl Iterator<Item = usize>,
    ) -> bool {
        others.any(|other| {
            let awaited = Stamp {
                stream: other,
                sequence: self.streams[stream].row.get(other),
            };
            !self.is_complete(awaited)
                && !dependencies
                    .iter()
                    .any(|needed| self.implies(needed, awaited))
        })
    }

    /// Appends an operation after its reduced dependencies. Returns it and the waits that it needs.
    pub(super) fn append(&mut self, stream: usize, reduced: &Stamps, cost: f64) -> (Stamp, Stamps) {
        let waits = Stamps(self.waits(stream, reduced).collect());
        if !waits.is_empty() {
            let known = |other: usize| {
                let taught = waits.iter().map(|wait| match self.operation(wait) {
                    Some(operation) if wait.stream != other => operation.row.get(other),
                    _ if wait.stream == other => wait.sequence,
                    _ => 0,
                });
                taught.fold(self.streams[stream].row.get(other), u64::max)
            };
            self.streams[stream].row = Row((0..self.streams.len()).map(known).collect());
        }
        let estimate = Estimate {
            cost,
            end: self.start_time(stream, reduced) + cost,
        };
        let state = &mut self.streams[stream];
        state.backlog += cost;
        state.operations.push_back(Operation {
            row: state.row.clone(),
            estimate,
        });
        (self.tail(stream), waits)
    }

    /// Notes that the operation is over, and so is all that it waited for.
    pub fn note_complete(&mut self, stamp: Stamp) {
        let Some(row) = self.operation(stamp).map(|operation| operation.row.clone()) else {
            return;
        };
        for (index, stream) in self.streams.iter_mut().enumerate() {
            let known = if index == stamp.stream {
                stamp.sequence
            } else {
                row.get(index)
            };
            stream.complete = stream.complete.max(known);
        }
    }

    /// Forgets the stream's oldest operation, which must be over.
    pub fn retire(&mut self, stream: usize) {
        let oldest = Stamp {
            stream,
            sequence: self.streams[stream].retired + 1,
        };
        self.note_complete(oldest);
        let state = &mut self.streams[stream];
        if let Some(Operation { estimate, .. }) = state.operations.pop_front() {
            state.retired += 1;
            state.backlog = if state.operations.is_empty() {
                0.0
            } else {
                state.backlog - estimate.cost
            };
            self.clock.reach(estimate.end);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn append(map: &mut SyncMap, stream: usize, after: &[Stamp]) -> (Stamp, Vec<Stamp>) {
        let mut dependencies = Stamps::default();
        after.iter().for_each(|&stamp| dependencies.add(stamp));
        let (stamp, waits) = map.append(stream, &map.reduce(&dependencies), 1.0);
        (stamp, waits.iter().collect())
    }

    fn map() -> SyncMap {
        let mut map = SyncMap::default();
        (0..4).for_each(|_| _ = map.add_stream());
        map
    }

    #[test]
    fn one_wait_teaches_what_the_producer_knew() {
        let mut map = map();
        let (a, _) = append(&mut map, 0, &[]);
        let (b, waits) = append(&mut map, 1, &[a]);
        assert_eq!(waits, [a]);
        assert_eq!(append(&mut map, 2, &[a, b]).1, [b]);
        assert_eq!(append(&mut map, 2, &[a]).1, []);
    }

    #[test]
    fn a_producers_later_waits_teach_nothing() {
        let mut map = map();
        let (b, _) = append(&mut map, 1, &[]);
        let (a, _) = append(&mut map, 0, &[]);
        append(&mut map, 1, &[a]);
        assert_eq!(append(&mut map, 2, &[a, b]).1, [a, b]);
    }

    #[test]
    fn completion_spreads_to_what_was_waited_for() {
        let mut map = map();
        let (a, _) = append(&mut map, 0, &[]);
        let (b, _) = append(&mut map, 1, &[a]);
        map.note_complete(b);
        assert_eq!(append(&mut map, 3, &[a]).1, []);
    }
}
