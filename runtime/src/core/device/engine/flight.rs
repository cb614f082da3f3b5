//! Operations from when they are planned until they retire.

use std::sync::{Arc, OnceLock};
use std::task::Waker;

use smallvec::SmallVec;
use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::{Stamp, Stamps, SyncMap};

use super::{Engine, Stall, State, Step};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::label::Label;
use crate::core::device::watch::Timing;
use crate::core::device::work::{Command, EventSlot, Op, Work};

pub(super) type Sources = SmallVec<[Arc<Op>; 2]>;

pub(super) struct Flight {
    op: Arc<Op>,
    /// The task, if this is its launch.
    label: Option<Arc<Label>>,
    event: EventSlot,
    /// The operations that made its inputs. If one fails, this one counts as skipped.
    sources: Sources,
    /// What it was ordered after.
    dependencies: Stamps,
    /// What its watcher saw.
    finished: Option<Result<()>>,
    wakers: SmallVec<[Waker; 1]>,
}

/// An operation that is about to be appended.
pub(super) struct Plan<'a> {
    pub stream: usize,
    /// Reduced, and all of the stream's domain (E3).
    pub dependencies: &'a Stamps,
    pub sources: Sources,
    /// The caller's own events.
    pub after: &'a [EventSlot],
    pub cost: f64,
    pub label: Option<Arc<Label>>,
    pub work: Work,
}

impl Flight {
    /// `None` until it and its sources are over.
    fn outcome(&self, map: &SyncMap) -> Option<Result<()>> {
        let own = self.finished.as_ref()?;
        // A lost device gives up without waiting, and retiring would declare healthy work complete.
        if own.is_err() && !self.dependencies.iter().all(|stamp| map.is_complete(stamp)) {
            return None;
        }
        let mut inherited = Ok(());
        for source in &self.sources {
            inherited = inherited.and(source.outcome.get()?.clone());
        }
        // A failed copy has no task of its own, so it counts against the first task that needed it.
        let inherited = inherited.map_err(|error| match error.originates_in_task() {
            true => Error::skipped(&error),
            false => error,
        });
        Some(
            inherited
                .and(own.clone())
                .map_err(|error| match &self.label {
                    Some(label) => error.of(label),
                    None => error,
                }),
        )
    }
}

impl State {
    pub(super) fn issue(&mut self, plan: Plan<'_>) -> Arc<Op> {
        let Plan {
            stream,
            dependencies,
            sources,
            after,
            cost,
            label,
            work,
        } = plan;
        let site = self.flights[stream].0;
        let port = self.port(site);
        let next = Stamp {
            stream,
            sequence: self.board.map.tail(stream).sequence + 1,
        };
        let op = Arc::new(Op {
            stamp: next,
            outcome: OnceLock::new(),
            raised: Mutex::default(),
        });
        let event = EventSlot::default();
        let flights = &self.flights;
        let event_of = |wait: Stamp| {
            let waiting = &flights[wait.stream].1;
            waiting[(wait.sequence - waiting[0].op.stamp.sequence) as usize]
                .event
                .clone()
        };
        self.board
            .issue(stream, dependencies, cost, |waits| Command::Run {
                port,
                op: op.clone(),
                label: label.clone(),
                event: event.clone(),
                waits: waits
                    .iter()
                    .map(event_of)
                    .chain(after.iter().cloned())
                    .collect(),
                work,
            });
        self.sites[site].in_flight += usize::from(label.is_some());
        let flight = Flight {
            op: op.clone(),
            label,
            event,
            sources,
            dependencies: dependencies.clone(),
            finished: None,
            wakers: SmallVec::new(),
        };
        self.flights[stream].1.push_back(flight);
        op
    }

    pub(super) fn is_retired(&self, stamp: Stamp) -> bool {
        self.board.map.position(stamp).is_none()
    }

    /// Stalls until all of these have retired.
    pub(super) fn after(&self, stamps: impl IntoIterator<Item = Stamp>) -> Step {
        stamps
            .into_iter()
            .find(|&stamp| !self.is_retired(stamp))
            .map_or(Ok(()), |stamp| Err(Stall::On(stamp)))
    }

    pub(super) fn wake_after(&mut self, stamp: Stamp, waker: Waker) {
        match self.board.map.position(stamp) {
            Some(position) => self.flights[stamp.stream].1[position].wakers.push(waker),
            None => self.after.wakers.push(waker),
        }
    }

    fn retire_all(&mut self) {
        let mut progressed = true;
        while std::mem::take(&mut progressed) {
            for (stream, (site, flights)) in self.flights.iter_mut().enumerate() {
                while let Some(outcome) = flights
                    .front()
                    .and_then(|flight| flight.outcome(&self.board.map))
                {
                    let Some(mut flight) = flights.pop_front() else {
                        break;
                    };
                    let _ = flight.op.outcome.set(outcome);
                    self.board.map.retire(stream);
                    self.sites[*site].in_flight -= usize::from(flight.label.is_some());
                    self.after.wakers.extend(flight.wakers.drain(..));
                    self.after.flights.push(flight);
                    progressed = true;
                }
            }
        }
        (0..self.sites.len()).for_each(|site| self.wake_queue(site));
    }

    pub(super) fn wake_queue(&mut self, site: usize) {
        self.after
            .wakers
            .extend(self.sites[site].queue.values().next().cloned());
    }
}

impl Engine {
    /// Takes in what a watcher saw.
    pub(crate) fn complete(&self, finished: &mut Vec<(Stamp, Result<()>)>, timing: Timing) {
        let mut state = self.state.lock();
        state
            .board
            .map
            .observe(timing.kernels, timing.total.as_secs_f64());
        for (stamp, outcome) in finished.drain(..) {
            if outcome.is_ok() {
                state.board.map.note_complete(stamp);
            }
            let site = state.flights[stamp.stream].0;
            if let Some(error) = outcome
                .as_ref()
                .err()
                .filter(|error| error.kind() == ErrorKind::DeviceLost)
            {
                state.sites[site].lost.get_or_insert_with(|| error.clone());
            }
            if let Some(position) = state.board.map.position(stamp) {
                state.flights[stamp.stream].1[position].finished = Some(outcome);
            }
        }
        state.retire_all();
        Self::unlock(state);
    }
}
