//! Runs a graph once.
//!
//! A replay of host nodes starts *serial*: one worker, the leader, runs them in the recorded order with
//! no counters, which for tiny nodes beats any sharing. An idle worker monitors its position. If that
//! moves slowly, or the leader meets a node that needs a job of its own, the position is sealed and the
//! rest runs *shared*: counters release the nodes to [runners](super::runners).
//!
//! - **R1.** The nodes before the position have finished, and the one at it is the leader's. A sealed
//!   position never moves, so both sides derive the same counters from it.

use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use taskweft_scheduler::sync::{AtomicUsize, MODELLED, Mutex, Ordering};
use taskweft_scheduler::{Awaited, Idling, JobContext, discard, wake_up_time};

use super::blocks::Unstarted;
use super::child::{NodeOwner, Refusal, start_child};
use super::launcher::{LaunchOwner, ReadyLaunches, launch_in_order};
use super::node::{Answer, GraphDefinition, Work};
use super::passes::{Pass, start_control};
use super::plan::{BoundPlan, Part};
use super::runners::{NodeList, ReadyNodes, RunnerOwner, share};
use super::stretch::{StretchOwner, start_stretch};
use crate::base::error::{Error, Result};
use crate::core::membership::Seat;
use crate::core::shared::Shared;
use crate::core::task::{
    Body, BodyKind, Task, TaskContext, TaskPermit, TaskSpec, TaskState, poison_accesses,
    spawn_helper,
};

const SEALED: usize = 1 << (usize::BITS - 1);
/// Sharing pays if fewer nodes than this fit in the time that waking a worker takes.
const NODES_PER_WAKE_UP: u32 = 32;
/// The counters of so many nodes take about as long to set up as such a node does to run.
const COUNTERS_PER_NODE: u32 = 32;

/// Submits a replay with the name, group and priority in `state`.
pub(crate) fn submit_replay(
    definition: Arc<GraphDefinition>,
    mut state: TaskState,
    permit: TaskPermit<'_>,
) -> Task<()> {
    let refusal = state
        .take_refusal()
        .map(|why| Refusal::new(why.of(&state.label())));
    let spec = TaskSpec {
        shared: state.shared(),
        accesses: definition.raw_accesses.clone(),
        state,
        // Without a leader the task only starts others, so device nodes need not wait for a worker.
        inline: !definition.is_light,
    };
    let shared = spec.shared;
    spec.submit(permit, |()| ReplayBody {
        first_submission: take_submissions(shared, &definition),
        definition,
        refusal,
        replay: None,
    })
}

/// Gives the nodes their places in program order, and returns the first.
fn take_submissions(shared: &Shared, definition: &GraphDefinition) -> u64 {
    match definition.is_light {
        true => 0,
        false => shared.engine.next_submissions(definition.nodes.len()),
    }
}

/// Refusal, cancellation, poison and throttles apply to each node, and not to the replay as a whole.
struct ReplayBody {
    definition: Arc<GraphDefinition>,
    first_submission: u64,
    refusal: Option<Arc<Refusal>>,
    replay: Option<Arc<Replay>>,
}

impl Body for ReplayBody {
    type Output = ();

    const KIND: BodyKind = BodyKind::Composite;

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        let replay = self.replay.get_or_insert_with(|| {
            let (definition, refusal) = (self.definition.clone(), self.refusal.take());
            Replay::start(definition, self.first_submission, refusal, state, job)
        });
        if !replay.is_released() {
            return Poll::Pending;
        }
        replay.poison_gaps();
        if !replay.has_ended() {
            job.release();
            return Poll::Pending;
        }
        let failures = std::mem::take(&mut *replay.failures.lock());
        (replay.refusal.as_ref()).map_or(Ok(()), |refusal| Err(refusal.why.clone()))?;
        Poll::Ready(match failures.first {
            Some((_, error)) => Err(error.counted(failures.count)),
            None => Ok(()),
        })
    }
}

