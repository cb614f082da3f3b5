//! Hands planned operations to the driver, in batches and under no lock (E5).
//!
//! One thread at a time sends a device's operations, and takes along what others plan meanwhile. A
//! launch is sent at once, unless it is one of a burst of short ones: those gather into batches, and the
//! completion thread sends what is left when the burst ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use taskweft_places::{Operation, Wait};

use super::encode::{Driver, Outgoing};
use super::{Backend, Dispatcher, Engine, State};
use crate::device::block::Block;
use crate::device::client::{Client, OperationKind, Stager};
use crate::device::lock::{DeviceGuard, assert_unlocked};
use crate::device::point::{Earliest, Point};
use crate::device::ring::{Command, Record, Role, Work};
use crate::sync::MODELLED;

/// The most operations in one batch.
pub(super) const BATCH: usize = 32;
/// A burst holds back no more than this part of the launches that it has had, so a few start at once.
const BURST_SHARE: usize = 4;
/// How often a staging thread that has memory to unpin looks whether its device is idle.
const UNPIN_PAUSE: Duration = Duration::from_millis(10);

/// The right to send in one role, with the memory for that.
pub(super) struct Sender<C: Client> {
    backend: Arc<Backend>,
    batch: Vec<Outgoing<C>>,
    to_free: Vec<Block>,
}

impl<C: Client> Sender<C> {
    pub fn new(backend: &Arc<Backend>) -> Box<Self> {
        Box::new(Self {
            backend: backend.clone(),
            batch: Vec::new(),
            to_free: Vec::new(),
        })
    }
}

/// Other devices' operations that must be sent, or must retire, before this one can send on.
#[derive(Default)]
struct Blockers {
    unsent: Earliest,
    lost: Earliest,
}

/// Whom a sender has to tell, once it has let go of the lock.
#[derive(Default)]
struct Notices {
    staging: bool,
    completion: bool,
    blockers: Blockers,
}

/// Devices that have something to send.
type Agenda = SmallVec<[usize; 4]>;

impl<C: Client> State<C> {
    #[inline]
    pub(super) fn is_worth_sending(&self) -> bool {
        let batch = (self.burst / BURST_SHARE).min(self.settings.max_in_flight / BURST_SHARE);
        let due = self.unclaimed > 0 && (self.urgent || self.unclaimed >= batch.min(BATCH));
        !self.held && self.sender.is_some() && (due || !self.pool.to_free.is_empty())
    }

    /// The stream's next operation, if all that must be sent before it is, or is in this role's batch.
    #[inline]
    fn next_ready(&self, stream: usize, role: Role, blockers: &mut Blockers) -> Option<&Record<C>> {
        let is_ahead = |stream: usize, number: u64| {
            let ring = &self.rings[stream];
            number <= ring.sent || (number <= ring.claimed && ring.sender == role)
        };
        let claimed = self.rings[stream].claimed;
        let record = self.rings[stream].get(claimed + 1)?;
        let mut ready = is_ahead(stream, claimed);
        for &wait in &record.command.as_ref()?.awaited {
            let device = wait.stream.device();
            if device == self.index {
                ready &= is_ahead(wait.stream.index(), wait.number);
            } else if self.directory.timeline(wait.stream).sent() < wait.number {
                blockers.unsent.add(wait);
                ready = false;
            } else if self.directory.entry(device).loss().is_some()
                && !self.directory.is_retired(wait)
            {
                // A lost stream may not have taken its own waits, which this one counts on.
                blockers.lost.add(wait);
                ready = false;
            }
        }
        ready.then_some(record)
    }

    /// Takes the operations that may be sent, oldest first. Returns whether the other role has one too.
    fn claim(&mut self, role: Role, batch: &mut Vec<Outgoing<C>>, blockers: &mut Blockers) -> bool {
        let has_unclaimed =
            |&stream: &usize| self.rings[stream].claimed < self.rings[stream].planned();
        let streams: SmallVec<[usize; 16]> = (0..self.rings.len()).filter(has_unclaimed).collect();
        let mut other_role = false;
        while batch.len() < if role == Role::Staging { 1 } else { BATCH } {
            let mut oldest: Option<(u64, usize)> = None;
            for &stream in &streams {
                match self.next_ready(stream, role, blockers) {
                    Some(record) if record.staged != (role == Role::Staging) => other_role = true,
                    Some(record) if oldest.is_none_or(|(order, _)| record.order < order) => {
                        oldest = Some((record.order, stream));
                    }
                    _ => {}
                }
            }
            let Some((_, stream)) = oldest else { break };
            let (id, ring) = (self.stream(stream), &mut self.rings[stream]);
            (ring.claimed, ring.sender) = (ring.claimed + 1, role);
            let point = id.at(ring.claimed);
            let record = ring.get_mut(point.number).expect("it was just found");
            batch.push(Outgoing {
                point,
                kind: record.kind,
                command: record.command.take().expect("it was just found"),
                signal_before: record.signal_before,
                signal: record.signal,
                timed: record.lesson.is_some() && !MODELLED,
                host: None,
                failure: None,
            });
            self.unclaimed -= 1;
        }
        self.urgent &= self.unclaimed > 0;
        other_role
    }

