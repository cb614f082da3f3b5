//! Plans one device task: its order, its memory, its copies and its launch.

use std::sync::Arc;
use std::task::Poll;

use smallvec::SmallVec;
use taskweft_places::Buffer;
use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::{JobContext, Stamps};

use super::coherence::BYTES_PER_SECOND;
use super::flight::{Plan, Sources};
use super::memory::Grant;
use super::replica::Replica;
use super::{Engine, Errand, Stall, State, Step};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::label::Label;
use crate::base::log::Event;
use crate::core::access::DataAccess;
use crate::core::data::Datum;
use crate::core::device::port::Port;
use crate::core::device::work::{Block, EventSlot, Launch, Op, Work};

/// What a device task is for.
pub(crate) enum Intent {
    /// The launch is taken when it is planned.
    Launch(Option<Box<Launch>>),
    Prefetch,
    Pin,
    Unpin,
}

pub(crate) struct Request<'a> {
    pub port: &'a Port,
    pub claims: &'a [DataAccess<'a>],
    /// The sizes of the buffers that follow the data's.
    pub scratch: &'a [usize],
    pub after: &'a [EventSlot],
    pub cost: Option<f64>,
    pub priority: i32,
    pub label: &'a Arc<Label>,
}

type Ids = SmallVec<[usize; 8]>;

impl Engine {
    /// Plans the task, and returns the operation that ends it, if any. The caller must then `send`.
    pub(crate) fn plan(
        &self,
        request: &Request<'_>,
        intent: &mut Intent,
        errand: &mut Errand,
        job: &JobContext<'_>,
    ) -> Poll<Result<Option<Arc<Op>>>> {
        let mut state = self.state.lock();
        let step = state.plan(request, intent, errand);
        let site = request.port.index;
        match &step {
            Err(Stall::Queue) => {
                let key = errand
                    .queued
                    .get_or_insert((site, (-i64::from(request.priority), state.tick)))
                    .1;
                state.sites[site].queue.insert(key, job.waker());
            }
            _ => state.leave_queue(errand),
        }
        if let Ok(Some(op)) = &step {
            state.wake_after(op.stamp, job.waker());
        }
        let poll = state.conclude(step, job);
        Self::unlock(state);
        poll
    }

    /// For a task that ends without being planned.
    pub(crate) fn abandon(&self, errand: &Errand) {
        if errand.queued.is_some() {
            self.update(|state| state.leave_queue(errand));
        }
    }

    /// Of these places, the one where the task would start soonest, counting the copies that it needs.
    pub(crate) fn choose_place<'p>(
        &self,
        ports: impl Iterator<Item = &'p Arc<Port>>,
        claims: &[DataAccess<'_>],
        scratch: &[usize],
    ) -> Option<&'p Arc<Port>> {
        let state = self.state.lock();
        let rated = ports.map(|port| {
            let (mut dependencies, mut moved) = (Stamps::default(), 0usize);
            let mut total = scratch.iter().copied().fold(0, usize::saturating_add);
            for claim in claims {
                let member = state.find_member(claim.datum).map(|id| &state.members[id]);
                dependencies.extend(
                    member
                        .and_then(|member| member.writer.as_ref())
                        .map(|op| op.stamp),
                );
                total = total.saturating_add(claim.datum.bytes());
                if claim.fetches() && !member.is_some_and(|member| member.is_valid_on(port.index)) {
                    moved = moved.saturating_add(claim.datum.bytes());
                }
            }
            let (site, map) = (&state.sites[port.index], &state.board.map);
            let start = map
                .choose(port.kernel_streams(), &map.reduce(&dependencies))
                .map_or(0.0, |(_, start)| start);
            let queued = site.queue.len() as f64 * map.mean_cost() / port.compute_streams as f64;
            (
                site.lost.is_some() || total > port.budget,
                start + queued + moved as f64 / BYTES_PER_SECOND,
                port,
            )
        });
        rated
            .min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
            .map(|(.., port)| port)
    }

    /// Makes a caller's buffer the only valid replica of a new datum.
    pub(crate) fn adopt(&self, datum: &Datum, port: &Port, buffer: Buffer) -> Result<()> {
        let block = Arc::new(Block {
            bytes: datum.bytes(),
            buffer: Mutex::new(Some(buffer)),
            adopted: true,
        });
        let mut state = self.state.lock();
        let id = state.member(datum)?;
        let replica = Replica {
            valid: true,
            pinned: true,
            ..state.replica(port, (block, Stamps::default()))
        };
        state.members[id].host_valid = false;
        state.members[id].replicas.push(replica);
        Ok(())
    }
}

impl State {
    fn leave_queue(&mut self, errand: &Errand) {
        if let Some((site, key)) = errand.queued
            && self.sites[site].queue.remove(&key).is_some()
        {
            self.wake_queue(site);
        }
    }

