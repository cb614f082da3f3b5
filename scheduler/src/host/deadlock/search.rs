//! One depth-first search, from the jobs that have an open wait to all that they hold up.
//!
//! It meets each job, access and wait once.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::task::Waker;

use super::waits::{OpenWaits, Wait};
use crate::host::access::{Mode, RawAccess};
use crate::host::node::{JobRef, Pause};
use crate::host::tracker::parked_on;
use crate::unwind::discard;

/// What a search came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// No open wait is left, so no search is needed before the next begins.
    NoWait,
    /// Jobs wait, but not for each other.
    NoCycle,
    /// It may take another search to end the cycle, or to show the next.
    Cycle,
}

/// Something that cannot go on before the vertices that lead to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Vertex {
    Job(usize),
    /// The jobs that wait for a ticket of a datum, from this one on.
    Queue(usize, usize),
}

/// Where an edge leads, and the open wait that it stands for.
type Edge<'a> = (Vertex, Option<&'a Wait>);

/// Gives the wakers of the jobs that wait for the lock of a commuting access, whose datum is alive.
pub type LockWaiters<'a> = &'a dyn Fn(RawAccess) -> Vec<Waker>;

/// Is shown each access of the jobs that an open wait holds up, while its datum is alive.
pub type HeldUp<'a> = &'a dyn Fn(RawAccess);

struct WaitGraph<'a> {
    held_up: HeldUp<'a>,
    lock_waiters: LockWaiters<'a>,
    /// The jobs with an open wait. They have started, and so hold their commute locks.
    started: HashSet<usize>,
    /// By the awaited job, which has only one handle.
    waits: HashMap<usize, &'a Wait>,
    /// None of these can release its accesses (D1).
    jobs: HashMap<usize, JobRef>,
    parked: HashMap<usize, Vec<(u64, JobRef)>>,
    paused: HashMap<usize, Pause>,
    /// What may run user code when it is dropped, and so outlives the pauses.
    wakers: Vec<Waker>,
    seen: Vec<JobRef>,
}

/// Only one thread at a time may search the waits of a scheduler.
pub(in crate::host) fn search(
    waits: &OpenWaits,
    lock_waiters: LockWaiters<'_>,
    held_up: HeldUp<'_>,
) -> Found {
    let Some(waits) = waits.for_search() else {
        return Found::NoWait;
    };
    let counted = waits.iter().map(|wait| &**wait);
    let counted: Vec<&Wait> = counted.filter(|wait| wait.counts()).collect();
    let mut graph = WaitGraph {
        waits: (counted.iter().map(|&wait| (wait.awaited.id(), wait))).collect(),
        lock_waiters,
        held_up,
        started: counted.iter().map(|wait| wait.waiter.id()).collect(),
        jobs: HashMap::new(),
        parked: HashMap::new(),
        paused: HashMap::new(),
        wakers: Vec::new(),
        seen: Vec::new(),
    };
    let (mut depths, mut challenged) = (HashMap::new(), Vec::new());
    for wait in counted {
        if let Some(root) = graph.pause(&wait.waiter) {
            let cycle = graph.first_cycle(root, &mut depths);
            match cycle.iter().all(|wait| wait.is_confirmed()) {
                true => challenged.extend(cycle.last()),
                false => challenged.extend(cycle.iter().filter(|wait| !wait.is_confirmed())),
            }
        }
    }
    graph.paused.clear();
    discard(graph);
    challenged.iter().copied().for_each(Wait::challenge);
    match challenged.is_empty() {
        true => Found::NoCycle,
        false => Found::Cycle,
    }
}

impl<'a> WaitGraph<'a> {
    /// The open waits of the first cycle that it finds. `depths` has every vertex that was met, with its
    /// place on the path while it is on it.
    fn first_cycle(
        &mut self,
        root: Vertex,
        depths: &mut HashMap<Vertex, Option<usize>>,
    ) -> Vec<&'a Wait> {
        // Each step has the edge that led to it, and the edges that are still to follow.
        let mut path: Vec<(Edge<'a>, Vec<Edge<'a>>)> = Vec::new();
        let mut next = Some((root, None));
        loop {
            match next.map(|edge| (edge, depths.entry(edge.0))) {
                Some((edge, Entry::Vacant(unmet))) => {
                    unmet.insert(Some(path.len()));
                    path.push((edge, self.edges_from(edge.0)));
                }
                Some(((_, closing), Entry::Occupied(met))) => {
                    if let Some(depth) = *met.get() {
                        depths.extend(path.iter().map(|((vertex, _), _)| (*vertex, None)));
                        let waits = path[depth + 1..].iter().filter_map(|((_, wait), _)| *wait);
                        return waits.chain(closing).collect();
                    }
                }
                None => depths.extend(path.pop().map(|((vertex, _), _)| (vertex, None))),
            }
            let Some((_, edges)) = path.last_mut() else {
                return Vec::new();
            };
            next = edges.pop();
        }
    }

    fn edges_from(&mut self, vertex: Vertex) -> Vec<Edge<'a>> {
        match vertex {
            Vertex::Job(id) => self.held_up_by(&self.jobs[&id].clone()),
            Vertex::Queue(datum, index) => match self.parked[&datum].get(index) {
                Some((_, job)) => vec![
                    (Vertex::Queue(datum, index + 1), None),
                    (self.insert(job.clone()), None),
                ],
                None => Vec::new(),
            },
        }
    }

    fn held_up_by(&mut self, job: &JobRef) -> Vec<Edge<'a>> {
        let (mut edges, mut suspended) = (Vec::new(), Vec::new());
        for &access in job.accesses().iter().filter(|access| access.is_tracked()) {
            (self.held_up)(access);
            let parked = self.parked.entry(access.address());
            // SAFETY: T3, by D1.
            let parked = parked.or_insert_with(|| unsafe { parked_on(access) });
            let later = parked.partition_point(|(ticket, _)| *ticket <= access.number());
            edges.push((Vertex::Queue(access.address(), later), None));
            if access.mode() == Mode::Commute && self.started.contains(&job.id()) {
                let wakers = (self.lock_waiters)(access);
                suspended.extend(wakers.iter().filter_map(JobRef::woken_by));
                self.wakers.extend(wakers);
            }
        }
        match self.waits.get(&job.id()) {
            Some(&wait) => edges.extend(self.pause(&wait.waiter).map(|to| (to, Some(wait)))),
            None => suspended.extend(job.consumer(&mut self.wakers)),
        }
        edges.extend((suspended.iter()).filter_map(|job| Some((self.pause(job)?, None))));
        self.seen.append(&mut suspended);
        edges
    }

    /// `None` if the job waits no longer.
    fn pause(&mut self, job: &JobRef) -> Option<Vertex> {
        if let Entry::Vacant(entry) = self.paused.entry(job.id()) {
            entry.insert(job.pause()?);
        }
        Some(self.insert(job.clone()))
    }

    fn insert(&mut self, job: JobRef) -> Vertex {
        let id = job.id();
        self.jobs.entry(id).or_insert(job);
        Vertex::Job(id)
    }
}
