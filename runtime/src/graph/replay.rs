//! Runs a recording once.
//!
//! A replay of host steps starts *solo*: one worker, the leader, runs them in the recorded order with
//! no counters, which for tiny steps beats any sharing. An idle worker watches its position. If that
//! moves slowly, or the leader meets a step that needs a job of its own, the position is sealed and the
//! rest runs *shared*: counters release the steps to as many runners as can use them.
//!
//! - **R1.** The steps before the position have finished, and the one at it is the leader's. A sealed
//!   position never moves, so both sides derive the same counters from it.
//! - **R2.** Queueing steps starts a runner for each, up to one per worker, and a runner leaves only
//!   when it finds the queue empty. So no ready step waits while a worker is idle.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use taskweft_scheduler::sync::{AtomicUsize, Mutex, Ordering, thread};
use taskweft_scheduler::{Job, Run, discard};

use super::step::Work;
use super::{Recording, child};
use crate::Error;
use crate::group::Membership;
use crate::observe::Trail;
use crate::report::Outcome;
use crate::shared::Shared;
use crate::task::{Life, Room, Submission, Task, assist};

const SEALED: usize = 1 << (usize::BITS - 1);
/// How often the watcher looks. Each look costs the leader a cache miss.
const WATCH_EVERY: Duration = Duration::from_micros(5);
/// Sharing pays for steps that take about this long, or longer.
const WORTH_SHARING: Duration = Duration::from_nanos(500);
/// About what one step's counter takes to set up. The leader may fall behind by that much for each step
/// that is left, so that a mere interrupt does not end the solo of a large graph.
const COUNTER_COST: Duration = Duration::from_nanos(10);

/// Submits a replay with the name, group and priority in `life`.
pub(crate) fn submit(recording: Arc<Recording>, life: Life, room: Room<'_>) -> Task<()> {
    let mut submission = Submission::new(
        life.shared(),
        recording.links.clone(),
        life.label().location,
    );
    // Without a leader the job only starts others, so device steps need not wait for a worker.
    (submission.life, submission.inline) = (life, !recording.is_light);
    // SAFETY: a recording borrows nothing.
    unsafe {
        submission.submit(room, |(), life| ReplayJob {
            recording,
            replay: None,
            life,
        })
    }
}

struct ReplayJob {
    recording: Arc<Recording>,
    replay: Option<Arc<Replay>>,
    life: Life,
}

impl Job for ReplayJob {
    type Output = Outcome<()>;

    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<()>> {
        if let Some(error) = self.life.extras().and_then(|extras| extras.refusal.clone()) {
            return Poll::Ready(Err(self.life.untaken(error)));
        }
        let replay = self
            .replay
            .get_or_insert_with(|| Replay::start(self.recording.clone(), &self.life, run));
        if replay.unreleased.load(Ordering::Acquire) > 0 {
            return Poll::Pending;
        }
        if replay.children.load(Ordering::Acquire) > 0 {
            run.release();
            return Poll::Pending;
        }
        let failures = std::mem::take(&mut *replay.failures.lock());
        Poll::Ready(match failures.first {
            Some((_, error)) => Err(self.life.untaken(error.counted(failures.count))),
            None => Ok(()),
        })
    }
}

pub(super) struct Replay {
    pub recording: Arc<Recording>,
    pub shared: Arc<Shared>,
    /// That of the replay's job, which stands for all its steps in their groups.
    pub membership: Option<Arc<Membership>>,
    trail: Option<Trail>,
    priority: i32,
    waker: Waker,
    position: AtomicUsize,
    counters: OnceLock<Counters>,
    queue: Mutex<Queue>,
    /// The steps that have neither finished nor been planned (G1), and a watcher that has not started.
    unreleased: AtomicUsize,
    /// The unfinished jobs of steps.
    children: AtomicUsize,
    failures: Mutex<Failures>,
}

struct Counters {
    /// The unreleased predecessors of each step.
    waiting: Box<[AtomicUsize]>,
    /// The steps that had none from the start.
    roots: Vec<usize>,
}

#[derive(Default)]
struct Queue {
    ready: BinaryHeap<Reverse<usize>>,
    runners: usize,
}

