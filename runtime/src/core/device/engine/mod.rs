//! Plans device work: replicas, copies, memory and streams, under one lock per context.
//!
//! The tracker lets a task's successors go as soon as the task is planned. What orders them after that
//! is here: each datum remembers the operations that last wrote and read it, a device task depends on
//! those through the sync map, and a host task waits for them to retire.
//!
//! - **E1.** No user code runs, no user value is dropped and no driver is called under the lock.
//!   Wakers and garbage are collected, and dealt with after it.
//! - **E2.** Planning either stalls, having changed nothing that the task's failure would leave wrong,
//!   or appends all of the task's operations in one step.
//! - **E3.** A stream waits only for operations of its own domain. All else is waited for on the host.
//! - **E4.** Host memory is ordered on the host alone: a copy from it is planned only when it is
//!   complete, and nothing touches it until a copy to it has retired.

mod coherence;
mod flight;
mod memory;
mod plan;
mod replica;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use slab::Slab;
use smallvec::SmallVec;
use taskweft_places::Kind;
use taskweft_scheduler::sync::{Mutex, MutexGuard, Ordering};
use taskweft_scheduler::{Board, Dispatcher, JobContext, Stamp, block_on, contain};

use self::flight::Flight;
use self::memory::Pool;
pub(crate) use self::plan::{Intent, Request};
use self::replica::{Family, Member};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::report::Reports;
use crate::core::access::DataAccess;
use crate::core::data::Datum;
use crate::core::device::port::Port;
use crate::core::device::send::Drivers;
use crate::core::device::work::{Block, Command, Op};

pub(crate) struct Engine {
    state: Dispatcher<State>,
    /// Makes the first use of a device happen once.
    pub(crate) opening: Mutex<()>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) board: Board<Command>,
    sites: Vec<Site>,
    /// By stream: its site, and its unretired operations, oldest first.
    flights: Vec<(usize, VecDeque<Flight>)>,
    families: Slab<Family>,
    members: Slab<Member>,
    /// Counts plans, for the order of arrival and of last use.
    tick: u64,
    holds_forbidden: bool,
    /// The rounds of write-backs that closing has started.
    evacuations: u8,
    reports: Option<Arc<Reports>>,
    after: Aftermath,
}

/// What is left to do once the lock is free (E1).
#[derive(Default)]
struct Aftermath {
    wakers: Vec<Waker>,
    flights: Vec<Flight>,
    adopted: Vec<Arc<Block>>,
}

/// The engine's side of one device.
struct Site {
    /// `None` once the context is closed.
    port: Option<Arc<Port>>,
    /// Its watchers run, so it can be used.
    offered: bool,
    pool: Pool,
    in_flight: usize,
    /// Tasks that are ready but for the limit or for memory, by falling priority and then arrival.
    queue: BTreeMap<(i64, u64), Waker>,
    lost: Option<Error>,
}

/// Why planning stopped.
enum Stall {
    /// Try again when this operation has retired.
    On(Stamp),
    /// Try again at the head of the site's queue.
    Queue,
    Fail(Error),
}

type Step<T = ()> = Result<T, Stall>;

impl From<Error> for Stall {
    fn from(error: Error) -> Self {
        Self::Fail(error)
    }
}

/// What a task remembers between attempts.
#[derive(Default)]
pub(crate) struct Errand {
    /// Copies to the host that it started. If one fails, so does the task, rather than try forever.
    copies: SmallVec<[Arc<Op>; 1]>,
    /// Its site and its key in that site's queue, once it has had to wait there.
    queued: Option<(usize, (i64, u64))>,
    /// A copy failed, and the task goes on without the contents.
    gave_up: bool,
}

impl Errand {
    fn check(&mut self) -> Result<()> {
        // A copy of failed contents fails too, and then the datum's mark says more. After a device's
        // loss, either another has the contents or they are marked as well.
        let failure = self
            .copies
            .iter()
            .filter_map(|op| op.failure())
            .filter(|error| error.kind() != ErrorKind::DeviceLost)
            .find(|error| !error.originates_in_task());
        let failure = failure.cloned();
        self.copies.retain(|op| op.outcome.get().is_none());
        failure.map_or(Ok(()), Err)
    }
}

impl Engine {
    pub fn new(reports: &Arc<Reports>) -> Self {
        let state: Dispatcher<State> = Dispatcher::default();
        state.lock().reports = Some(reports.clone());
        Self {
            state,
            opening: Mutex::default(),
        }
    }

    /// Unlocks, and does what had to wait for that.
    fn unlock(mut state: MutexGuard<'_, State>) {
        let Aftermath {
            wakers,
            flights,
            adopted,
        } = std::mem::take(&mut state.after);
        drop(state);
        drop((flights, adopted));
        wakers
            .into_iter()
            .for_each(|waker| contain(|| waker.wake()));
    }