    fn replica(&self, port: &Port, (block, uses): Grant) -> Replica {
        Replica {
            site: port.index,
            block,
            valid: false,
            pinned: false,
            filler: None,
            uses,
            last_used: self.tick,
        }
    }

    fn plan(
        &mut self,
        request: &Request<'_>,
        intent: &mut Intent,
        errand: &mut Errand,
    ) -> Step<Option<Arc<Op>>> {
        let Request { port, claims, .. } = *request;
        self.tick += 1;
        if let Intent::Unpin = intent {
            claims
                .iter()
                .for_each(|claim| self.set_pinned(claim.datum, port, false));
            return Ok(None);
        }
        self.sites[port.index].lost.clone().map_or(Ok(()), Err)?;
        errand.check()?;
        self.check_budget(request)?;
        let ids = self.gather(request, errand)?;
        self.take_turn(request, errand)?;
        let scratch = self.allocate(request, &ids, errand)?;
        // Nothing stalls from here on (E2).
        for (claim, &id) in claims.iter().zip(&ids) {
            if claim.fetches() && !self.members[id].is_valid_on(port.index) {
                self.fill(id, port, request.after);
            }
        }
        if let Intent::Launch(launch) = intent {
            return Ok(launch
                .take()
                .map(|launch| self.launch(request, &ids, scratch, launch)));
        }
        if let Intent::Pin = intent {
            claims
                .iter()
                .for_each(|claim| self.set_pinned(claim.datum, port, true));
        }
        let member = ids.first().map(|&id| &self.members[id]);
        Ok(member.and_then(|member| member.on(port.index)?.filler.clone()))
    }

    fn set_pinned(&mut self, datum: &Datum, port: &Port, pinned: bool) {
        let Some(id) = self.find_member(datum) else {
            return;
        };
        if let Some(replica) = self.members[id].on_mut(port.index) {
            replica.pinned = pinned || replica.block.adopted;
        }
        self.invalidate(id, |_| false);
    }

    /// The claims' members, once all that they depend on is in the site's domain or has retired (E3).
    fn gather(&mut self, request: &Request<'_>, errand: &mut Errand) -> Step<Ids> {
        let mut outcome = Ok(());
        for &claim in request.claims {
            outcome = outcome.and(self.settle_overlaps(claim, claim.fetches(), errand));
        }
        outcome?;
        let (mut ids, mut outcome) = (Ids::new(), Ok(()));
        for &claim in request.claims {
            let id = self.member(claim.datum)?;
            ids.push(id);
            self.refresh(id, claim.datum.whole());
            claim.datum.check(claim.needs(), claim.writes())?;
            if claim.fetches() {
                outcome = outcome.and(self.make_reachable(id, request.port, errand));
            }
            let foreign = |stream: usize| {
                let site = self.flights[stream].0;
                site != request.port.index && !self.port(site).shares_domain(request.port)
            };
            outcome = outcome.and(
                self.after(
                    self.predecessors(id, claim)
                        .filter(|stamp| foreign(stamp.stream)),
                ),
            );
        }
        outcome.map(|()| ids)
    }

    fn predecessors(
        &self,
        id: usize,
        claim: DataAccess<'_>,
    ) -> impl Iterator<Item = taskweft_scheduler::Stamp> {
        let (member, writes) = (&self.members[id], claim.writes());
        member
            .writer
            .iter()
            .map(|op| op.stamp)
            .chain(member.readers.iter().filter(move |_| writes))
    }

    /// Stalls unless the site has room in flight and no task with a better claim is waiting.
    fn take_turn(&self, request: &Request<'_>, errand: &Errand) -> Step {
        let (port, site) = (request.port, &self.sites[request.port.index]);
        let key = errand
            .queued
            .map_or((-i64::from(request.priority), self.tick), |(_, key)| key);
        let first = site
            .queue
            .first_key_value()
            .is_none_or(|(&first, _)| first >= key);
        let room = site.in_flight < port.max_in_flight || self.board.is_held(port.index);
        if first && room {
            Ok(())
        } else {
            Err(Stall::Queue)
        }
    }

    /// Gives each member a replica on the site, and returns the scratch blocks.
    fn allocate(
        &mut self,
        request: &Request<'_>,
        ids: &Ids,
        errand: &mut Errand,
    ) -> Step<Vec<Grant>> {
        let port = request.port;
        let mut missing = Ids::new();
        for &id in ids {
            let member = &mut self.members[id];
            let bytes = member.host.bytes();
            match member.on_mut(port.index) {
                Some(replica) => replica.last_used = self.tick,
                None if bytes > 0 => missing.push(id),
                None => {}
            }
        }
        missing.sort_unstable();
        missing.dedup();
        let data = missing.iter().map(|&id| self.members[id].host.bytes());
        let sizes: Ids = data
            .chain(request.scratch.iter().copied().filter(|&bytes| bytes > 0))
            .collect();
        let mut grants = self.reserve(port, &sizes, errand)?;
        for (&id, grant) in missing.iter().zip(grants.drain(..missing.len())) {
            let replica = self.replica(port, grant);
            self.members[id].replicas.push(replica);
        }
        Ok(grants)
    }