#[derive(Default)]
struct Failures {
    /// The earliest in the recorded order, which no other step can have caused.
    first: Option<(usize, Error)>,
    count: usize,
}

type Steps = SmallVec<[usize; 16]>;

impl Replay {
    fn start(recording: Arc<Recording>, life: &Life, run: &Run<'_>) -> Arc<Self> {
        let (shared, solo) = (life.shared(), recording.is_light);
        let watched = solo && !recording.is_chain && shared.workers > 1;
        let replay = Arc::new(Self {
            shared: shared.share(),
            membership: life.membership().cloned(),
            trail: life.trail().cloned(),
            priority: life.extras().map_or(0, |extras| extras.priority),
            waker: run.waker(),
            position: AtomicUsize::new(0),
            counters: OnceLock::new(),
            queue: Mutex::new(Queue {
                runners: solo.into(),
                ..Queue::default()
            }),
            unreleased: AtomicUsize::new(recording.steps.len() + usize::from(watched)),
            children: AtomicUsize::new(0),
            failures: Mutex::default(),
            recording,
        });
        if watched {
            replay.assist(Self::watch);
        }
        if solo {
            life.enter(|| replay.lead());
        } else {
            replay.dispatch(&replay.counters_from(0).roots);
        }
        replay
    }

    fn assist(self: &Arc<Self>, work: fn(&Arc<Self>)) {
        let this = self.clone();
        let work = move || Membership::enter(this.membership.as_deref(), || work(&this));
        // SAFETY: the work borrows nothing.
        unsafe { assist(&self.shared, self.priority, self.trail.as_ref(), work) };
    }

    /// Runs a step on this worker. False if it got a job of its own instead, which will release it.
    #[inline]
    fn run_step(self: &Arc<Self>, index: usize) -> bool {
        let step = &self.recording.steps[index];
        let Work::Host(body) = &step.work else {
            // A device step is separate, so this is a joint.
            return true;
        };
        let group = self.membership.as_ref().and_then(|own| own.group());
        let failure = if step.is_plain() && group.is_none_or(|group| group.check().is_ok()) {
            // SAFETY: G2, since the step was ready, and V2, since it is plain.
            match unsafe { body.call(&step.links.0) } {
                Ok(()) => return true,
                Err(error) => Some(error),
            }
        } else {
            None
        };
        self.separate(index, failure);
        false
    }

    #[cold]
    fn separate(self: &Arc<Self>, index: usize, failure: Option<Error>) {
        if self.counters.get().is_none() {
            self.seal();
        }
        self.children.fetch_add(1, Ordering::Relaxed);
        // The step's job is a child of the replay, in its span, whichever thread starts it.
        let _visit = self.trail.as_ref().map(Trail::visit);
        child::start(self, index, failure);
    }

    fn lead(self: &Arc<Self>) {
        let steps = self.recording.steps.len();
        for index in 0..steps {
            if !self.run_step(index) {
                return self.run_shared(None, index);
            }
            let moved = self.position.compare_exchange(
                index,
                index + 1,
                Ordering::Release,
                Ordering::Relaxed,
            );
            if moved.is_err() {
                self.counters_from(index);
                return self.run_shared(self.release_keeping(index), index + 1);
            }
        }
        // The replay's job is this thread's, and looks next.
        self.unreleased.fetch_sub(steps, Ordering::AcqRel);
    }

    /// Holds a worker only while the steps are tiny, so for no longer than a runner would.
    fn watch(self: &Arc<Self>) {
        self.count_released(1);
        let steps = self.recording.steps.len();
        let times = |each: Duration, count: usize| each * count.try_into().unwrap_or(u32::MAX);
        let (mut seen, mut since) = (self.position.load(Ordering::Relaxed), Instant::now());
        let mut behind = Duration::ZERO;
        while seen < steps {
            if behind > times(COUNTER_COST, steps - seen) {
                return self.seal();
            }
            while since.elapsed() < WATCH_EVERY {
                thread::yield_now();
            }
            let (position, now) = (self.position.load(Ordering::Relaxed), Instant::now());
            behind = (behind + (now - since)).saturating_sub(times(WORTH_SHARING, position - seen));
            (seen, since) = (position, now);
        }
    }

