//! Plans one task: its turn, its memory, its copies and its launch.

use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use taskweft_places::{Argument, Dimensions, Event as CallerEvent, RawBuffer, Scalar, Wait};

use super::gather::Data;
use super::send::BATCH;
use super::{Attempt, Dispatcher, Draft, Engine, FollowUp, Rank, Sleep, Stall, State, Step};
use crate::device::access::{Access, Reducing};
use crate::device::block::{Block, Grant};
use crate::device::client::{Client, Event, OperationKind, Task};
use crate::device::pairing::{KernelCost, Workload};
use crate::device::point::{Input, Point, Points};
use crate::device::pool::Shortage;
use crate::device::ring::{Effect, TaskRef, Work};
use crate::device::sync_map::reduce;

/// A submitter looks for completions once in so many launches.
const POLL_PERIOD: usize = 32;

/// What a device task is for.
#[allow(missing_docs)]
pub enum Intent<'a, C: Client> {
    Launch(Launch<'a, C>),
    /// Brings the data to the device.
    Prefetch,
    /// Also keeps it from eviction.
    Pin,
    Unpin,
    /// Counts so many bytes that are outside the pool, until [`Dispatcher::unreserve`].
    Reserve(usize),
}

/// One call of a program. Its buffers are the request's accesses and then its scratch memory.
#[allow(missing_docs)]
pub struct Launch<'a, C: Client> {
    pub task: &'a (dyn Task<C::Error> + 'static),
    pub scalars: &'a [Scalar],
    pub dimensions: Dimensions,
    /// Where its kernel's times are kept, if it has a kernel.
    pub cost: Option<&'a Arc<KernelCost>>,
    /// The seconds that the caller expects.
    pub hint: Option<f64>,
    /// Something that the engine cannot see is waiting for its end.
    pub eager: bool,
    /// Its task may be cancelled until this is planned.
    pub is_cancellable: bool,
}

/// A task for one device.
#[allow(missing_docs)]
pub struct Request<'a, C: Client, A> {
    pub intent: Intent<'a, C>,
    pub accesses: &'a [A],
    /// The sizes of buffers for this task alone.
    pub scratch: &'a [usize],
    /// The caller's own events.
    pub after: &'a [CallerEvent],
    pub priority: i32,
    /// From [`Engine::next_submission`].
    pub submission: u64,
    /// The caller that submitted it is on this thread, and will say so if it goes on to wait for it.
    pub attended: bool,
}

impl<C: Client> Intent<'_, C> {
    /// A launch with no program only marks a point on its stream.
    pub(super) fn runs_kernel(&self) -> bool {
        matches!(self, Self::Launch(launch) if launch.task.program().is_some())
    }
}

/// What a planned task still waits for. Its waker is woken when that has retired.
pub enum Planned<E> {
    /// Nothing.
    Done,
    /// Its launch. A failure goes to [`Task::fail`].
    Launch(Point),
    /// The operations that fill its replica, each with where its failure is put.
    Fill(Vec<(Point, Arc<OnceLock<E>>)>),
}

impl<E> Planned<E> {
    /// The last operation that it names.
    #[inline]
    pub fn last(&self) -> Option<Point> {
        match self {
            Self::Done => None,
            Self::Launch(point) => Some(*point),
            Self::Fill(fills) => fills.last().map(|(point, _)| *point),
        }
    }
}

/// What a kernel's times are kept by: the items of a launch and the bytes of its buffers.
#[inline]
pub(super) fn launch_size<C: Client>(items: [usize; 3], accesses: &[impl Access<C>]) -> usize {
    let buffers = accesses
        .iter()
        .filter(|own| !own.is_hidden() && !matches!(own.reducing(), Some(Reducing::Follows(_))));
    let items = items.into_iter().fold(1, usize::saturating_mul);
    buffers
        .map(Access::bytes)
        .fold(items, usize::saturating_add)
}

type Outcome<E> = Result<Planned<E>, E>;

