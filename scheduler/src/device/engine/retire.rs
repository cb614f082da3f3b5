//! Learns how far the streams have got, and retires what is over (E6).
//!
//! Whoever is at hand does this: a submitter every few dozen launches, a thread that waits, and otherwise
//! the completion thread.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use taskweft_places::{Progress, Report};

use super::{Backend, Dispatcher, Engine, State};
use crate::device::client::{Client, Event, OperationKind};
use crate::device::cost::Lesson;
use crate::device::lock::assert_unlocked;
use crate::device::point::{Earliest, Input, Point};
use crate::device::ring::{Command, Record, Work};
use crate::sync::Ordering;
use crate::unwind::contain;

/// So many failures are kept before the first sweep, and at least as many more before each later one.
pub(super) const SWEEP_AFTER: usize = 64;

/// Who polls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Poll {
    /// It leaves the tasks' ends to the completion thread, which has another core for them.
    Submitter,
    Waiter,
    CompletionThread,
}

/// The right to ask the driver (D1), with the memory for that.
pub(super) struct Poller {
    backend: Arc<Backend>,
    /// Each stream that was asked, its answer, and how many of `reports` are its own.
    answers: Vec<(usize, Progress, usize)>,
    reports: Vec<(u64, Report)>,
    /// Lists of wakers for reuse. A thread may poll again while it is still waking.
    lists: Vec<Vec<Waker>>,
}

impl Poller {
    pub fn new(backend: &Arc<Backend>) -> Box<Self> {
        Box::new(Self {
            backend: backend.clone(),
            answers: Vec::new(),
            reports: Vec::new(),
            lists: Vec::new(),
        })
    }
}

/// What retiring leaves to do once the lock is free (E1).
#[derive(Default)]
struct Retired {
    /// Other devices' operations that hold up this one's.
    blockers: Earliest,
    failures: usize,
}

impl<C: Client> Engine<C> {
    /// Retires what is over and wakes whom that concerns.
    pub(super) fn poll(&self, dispatcher: &Dispatcher<C>, who: Poll) {
        let mut state = dispatcher.lock();
        let Some(mut poller) = state.poller.take() else {
            state.poll_again |= who == Poll::CompletionThread;
            return;
        };
        let Poller {
            backend,
            answers,
            reports,
            lists,
        } = &mut *poller;
        let running = state
            .rings
            .iter()
            .enumerate()
            .filter(|(_, ring)| ring.is_running());
        answers.extend(running.map(|(stream, _)| (stream, Progress::default(), 0)));
        if !answers.is_empty() {
            drop(state);
            assert_unlocked();
            for (stream, progress, count) in answers.iter_mut() {
                let before = reports.len();
                *progress = backend.device.completed(&backend.streams[*stream], reports);
                *count = reports.len() - before;
            }
            state = dispatcher.lock();
        }

        let (mut progressed, mut must_land, mut reports) = (false, false, reports.drain(..));
        for (stream, progress, count) in answers.drain(..) {
            progressed |=
                state.note_progress(backend, stream, progress, reports.by_ref().take(count));
            must_land |= progress.must_land;
        }
        drop(reports);
        let mut retired = Retired::default();
        state.retire(&mut retired);
        state.recall_parked();
        let mut wakers = Vec::new();
        if who != Poll::Submitter && !state.ended.is_empty() {
            wakers = std::mem::replace(&mut state.ended, lists.pop().unwrap_or_default());
            state.ended_is_awaited = false;
        }
        dispatcher.note_busy(&state);
        state.poller = Some(poller);
        // The completion thread's sleep may rest on what has just changed.
        let changed = progressed || !state.ended.is_empty();
        let ring = std::mem::take(&mut state.poll_again)
            || (who != Poll::CompletionThread && state.must_ring(changed));
        let admit = state.can_admit();
        let delegates = who == Poll::Submitter && admit && state.admitters == 0;
        drop(state);

        if ring || delegates {
            dispatcher.ring();
        }
        if must_land {
            dispatcher.staging_doorbell.ring();
        }
        if !retired.blockers.is_empty() {
            self.ring_after(dispatcher, retired.blockers.iter());
        }
        if retired.failures > 0 {
            self.sweep_failures(retired.failures);
        }
        if who != Poll::Submitter && (admit || !wakers.is_empty()) {
            assert_unlocked();
            wakers.drain(..).for_each(|waker| contain(|| waker.wake()));
            self.admit(dispatcher, wakers);
        }
    }

