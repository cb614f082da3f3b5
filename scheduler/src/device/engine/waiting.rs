//! Waiting for operations, as a task or as a thread, and holding a device back.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::retire::Poll;
use super::{Dispatcher, Engine, Sleep, State};
use crate::device::client::{Client, OperationKind};
use crate::device::cost::Estimate;
use crate::device::point::Point;
use crate::device::ring::{Record, Ring};
use crate::idle::{Awaited, Idling};
use crate::sync::{MODELLED, Ordering, thread};
use crate::unwind::contain;
use crate::wait::{WaitHook, inside_task};

/// About what going to sleep and being woken through the completion thread costs. A submitter that waits for
/// room polls for so long first.
const POLL_FOR: Duration = Duration::from_micros(50);
/// Polling is in vain for an operation that takes so long.
const BLOCK_AT_ONCE_FOR: Duration = POLL_FOR.saturating_mul(8);

/// A submitter waits for room only behind so little work, and for no longer without any of it ending.
const PACE_FOR: Duration = Duration::from_millis(1);

impl<C: Client> Ring<C> {
    /// An operation that the job of this identity cannot end without.
    fn awaited_by(&self, job: *const ()) -> Option<u64> {
        let is_own = |waker: &Waker| waker.data() == job;
        let is_awaited = |record: &Record<C>| {
            // SAFETY: a record's operation has not retired.
            let list = (record.command.as_ref()).and_then(|command| unsafe { command.list() });
            record.waker.as_ref().is_some_and(is_own) || list.is_some_and(|own| own.is_part_of(job))
        };
        let waiter = self.waiters.iter().find(|(_, waker)| is_own(waker));
        waiter
            .map(|(&number, _)| number)
            .or_else(|| Some(self.retired + 1 + self.records.iter().position(is_awaited)? as u64))
    }
}

impl<C: Client> State<C> {
    #[inline]
    pub(super) fn drains_soon(&self) -> bool {
        let (long, seconds) = self.load;
        long == 0
            && seconds < PACE_FOR.as_secs_f64()
            && self.unretired > 0
            && !self.stalled
            && !MODELLED
    }
}

impl<C: Client> Engine<C> {
    /// Lets a caller that may block wait a moment for room in flight, if short launches have filled it.
    /// A task that has to queue costs twice as much as one that is planned as it is submitted.
    #[inline]
    pub fn pace(&self, dispatcher: &Dispatcher<C>) {
        if dispatcher.congested.load(Ordering::Relaxed) && !inside_task() {
            self.wait_for_room(dispatcher);
        }
    }

    #[cold]
    fn wait_for_room(&self, dispatcher: &Dispatcher<C>) {
        let (mut since, mut seen) = (Instant::now(), u64::MAX);
        loop {
            let mut state = dispatcher.lock();
            let retired = state.planned - state.unretired as u64;
            if std::mem::replace(&mut seen, retired) != retired {
                since = Instant::now();
            }
            let waited = since.elapsed();
            state.stalled |= waited > PACE_FOR;
            let has_room =
                state.in_flight <= state.settings.max_in_flight / 2 && state.queue.is_empty();
            if has_room || state.held || !state.drains_soon() {
                return dispatcher.note_busy(&state);
            }
            state.urgent |= state.unclaimed > 0;
            self.send(dispatcher, state);
            match waited < POLL_FOR {
                true => thread::yield_now(),
                false => std::thread::sleep(POLL_FOR),
            }
            self.poll(dispatcher, Poll::Waiter);
        }
    }

    /// Wakes `waker` when the operation has retired. Unless it is `eager`, that may be a tick late.
    pub(super) fn wake_after(&self, point: Point, waker: &Waker, eager: bool) {
        let (dispatcher, stream) = (self.dispatcher(point.stream.device()), point.stream.index());
        let mut state = dispatcher.lock();
        let ring = &mut state.rings[stream];
        if point.number <= ring.retired {
            drop(state);
            return contain(|| waker.wake_by_ref());
        }
        if !ring
            .waiters
            .with_key(&point.number)
            .any(|other| other.will_wake(waker))
        {
            ring.waiters.push(point.number, waker.clone());
        }
        ring.ask_signal(point.number);
        if eager {
            ring.hurried = ring.hurried.max(point.number);
            if ring.watched > point.number {
                ring.watched = 0;
            }
        }
        let unsent = point.number > ring.claimed;
        state.urgent |= unsent;
        // A sender comes here for what is sent already, and must not start to send again.
        if unsent && state.is_worth_sending() {
            self.send(dispatcher, state);
        } else if state.must_ring(false) {
            drop(state);
            dispatcher.ring();
        }
    }

    /// Wakes the device's completion thread when any of these, if it is another device's, has retired.
    pub(super) fn ring_after(
        &self,
        dispatcher: &Dispatcher<C>,
        points: impl Iterator<Item = Point>,
    ) {
        for point in points.filter(|point| point.stream.device() != dispatcher.index) {
            self.wake_after(point, &dispatcher.waker(), true);
        }
    }