impl<C: Client> Engine<C> {
    /// Plans the task, or arranges for `waker` to be woken when it may try again. Either way the caller
    /// must then [follow up](Engine::follow_up).
    ///
    /// # Safety
    /// The task has its accesses, in the tracker's sense, and the launch's arguments suit its program. A
    /// launch's task stays alive and in place until the launch has retired (E7).
    pub unsafe fn plan<A: Access<C>>(
        &self,
        dispatcher: &Dispatcher<C>,
        request: &Request<'_, C, A>,
        attempt: &mut Attempt<C>,
        waker: &Waker,
    ) -> (Poll<Outcome<C::Error>>, FollowUp) {
        let rank: Rank = (-i64::from(request.priority), request.submission);
        loop {
            let mut state = dispatcher.lock();
            let planned_before = state.planned;
            state.leave_queue(attempt);
            let mut step = state.plan(request, rank, attempt, waker);
            while let Err(Stall::Allocate(sizes)) = &step {
                // No later task may take its turn meanwhile.
                if !state.queue.is_empty() && state.woken.is_none() {
                    (state.woken, attempt.queued) = (Some(rank), Some(rank));
                }
                let allocated;
                (state, allocated) = self.allocate(dispatcher, state, sizes, attempt);
                state.leave_queue(attempt);
                step = (allocated.map_err(Stall::Fail))
                    .and_then(|()| state.plan(request, rank, attempt, waker));
            }
            let (mut has_chores, mut is_first_held_back) = (!attempt.fresh.is_empty(), false);
            while let Some(grant) = attempt.fresh.pop() {
                state.pool.give_back(grant);
                state.starved = None;
            }
            match step {
                Ok(_) | Err(Stall::Fail(_)) => state.unbook(attempt),
                Err(_) => state.book(request, attempt),
            }
            match &step {
                Ok(_) | Err(Stall::Fail(_)) => {
                    state.expect_no_more(attempt);
                    (attempt.refusal, attempt.exact) = (None, false);
                }
                Err(Stall::Turn) => {
                    has_chores |= state.deferred.is_empty();
                    state.deferred.push((rank.1, rank.0), waker.clone());
                    attempt.queued = Some(rank);
                }
                Err(Stall::Distant(behind, terms)) => {
                    is_first_held_back = state.held_back.park(rank, *behind, *terms, waker);
                    (attempt.queued, attempt.parked) = (Some(rank), Some(*behind));
                }
                Err(stall @ (Stall::Queue | Stall::Full(_) | Stall::Memory(_))) => {
                    if let Stall::Memory(_) = stall {
                        state.starved = state.entry.await_block().then_some(rank);
                    } else if let Stall::Full(refusal) = stall {
                        state.starved.take_if(|starved| *starved == rank);
                        state.held_back.refuse(rank, *refusal);
                        is_first_held_back = true;
                    }
                    state.queue.push(rank, waker.clone());
                    attempt.queued = Some(rank);
                }
                Err(_) => {}
            }
            state.urgent |= matches!(step, Err(Stall::Memory(_))) && state.unclaimed > 0;
            // Its waiter may have come and gone to sleep already. In a burst, a tick's delay is cheaper.
            if !request.attended
                && state.burst <= BATCH
                && let Ok(Planned::Launch(point)) = step
            {
                let ring = &mut state.rings[point.stream.index()];
                ring.hurried = ring.hurried.max(point.number);
            }
            dispatcher.note_busy(&state);
            let changed = state.planned != planned_before;
            // A sleeping completion thread has no timer for it (E9).
            has_chores |= is_first_held_back && state.must_ring(true);
            let mut follow_up = state.follow_up(changed);
            follow_up.ring |= has_chores;
            drop(state);

            let poll = match step {
                Ok(planned) => Poll::Ready(Ok(planned)),
                Err(Stall::Fail(error)) => Poll::Ready(Err(error)),
                Err(Stall::Queue | Stall::Full(_) | Stall::Distant(..) | Stall::Turn) => {
                    Poll::Pending
                }
                Err(Stall::Memory(blockers)) => {
                    self.ring_after(dispatcher, blockers.iter());
                    Poll::Pending
                }
                Err(stall) => match self.resolve(stall, attempt, waker, true) {
                    Poll::Pending => Poll::Pending,
                    Poll::Ready(()) => {
                        self.follow_up(dispatcher, follow_up);
                        continue;
                    }
                },
            };
            return (poll, follow_up);
        }
    }

    /// For a task that ends without being planned.
    pub fn abandon(&self, dispatcher: &Dispatcher<C>, attempt: &mut Attempt<C>) {
        if attempt.queued.is_some() || attempt.expected.is_some() || attempt.booking.is_some() {
            let mut state = dispatcher.lock();
            state.unbook(attempt);
            state.leave_queue(attempt);
            state.expect_no_more(attempt);
            let follow_up = state.follow_up(false);
            drop(state);
            self.follow_up(dispatcher, follow_up);
        }
    }
}

