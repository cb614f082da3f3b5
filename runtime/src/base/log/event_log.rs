//! A context's one log. The counters, a recording, the dump and a place's trace are views of it.
//!
//! The counters are atomics. One lock covers the rest, and is taken only for an event that a journal or a
//! trace wants. Nothing else is locked and no user code runs under it, so the log can be read from any
//! thread while the program is stuck.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use taskweft_scheduler::sync::Mutex;

use super::counters::{Counters, Totals};
use super::event::{Event, Sent, TaskId, Time};
use super::history::History;
use super::journal::{Journal, Pending};
use super::trace::{Trace, Traces};

pub(crate) struct EventLog {
    /// When the context was built, if it records.
    started: Option<Instant>,
    /// The `place_bit` of each place that is traced.
    traced: AtomicU64,
    totals: Totals,
    last_task: AtomicU64,
    last_datum: AtomicU64,
    details: Mutex<Details>,
}

struct Details {
    journal: Option<Journal>,
    traces: Traces,
}

/// Places that share a bit only take the lock for each other's sake.
#[inline]
fn place_bit(place: usize) -> u64 {
    1 << (place % u64::BITS as usize)
}

impl EventLog {
    /// With a limit, it records that many tasks.
    pub fn new(limit: Option<usize>, workers: Vec<String>) -> Self {
        Self {
            started: limit.map(|_| Instant::now()),
            traced: AtomicU64::new(0),
            totals: Totals::default(),
            last_task: AtomicU64::new(0),
            last_datum: AtomicU64::new(0),
            details: Mutex::new(Details {
                journal: limit.map(|limit| Journal::new(limit, workers)),
                traces: Traces::default(),
            }),
        }
    }

    /// Whether it keeps a journal of tasks and of times.
    #[inline]
    pub fn records(&self) -> bool {
        self.started.is_some()
    }

    /// Whether anything but the counters will see this place's operations.
    #[inline]
    pub fn wants_details(&self, place: usize) -> bool {
        self.records() || self.traced.load(Ordering::Relaxed) & place_bit(place) != 0
    }

    /// Unless it records, this reads no clock and is zero.
    #[inline]
    pub fn now(&self) -> Time {
        self.started
            .map_or(0, |started| started.elapsed().as_nanos() as Time)
    }

    /// An event that only the counters see takes no lock and no allocation.
    #[inline]
    pub fn emit(&self, event: Event<'_>) {
        self.totals.add(&event);
        let is_wanted = match event {
            Event::Sent(Sent { place, .. })
            | Event::Allocated { place, .. }
            | Event::Freed { place, .. } => self.wants_details(place),
            Event::Evicted | Event::WaitsElided(_) | Event::CacheHit => false,
            Event::StreamOpened { .. }
            | Event::Completed(_)
            | Event::Compiled { .. }
            | Event::Task(..) => self.records(),
        };
        if is_wanted {
            self.keep(event);
        }
    }

    #[cold]
    fn keep(&self, event: Event<'_>) {
        let now = self.now();
        let details = &mut *self.details.lock();
        details.traces.add(&event);
        if let Some(journal) = &mut details.journal {
            journal.add(event, now);
        }
    }

    /// Runs a compiler, and logs that.
    pub fn compiling<T>(&self, name: &str, compile: impl FnOnce() -> T) -> T {
        let _span = tracing::debug_span!("compile", source = name).entered();
        let started = self.now();
        let outcome = compile();
        self.emit(Event::Compiled { name, started });
        outcome
    }

    pub fn next_task_id(&self) -> TaskId {
        self.last_task.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn next_data_number(&self) -> u64 {
        self.last_datum.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// The scheduler counts the `tasks`, so that a host task need not come here.
    pub fn counters(&self, tasks: u64) -> Counters {
        self.totals.read(tasks)
    }

    /// A copy of the history so far, if it records.
    pub fn history(&self) -> Option<History> {
        let mut history = self.details.lock().journal.as_ref()?.history.clone();
        history.now = self.now();
        Some(history)
    }

    /// A copy of what is unfinished, if it records.
    pub fn pending(&self) -> Option<Pending> {
        Some(self.details.lock().journal.as_ref()?.pending.clone())
    }

    /// Ends a place's trace and returns it. With a limit, it starts another.
    pub fn restart_trace(&self, place: usize, limit: Option<usize>) -> Trace {
        let traces = &mut self.details.lock().traces;
        let ended = traces.restart(place, limit);
        let traced = traces
            .places()
            .fold(0, |bits, place| bits | place_bit(place));
        self.traced.store(traced, Ordering::Relaxed);
        ended
    }
}

#[cfg(all(test, not(any(loom, shuttle))))]
mod tests {
    use super::*;
    use crate::base::log::event::{OperationId, OperationKind};

    fn copy(place: usize, number: u64) -> Event<'static> {
        Event::Sent(Sent {
            id: OperationId { stream: 0, number },
            place,
            stream_in_place: 0,
            kind: OperationKind::CopyIn,
            waits: &[],
            bytes: 10,
            task_name: None,
            at: 0,
        })
    }

    #[test]
    fn an_event_that_is_only_counted_takes_no_lock() {
        let log = EventLog::new(None, Vec::new());
        log.restart_trace(1, Some(1));
        let _locked = log.details.lock();
        log.emit(copy(0, 1));
        log.emit(Event::Completed(OperationId {
            stream: 0,
            number: 1,
        }));
        log.emit(Event::Freed {
            place: 0,
            bytes: 10,
        });
        assert_eq!(log.counters(0).bytes_copied(), 10);
    }

    #[test]
    fn places_that_share_a_bit_keep_their_own_traces() {
        let log = EventLog::new(None, Vec::new());
        log.restart_trace(0, Some(5));
        log.restart_trace(64, Some(5));
        log.emit(copy(64, 1));
        assert!(log.restart_trace(0, None).operations().is_empty());
        log.emit(copy(64, 2));
        assert_eq!(log.restart_trace(64, None).operations().len(), 2);
        assert!(!log.wants_details(0));
    }

    #[test]
    fn a_completion_covers_the_operations_before_it() {
        let log = EventLog::new(Some(1), Vec::new());
        (1..=3).for_each(|number| log.emit(copy(0, number)));
        log.emit(Event::Completed(OperationId {
            stream: 0,
            number: 2,
        }));
        let operations = log.history().unwrap().operations;
        let seen: Vec<bool> = operations.iter().map(|op| op.seen_at.is_some()).collect();
        assert_eq!(seen, [true, true, false]);
    }
}