    fn launch(
        &mut self,
        request: &Request<'_>,
        ids: &Ids,
        scratch: Vec<Grant>,
        mut launch: Box<Launch>,
    ) -> Arc<Op> {
        let site = request.port.index;
        let (mut dependencies, mut sources) = (Stamps::default(), Sources::new());
        for (&claim, &id) in request.claims.iter().zip(ids) {
            let member = &self.members[id];
            let replica = member.on(site);
            let filler = replica.and_then(|replica| replica.filler.as_ref());
            dependencies.extend(
                self.predecessors(id, claim)
                    .chain(filler.map(|op| op.stamp)),
            );
            dependencies.extend(
                replica
                    .iter()
                    .filter(|_| claim.writes())
                    .flat_map(|replica| replica.uses.iter()),
            );
            for op in member.writer.iter().chain(filler).filter(|_| claim.needs()) {
                if sources.last().is_none_or(|last| !Arc::ptr_eq(last, op)) {
                    sources.push(op.clone());
                }
            }
            if claim.is_argument() {
                launch
                    .blocks
                    .push(replica.map(|replica| replica.block.clone()));
            }
        }
        let mut blocks = scratch.iter().map(|(block, _)| block.clone());
        launch.blocks.extend(
            request
                .scratch
                .iter()
                .map(|&bytes| (bytes > 0).then(|| blocks.next())?),
        );
        scratch
            .iter()
            .for_each(|(_, uses)| dependencies.extend(uses.iter()));
        let map = &mut self.board.map;
        let (cost, reduced) = (map.cost(request.cost), map.reduce(&dependencies));
        let streams = request.port.kernel_streams();
        let stream = map
            .choose(streams.clone(), &reduced)
            .map_or(streams.start, |(stream, _)| stream);
        let crossing = dependencies.iter().filter(|stamp| stamp.stream != stream);
        let saved = crossing.count() - map.waits(stream, &reduced).count();
        request.port.log.emit(Event::WaitsElided(saved));
        let op = self.issue(Plan {
            stream,
            dependencies: &reduced,
            sources,
            after: request.after,
            cost,
            label: Some(request.label.clone()),
            work: Work::Launch(launch),
        });
        for (claim, &id) in request.claims.iter().zip(ids) {
            self.note_use(id, site, claim.writes(), &op);
        }
        for (block, _) in scratch {
            self.give_back_block(site, (block, [op.stamp].into_iter().collect()));
        }
        op
    }

    fn note_use(&mut self, id: usize, site: usize, writes: bool, op: &Arc<Op>) {
        let member = &mut self.members[id];
        if !writes {
            member.readers.add(op.stamp);
            return member
                .on_mut(site)
                .into_iter()
                .for_each(|replica| replica.uses.add(op.stamp));
        }
        (member.writer, member.readers) = (Some(op.clone()), Stamps::default());
        if let Some(replica) = member.on_mut(site) {
            replica.uses = [op.stamp].into_iter().collect();
            (replica.valid, replica.filler) = (true, Some(op.clone()));
            member.host_valid = false;
            self.invalidate(id, |replica| replica.site != site);
        }
    }
}

impl State {
    fn check_budget(&self, request: &Request<'_>) -> Result<()> {
        let port = request.port;
        let total = |data: &mut dyn Iterator<Item = &Datum>| {
            data.map(Datum::bytes)
                .chain(request.scratch.iter().copied())
                .fold(0, usize::saturating_add)
        };
        if total(&mut request.claims.iter().map(|claim| claim.datum)) <= port.budget {
            return Ok(());
        }
        let mut distinct: Vec<&Datum> = request.claims.iter().map(|claim| claim.datum).collect();
        distinct.sort_by_key(|&datum| std::ptr::from_ref(datum));
        distinct.dedup_by_key(|&mut datum| std::ptr::from_ref(datum));
        let replica = |datum: &Datum| self.members[self.find_member(datum)?].on(port.index);
        let need = total(
            &mut distinct
                .into_iter()
                .filter(|datum| replica(datum).is_none_or(|own| !own.block.adopted)),
        );
        if need <= port.budget {
            return Ok(());
        }
        let (name, budget) = (port.info.name(), port.budget);
        Err(Error::new(
            ErrorKind::OutOfMemory,
            format!("it needs {need} bytes on {name}, whose budget is {budget} bytes"),
        ))
    }
}