struct Replay {
    /// It goes before the graph, which is the last to let go of the user's kernels.
    plan: Option<Arc<BoundPlan>>,
    definition: Arc<GraphDefinition>,
    shared: Arc<Shared>,
    context: TaskContext,
    refusal: Option<Arc<Refusal>>,
    priority: i32,
    /// The first node's place in program order. The others follow it.
    first_submission: u64,
    waker: Waker,
    position: AtomicUsize,
    counters: OnceLock<Countdown>,
    ready: ReadyNodes,
    launches: ReadyLaunches,
    /// The nodes that have neither finished nor been planned (G1).
    unreleased: AtomicUsize,
    /// The unfinished jobs of nodes, and a monitor that has not started.
    children: AtomicUsize,
    failures: Mutex<Failures>,
    unstarted: Unstarted,
    answer: Answer,
}

struct Countdown {
    /// The unreleased predecessors of each node.
    waiting: Box<[AtomicUsize]>,
    /// The nodes that had none from the start.
    roots: Vec<usize>,
}

#[derive(Default)]
struct Failures {
    /// The earliest in the recorded order, which no other node can have caused.
    first: Option<(usize, Error)>,
    count: usize,
}

impl Replay {
    fn start(
        definition: Arc<GraphDefinition>,
        first_submission: u64,
        refusal: Option<Arc<Refusal>>,
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Arc<Self> {
        let (shared, serial) = (state.shared(), definition.is_light);
        let monitored = serial && !definition.is_chain && shared.workers > 1;
        // A recording shows each launch.
        let is_planned = refusal.is_none() && !shared.records;
        let replay = Arc::new(Self {
            plan: (is_planned.then(|| definition.planning.plan(&definition.nodes))).flatten(),
            shared: shared.share(),
            context: state.context(),
            refusal,
            priority: state.priority(),
            first_submission,
            waker: job.waker(),
            position: AtomicUsize::new(0),
            counters: OnceLock::new(),
            ready: ReadyNodes::new(shared.workers),
            launches: ReadyLaunches::default(),
            unreleased: AtomicUsize::new(definition.nodes.len()),
            children: AtomicUsize::new(monitored.into()),
            failures: Mutex::default(),
            unstarted: Unstarted::default(),
            answer: Answer::default(),
            definition,
        });
        if monitored {
            replay.spawn(Self::monitor);
        }
        if serial {
            state.enter(|| replay.lead());
        } else if (replay.plan.as_ref()).is_some_and(|own| own.plan.is_one_stretch()) {
            // Its nodes need counters only if they start one by one, and the first of those makes them.
            replay.start_launch(0);
        } else {
            replay.dispatch(&replay.counters_from(0).roots);
        }
        replay
    }

    /// Runs a node on this worker. False if it got a job of its own instead, which will release it.
    #[inline]
    fn run_node(self: &Arc<Self>, index: usize) -> bool {
        let node = &self.definition.nodes[index];
        let Work::Host(body) = &node.work else {
            // All others are separate, so this is a join node.
            return true;
        };
        let group = self.context.membership().and_then(|own| own.group());
        let is_wanted = self.refusal.is_none() && group.is_none_or(|group| group.check().is_ok());
        let failure = if is_wanted && node.is_plain() {
            // SAFETY: G2, since the node was ready, and V2, since it is plain.
            match unsafe { body.call(&node.raw_accesses.0, &self.answer) } {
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
        // The node's job is a child of the replay, in its span, whichever thread starts it.
        self.context
            .enter(|| match &self.definition.nodes[index].work {
                Work::Control(control) => start_control(self, index, control),
                _ => start_child(self, index, failure),
            });
    }

    fn lead(self: &Arc<Self>) {
        let nodes = self.definition.nodes.len();
        for index in 0..nodes {
            if !self.run_node(index) {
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
        self.unreleased.fetch_sub(nodes, Ordering::AcqRel);
    }

    /// Holds a worker only while the nodes are tiny, so for no longer than a runner would.
    fn monitor(self: &Arc<Self>) {
        self.count_child_ended();
        // A model has no clock: its schedule chooses the moment.
        if MODELLED {
            return self.seal();
        }
        let nodes = self.definition.nodes.len();
        let times = |each: Duration, count: usize| each * count.try_into().unwrap_or(u32::MAX);
        let (mut seen, mut since) = (self.position.load(Ordering::Relaxed), Instant::now());
        let (mut behind, worth_sharing) = (Duration::ZERO, wake_up_time() / NODES_PER_WAKE_UP);
        while seen < nodes {
            // A mere interrupt should not end serial mode of a large graph.
            if behind > times(worth_sharing / COUNTERS_PER_NODE, nodes - seen) {
                return self.seal();
            }
            // Each look costs the leader a cache miss.
            let idling = Idling::begin(Awaited::Result);
            while since.elapsed() < wake_up_time() / 2 {
                if !idling.pause() {
                    std::hint::spin_loop();
                }
            }
            let (position, now) = (self.position.load(Ordering::Relaxed), Instant::now());
            behind = (behind + (now - since)).saturating_sub(times(worth_sharing, position - seen));
            (seen, since) = (position, now);
        }
    }

    /// Ends serial mode, and starts what can run beside the leader's node (R1).
    fn seal(self: &Arc<Self>) {
        let before = self.position.fetch_or(SEALED, Ordering::AcqRel);
        if before & !SEALED < self.definition.nodes.len() {
            let counters = self.counters_from(before & !SEALED);
            if before & SEALED == 0 {
                self.dispatch(&counters.roots[1..]);
            }
        }
    }

    /// The counters, given that exactly the nodes before `first` have finished.
    fn counters_from(&self, first: usize) -> &Countdown {
        self.counters.get_or_init(|| {
            let nodes = &self.definition.nodes;
            let mut waiting = vec![0; nodes.len()];
            for &successor in (first..nodes.len()).flat_map(|index| self.successors(index)) {
                waiting[successor] += 1;
            }
            (self.definition.blocks.held_back()).for_each(|block| waiting[block] += 1);
            let roots = (first..nodes.len()).filter(|&index| waiting[index] == 0);
            Countdown {
                roots: roots.collect(),
                waiting: waiting.into_iter().map(AtomicUsize::new).collect(),
            }
        })
    }

    /// Starts ready nodes: separate ones as jobs, launches in their order, and the rest through the runners.
    fn dispatch(self: &Arc<Self>, ready: &[usize]) {
        let is_separate = |&index: &usize| self.definition.nodes[index].is_separate;
        share(
            self,
            ready.iter().copied().filter(|index| !is_separate(index)),
        );
        let (nodes, separate) = (
            &self.definition.nodes,
            ready.iter().copied().filter(is_separate),
        );
        let is_launch = |&index: &usize| matches!(nodes[index].work, Work::Device(_));
        for index in separate.clone().filter(|index| !is_launch(index)) {
            self.separate(index, None);
        }
        let ranked = |index: usize| (nodes[index].options.priority, index);
        launch_in_order(self, &self.shared, separate.filter(is_launch).map(ranked));
    }

    #[inline]
    fn successors(&self, index: usize) -> &[usize] {
        match &self.plan {
            Some(plan) => plan.successors(index),
            None => &self.definition.nodes[index].successors,
        }
    }

    /// The successors that waited for this node last.
    fn freed_by(&self, index: usize) -> NodeList {
        let successors = self.successors(index).iter().copied();
        successors.filter(|&next| self.count_down(next)).collect()
    }

    /// Whether that was the last thing that the node waited for.
    fn count_down(&self, index: usize) -> bool {
        let counters = self.counters.get().expect("serial mode has ended");
        counters.waiting[index].fetch_sub(1, Ordering::AcqRel) == 1
    }

    /// A loop that has started spares no data, not even that of the steps that never did.
    fn poison_gaps(&self) {
        if self.definition.blocks.count > 0 {
            for (index, why) in self.unstarted.take_gaps(self.definition.blocks) {
                let raw_accesses = &self.definition.nodes[index].raw_accesses.0;
                // SAFETY: G1, and no node uses the data any more.
                unsafe { poison_accesses(why.first_cause(), true, raw_accesses) };
                discard(why);
            }
        }
    }

    /// Starts a node's successors, but for one that the calling runner can run next.
    fn release_keeping(self: &Arc<Self>, index: usize) -> Option<usize> {
        let freed = self.freed_by(index);
        // Starting a device node may block in its driver, so nothing stays hidden behind one.
        let keep = (freed.iter()).all(|&next| !self.definition.nodes[next].is_separate);
        let (kept, rest) = freed.split_at(usize::from(keep).min(freed.len()));
        self.dispatch(rest);
        kept.first().copied()
    }

    fn add_failure(&self, index: usize, error: Error) {
        let mut failures = self.failures.lock();
        failures.count += 1;
        let mut other = Some((index, error));
        if (failures.first.as_ref()).is_none_or(|(first, _)| index < *first) {
            std::mem::swap(&mut failures.first, &mut other);
        }
        drop(failures);
        discard(other);
    }

    fn count_child_ended(&self) {
        if self.children.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.waker.wake_by_ref();
        }
    }

    fn count_released(&self, count: usize) {
        if count > 0 && self.unreleased.fetch_sub(count, Ordering::AcqRel) == count {
            self.waker.wake_by_ref();
        }
    }
}

impl RunnerOwner for Replay {
    fn ready_nodes(&self) -> &ReadyNodes {
        &self.ready
    }

    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let this = self.clone();
        let work = move || this.context.enter(|| work(&this));
        // SAFETY: the work borrows nothing.
        unsafe { spawn_helper(&self.shared, self.priority, work) };
    }

    /// It counts its nodes only as it leaves.
    fn run_shared(self: &Arc<Self>, mut next: Option<usize>, mut released: usize) {
        // The queue's runner carries on after a more urgent task.
        let take =
            || (!self.shared.scheduler.has_above(self.priority)).then(|| self.ready.take())?;
        while let Some(index) = next.take().or_else(take) {
            if self.run_node(index) {
                next = self.release_keeping(index);
                released += 1;
            }
        }
        self.count_released(released);
    }
}

impl LaunchOwner for Replay {
    fn ready_launches(&self) -> &ReadyLaunches {
        &self.launches
    }

    fn start_launch(self: &Arc<Self>, index: usize) {
        if let Some(plan) = &self.plan
            && let Some(part) = plan.part_at(index)
            // A trace shows each launch.
            && !(self.shared.log).wants_details(plan.part(part).stretch.place().dispatcher.index())
        {
            self.children.fetch_add(1, Ordering::Relaxed);
            return self.context.enter(|| start_stretch(self, plan, part));
        }
        self.start_alone(index);
    }
}

impl StretchOwner for Replay {
    fn waker(&self) -> &Waker {
        &self.waker
    }

    fn release_part(self: &Arc<Self>, part: &Part) {
        let exits = part.exits.iter().copied();
        let freed: NodeList = exits.filter(|&next| self.count_down(next)).collect();
        self.dispatch(&freed);
        self.count_released(part.nodes.len());
    }

    fn start_alone(self: &Arc<Self>, index: usize) {
        self.separate(index, None);
    }

    fn end_part(self: &Arc<Self>, failures: impl Iterator<Item = (usize, Error)>) {
        failures.for_each(|(index, error)| self.add_failure(index, error));
        self.count_child_ended();
    }
}

impl Pass for Replay {
    fn start_pass(
        graph: &Arc<GraphDefinition>,
        refusal: Option<Arc<Refusal>>,
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Arc<Self> {
        // New places for each pass, or an endless loop would go before all later launches for ever.
        let first_submission = take_submissions(state.shared(), graph);
        Self::start(graph.clone(), first_submission, refusal, state, job)
    }

    fn is_released(&self) -> bool {
        self.unreleased.load(Ordering::Acquire) == 0
    }

    fn has_ended(&self) -> bool {
        self.is_released() && self.children.load(Ordering::Acquire) == 0
    }

    fn failure(&self) -> Option<Error> {
        Some(self.failures.lock().first.as_ref()?.1.clone())
    }
}

impl NodeOwner for Replay {
    fn shared(&self) -> &Shared {
        &self.shared
    }

    fn definition(&self) -> &GraphDefinition {
        &self.definition
    }

    fn membership(&self) -> Option<&Seat> {
        self.context.membership()
    }

    fn submission(&self, index: usize) -> u64 {
        self.first_submission + index as u64
    }

    fn refusal(&self) -> Option<&Arc<Refusal>> {
        self.refusal.as_ref()
    }

    fn answer(&self) -> &Answer {
        &self.answer
    }

    fn release(self: &Arc<Self>, index: usize) {
        self.dispatch(&self.freed_by(index));
        self.count_released(1);
    }

    fn skip(&self, index: usize, why: &Error) {
        if self.definition.blocks.count > 0 {
            self.unstarted.add(index, why);
        }
    }

    fn end_child(self: &Arc<Self>, index: usize, failure: Option<Error>) {
        if let Some(next) = self.definition.blocks.after(index)
            && self.count_down(next)
        {
            self.dispatch(&[next]);
        }
        if let Some(error) = failure {
            self.add_failure(index, error);
        }
        self.count_child_ended();
    }
}
