//! Moves a node from submitted to finished.
//!
//! An ordinary job is queued unchecked: the submitter never reads a line that workers write, and by
//! the time that a worker looks, the job is usually ready. Inline and prioritised jobs are checked at
//! once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use super::current::Parent;
use super::node::{Node, Nodes, Options, Polled, Schedule, attend};
use super::pool::{Runner, without_joins};
use super::scheduler::Scheduler;
use super::tracker;
use crate::sync::local;
use crate::wait::inside_task;

/// Inline jobs that became ready while this thread ran another.
struct Deferred {
    running: bool,
    jobs: VecDeque<(Arc<Scheduler>, Node)>,
}

/// A thread keeps the memory for this many of them.
const KEPT_DEFERRED: usize = 1024;

local! {
    static DEFERRED: RefCell<Deferred> = RefCell::new(Deferred { running: false, jobs: VecDeque::new() });
}

impl Schedule for Scheduler {
    fn resume(&self, node: Node) {
        let mut nodes = Nodes::new();
        if !node.is_inline() {
            nodes.push(node);
        } else if let Some(node) = tracker::acquire(node) {
            // Nothing is left to retry once a job is ready.
            return self.run_inline(node, || None);
        }
        self.schedule(&mut nodes, None);
    }

    fn release(&self, node: &Node) {
        let mut unblocked = Nodes::new();
        tracker::release(node, &mut unblocked);
        if !unblocked.is_empty() {
            self.schedule(&mut unblocked, None);
        }
    }
}

impl Runner for Scheduler {
    #[inline]
    fn step(&self, worker: usize, node: Node, next: &mut Option<Node>) -> bool {
        let Some(node) = tracker::acquire(node) else {
            return false;
        };
        let mut unblocked = Nodes::new();
        self.admission.begin(worker, node.wait_group());
        self.poll(node, Some(worker), &mut unblocked);
        if !unblocked.is_empty() {
            if unblocked.iter().any(Node::is_inline) {
                self.admission.flush(worker);
            }
            self.schedule(&mut unblocked, Some(next));
        }
        true
    }

    fn run_dry(&self, worker: usize) {
        self.admission.end(worker);
    }
}

impl Scheduler {
    /// Takes a new node.
    #[inline]
    pub(super) fn submit(&self, node: Node, options: Options) {
        if !options.inline && options.priority == 0 {
            self.pool.push_new(node);
        } else if inside_task() {
            self.resume(node);
        } else {
            attend(node, |node| self.resume(node));
        }
    }

    /// Takes the nodes out, queues those that are ready, and runs the inline ones. A worker may offer
    /// its `next` slot, which saves one node the queue.
    fn schedule(&self, nodes: &mut Nodes, mut next: Option<&mut Option<Node>>) {
        let mut inline = Nodes::new();
        for node in nodes.drain(..).filter_map(tracker::acquire) {
            match (node.priority(), &mut next) {
                _ if node.is_inline() => inline.push(node),
                (0, Some(slot @ None)) => **slot = Some(node),
                (priority, _) => self.pool.push(node, priority),
            }
        }
        // Inline jobs may block in a driver, so nothing stays hidden behind them.
        if let Some(node) = next.and_then(|slot| slot.take_if(|_| !inline.is_empty())) {
            self.pool.push(node, 0);
        }
        let mut inline = inline.drain(..);
        if let Some(first) = inline.next() {
            self.run_inline(first, || inline.next());
        }
    }

    /// Runs ready jobs here, from a loop rather than by recursion, so that no chain deepens the stack.
    #[inline]
    fn run_inline(&self, first: Node, more: impl FnMut() -> Option<Node>) {
        let mut nodes = std::iter::once(first).chain(std::iter::from_fn(more));
        let nested = DEFERRED.try_with(|deferred| {
            let deferred = &mut *deferred.borrow_mut();
            if deferred.running {
                nodes
                    .by_ref()
                    .for_each(|node| deferred.jobs.push_back((self.share(), node)));
            }
            std::mem::replace(&mut deferred.running, true)
        });
        if matches!(nested, Ok(true)) {
            return;
        }
        nodes.for_each(|node| self.poll_and_schedule(node));
        let pop = |deferred: &RefCell<Deferred>| {
            let mut deferred = deferred.borrow_mut();
            let next = deferred.jobs.pop_front();
            if next.is_none() {
                deferred.running = false;
                if deferred.jobs.capacity() > KEPT_DEFERRED {
                    deferred.jobs = VecDeque::new();
                }
            }
            next
        };
        while let Ok(Some((scheduler, node))) = DEFERRED.try_with(pop) {
            scheduler.poll_and_schedule(node);
        }
    }

    fn poll_and_schedule(&self, node: Node) {
        let mut unblocked = Nodes::new();
        without_joins(|| self.poll(node, None, &mut unblocked));
        if !unblocked.is_empty() {
            self.schedule(&mut unblocked, None);
        }
    }

    /// Polls a ready job. The nodes to schedule next, perhaps its own, go to `unblocked`.
    #[inline]
    fn poll(&self, node: Node, worker: Option<usize>, unblocked: &mut Nodes) {
        let parent = Parent::of(&node, worker);
        let poll = || node.poll(self, |node| tracker::release(node, unblocked));
        // SAFETY: the job is counted as finished only below.
        match unsafe { parent.enter(poll) } {
            Polled::Pending(node) => node
                .suspend()
                .into_iter()
                .for_each(|node| unblocked.push(node)),
            Polled::Ended(node) => {
                self.admission.finish(worker, node.wait_group());
                // A waker is user code, which may keep the thread (L6).
                node.settle(|| worker.into_iter().for_each(|own| self.admission.flush(own)));
            }
        }
    }
}