    /// Puts a batch's commands back in their records. True if one of them could retire already.
    fn note_sent(&mut self, batch: &mut Vec<Outgoing<C>>) -> bool {
        let mut overtaken = false;
        for outgoing in batch.drain(..) {
            let Point { stream, number } = outgoing.point;
            let ring = &mut self.rings[stream.index()];
            let record = ring.get_mut(number).expect("only what is sent retires");
            record.command = Some(outgoing.command);
            if outgoing.failure.is_some() {
                record.failure = outgoing.failure;
            }
            ring.sent = number;
            overtaken |= number <= ring.completed;
            self.entry.timelines[stream.index()].set_sent(number);
        }
        overtaken
    }
}

impl<C: Client> Engine<C> {
    /// Sends what is due on this device, and then on those that this lets go on or that it waits for.
    #[inline]
    pub(super) fn send<'a>(
        &'a self,
        dispatcher: &'a Dispatcher<C>,
        state: DeviceGuard<'a, State<C>>,
    ) {
        let mut agenda = Agenda::new();
        self.send_direct(dispatcher, state, &mut agenda);
        self.send_agenda(agenda);
    }

    #[inline]
    fn send_agenda(&self, mut agenda: Agenda) {
        while let Some(device) = agenda.pop() {
            let dispatcher = self.dispatcher(device);
            let mut state = dispatcher.lock();
            state.urgent |= state.unclaimed > 0;
            self.send_direct(dispatcher, state, &mut agenda);
        }
    }

    fn send_direct<'a>(
        &self,
        dispatcher: &'a Dispatcher<C>,
        mut state: DeviceGuard<'a, State<C>>,
        agenda: &mut Agenda,
    ) {
        let (mut notices, mut changed) = (Notices::default(), false);
        while state.is_worth_sending() {
            let Some(mut sender) = state.sender.take() else {
                break;
            };
            let frees = state.start_freeing(&mut sender.to_free);
            notices.staging |= state.claim(Role::Direct, &mut sender.batch, &mut notices.blockers);
            if sender.batch.is_empty() && !frees {
                state.sender = Some(sender);
                break;
            }
            notices.completion |= changed && state.must_ring(true);
            drop(state);
            // The driver or a task's closure may keep this thread, so nothing is left waiting for it (E8).
            self.deliver(dispatcher, &mut notices, agenda);
            while let Some(device) = agenda.pop() {
                self.dispatcher(device).ring();
            }
            let seconds = self.submit(dispatcher, &mut sender);
            state = dispatcher.lock();
            seconds
                .into_iter()
                .for_each(|seconds| state.costs.learn_submission(seconds));
            notices.completion |= frees && state.note_freed();
            notices.completion |= state.note_sent(&mut sender.batch);
            agenda.extend(state.followers.drain(..));
            changed = true;
            state.sender = Some(sender);
        }
        // What is left may be held back for a batch (E8).
        changed |= state.unclaimed > 0 && !state.urgent;
        notices.completion |= state.must_ring(changed);
        drop(state);
        self.deliver(dispatcher, &mut notices, agenda);
    }

    #[inline]
    fn deliver(&self, dispatcher: &Dispatcher<C>, notices: &mut Notices, agenda: &mut Agenda) {
        if std::mem::take(&mut notices.staging) {
            dispatcher.staging_doorbell.ring();
        }
        if std::mem::take(&mut notices.completion) {
            dispatcher.ring();
        }
        if !notices.blockers.unsent.is_empty() || !notices.blockers.lost.is_empty() {
            self.follow(dispatcher, &std::mem::take(&mut notices.blockers), agenda);
        }
    }

    /// Makes sure that the device sends again when these no longer block it.
    fn follow(&self, dispatcher: &Dispatcher<C>, blockers: &Blockers, agenda: &mut Agenda) {
        for point in blockers.unsent.iter() {
            let device = point.stream.device();
            let mut leader = self.dispatcher(device).lock();
            let ring = &mut leader.rings[point.stream.index()];
            ring.ask_signal(point.number);
            if ring.sent >= point.number {
                agenda.push(dispatcher.index);
            } else if !leader.followers.contains(&dispatcher.index) {
                leader.followers.push(dispatcher.index);
                agenda.push(device);
            }
        }
        if !blockers.lost.is_empty() {
            self.ring_after(dispatcher, blockers.lost.iter());
        }
    }

    /// The work of a device's staging thread: the copies whose bytes the host must move itself.
    pub fn stage(&self, dispatcher: &Dispatcher<C>) {
        let Some(backend) = dispatcher.lock().backend.clone() else {
            return;
        };
        backend.device.bind_thread();
        let (mut sender, waker) = (Sender::new(&backend), dispatcher.staging_waker());
        let stager = Stager {
            index: dispatcher.index,
            device: &backend.device,
            waker: &waker,
        };
        loop {
            let mut state = dispatcher.lock();
            if state.stopped {
                return;
            }
            if let Some(stream) = state.rings.iter().position(|ring| ring.must_land) {
                state.rings[stream].must_land = false;
                drop(state);
                backend.device.land(&backend.streams[stream]);
                dispatcher.ring();
                state = dispatcher.lock();
            }
            let mut blockers = Blockers::default();
            if !state.held {
                state.claim(Role::Staging, &mut sender.batch, &mut blockers);
            }
            let idle = sender.batch.is_empty() && !state.rings.iter().any(|ring| ring.must_land);
            let device_is_idle = state.unretired == 0;
            drop(state);
            // The direct sender follows what is unsent, but may have looked before a device was lost.
            self.ring_after(dispatcher, blockers.lost.iter());
            let must_unpin = self.client.unpin_unused(dispatcher.index, device_is_idle);
            if idle {
                (dispatcher.staging_doorbell).sleep(must_unpin.then_some(UNPIN_PAUSE));
            } else if let Some(outgoing) = sender.batch.first() {
                if let Some(host) = outgoing.command.work.host() {
                    (self.client).before_staging(&host.memory, host.bytes(), stager);
                }
                self.submit(dispatcher, &mut sender);
                let mut state = dispatcher.lock();
                let ring = state.note_sent(&mut sender.batch) | state.must_ring(true);
                let mut agenda: Agenda = state.followers.drain(..).collect();
                drop(state);
                if ring {
                    dispatcher.ring();
                }
                agenda.push(dispatcher.index);
                self.send_agenda(agenda);
            }
        }
    }

    /// Tells the driver. If it timed that, returns the seconds for each operation.
    fn submit(&self, dispatcher: &Dispatcher<C>, sender: &mut Sender<C>) -> Option<f64> {
        assert_unlocked();
        let Sender {
            backend,
            batch,
            to_free,
        } = sender;
        let driver = Driver {
            client: &*self.client,
            backend,
            index: dispatcher.index,
        };
        self.free(dispatcher, backend, to_free);
        if batch.is_empty() {
            return None;
        }
        let detailed = self.client.wants_details(dispatcher.index);
        for outgoing in batch.iter_mut() {
            let Command { awaited, waits, .. } = &mut *outgoing.command;
            let stream_of = |point: &Point| match point.stream.device() == dispatcher.index {
                true => Some(backend.streams[point.stream.index()].clone()),
                // If that device is lost, the driver would refuse the wait.
                false if self.directory.is_retired(*point) => None,
                false => self.directory.timeline(point.stream).stream(),
            };
            waits.extend(
                awaited
                    .iter()
                    .filter_map(|point| Some(Wait::Operation(stream_of(point)?, point.number))),
            );
            outgoing.failure = driver.prepare(outgoing).err();
            // SAFETY: the operation retires only once it is noted as sent.
            unsafe { driver.log(outgoing, detailed) };
        }

        let is_timed_launch =
            |outgoing: &Outgoing<C>| outgoing.timed && outgoing.kind == OperationKind::Launch;
        let start = batch.iter().any(is_timed_launch).then(Instant::now);
        let mut operations: SmallVec<[Operation<'_>; BATCH]> = SmallVec::new();
        // SAFETY: as above.
        operations.extend(
            batch
                .iter()
                .map(|outgoing| unsafe { driver.operation(outgoing) }),
        );
        // SAFETY: D1 and D2 are E5. A command, its task and its blocks last until it retires (D3 and D5
        // are E7), and D4 is E4. Planning ordered all that conflicts, and sized each block for its datum.
        if let Err(fault) = unsafe { backend.device.submit(&operations) } {
            self.directory
                .lose(dispatcher.index, backend.error::<C>(fault, batch[0].kind));
        }
        drop(operations);
        let seconds = start.map(|start| start.elapsed().as_secs_f64() / batch.len() as f64);

        for Outgoing { point, command, .. } in batch {
            command.waits.clear();
            if let Work::Launch(task, _) = &command.work {
                // SAFETY: as above.
                unsafe { task.get() }.sent(&backend.streams[point.stream.index()], point.number);
            }
        }
        seconds
    }
}
