//! Gets a task its blocks: from the pool, from the driver, or from other data.
//!
//! The driver is asked before the task is planned, so that a refusal can still be answered by evicting.

use std::sync::Arc;
use std::time::{Duration, Instant};

use taskweft_places::FaultKind;

use super::{Attempt, Backend, Dispatcher, Engine, Stall, State, Step};
use crate::device::access::{Access, Reducing};
use crate::device::block::{Block, Grant, Size};
use crate::device::client::{Client, Event};
use crate::device::lock::{DeviceGuard, assert_unlocked};
use crate::device::point::Points;
use crate::device::pool::{Shortage, Terms, Want};
use crate::device::victims::{Need, Rank};
use crate::sync::MODELLED;

/// Data below this share of the budget makes no difference to eviction, so its tasks are not announced.
const NOTABLE_SHARE: usize = 1 << 16;
/// A task leaves memory to an earlier one for so long, or ten times that while long work is in flight.
/// The earlier one may be waiting for it in some way that the runtime cannot see.
const PATIENCE: Duration = Duration::from_secs(1);
/// Unused memory goes back to the driver after the device has been idle for so long, or else at this age.
const IDLE_FOR: Duration = Duration::from_millis(250);
const UNUSED_FOR: Duration = Duration::from_secs(10);

/// What the completion thread remembers for [`State::look_after_memory`].
#[derive(Default)]
pub(super) struct Timers {
    /// When the count of operations last changed, and that count.
    quiet: Option<(Instant, u64)>,
    /// A moment, and the pool's clock then.
    mark: Option<(Instant, u64)>,
    /// Since when tasks have been leaving memory to this one.
    deferring: Option<(Instant, Option<Rank>)>,
}

impl<C: Client> State<C> {
    /// Takes in the blocks that were given back from outside the lock.
    #[inline]
    pub(super) fn collect_blocks(&mut self) {
        self.entry.collect(|slot, grant| {
            self.victims.remove(slot);
            self.pool.give_back(grant);
            self.starved = None;
        });
    }

    /// A block for each request, or why there is none.
    pub(super) fn take_blocks(
        &mut self,
        wanted: &[Want],
        follows: &Points,
        attempt: &mut Attempt<C>,
    ) -> Result<Vec<Grant>, Shortage> {
        self.collect_blocks();
        let lowered = attempt.refusal.as_ref().map(|refusal| refusal.0);
        let terms = Terms {
            directory: &self.directory,
            follows,
            limit: self.settings.budget.min(lowered.unwrap_or(usize::MAX)),
            exact: attempt.exact,
        };
        self.pool.reserve(wanted, &terms, &mut attempt.fresh)
    }

    /// Makes room in the budget for memory that is not the pool's, and counts it.
    #[cold]
    pub(super) fn reserve_outside(&mut self, bytes: usize, attempt: &mut Attempt<C>) -> Step<C> {
        let budget = self.settings.budget;
        if bytes > budget {
            let name = &self.name;
            let why = format!("it needs {bytes} bytes on {name}, whose budget is {budget} bytes");
            return Err(Stall::Fail(C::out_of_memory(why)));
        }
        loop {
            self.now += 1;
            self.collect_blocks();
            match self.pool.reserve_outside(bytes, budget, &self.directory) {
                Ok(()) => return Ok(()),
                Err(shortage) => self.relieve(shortage, attempt)?,
            }
        }
    }

    /// Stalls a task that would go ahead of earlier ones with memory that they will need. It would only
    /// make them evict what it has produced.
    pub(super) fn defer_to_earlier(&mut self, rank: Rank, wanted: &[Want]) -> Step<C> {
        let bytes = wanted.iter().map(|want| want.size.bytes);
        let needed = |spoken_for| bytes.fold(spoken_for, usize::saturating_add);
        match self.victims.spoken_for(rank).map(needed) {
            Some(needed)
                if needed > self.settings.budget && self.given_up_on != self.victims.earliest() =>
            {
                Err(Stall::Turn)
            }
            _ => Ok(()),
        }
    }

    /// Lets the earliest of the deferred tasks try again.
    fn recall_deferred(&mut self) {
        if let Some(((submission, priority), waker)) = self.deferred.pop_first() {
            self.queue.push((priority, submission), waker);
        }
    }

    /// The task is planned, or gives up its place for now.
    #[inline]
    pub(super) fn expect_no_more(&mut self, attempt: &mut Attempt<C>) {
        if let Some(submission) = attempt.expected.take() {
            self.victims.expect_no_more(submission);
            self.recall_deferred();
        }
    }