    /// Wakes the queue's tasks one by one. Each is planned, with the successors that come before the next
    /// in program order, before the next is woken.
    fn admit(&self, dispatcher: &Dispatcher<C>, list: Vec<Waker>) {
        let mut state = dispatcher.lock();
        if let Some(poller) = state.poller.as_mut().filter(|_| list.capacity() > 0) {
            poller.lists.push(list);
        }
        if !state.can_admit() {
            return;
        }
        state.admitters += 1;
        while state.can_admit()
            && let Some((rank, waker)) = state.queue.pop_first()
        {
            state.woken = Some(rank);
            drop(state);
            contain(|| waker.wake());
            state = dispatcher.lock();
        }
        state.admitters -= 1;
        // These tasks are late already, and nothing more will join their batch.
        state.hurry();
        self.send(dispatcher, state);
    }

    /// Now and then, forgets the failures that no operation in flight can inherit.
    #[cold]
    fn sweep_failures(&self, added: usize) {
        let spend = |left: usize| Some(left.saturating_sub(added));
        let (Ok(left) | Err(left)) =
            (self.failures_to_sweep).fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend);
        if left == 0 || left > added {
            return;
        }
        // No operation that is planned from here on names one that has retired by now.
        let mut retired = Vec::new();
        for dispatcher in self.all() {
            let state = dispatcher.lock();
            let rings = state.rings.iter().enumerate();
            retired.extend(rings.map(|(stream, ring)| state.stream(stream).at(ring.retired)));
        }
        let mut needed = BTreeSet::new();
        for dispatcher in self.all() {
            let state = dispatcher.lock();
            for record in state.rings.iter().flat_map(|ring| &ring.records) {
                let Some(command) = &record.command else {
                    // A sender has it, so the next failure tries again.
                    return self.failures_to_sweep.store(1, Ordering::Relaxed);
                };
                needed.extend(command.inputs.iter().map(|input| input.point));
            }
        }
        let sweep = |last: Point| self.directory.timeline(last.stream).sweep(last, &needed);
        let kept: usize = retired.into_iter().map(sweep).sum();
        self.failures_to_sweep
            .store(SWEEP_AFTER + kept + needed.len(), Ordering::Relaxed);
    }
}

impl<C: Client> State<C> {
    fn note_progress(
        &mut self,
        backend: &Backend,
        stream: usize,
        progress: Progress,
        reports: impl Iterator<Item = (u64, Report)>,
    ) -> bool {
        let (id, ring) = (self.stream(stream), &mut self.rings[stream]);
        for (number, report) in reports {
            let Some(record) = ring.get_mut(number) else {
                continue;
            };
            match report {
                Report::Ran(time) => record.ran = Some(time),
                Report::Failed(fault) => {
                    let error = backend.error::<C>(fault, record.kind);
                    if C::is_loss(&error) {
                        self.directory.lose(self.index, error.clone());
                        record.failure = None;
                    }
                    record.failure.get_or_insert(error);
                }
            }
        }
        ring.must_land |= progress.must_land;
        let newly = ring.completed + 1..=progress.completed;
        ring.completed = ring.completed.max(progress.completed);
        if self.settings.eager {
            newly
                .clone()
                .for_each(|number| self.client.log(self.index, Event::Completed(id.at(number))));
        }
        !newly.is_empty()
    }

    fn retire(&mut self, retired: &mut Retired) {
        let before = self.unretired;
        let mut again = true;
        while std::mem::take(&mut again) {
            let (start, mut stuck) = (self.unretired, false);
            retired.blockers = Earliest::default();
            for stream in 0..self.rings.len() {
                while self.rings[stream].retired
                    < self.rings[stream].completed.min(self.rings[stream].sent)
                {
                    let oldest = self.rings[stream]
                        .records
                        .front()
                        .and_then(|record| record.command.as_ref());
                    let mut awaited = oldest.iter().flat_map(|command| &command.awaited);
                    if let Some(&wait) = awaited.find(|&&wait| !self.directory.is_retired(wait)) {
                        stuck = true;
                        if wait.stream.device() != self.index {
                            retired.blockers.add(wait);
                        }
                        break;
                    }
                    self.retire_oldest(stream, retired);
                }
            }
            again = stuck && self.unretired < start;
        }
        if self.unretired < before {
            (self.starved, self.stalled) = (None, false);
        }
    }