    /// Changes the state, wakes whom that concerns, and sends what it planned.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let value = change(&mut state);
        if state.after.wakers.is_empty() {
            Self::unlock(self.state.drain(state, &Drivers));
        } else {
            Self::unlock(state);
            self.send();
        }
        value
    }

    /// Sends what is planned, unless another thread is doing so.
    pub(crate) fn send(&self) {
        drop(self.state.drain(self.state.lock(), &Drivers));
    }

    pub(crate) fn add_device(
        &self,
        streams: usize,
        port: impl FnOnce(usize, usize) -> Port,
    ) -> Arc<Port> {
        let state = &mut *self.state.lock();
        let site = state.board.add_device();
        let port = Arc::new(port(site, state.flights.len()));
        for _ in 0..streams {
            state.board.add_stream(site);
            state.flights.push((site, VecDeque::new()));
        }
        state.sites.push(Site {
            port: Some(port.clone()),
            offered: false,
            pool: Pool::default(),
            in_flight: 0,
            queue: BTreeMap::new(),
            lost: None,
        });
        port
    }

    pub(crate) fn offer(&self, port: &Port) {
        self.state.lock().sites[port.index].offered = true;
    }

    pub(crate) fn find(&self, kind: Kind, index: usize) -> Option<Arc<Port>> {
        let state = self.state.lock();
        let mut ports = state
            .sites
            .iter()
            .filter(|site| site.offered)
            .filter_map(|site| site.port.as_ref());
        ports
            .find(|port| (port.info.device.kind, port.info.device.index) == (kind, index))
            .cloned()
    }

    /// A site's bytes now, and at their peak.
    pub(crate) fn memory(&self, site: usize) -> (usize, usize) {
        let pool = &self.state.lock().sites[site].pool;
        (pool.held, pool.peak)
    }

    pub(crate) fn hold(&self, site: usize) -> Result<()> {
        let mut state = self.state.lock();
        if state.holds_forbidden {
            return Err(Error::closed());
        }
        state.board.set_held(site, true);
        Ok(())
    }

    /// Ends the hold on one site, or on all.
    pub(crate) fn release(&self, site: Option<usize>) {
        self.update(|state| {
            let sites = site.map_or(0..state.sites.len(), |site| site..site + 1);
            sites.for_each(|site| state.board.set_held(site, false));
        });
    }

    pub fn forbid_holds(&self) {
        self.state.lock().holds_forbidden = true;
    }

    /// Makes the host's memory hold what a host task needs, with no device still using it.
    pub fn bring_home<'a>(
        &self,
        claims: impl Iterator<Item = DataAccess<'a>>,
        errand: &mut Errand,
        job: &JobContext<'_>,
    ) -> Poll<Result<()>> {
        self.update(|state| {
            let step = state.bring_home(claims, errand);
            state.conclude(step, job)
        })
    }

    /// Gives back the replicas of a datum that nobody will name again.
    pub fn forget(&self, datum: &Datum) {
        if datum.whole().family.load(Ordering::Relaxed) != 0 {
            self.update(|state| match datum.part {
                Some(_) => state.forget_part(datum),
                None => state.forget(datum),
            });
        }
    }

    /// Brings all data home, frees all device memory and stops the watchers. No task is left.
    pub fn shut_down(&self) {
        let mut errand = Errand::default();
        let settled = std::future::poll_fn(|cx| {
            self.update(|state| match state.evacuate(&mut errand) {
                Err(Stall::On(stamp)) => {
                    state.wake_after(stamp, cx.waker().clone());
                    Poll::Pending
                }
                _ => Poll::Ready(()),
            })
        });
        // Only a thread outside any task closes, and there is no deadline.
        let _ = block_on(settled, None);
        let reports = self.state.lock().reports.clone();
        let failure = errand.copies.iter().find_map(|op| op.failure());
        if let Some((reports, failure)) = reports.zip(failure) {
            reports.add(failure.clone());
        }
        // A thread that drops data at this moment may be the one that sends the frees.
        while !self
            .state
            .drain(self.state.lock(), &Drivers)
            .board
            .is_quiet()
        {
            taskweft_scheduler::sync::thread::yield_now();
        }
        for port in self
            .state
            .lock()
            .sites
            .iter()
            .filter_map(|site| site.port.as_ref())
        {
            port.lanes.iter().for_each(|lane| lane.watchlist.stop());
        }
    }

    /// Lets go of the drivers, once the watchers are joined.
    pub fn close_devices(&self) {
        let ports: Vec<Arc<Port>> = self
            .state
            .lock()
            .sites
            .iter_mut()
            .filter_map(|site| site.port.take())
            .collect();
        taskweft_scheduler::discard(ports);
    }
}

impl State {
    fn port(&self, site: usize) -> Arc<Port> {
        self.sites[site]
            .port
            .clone()
            .expect("closing leaves no task and no replica")
    }

    /// Turns a step into a poll. A task that stalled in a queue has left its waker there.
    fn conclude<T>(&mut self, step: Step<T>, job: &JobContext<'_>) -> Poll<Result<T>> {
        match step {
            Ok(value) => Poll::Ready(Ok(value)),
            Err(Stall::Fail(error)) => Poll::Ready(Err(error)),
            Err(Stall::Queue) => Poll::Pending,
            Err(Stall::On(stamp)) => {
                self.wake_after(stamp, job.waker());
                Poll::Pending
            }
        }
    }
}