    /// Deals with a shortage, once the task's data is unlocked (E1). `Ok` if it should try again at once.
    pub(super) fn relieve(&mut self, shortage: Shortage, attempt: &mut Attempt<C>) -> Step<C> {
        let (excess, coming, blockers) = match shortage {
            Shortage::Await(point) => return Err(Stall::On(point)),
            Shortage::Allocate(sizes) if self.freeing == 0 => return Err(Stall::Allocate(sizes)),
            // The driver still has memory that the pool no longer counts.
            Shortage::Allocate(sizes) => {
                self.pool.held -= sizes.iter().map(|(_, bytes)| bytes).sum::<usize>();
                return Err(Stall::Memory(Box::default()));
            }
            Shortage::Over {
                excess,
                coming,
                blockers,
            } => (excess, coming, blockers),
        };
        // Its own replicas and blocks may be larger than it needs.
        if self.make_room(excess, coming, blockers, attempt)?
            || !std::mem::replace(&mut attempt.exact, true)
        {
            attempt
                .fresh
                .drain(..)
                .for_each(|grant| self.pool.give_back(grant));
            return Ok(());
        }
        let budget = self.settings.budget;
        let weights = match self.pool.outside {
            0 => String::new(),
            bytes => format!(", or the {bytes} bytes of loaded kernels' weights"),
        };
        match attempt.refusal.take() {
            Some(refusal) => Err(Stall::Fail(refusal.1)),
            None => Err(Stall::Fail(C::out_of_memory(format!(
                "it needs {excess} bytes more than the budget of {budget} bytes on {} has left: the rest is pinned or its own{weights}",
                self.name
            )))),
        }
    }

    pub(super) fn log_allocations(&mut self) {
        (self.unlogged.drain(..))
            .for_each(|bytes| self.client.log(self.index, Event::Allocated(bytes)));
    }

    /// Takes the blocks that are due to be freed. [`State::note_freed`] must follow if there are any.
    pub(super) fn start_freeing(&mut self, blocks: &mut Vec<Block>) -> bool {
        std::mem::swap(blocks, &mut self.pool.to_free);
        if !blocks.is_empty() {
            self.freeing += 1;
            self.log_allocations();
        }
        !blocks.is_empty()
    }

    /// Whether a task that waited for that should be let try again.
    pub(super) fn note_freed(&mut self) -> bool {
        self.freeing -= 1;
        self.starved.take().is_some()
    }

    /// Gives unused memory back, and ends the patience of deferred tasks. Returns how soon to come again.
    pub(super) fn look_after_memory(&mut self, timers: &mut Timers) -> Option<Duration> {
        // A model has no clock.
        if MODELLED {
            return None;
        }
        let (now, mut again) = (Instant::now(), None);
        let earliest = self.victims.earliest();
        timers
            .deferring
            .take_if(|(_, own)| *own != earliest || self.deferred.is_empty());
        if !self.deferred.is_empty() {
            let (since, _) = *timers.deferring.get_or_insert((now, earliest));
            if now - since >= PATIENCE * if self.load.0 > 0 { 10 } else { 1 } {
                self.given_up_on = earliest;
                self.recall_deferred();
            }
            again = Some(PATIENCE / 4);
        }
        timers
            .quiet
            .take_if(|(_, planned)| *planned != self.planned || self.unretired > 0);
        let (quiet, _) = *timers.quiet.get_or_insert((now, self.planned));
        let (marked, mark) = *timers.mark.get_or_insert((now, self.pool.now()));
        if now - quiet >= IDLE_FOR && self.unretired == 0 {
            self.pool.trim(&self.directory, u64::MAX);
        } else if now - marked >= UNUSED_FOR {
            self.pool.trim(&self.directory, mark);
            timers.mark = None;
        }
        again.or(self.pool.has_idle_segment().then_some(IDLE_FOR))
    }
}

impl<C: Client> Dispatcher<C> {
    /// Stops counting bytes that an [`Intent::Reserve`](super::Intent::Reserve) has counted.
    pub fn unreserve(&self, bytes: usize) {
        let mut state = self.lock();
        state.pool.unreserve_outside(bytes);
        if state.starved.take().is_some() {
            drop(state);
            self.ring();
        }
    }
}