    #[inline]
    fn retire_oldest(&mut self, stream: usize, retired: &mut Retired) {
        let (id, ring) = (self.stream(stream), &mut self.rings[stream]);
        let Some(mut record) = ring.records.pop_front() else {
            return;
        };
        let command = record
            .command
            .take()
            .expect("what is sent has its command back");
        ring.retired += 1;
        let point = id.at(ring.retired);
        self.ended_is_awaited |= point.number <= ring.hurried;

        let failure = |&input: &Input| self.directory.failure(input);
        let inherited = self
            .directory
            .has_failure()
            .then(|| command.inputs.iter().find_map(failure))
            .flatten();
        let has_failed = inherited.is_some() || record.failure.is_some();
        // SAFETY: the launch has not retired yet.
        let list = unsafe { command.list() };
        if let Some(list) = list.filter(|list| has_failed || list.has_failed()) {
            retired.failures += self.fail_list(point, list, &mut record, &command);
        } else if has_failed {
            self.fail(point, &mut record, &command, inherited);
            retired.failures += 1;
        } else {
            for effect in &command.effects {
                effect.succeed(&self.directory, point);
            }
            if let (Some(ran), Some(lesson)) = (&record.ran, &record.lesson) {
                self.learn(point, ran, lesson, &command.awaited);
            }
        }
        // The host memory of a copy is let go of before anybody can learn that it has retired.
        self.recycle(command);
        self.map.retire(stream);
        self.horizon.retire(stream);
        self.unretired -= 1;
        match record.estimate.is_short {
            _ if self.unretired == 0 => self.load = (0, 0.0),
            true => self.load.1 -= record.estimate.seconds,
            false => self.load.0 -= 1,
        }
        self.in_flight -= usize::from(record.kind == OperationKind::Launch);
        self.entry.timelines[stream].set_retired(point.number);
        if let Some(waker) = record.waker.take() {
            self.ended.push(waker);
        }
        while let Some(waker) = self.rings[stream].waiters.pop_through(&point.number) {
            self.ended.push(waker);
        }
        self.ended_is_awaited &= !self.ended.is_empty();
    }

    /// Tells the operation's task, its data and its timeline that it failed (E6).
    #[cold]
    fn fail(
        &mut self,
        point: Point,
        record: &mut Record<C>,
        command: &Command<C>,
        inherited: Option<C::Error>,
    ) {
        let skipped = inherited.as_ref().and_then(C::skipped);
        let is_inherited = inherited.is_some();
        let Some(mut error) = skipped.or(inherited).or(record.failure.take()) else {
            return;
        };
        if let Work::Launch(task, _) = &command.work {
            // SAFETY: the launch has not retired yet.
            error = unsafe { task.get() }.fail(error, is_inherited);
        }
        for (_, subscription) in &record.subscriptions {
            subscription.get_or_init(|| error.clone());
        }
        for effect in &command.effects {
            effect.fail(&self.directory, point, &error);
        }
        self.directory.add_failure(point, None, error);
    }

    fn learn(&mut self, point: Point, ran: &Range<f64>, lesson: &Lesson, awaited: &[Point]) {
        self.costs.learn(lesson, ran.end - ran.start);
        if let Lesson::Kernel { cost, size, .. } = lesson {
            self.outlook.backlog.note_measured(cost, *size);
        }
        let end_of = |other: Point| {
            let own = other.stream.device() == self.index;
            own.then(|| self.rings[other.stream.index()].end_of(other.number))
                .flatten()
        };
        // A wait shows its price if it, and not the stream's own work, was what the operation started after.
        let awaited = awaited
            .iter()
            .try_fold(f64::MIN, |last, &wait| Some(last.max(end_of(wait)?)));
        if let Some((awaited, previous)) = awaited.zip(end_of(point.stream.at(point.number - 1)))
            && awaited > previous
        {
            self.costs.learn_wait(ran.start - awaited);
        }
        self.rings[point.stream.index()].note_end(point.number, ran.end);
    }
}