impl<C: Client> State<C> {
    /// Counts a launch that has to wait in the backlog, for the tasks that have a choice of place.
    fn book<A: Access<C>>(&mut self, request: &Request<'_, C, A>, attempt: &mut Attempt<C>) {
        if let (Intent::Launch(launch), None) = (&request.intent, &attempt.booking) {
            let size = launch_size(launch.dimensions.items, request.accesses);
            let (work, guess) = (
                Workload::new(size, launch.hint),
                self.costs.unknown_kernel(),
            );
            attempt.booking = Some(self.outlook.backlog.book(launch.cost, work, guess, 0.0));
        }
    }

    #[inline]
    fn leave_queue(&mut self, attempt: &mut Attempt<C>) {
        let Some(rank) = attempt.queued.take() else {
            return;
        };
        self.held_back.forget(rank, attempt);
        if self.woken.take_if(|woken| *woken == rank).is_none() {
            // The task is polling, so this is not the last reference to it.
            self.queue.remove(&rank);
            self.deferred.remove(&(rank.1, rank.0));
        }
    }

    /// Whether the head of the queue should try again.
    #[inline]
    pub(super) fn can_admit(&self) -> bool {
        let head = self
            .queue
            .first()
            .filter(|&(&rank, _)| self.starved != Some(rank));
        head.is_some() && self.woken.is_none() && self.has_room() && !self.head_lacks_room()
    }

    #[inline]
    fn follow_up(&mut self, changed: bool) -> FollowUp {
        let send = self.is_worth_sending();
        let half_full = self.in_flight >= (self.settings.max_in_flight / 2).min(2 * POLL_PERIOD);
        FollowUp {
            send,
            poll: changed && self.burst % POLL_PERIOD == POLL_PERIOD - 1 && half_full && !self.held,
            // A sender rings for what it sends, and the launch then starts first.
            ring: (self.admitters == 0 && self.can_admit())
                || ((self.sleep == Sleep::Asleep || self.has_waiting() || !changed)
                    && self.must_ring(changed && !send)),
        }
    }

    #[inline]
    fn plan<A: Access<C>>(
        &mut self,
        request: &Request<'_, C, A>,
        rank: Rank,
        attempt: &mut Attempt<C>,
        waker: &Waker,
    ) -> Step<C, Planned<C::Error>> {
        if let Intent::Unpin = request.intent {
            request
                .accesses
                .iter()
                .for_each(|access| self.unpin(access));
            return Ok(Planned::Done);
        }
        if let Some(error) = self.entry.loss() {
            return Err(Stall::Fail(error.clone()));
        }
        attempt.check(&self.directory).map_err(Stall::Fail)?;
        let is_behind = self.queue.first().is_some_and(|(&head, _)| head < rank)
            || self.woken.is_some_and(|head| head < rank);
        // What runs no kernel need not wait with the launches that lack a stream.
        let passes =
            || !request.intent.runs_kernel() && self.is_crowded() && self.starved.is_none();
        if (is_behind && !passes()) || !self.has_room() {
            return Err(Stall::Queue);
        }
        match request.intent {
            Intent::Pin => attempt.exact = true,
            Intent::Reserve(bytes) => {
                return self.reserve_outside(bytes, attempt).map(|()| Planned::Done);
            }
            _ => {}
        }
        loop {
            self.now += 1;
            let mut data = Data::new();
            data.lock(request.accesses);
            let is_resident = self.gather(request.accesses, &mut data, attempt)?;
            if let Intent::Launch(launch) = &request.intent
                && self.is_crowded()
            {
                self.find_room(request, launch, &mut data)?;
            }
            let mut scratch = Vec::new();
            if !is_resident || !request.scratch.is_empty() {
                match self.reserve(request.accesses, request.scratch, rank, &mut data, attempt)? {
                    Ok(grants) => scratch = grants,
                    Err(shortage) => {
                        // Victims' locks come before these or after them, so none may be held (E1).
                        drop(data);
                        if let Shortage::Over { .. } = shortage {
                            self.check_budget(request.accesses, request.scratch)
                                .map_err(Stall::Fail)?;
                        }
                        self.relieve(shortage, attempt)?;
                        continue;
                    }
                }
                // Nothing stalls from here on (E2).
                self.fill_all(request, &mut data);
            }
            let planned = match &request.intent {
                Intent::Launch(launch) => {
                    Planned::Launch(self.launch(request, launch, &mut data, scratch, waker))
                }
                _ => self.keep(request, &mut data, waker),
            };
            if data.has_parts {
                for (index, access) in request.accesses.iter().enumerate() {
                    data.regions(index).simplify(&self.directory, access.rect());
                }
            }
            return Ok(planned);
        }
    }

