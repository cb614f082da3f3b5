//! Moves a node from submitted to finished.
//!
//! An ordinary job is queued unexamined: the submitter never reads a line that workers write, and by
//! the time that a worker looks, the job is usually due. Inline and prioritised jobs are examined at
//! once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use crate::host::node::{Node, Nodes, RELEASED};
use crate::host::track::{return_turns, take_turns};
use crate::host::{Link, Options, Parent, Scheduler};
use crate::sync::local;

/// What a job may do while it is polled.
pub struct Run<'a> {
    scheduler: &'a Scheduler,
    node: Node,
}

impl<'a> Run<'a> {
    /// The job's links in the order given, or none after [`Run::release`].
    #[inline]
    pub fn links(&self) -> &'a [Link] {
        // SAFETY: the polling thread owns the node (N1).
        unsafe {
            if self.node.header().cursor.get() == RELEASED {
                &[]
            } else {
                self.node.links()
            }
        }
    }

    /// Has the job polled again.
    pub fn waker(&self) -> Waker {
        // SAFETY: the polling thread owns the node (N1).
        (*unsafe { self.node.waker() }).clone()
    }

    /// Lets other threads submit children of this job.
    pub fn parent(&self) -> Parent {
        // SAFETY: N3.
        Parent(unsafe { self.node.header() }.cohort)
    }

    /// Ends the accesses before the job ends. Its data may be gone afterwards.
    pub fn release(&mut self) {
        let mut due = Nodes::new();
        // SAFETY: the polling thread owns the node (N1), and then those that became due.
        unsafe {
            end_accesses(self.node, &mut due);
            self.scheduler.schedule(&mut due, false);
        }
    }
}

/// Inline jobs that became due while this thread ran another. `None` while it runs none.
type Backlog = Option<VecDeque<(Arc<Scheduler>, Node)>>;

local! {
    static BACKLOG: RefCell<Backlog> = RefCell::new(None);
}

/// True if the job may be polled. Otherwise a track owns it. Jobs to look at again go to `retry`.
///
/// # Safety
/// The caller owns the node.
#[inline]
unsafe fn advance(node: Node, retry: &mut Nodes) -> bool {
    // SAFETY: N1 holds until a call parks the node, and nothing touches it after that.
    unsafe {
        let (header, links) = (node.header(), node.links());
        let cursor = header.cursor.get() as usize;
        if cursor > links.len() {
            return true;
        }
        for (index, &link) in links.iter().enumerate().skip(cursor) {
            header.cursor.set(index as u32 + 1);
            if link.is_tracked() && !link.due_or_park(node) {
                return false;
            }
        }
        if header.turns && !take_turns(node, retry) {
            return false;
        }
        header.cursor.set(links.len() as u32 + 1);
    }
    true
}

/// # Safety
/// The caller owns the node, which has been polled.
#[inline]
unsafe fn end_accesses(node: Node, due: &mut Nodes) {
    // SAFETY: N1; the cursor makes this happen once.
    unsafe {
        let (header, links) = (node.header(), node.links());
        if header.cursor.replace(RELEASED) == RELEASED {
            return;
        }
        if header.turns {
            return_turns(links, due);
        }
        for link in links.iter().filter(|link| link.is_tracked()) {
            link.finish(due);
        }
    }
}

impl Scheduler {
    /// # Safety
    /// The caller owns the node, which is new and of this scheduler.
    #[inline]
    pub(crate) unsafe fn launch(&self, node: Node, options: Options) {
        if options.inline || options.priority != 0 {
            // SAFETY: the caller's promise.
            unsafe { self.schedule(&mut Nodes::from_slice(&[node]), false) };
        } else {
            self.pool.push_new(node);
        }
    }

    /// # Safety
    /// The caller owns the node, which was suspended and is of this scheduler.
    pub(crate) unsafe fn resume(&self, node: Node) {
        // SAFETY: the caller's promise.
        unsafe { self.schedule(&mut Nodes::from_slice(&[node]), false) };
    }