impl<C: Client> Engine<C> {
    /// Tells the device of a task that is submitted, so that eviction knows what it will need. The attempt
    /// is that of the task's [plan](Engine::plan), or else is [abandoned](Engine::abandon).
    #[inline]
    pub fn announce<A: Access<C>>(
        &self,
        dispatcher: &Dispatcher<C>,
        accesses: impl Iterator<Item = A> + Clone,
        (priority, submission): (i32, u64),
        attempt: &mut Attempt<C>,
    ) {
        let notable = accesses.filter(|access| access.bytes() > dispatcher.budget / NOTABLE_SHARE);
        if notable.clone().next().is_some() {
            let mut state = dispatcher.lock();
            let need = |access: A| {
                let datum = Arc::as_ptr(access.residency()).addr();
                let need = Need {
                    rect: access.rect(),
                    bytes: access.bytes(),
                    writes: access.writes(),
                    reduction: match access.reducing() {
                        Some(Reducing::Combines(key)) => Some(key),
                        _ => None,
                    },
                };
                ((datum, state.replica_for(&access)), need)
            };
            let needs = notable.map(need).collect();
            state
                .victims
                .expect((-i64::from(priority), submission), needs);
            attempt.expected = Some(submission);
        }
    }

    /// Frees what is due, and then gets the segments that the pool has counted. They go to the attempt.
    pub(super) fn allocate<'a>(
        &self,
        dispatcher: &'a Dispatcher<C>,
        mut state: DeviceGuard<'a, State<C>>,
        sizes: &[(Size, usize)],
        attempt: &mut Attempt<C>,
    ) -> (DeviceGuard<'a, State<C>>, Result<(), C::Error>) {
        let backend = state.backend.clone().expect("closing waits for every task");
        let mut blocks = Vec::new();
        let frees = state.start_freeing(&mut blocks);
        state.allocating += 1;
        drop(state);
        self.free(dispatcher, &backend, &mut blocks);
        let (mut buffers, mut fault) = (Vec::new(), None);
        for &(Size { align, .. }, bytes) in sizes {
            match backend.device.allocate(bytes, align) {
                Ok(buffer) => buffers.push(buffer),
                Err(refusal) => {
                    fault = Some((refusal, bytes));
                    break;
                }
            }
        }

        let mut state = dispatcher.lock();
        state.allocating -= 1;
        state.starved = None;
        if frees {
            state.note_freed();
        }
        state
            .unlogged
            .extend(sizes[..buffers.len()].iter().map(|(_, bytes)| bytes));
        if !state.held {
            state.log_allocations();
        }
        let tried = state.pool.held;
        let refused = &sizes[buffers.len()..];
        state.pool.held -= refused.iter().map(|(_, bytes)| bytes).sum::<usize>();
        for (buffer, &(size, bytes)) in buffers.into_iter().zip(sizes).rev() {
            attempt.fresh.push(state.pool.add(buffer, size, bytes));
        }
        let Some((fault, bytes)) = fault else {
            return (state, Ok(()));
        };
        let kind = fault.kind;
        let error = backend.error::<C>(fault, format_args!("allocating {bytes} bytes"));
        if kind == FaultKind::OutOfMemory {
            // Another program has the rest, so the task tries again when the pool would hold less.
            attempt.refusal = Some(Box::new((tried - 1, error)));
            return (state, Ok(()));
        }
        if C::is_loss(&error) {
            self.directory.lose(dispatcher.index, error.clone());
        }
        (state, Err(error))
    }

    /// Gives segments back to the driver.
    pub(super) fn free(
        &self,
        dispatcher: &Dispatcher<C>,
        backend: &Backend,
        blocks: &mut Vec<Block>,
    ) {
        assert_unlocked();
        for Block { buffer, bytes, .. } in blocks.drain(..).filter(|block| !block.is_adopted()) {
            self.client.log(dispatcher.index, Event::Freed(bytes));
            if let Err(fault) = backend.device.free(buffer) {
                let mut is_news = fault.kind != FaultKind::Lost;
                if !is_news {
                    backend.loss_report.call_once(|| is_news = true);
                }
                if is_news {
                    let error =
                        backend.error::<C>(fault, format_args!("the release of {bytes} bytes"));
                    self.client.report(error);
                }
            }
        }
    }

    /// Gives the driver all memory that holds no replica and that no operation uses.
    pub fn trim(&self, dispatcher: &Dispatcher<C>) {
        let (mut state, mut blocks) = (dispatcher.lock(), Vec::new());
        state.collect_blocks();
        state.pool.trim(&self.directory, u64::MAX);
        state.pool.release_orphans(&self.directory);
        let Some(backend) = state.backend.clone() else {
            return;
        };
        if state.start_freeing(&mut blocks) {
            drop(state);
            self.free(dispatcher, &backend, &mut blocks);
            if dispatcher.lock().note_freed() {
                dispatcher.ring();
            }
        }
    }
}