    /// Plans a copy for each region that is out of date in the replica of an access that fetches it.
    #[inline(never)]
    fn fill_all<A: Access<C>>(&mut self, request: &Request<'_, C, A>, data: &mut Data<'_, C>) {
        for (index, access) in request.accesses.iter().enumerate() {
            let target = (access.residency(), data.replicas[index]);
            if let Some(host) = data
                .regions(index)
                .host
                .clone()
                .filter(|_| access.fetches())
            {
                data.each(index, access, |region, replicas| {
                    self.fill(region, replicas, target, &host, request.after);
                });
            }
        }
    }

    fn unpin(&mut self, access: &impl Access<C>) {
        let regions = &mut *access.residency().lock();
        let index = self.current_replica(regions, access);
        if let Some(replica) = regions
            .replicas
            .get_mut(index)
            .filter(|own| !own.block.is_adopted())
        {
            self.victims.unpin(replica.slot);
            regions.cut(access.rect());
            regions.each(access.rect(), |region, replicas| {
                region
                    .holding(index)
                    .into_iter()
                    .for_each(|own| own.set_pinned(false, replicas));
            });
        }
    }

    /// Ends a prefetch or a pin.
    fn keep<A: Access<C>>(
        &mut self,
        request: &Request<'_, C, A>,
        data: &mut Data<'_, C>,
        waker: &Waker,
    ) -> Planned<C::Error> {
        let mut fillers = Vec::new();
        for (index, access) in request.accesses.iter().enumerate() {
            let replica = data.replicas[index];
            data.each(index, access, |region, replicas| {
                let output = region.output;
                if let Some(holding) = region.holding(replica) {
                    holding.is_spare = false;
                    if matches!(request.intent, Intent::Pin) && !holding.is_pinned() {
                        holding.set_pinned(true, replicas);
                        replicas[replica].owner = access.identity();
                    }
                    let filler = self.directory.pending(&mut holding.filler);
                    fillers.extend(filler.map(|point| Input::new(point, output)));
                }
            });
        }
        if fillers.is_empty() {
            return Planned::Done;
        }
        for point in Points::from_iter(fillers.iter().map(|filler| filler.point)).iter() {
            let ring = &mut self.rings[point.stream.index()];
            ring.waiters.push(point.number, waker.clone());
            // Its waiter may have come and gone to sleep already.
            if !request.attended {
                ring.hurried = ring.hurried.max(point.number);
            }
        }
        Planned::Fill(Vec::from_iter(
            fillers
                .into_iter()
                .map(|filler| (filler.point, self.subscribe_to(filler))),
        ))
    }

    /// The buffer and the offset that a kernel gets for memory that starts so far into a block.
    #[inline(always)]
    fn address(&self, block: &Block, offset: usize) -> (RawBuffer, usize) {
        let (buffer, offset) = (block.buffer.raw(), block.offset + offset);
        match self.entry.offset_alignment {
            None => (RawBuffer(buffer.0.wrapping_byte_add(offset)), 0),
            Some(_) => (buffer, offset),
        }
    }