    fn busy(&self) -> impl Iterator<Item = &Dispatcher<C>> {
        self.all()
            .filter(|dispatcher| dispatcher.busy.load(Ordering::Relaxed))
    }

    /// Blocks in the driver for an operation that a job waits for, if that is expected to take at least so
    /// long, and then polls its device. False if it has not blocked.
    fn block_for(&self, job: *const (), at_least: Option<Duration>) -> bool {
        for dispatcher in self.busy() {
            let mut state = dispatcher.lock();
            if at_least.is_some() && state.load.0 == 0 {
                continue;
            }
            let mut rings = state.rings.iter().enumerate();
            let found = rings.find_map(|(stream, ring)| Some((stream, ring.awaited_by(job)?)));
            let Some((stream, number)) = found else {
                continue;
            };
            let Some(backend) = state.backend.clone() else {
                return false;
            };
            let ring = &mut state.rings[stream];
            // If the driver's word did not retire it the first time, something else holds it up.
            let is_running =
                (ring.completed.max(ring.blocked_for) + 1..=ring.sent).contains(&number);
            let Some(record) = ring.get(number).filter(|_| is_running) else {
                return false;
            };
            let Estimate {
                seconds, is_guess, ..
            } = record.estimate;
            if at_least.is_some_and(|least| is_guess || seconds < least.as_secs_f64()) {
                return false;
            }
            // The parts of a copy may have to land before it ends.
            let is_launch = record.kind == OperationKind::Launch;
            (ring.blocked_for, ring.is_attended) = (number, is_launch);
            drop(state);
            backend.device.wait(&backend.streams[stream], number);
            // Closing spins while anybody has it, and a poll runs other tasks' code.
            drop(backend);
            self.poll(dispatcher, Poll::Waiter);

            let mut state = dispatcher.lock();
            let ring = &mut state.rings[stream];
            ring.is_attended &= ring.blocked_for != number;
            // The completion thread may have left it to this one, whose poll another's can displace.
            if is_launch && ring.completed < number {
                drop(state);
                dispatcher.ring();
            }
            return true;
        }
        false
    }

    /// Plans the device's tasks, whatever its limits in flight, but sends none. False once closing.
    pub fn hold(&self, dispatcher: &Dispatcher<C>) -> bool {
        let mut state = dispatcher.lock();
        state.held = !self.closing.load(Ordering::Relaxed);
        state.recall_parked();
        dispatcher.note_busy(&state);
        if state.can_admit() {
            state.sleep = Sleep::Awake;
            dispatcher.ring();
        }
        state.held
    }

    /// Ends a hold, and sends what it kept back.
    pub fn release(&self, dispatcher: &Dispatcher<C>) {
        let mut state = dispatcher.lock();
        if std::mem::take(&mut state.held) {
            state.log_allocations();
            state.horizon.restart();
            state.urgent |= state.unclaimed > 0;
            dispatcher.note_busy(&state);
            self.send(dispatcher, state);
        }
    }

    /// Ends every hold, and refuses later ones.
    pub fn forbid_holds(&self) {
        // A hold that misses this has had its device's lock before the release below.
        self.closing.store(true, Ordering::Relaxed);
        self.all().for_each(|dispatcher| self.release(dispatcher));
    }
}

impl<C: Client> WaitHook for Engine<C> {
    fn hurry(&self) {
        for dispatcher in self.busy() {
            let mut state = dispatcher.lock();
            state.hurry();
            state.burst = 0;
            self.send(dispatcher, state);
        }
    }

    fn release_holds(&self) {
        self.busy().for_each(|dispatcher| self.release(dispatcher));
    }

    /// The thread polls the devices for a short while, unless the job waits for a long operation. Then it
    /// blocks in the driver if the job waits for one, and otherwise leaves the rest to the completion threads.
    fn work_while_waiting(
        &self,
        awaited: Awaited,
        job: Option<*const ()>,
        is_done: &mut dyn FnMut() -> bool,
    ) {
        if self.busy().next().is_none() {
            return;
        }
        for dispatcher in self.busy() {
            let mut state = dispatcher.lock();
            state.urgent |= state.unclaimed > 0;
            state.burst = 0;
            self.send(dispatcher, state);
        }
        let idling = Idling::begin(awaited);
        let block = |at_least| job.is_some_and(|job| self.block_for(job, at_least));
        let mut has_blocked = !MODELLED && block(Some(BLOCK_AT_ONCE_FOR));
        loop {
            if !std::mem::take(&mut has_blocked) {
                self.busy()
                    .for_each(|dispatcher| self.poll(dispatcher, Poll::Waiter));
            }
            if is_done() {
                return;
            }
            if self.busy().next().is_none() || !idling.pause() {
                has_blocked = block(None);
                if !has_blocked {
                    return self.hurry();
                }
            }
        }
    }
}
