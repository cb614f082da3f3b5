//! Spreads a replay's ready nodes over the workers, through the pool's own queues.
//!
//! A *runner* is a helper job. It passes on halves of its nodes until one is left, and runs that. Runners count
//! their nodes in *teams*, so that few of them write to any one cache line.
//!
//! - **R2.** A runner has passed on all its other nodes before it runs one. So no ready node waits while a
//!   worker is idle.
//! - **R3.** A team's nodes are counted when its last runner has ended. That delays nothing, since a runner that
//!   has not ended has a node of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;
use taskweft_scheduler::RecycledArc;
use taskweft_scheduler::sync::MODELLED;

const TEAM: usize = if MODELLED { 2 } else { 32 };

pub(super) type NodeList = SmallVec<[usize; 8]>;

/// A replay, as its runners see it.
pub(super) trait RunnerOwner: Sized + Send + Sync + 'static {
    /// Queues a helper job.
    fn spawn(&self, work: impl FnOnce() + Send + 'static);

    /// Runs a ready node, and any that it likes after that, and [ends](Runner::end) the runner.
    fn run_from(self: &Arc<Self>, first: usize, runner: Runner<'_, Self>);

    /// So many more nodes have finished.
    fn count_released(&self, count: usize);
}

/// Its references order the counts.
struct Team<O: RunnerOwner> {
    owner: Arc<O>,
    runners: AtomicUsize,
    released: AtomicUsize,
}

impl<O: RunnerOwner> Drop for Team<O> {
    fn drop(&mut self) {
        self.owner.count_released(*self.released.get_mut());
    }
}

/// A runner, or any other thread that has ready nodes to pass on.
pub(super) struct Runner<'a, O: RunnerOwner> {
    owner: &'a Arc<O>,
    team: Option<RecycledArc<Team<O>>>,
}

impl<'a, O: RunnerOwner> Runner<'a, O> {
    pub fn new(owner: &'a Arc<O>) -> Self {
        Self { owner, team: None }
    }

    /// Starts a runner for these nodes, if there are any. One worker alone would run them in their order.
    pub fn pass_on(&mut self, mut nodes: NodeList) {
        if nodes.is_empty() {
            return;
        }
        (self.team).take_if(|team| team.runners.fetch_add(1, Relaxed) >= TEAM);
        let team = self.team.get_or_insert_with(|| {
            RecycledArc::new(Team {
                owner: self.owner.clone(),
                runners: AtomicUsize::new(1),
                released: AtomicUsize::new(0),
            })
        });
        let team = team.clone();
        self.owner.spawn(move || {
            let mut runner = Runner {
                owner: &team.owner,
                team: Some(team.clone()),
            };
            while nodes.len() > 1 {
                runner.pass_on(nodes.drain(nodes.len() / 2..).collect());
            }
            team.owner.run_from(nodes[0], runner);
        });
    }

    /// So many of its nodes have finished.
    pub fn end(self, released: usize) {
        match self.team {
            Some(team) => _ = team.released.fetch_add(released, Relaxed),
            None => self.owner.count_released(released),
        }
    }
}