    #[inline]
    fn launch<A: Access<C>>(
        &mut self,
        request: &Request<'_, C, A>,
        launch: &Launch<'_, C>,
        data: &mut Data<'_, C>,
        scratch: Vec<Grant>,
        waker: &Waker,
    ) -> Point {
        let mut command = self.new_command();
        command.work = Work::Launch(TaskRef::new(launch.task), launch.dimensions);
        command.is_list = launch.task.as_list().is_some();
        command.scalars.extend_from_slice(launch.scalars);
        for event in request.after {
            command.waits.push(Wait::Event(event.clone()));
        }

        let mut dependencies = Points::default();
        for (index, access) in request.accesses.iter().enumerate() {
            let (writes, replica) = (access.writes(), data.replicas[index]);
            let input = |point: Option<Point>, output| {
                point.map(|point| Input {
                    point,
                    output,
                    access: index as u32,
                })
            };
            if let Some(Reducing::Follows(key)) = access.reducing() {
                data.each(index, access, |region, _| {
                    dependencies.extend(region.writer_before(key));
                    self.add_input(
                        &mut command,
                        input(region.writer_before(key), region.output),
                    );
                });
                continue;
            }
            data.each(
                index,
                access,
                #[inline(always)]
                |region, _| {
                    let (writer, mut filler) = (region.writer, None);
                    dependencies.extend(writer);
                    if writes {
                        dependencies.add_all(&region.readers);
                    }
                    if let Some(holding) = region.holding(replica) {
                        filler = holding.filler.filter(|&filler| Some(filler) != writer);
                        dependencies.extend(filler);
                        if writes {
                            dependencies.add_all(&holding.uses);
                        }
                    }
                    if access.needs() {
                        self.add_input(&mut command, input(writer, region.output));
                        self.add_input(&mut command, input(filler, region.output));
                    }
                },
            );
            let Some(mut argument) = access.argument() else {
                continue;
            };
            let has_parts = data.has_parts;
            if let Some(replica) = data.regions(index).replicas.get_mut(replica) {
                let mut offset = 0;
                if has_parts && replica.rect != access.rect() {
                    let rect = access.rect();
                    replica.order_part(writes, &mut dependencies);
                    offset = replica.rect.offset_of(rect) * (argument.bytes / rect.cells());
                }
                (argument.buffer, argument.offset) = self.address(&replica.block, offset);
            }
            command.arguments.push(argument);
        }
        let mut grants = scratch.iter();
        for &bytes in request.scratch {
            let mut argument = Argument::scratch(bytes);
            if let Some(grant) = (bytes > 0).then(|| grants.next()).flatten() {
                dependencies.add_all(&grant.uses);
                (argument.buffer, argument.offset) = self.address(&grant.block, 0);
            }
            command.arguments.push(argument);
        }

        let size = launch_size(launch.dimensions.items, request.accesses);
        let (mut estimate, lesson) = self.costs.launch(launch.cost, size, launch.hint);
        estimate.is_short &= !launch.eager;
        let (count, only) = (dependencies.len(), dependencies.only());
        let several = (count > 1).then(|| dependencies.clone());
        reduce(&self.directory, &mut dependencies);
        let penalty = self.costs.wait_penalty(launch.hint.is_some());
        let streams = match estimate.is_short && launch.hint.is_none() {
            true => self.short_kernel_streams(),
            false => self.kernel_streams(),
        };
        let stream = match self.is_crowded() {
            true => {
                let with_room = self.held_back.streams.iter().copied();
                self.map.choose(with_room, &dependencies, penalty)
            }
            false => self.map.choose(streams, &dependencies, penalty),
        };
        let stream = stream.unwrap_or(0);
        let point = self.append(Draft {
            kind: OperationKind::Launch,
            stream,
            dependencies: &mut dependencies,
            estimate,
            lesson,
            host_bytes: 0,
            command,
        });
        let is_own = |other: Point| other.stream == point.stream;
        let on_own = only.is_some_and(is_own) || several.is_some_and(|all| all.iter().any(is_own));
        let elided = count - usize::from(on_own) - dependencies.len();
        if elided > 0 {
            self.client.log(self.index, Event::WaitsElided(elided));
        }
        self.in_flight += 1;
        self.burst += 1;
        let ring = &mut self.rings[stream];
        if launch.eager {
            ring.hurried = point.number;
        }
        let (own_waker, command) = Self::record(&mut self.rings, point);
        *own_waker = Some(waker.clone());
        for (index, access) in request.accesses.iter().enumerate() {
            let (writes, replica) = (access.writes(), data.replicas[index]);
            let combines = match access.reducing() {
                Some(Reducing::Follows(_)) => continue,
                Some(Reducing::Combines(key)) => Some(key),
                None => None,
            };
            data.each(
                index,
                access,
                #[inline(always)]
                |region, replicas| {
                    if writes {
                        let proves =
                            region.note_write(&self.directory, replicas, replica, point, combines);
                        let mut effect = Effect::new(access.residency(), region.rect, proves);
                        if command.is_list {
                            (effect.access, region.output) = (index as u32, index as u32);
                        }
                        command.effects.push(effect);
                    } else {
                        region.note_read(replica, point);
                    }
                },
            );
            if data.has_parts
                && let Some(replica) = data.regions(index).replicas.get_mut(replica)
            {
                replica.note_part(access.rect(), writes, point);
            }
        }
        for mut grant in scratch {
            grant.uses.reset(Some(point));
            self.pool.give_back(grant);
        }
        point
    }
}
