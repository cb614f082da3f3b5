//! Plans one task: its turn, its memory, its copies and its launch.

use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use smallvec::SmallVec;
use taskweft_places::{Argument, Buffer, Dimensions, Event as CallerEvent, Scalar, Wait};

use super::coherence::{refresh, region_of, settle_overlaps};
use super::send::BATCH;
use super::{Attempt, Dispatcher, Draft, Engine, FollowUp, Rank, Sleep, Stall, State, Step};
use crate::device::access::Access;
use crate::device::client::{Client, Event, OperationKind, Task};
use crate::device::cost::KernelCost;
use crate::device::lock::DatumGuard;
use crate::device::point::{Point, Points};
use crate::device::pool::{BlockRef, Class, Grant, Wanted};
use crate::device::residency::{Contents, Region, Regions, Replica};
use crate::device::ring::{Effect, TaskRef, Work};
use crate::device::sync_map::reduce;

/// A task with no more accesses than this is planned with no allocation.
const INLINE: usize = 20;
/// A submitter looks for completions once in so many launches.
const POLL_PERIOD: usize = 32;
/// Scratch memory has no type, so it is aligned for any that its size allows, up to this.
const SCRATCH_ALIGN: usize = 4096;

/// What a device task is for.
#[allow(missing_docs)]
pub enum Intent<'a, C: Client> {
    Launch(Launch<'a, C>),
    /// Brings the data to the device.
    Prefetch,
    /// Also keeps it from eviction.
    Pin,
    Unpin,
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

/// What a planned task still waits for. Its waker is woken when that has retired.
pub enum Planned<E> {
    /// Nothing.
    Done,
    /// Its launch. A failure goes to [`Task::fail`].
    Launch(Point),
    /// The operation that fills its replica, and where that one's failure is put.
    Fill(Point, Arc<OnceLock<E>>),
}

type Outcome<E> = Result<Planned<E>, E>;

/// A task's data, locked (E1).
struct Data<'a, C: Client> {
    guards: SmallVec<[DatumGuard<'a, Regions<C>>; INLINE]>,
    /// By access, the index of its guard. Empty if that is the access's own index.
    indices: SmallVec<[u32; INLINE]>,
}

impl<'a, C: Client> Data<'a, C> {
    /// Trying them in the order given needs no sorting, and cannot deadlock because it never waits.
    #[inline]
    fn lock<A: Access<C>>(&mut self, accesses: &'a [A]) {
        for access in accesses {
            match access.residency().try_lock() {
                Some(guard) => self.guards.push(guard),
                None => return self.lock_by_address(accesses),
            }
        }
    }

    /// For when one is busy, or is named twice.
    #[inline(never)]
    fn lock_by_address<A: Access<C>>(&mut self, accesses: &'a [A]) {
        self.guards.clear();
        let address = |access: &A| Arc::as_ptr(access.residency()).addr();
        let mut order: SmallVec<[(usize, usize); INLINE]> =
            accesses.iter().map(address).zip(0..).collect();
        order.sort_unstable();
        self.indices.resize(accesses.len(), 0);
        let mut last = 0;
        for &(address, index) in &order {
            if std::mem::replace(&mut last, address) != address {
                self.guards.push(accesses[index].residency().lock());
            }
            self.indices[index] = self.guards.len() as u32 - 1;
        }
    }

    #[inline(always)]
    fn index(&self, access: usize) -> usize {
        self.indices
            .get(access)
            .map_or(access, |&index| index as usize)
    }

    #[inline(always)]
    fn regions(&mut self, access: usize) -> &mut Regions<C> {
        let index = self.index(access);
        &mut self.guards[index]
    }

    #[inline(always)]
    fn region(&mut self, index: usize, access: &impl Access<C>) -> &mut Region<C> {
        let region = self.regions(index).get(access.key());
        region.expect("gathering made the region")
    }
}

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
            let step = state.plan(request, rank, attempt, waker);
            if let Err(Stall::Queue | Stall::Memory(_)) = &step {
                if let Err(Stall::Memory(_)) = &step {
                    state.starved = state.entry.await_block().then_some(rank);
                }
                state.queue.push(rank, waker.clone());
                attempt.queued = Some(rank);
            }
            state.urgent |= matches!(step, Err(Stall::Memory(_))) && state.unclaimed > 0;
            // Its waiter may have come and gone to sleep already. In a burst, a tick's delay is cheaper.
            if !request.attended
                && state.burst <= BATCH
                && let Ok(Planned::Launch(point) | Planned::Fill(point, _)) = step
            {
                let ring = &mut state.rings[point.stream.index()];
                ring.hurried = ring.hurried.max(point.number);
            }
            dispatcher.note_busy(&state);
            let changed = state.planned != planned_before;
            let follow_up = state.follow_up(changed);
            drop(state);

            let poll = match step {
                Ok(planned) => Poll::Ready(Ok(planned)),
                Err(Stall::Fail(error)) => Poll::Ready(Err(error)),
                Err(Stall::Queue) => Poll::Pending,
                Err(Stall::Memory(blockers)) => {
                    self.ring_after(dispatcher, &blockers);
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
        if attempt.queued.is_some() {
            let mut state = dispatcher.lock();
            state.leave_queue(attempt);
            let follow_up = state.follow_up(false);
            drop(state);
            self.follow_up(dispatcher, follow_up);
        }
    }

    /// How long until a task would start on the device, counting its copies. Infinite if it cannot.
    pub fn delay<A: Access<C>>(
        &self,
        dispatcher: &Dispatcher<C>,
        accesses: &[A],
        scratch: &[usize],
    ) -> f64 {
        let state = dispatcher.lock();
        let (mut writers, mut moved) = (Points::default(), 0usize);
        let mut total = scratch.iter().copied().fold(0, usize::saturating_add);
        for access in accesses {
            let mut regions = access.residency().lock();
            let region = regions.get(access.key());
            writers.extend(region.as_ref().and_then(|region| region.writer));
            total = total.saturating_add(access.bytes());
            if access.fetches() && !region.is_some_and(|region| region.is_valid_on(state.index)) {
                moved = moved.saturating_add(access.bytes());
            }
        }
        if state.entry.loss().is_some() || total > state.settings.budget {
            return f64::INFINITY;
        }
        let streams = state.kernel_streams();
        let queued = state.queue.len() as f64 * state.costs.unknown_kernel() / streams.len() as f64;
        state.map.delay(streams, &writers)
            + queued
            + state.costs.copy_time(OperationKind::Upload, moved)
    }

    /// Makes a caller's buffer the only valid replica of a new datum.
    pub fn adopt(
        &self,
        dispatcher: &Dispatcher<C>,
        access: &impl Access<C>,
        buffer: &Buffer,
    ) -> Result<(), C::Error> {
        let mut state = dispatcher.lock();
        let mut regions = access.residency().lock();
        let region = region_of(&mut regions, access)?;
        let grant = state
            .pool
            .add(Class::new(access.bytes(), 1), Some(buffer.clone()));
        let replica = state.attach(region, access, grant);
        (replica.contents, replica.pinned) = (Contents::Valid, true);
        region.host_valid = false;
        Ok(())
    }
}

fn scratch_class(bytes: usize) -> Class {
    Class::new(bytes, 1 << (bytes | SCRATCH_ALIGN).trailing_zeros())
}

impl<C: Client> State<C> {
    #[inline]
    fn leave_queue(&mut self, attempt: &mut Attempt<C>) {
        if let Some(rank) = attempt.queued.take()
            && self.woken.take_if(|woken| *woken == rank).is_none()
        {
            // The task is polling, so this is not the last reference to it.
            self.queue.remove(&rank);
        }
    }

    /// Whether the head of the queue should try again.
    #[inline]
    pub(super) fn can_admit(&self) -> bool {
        let head = self
            .queue
            .first()
            .filter(|&(&rank, _)| self.starved != Some(rank));
        head.is_some() && self.woken.is_none() && self.has_room()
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
                || ((self.sleep == Sleep::Asleep || !self.queue.is_empty() || !changed)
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
        if is_behind || !self.has_room() {
            return Err(Stall::Queue);
        }
        self.now += 1;
        loop {
            let mut data = Data {
                guards: SmallVec::new(),
                indices: SmallVec::new(),
            };
            data.lock(request.accesses);
            let is_resident = self.gather(request.accesses, &mut data, attempt)?;
            let mut scratch = SmallVec::new();
            if !is_resident || !request.scratch.is_empty() {
                if let Err(wanted) = self.reserve(request, &mut data, &mut scratch) {
                    // Victims' locks come before these or after them, so none may be held (E1).
                    drop(data);
                    self.check_budget(request).map_err(Stall::Fail)?;
                    self.make_room(&wanted, attempt)?;
                    continue;
                }
                // Nothing stalls from here on (E2).
                for (index, access) in request.accesses.iter().enumerate() {
                    let region = data.region(index, access);
                    if access.fetches() && !region.is_valid_on(self.index) {
                        self.fill(region, access, request.after);
                    }
                }
            }
            return Ok(match &request.intent {
                Intent::Launch(launch) => {
                    Planned::Launch(self.launch(request, launch, &mut data, &mut scratch, waker))
                }
                _ => self.keep(request, &mut data, waker),
            });
        }
    }

    /// Refuses a task that alone needs more than the budget.
    fn check_budget<A: Access<C>>(&self, request: &Request<'_, C, A>) -> Result<(), C::Error> {
        let scratch = request
            .scratch
            .iter()
            .copied()
            .fold(0, usize::saturating_add);
        let budget = self.settings.budget;
        if request
            .accesses
            .iter()
            .map(A::bytes)
            .fold(scratch, usize::saturating_add)
            <= budget
        {
            return Ok(());
        }
        let identity = |access: &&A| (Arc::as_ptr(access.residency()), access.key());
        let mut distinct: Vec<&A> = request.accesses.iter().collect();
        distinct.sort_by_key(identity);
        distinct.dedup_by_key(|access| identity(access));
        distinct.retain(|access| {
            let mut regions = access.residency().lock();
            let replica = regions
                .get(access.key())
                .and_then(|region| region.on(self.index));
            replica.is_none_or(|replica| !replica.block.adopted)
        });
        match distinct
            .into_iter()
            .map(A::bytes)
            .fold(scratch, usize::saturating_add)
        {
            need if need <= budget => Ok(()),
            need => Err(C::out_of_memory(format!(
                "it needs {need} bytes on {}, whose budget is {budget} bytes",
                self.name
            ))),
        }
    }

    /// Stalls until all that the task depends on is in this domain or has retired (E3). True if all its
    /// data is valid here already.
    #[inline]
    fn gather<A: Access<C>>(
        &mut self,
        accesses: &[A],
        data: &mut Data<'_, C>,
        attempt: &mut Attempt<C>,
    ) -> Step<C, bool> {
        let (directory, mut stall, mut is_resident) = (&*self.directory, None, true);
        for (index, access) in accesses.iter().enumerate() {
            let regions = data.regions(index);
            if regions.has_parts() || access.key().0 != 0 {
                // Every copy is started before any is waited for.
                if let Err(why) = settle_overlaps(directory, regions, access, attempt) {
                    stall.get_or_insert(why);
                }
            }
        }
        if let Some(why) = stall {
            return Err(why);
        }
        for (index, access) in accesses.iter().enumerate() {
            let region = region_of(data.regions(index), access).map_err(Stall::Fail)?;
            refresh(directory, region, access);
            access.check().map_err(Stall::Fail)?;
            let is_valid = region.on(self.index).is_some_and(|replica| {
                self.pool.touch(&replica.block, self.now);
                replica.is_valid()
            });
            is_resident &= is_valid || access.bytes() == 0;
            if (!is_valid || directory.has_domains())
                && let Err(why) = self.make_reachable(region, access, attempt)
            {
                stall.get_or_insert(why);
            }
        }
        stall.map_or(Ok(is_resident), Err)
    }

    /// Finds blocks for the data that has none here, and for the scratch memory: all of them, or none.
    #[inline(never)]
    fn reserve<A: Access<C>>(
        &mut self,
        request: &Request<'_, C, A>,
        data: &mut Data<'_, C>,
        scratch: &mut SmallVec<[Grant; 1]>,
    ) -> Result<(), Wanted> {
        let lacks_block = |&index: &usize| {
            let access = &request.accesses[index];
            access.bytes() > 0 && data.region(index, access).on(self.index).is_none()
        };
        let mut missing: SmallVec<[usize; INLINE]> =
            (0..request.accesses.len()).filter(lacks_block).collect();
        // Readers may name one datum twice.
        let identity = |&index: &usize| (data.index(index), request.accesses[index].key());
        missing.sort_unstable_by_key(identity);
        missing.dedup_by_key(|index| identity(index));

        let class_of = |index: usize| {
            Class::new(
                request.accesses[index].bytes(),
                request.accesses[index].align(),
            )
        };
        let scratch_classes = request
            .scratch
            .iter()
            .filter(|&&bytes| bytes > 0)
            .map(|&bytes| scratch_class(bytes));
        let mut wanted = Wanted::new();
        for class in missing
            .iter()
            .map(|&index| class_of(index))
            .chain(scratch_classes.clone())
        {
            *wanted.entry(class).or_default() += 1;
        }
        self.collect_blocks();
        let Ok(mut spare) = self.pool.spare(&wanted) else {
            return Err(wanted);
        };
        for &index in &missing {
            let grant = self.pool.grant(class_of(index), &mut spare, |point| {
                self.directory.is_retired(point)
            });
            let access = &request.accesses[index];
            self.attach(data.region(index, access), access, grant);
        }
        let is_retired = |point| self.directory.is_retired(point);
        scratch.extend(scratch_classes.map(|class| self.pool.grant(class, &mut spare, is_retired)));
        self.pool.trim(None, is_retired);
        Ok(())
    }

    fn attach<'r>(
        &mut self,
        region: &'r mut Region<C>,
        access: &impl Access<C>,
        grant: Grant,
    ) -> &'r mut Replica {
        self.pool.set_owner(
            &grant.block,
            (access.residency().clone(), access.key()),
            self.now,
        );
        let index = region.replicas.len();
        region.replicas.push(Replica::new(self.index, grant));
        &mut region.replicas[index]
    }

    fn unpin(&mut self, access: &impl Access<C>) {
        if let Some(region) = access.residency().lock().get(access.key()) {
            if let Some(replica) = region.on(self.index) {
                replica.pinned = replica.block.adopted;
            }
            region.tidy(&self.directory);
        }
    }

    /// Ends a prefetch or a pin.
    fn keep<A: Access<C>>(
        &mut self,
        request: &Request<'_, C, A>,
        data: &mut Data<'_, C>,
        waker: &Waker,
    ) -> Planned<C::Error> {
        let mut filler = None;
        for (index, access) in request.accesses.iter().enumerate() {
            if let Some(replica) = data.region(index, access).on(self.index) {
                replica.pinned |= matches!(request.intent, Intent::Pin);
                filler = filler.or(self.directory.pending(&mut replica.filler));
            }
        }
        let Some(point) = filler else {
            return Planned::Done;
        };
        self.rings[point.stream.index()]
            .waiters
            .push(point.number, waker.clone());
        Planned::Fill(point, self.subscribe(point))
    }

    #[inline]
    fn launch<A: Access<C>>(
        &mut self,
        request: &Request<'_, C, A>,
        launch: &Launch<'_, C>,
        data: &mut Data<'_, C>,
        scratch: &mut SmallVec<[Grant; 1]>,
        waker: &Waker,
    ) -> Point {
        let mut command = self.new_command();
        command.work = Work::Launch(TaskRef::new(launch.task), launch.dimensions);
        command.scalars.extend_from_slice(launch.scalars);
        for event in request.after {
            command.waits.push(Wait::Event(event.clone()));
        }

        let mut dependencies = Points::default();
        let mut size = launch
            .dimensions
            .items
            .into_iter()
            .fold(1, usize::saturating_mul);
        for (index, access) in request.accesses.iter().enumerate() {
            let (region, writes) = (data.region(index, access), access.writes());
            let (writer, mut filler, mut block) = (region.writer, None, None);
            dependencies.extend(writer);
            if writes {
                dependencies.add_all(&region.readers);
            }
            if let Some(replica) = region.on(self.index) {
                filler = replica.filler.filter(|&filler| Some(filler) != writer);
                block = Some(BlockRef::new(&replica.block));
                dependencies.extend(filler);
                if writes {
                    dependencies.add_all(&replica.uses);
                }
            }
            if access.needs() {
                self.add_input(&mut command, writer);
                self.add_input(&mut command, filler);
            }
            if let Some(argument) = &region.argument {
                size = size.saturating_add(argument.bytes);
                command.blocks.push(block);
                command.arguments.push(Argument {
                    reads: access.needs(),
                    writes,
                    shape: argument.shape.clone(),
                    ..*argument
                });
            }
        }
        let mut grants = scratch.iter();
        for &bytes in request.scratch {
            let grant = (bytes > 0).then(|| grants.next()).flatten();
            dependencies.extend(grant.iter().flat_map(|grant| grant.uses.iter()));
            command
                .blocks
                .push(grant.map(|grant| BlockRef::new(&grant.block)));
            command.arguments.push(Argument::scratch(bytes));
        }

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
        let stream = self
            .map
            .choose(streams, &dependencies, penalty)
            .unwrap_or(0);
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
            let region = data.region(index, access);
            if access.writes() {
                command.effects.push(Effect {
                    region: (access.residency().clone(), access.key()),
                    proves: region.note_write(&self.directory, self.index, point),
                });
            } else {
                region.note_read(self.index, point);
            }
        }
        while let Some(mut grant) = scratch.pop() {
            grant.uses.reset(Some(point));
            self.pool.give_back(grant);
        }
        point
    }
}
