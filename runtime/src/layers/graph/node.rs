//! What a graph stores.
//!
//! - **G1.** A replay holds, on every range, an access that covers those of all its nodes, until each
//!   has finished or, on a device, is planned.
//! - **G2.** Within a replay a node starts only after its predecessors, which are the earlier nodes
//!   that it conflicts with. With G1 its untracked accesses are then as good as granted.

use std::sync::Arc;
use std::task::Poll;

use taskweft_scheduler::sync::{AtomicBool, Ordering};
use taskweft_scheduler::{JobContext, RawAccess, discard};

use super::blocks::Blocks;
use super::covers::Covers;
use super::plan::Planning;
use super::repeat::{HeldData, RepeatAccess};
use crate::base::error::{Result, catch};
use crate::core::access::{Declare, Lender, Side, Sink};
use crate::core::data::Datum;
use crate::core::device::RepeatLaunch;
use crate::core::task::{Body, BodyKind, TaskOptions, TaskState};

pub(crate) struct GraphDefinition {
    /// In the recorded order, which every edge follows.
    pub(super) nodes: Box<[GraphNode]>,
    /// The replay's own accesses (G1). They never poison anything.
    pub(super) raw_accesses: RawAccesses,
    /// Runners can run every node themselves, as long as its data is good and on the host.
    pub(super) is_light: bool,
    /// No two nodes can run at once.
    pub(super) is_chain: bool,
    pub(super) blocks: Blocks,
    /// How many graphs lie within each other below this one.
    pub(super) depth: usize,
    /// Of the accesses of all its tasks, those of nested graphs included.
    pub(super) covers: Covers,
    pub(super) planning: Planning,
    /// Keeps the data of all the accesses alive.
    pub(super) handles: HeldData,
}

impl GraphDefinition {
    /// One access for each datum that a task names, unless it is named as frozen.
    pub(super) fn uses(&self) -> impl Iterator<Item = RawAccess> {
        self.covers.each(&self.handles)
    }

    /// That of its most urgent task, or zero if that is higher.
    pub(super) fn top_priority(&self) -> i32 {
        let priorities = self.nodes.iter().map(|node| node.options.priority);
        priorities.fold(0, i32::max)
    }
}

/// A replay's helper may hold the last share, and a user's `Drop` must not unwind its worker.
impl Drop for GraphDefinition {
    fn drop(&mut self) {
        // The nodes then have the last share of each kernel.
        self.planning = Planning::default();
        let nodes = std::mem::take(&mut self.nodes);
        nodes.into_iter().for_each(discard);
        discard(std::mem::take(&mut self.handles));
    }
}

pub(super) struct GraphNode {
    pub work: Work,
    pub raw_accesses: RawAccesses,
    pub successors: Vec<usize>,
    /// It needs a job of its own, for a device, a loop, a priority or a throttle.
    pub is_separate: bool,
    pub options: Box<TaskOptions>,
}

pub(super) enum Work {
    Host(Arc<dyn RepeatBody>),
    /// A parallel loop on the host.
    Loop(Arc<dyn RepeatJob>),
    Device(Box<RepeatLaunch>),
    /// It has no accesses of its own. Those of its graphs gave it its edges.
    Control(Control),
    /// Only joins many predecessors for many successors.
    Join,
}

/// Which graphs a node replays. A `test` is a graph of one task, which sets its replay's [`Answer`].
pub(super) enum Control {
    Repeat {
        passes: u64,
        body: Arc<GraphDefinition>,
    },
    While {
        test: Arc<GraphDefinition>,
        body: Arc<GraphDefinition>,
    },
    Branch {
        test: Arc<GraphDefinition>,
        then: Arc<GraphDefinition>,
        otherwise: Option<Arc<GraphDefinition>>,
    },
}

impl Control {
    pub fn graphs(&self) -> impl Iterator<Item = &Arc<GraphDefinition>> {
        let graphs = match self {
            Self::Repeat { body, .. } => [Some(body), None, None],
            Self::While { test, body } => [Some(test), Some(body), None],
            Self::Branch {
                test,
                then,
                otherwise,
            } => [Some(test), Some(then), otherwise.as_ref()],
        };
        graphs.into_iter().flatten()
    }

    pub fn map(
        &self,
        mut change: impl FnMut(&Arc<GraphDefinition>) -> Arc<GraphDefinition>,
    ) -> Self {
        match self {
            Self::Repeat { passes, body } => Self::Repeat {
                passes: *passes,
                body: change(body),
            },
            Self::While { test, body } => Self::While {
                test: change(test),
                body: change(body),
            },
            Self::Branch {
                test,
                then,
                otherwise,
            } => Self::Branch {
                test: change(test),
                then: change(then),
                otherwise: otherwise.as_ref().map(change),
            },
        }
    }
}

/// Whether a condition held. It is read only after its node's release, which orders it.
#[derive(Default)]
pub(super) struct Answer(AtomicBool);

impl Answer {
    pub fn set(&self, holds: bool) {
        self.0.store(holds, Ordering::Relaxed);
    }

    pub fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Makes a host body for each replay, where a call of the user's code would not do.
pub(crate) trait RepeatJob: Send + Sync {
    fn again(&self) -> Box<dyn HostJob>;
}

/// A host [`Body`] of any type, which needs only these steps.
pub(crate) trait HostJob: Send {
    fn has_yet_to_start(&self) -> bool;

    /// # Safety
    /// As for [`Body::poll`].
    unsafe fn resume(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>>;
}

impl Body for Box<dyn HostJob> {
    type Output = ();

    const KIND: BodyKind = BodyKind::Host;

    fn is_starting(&self) -> bool {
        self.has_yet_to_start()
    }

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        // SAFETY: the caller's promise.
        unsafe { self.resume(state, job) }
    }
}

pub(super) trait RepeatBody: Send + Sync {
    /// Runs the user's code, and catches its panic.
    ///
    /// # Safety
    /// The accesses are the node's, and the caller has seen to G2 and V2.
    unsafe fn call(&self, raw_accesses: &[RawAccess], answer: &Answer) -> Result<()>;
}

pub(super) struct Typed<A, F>(pub A, pub F);

impl<A: RepeatAccess, F> RepeatBody for Typed<A, F>
where
    F: for<'r> Fn(A::Ref<'r>, &Answer) -> Result<()> + Send + Sync,
{
    unsafe fn call(&self, raw_accesses: &[RawAccess], answer: &Answer) -> Result<()> {
        catch(|| {
            let mut kept = self.0.again();
            // SAFETY: the caller's promise.
            let refs = unsafe { A::lend(&mut kept, &mut Lender(raw_accesses.iter())) };
            self.1(refs, answer)?;
            if A::ACTIVE {
                A::conclude(&mut kept)?;
            }
            Ok(())
        })
    }
}

impl GraphNode {
    /// Whether no flag stands between the body and its data (V2).
    #[inline]
    pub fn is_plain(&self) -> bool {
        // SAFETY: T3, by the graph's handles.
        let is_plain = |access: &RawAccess| unsafe { access.slot::<Datum>() }.is_plain();
        self.raw_accesses.0.iter().all(is_plain)
    }
}

/// Ready-made accesses, for a task whose body holds the graph, and with it their data.
#[derive(Clone, Default)]
pub(super) struct RawAccesses(pub Arc<[RawAccess]>);

impl Declare for RawAccesses {
    type Kept = ();

    fn count(&self, _: Side) -> usize {
        self.0.len()
    }

    fn declare(&self, sink: &mut Sink<impl FnMut(RawAccess)>) {
        self.0.iter().copied().for_each(&mut sink.push);
    }

    fn keep(self) {}
}