    /// Ends the solo, and starts what can run beside the leader's step (R1).
    fn seal(self: &Arc<Self>) {
        let before = self.position.fetch_or(SEALED, Ordering::AcqRel);
        if before & !SEALED < self.recording.steps.len() {
            let counters = self.counters_from(before & !SEALED);
            if before & SEALED == 0 {
                self.dispatch(&counters.roots[1..]);
            }
        }
    }

    /// The counters, given that exactly the steps before `first` have finished.
    fn counters_from(&self, first: usize) -> &Counters {
        self.counters.get_or_init(|| {
            let steps = &self.recording.steps;
            let mut waiting = vec![0; steps.len()];
            for &successor in steps[first..].iter().flat_map(|step| &step.successors) {
                waiting[successor] += 1;
            }
            let roots = (first..steps.len()).filter(|&index| waiting[index] == 0);
            Counters {
                roots: roots.collect(),
                waiting: waiting.into_iter().map(AtomicUsize::new).collect(),
            }
        })
    }

    /// Starts ready steps: separate ones as jobs, and the rest through the queue (R2).
    fn dispatch(self: &Arc<Self>, ready: &[usize]) {
        let is_separate = |&index: &usize| self.recording.steps[index].is_separate;
        let light = ready.iter().copied().filter(|index| !is_separate(index));
        let count = light.clone().count();
        if count > 0 {
            let mut queue = self.queue.lock();
            queue.ready.extend(light.map(Reverse));
            let more = count.min(self.shared.workers - queue.runners);
            queue.runners += more;
            drop(queue);
            (0..more).for_each(|_| self.assist(|this| this.run_shared(None, 0)));
        }
        for index in ready.iter().copied().filter(is_separate) {
            self.separate(index, None);
        }
    }

    /// A runner's loop. It counts its steps, and the `released` before them, only as it leaves.
    fn run_shared(self: &Arc<Self>, mut next: Option<usize>, mut released: usize) {
        while let Some(index) = next.take().or_else(|| self.take_or_leave()) {
            if self.run_step(index) {
                next = self.release_keeping(index);
                released += 1;
            }
        }
        self.count_released(released);
    }

    fn take_or_leave(&self) -> Option<usize> {
        let mut queue = self.queue.lock();
        let next = queue.ready.pop();
        queue.runners -= usize::from(next.is_none());
        next.map(|Reverse(index)| index)
    }

    /// The successors that waited for this step last.
    fn freed_by(&self, index: usize) -> Steps {
        let counters = self.counters.get().expect("the solo has ended");
        let successors = self.recording.steps[index].successors.iter().copied();
        successors
            .filter(|&next| counters.waiting[next].fetch_sub(1, Ordering::AcqRel) == 1)
            .collect()
    }

    /// Starts a step's successors, but for one that the calling runner can run next.
    fn release_keeping(self: &Arc<Self>, index: usize) -> Option<usize> {
        let freed = self.freed_by(index);
        // Starting a device step may block in its driver, so nothing stays hidden behind one.
        let keep = (freed.iter()).all(|&next| !self.recording.steps[next].is_separate);
        let (kept, rest) = freed.split_at(usize::from(keep).min(freed.len()));
        self.dispatch(rest);
        kept.first().copied()
    }

    /// A step's own job has finished with its data, or is planned.
    pub fn release(self: &Arc<Self>, index: usize) {
        self.dispatch(&self.freed_by(index));
        self.count_released(1);
    }

    fn count_released(&self, count: usize) {
        if count > 0 && self.unreleased.fetch_sub(count, Ordering::AcqRel) == count {
            self.waker.wake_by_ref();
        }
    }

    /// A step's own job has ended.
    pub fn end_child(&self, index: usize, failure: Option<Error>) {
        if let Some(error) = failure {
            let mut failures = self.failures.lock();
            failures.count += 1;
            let mut other = Some((index, error));
            if (failures.first.as_ref()).is_none_or(|(first, _)| index < *first) {
                std::mem::swap(&mut failures.first, &mut other);
            }
            drop(failures);
            discard(other);
        }
        if self.children.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.waker.wake_by_ref();
        }
    }
}