    /// Examines the nodes, queues those that may run, and runs the inline ones. With `keep`, it
    /// returns one for the calling worker instead of queueing it.
    ///
    /// # Safety
    /// The caller owns the nodes.
    unsafe fn schedule(&self, nodes: &mut Nodes, keep: bool) -> Option<Node> {
        let mut kept = None;
        let mut inline = Nodes::new();
        let mut queued = false;
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            next += 1;
            // SAFETY: the caller's promise.
            if unsafe { advance(node, nodes) } {
                // SAFETY: still owned, since it was not parked.
                let header = unsafe { node.header() };
                if header.inline {
                    inline.push(node);
                } else if keep && kept.is_none() && header.priority == 0 {
                    kept = Some(node);
                } else {
                    self.pool.push_quietly(node, header.priority);
                    queued = true;
                }
            }
        }
        // Inline jobs may block in a driver, so nothing stays hidden behind them.
        if let Some(node) = kept.take_if(|_| !inline.is_empty()) {
            self.pool.push_quietly(node, 0);
            queued = true;
        }
        if queued {
            self.pool.notify();
        }
        if !inline.is_empty() {
            // SAFETY: they are due and owned.
            unsafe { self.run_inline(&inline) };
        }
        kept
    }

    /// Runs jobs here, from a loop rather than by recursion, so that no chain deepens the stack.
    ///
    /// # Safety
    /// The caller owns the nodes, which are due.
    unsafe fn run_inline(&self, nodes: &[Node]) {
        let deferred = BACKLOG.try_with(|backlog| match &mut *backlog.borrow_mut() {
            Some(backlog) => {
                backlog.extend(nodes.iter().map(|&node| (self.share(), node)));
                true
            }
            idle => {
                *idle = Some(VecDeque::new());
                false
            }
        });
        if matches!(deferred, Ok(true)) {
            return;
        }
        for &node in nodes {
            // SAFETY: the caller's promise.
            unsafe { self.execute(node, false) };
        }
        let pop = |backlog: &RefCell<Backlog>| {
            let mut backlog = backlog.borrow_mut();
            let next = backlog.as_mut()?.pop_front();
            backlog.take_if(|_| next.is_none());
            next
        };
        while let Ok(Some((scheduler, node))) = BACKLOG.try_with(pop) {
            // SAFETY: the backlog owned it, and it is due.
            unsafe { scheduler.execute(node, false) };
        }
    }

    /// A worker's step: runs a queued node if it is due, and returns a successor to run next.
    ///
    /// # Safety
    /// The caller owns the node.
    #[inline]
    pub(crate) unsafe fn step(&self, node: Node) -> Option<Node> {
        let mut retry = Nodes::new();
        // SAFETY: the caller's promise. Nothing is retried when the node advances.
        unsafe {
            if advance(node, &mut retry) {
                self.execute(node, true)
            } else if retry.is_empty() {
                None
            } else {
                self.schedule(&mut retry, true)
            }
        }
    }

    /// # Safety
    /// The caller owns the node, which is due, and keeps the scheduler alive.
    #[inline]
    unsafe fn execute(&self, node: Node, keep: bool) -> Option<Node> {
        // SAFETY: N1 holds until `suspend` or `settle`, and N4 until the ledger counts the job.
        unsafe {
            let cohort = node.header().cohort;
            let mut due = Nodes::new();
            let ended = Parent(cohort).enter(|| {
                let ended = node.poll(&mut Run {
                    scheduler: self,
                    node,
                });
                if ended {
                    end_accesses(node, &mut due);
                    node.drop_job();
                }
                ended
            });
            if ended {
                self.ledger.finish(cohort.as_ref());
                node.settle();
            } else if !node.suspend() {
                due.push(node);
            }
            if due.is_empty() {
                None
            } else {
                self.schedule(&mut due, keep)
            }
        }
    }
}
