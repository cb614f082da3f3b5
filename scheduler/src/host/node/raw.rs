//! A node without its job's type: the header, and the pointers that say who may do what with it.

use std::alloc::Layout;
use std::any::Any;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use smallvec::SmallVec;

use super::join_waker::JoinWaker;
use super::recycle;
use super::state::State;
use crate::host::access::RawAccess;
use crate::host::wait_group;
use crate::sync::{Cell, MODELLED, relax};
use crate::unwind::contain;

/// The cursor of a job that may be polled. A lower one counts the accesses already checked.
pub(super) const READY: u32 = u32::MAX - 1;
/// The cursor of a job that may be polled, and has released its accesses.
const RELEASED: u32 = u32::MAX;

/// What a node needs of its scheduler.
pub(crate) trait Schedule: Any + Send + Sync {
    /// Has a suspended job polled again.
    fn resume(&self, node: Node);

    /// Releases a running job's accesses, and schedules the jobs that waited for them.
    fn release(&self, node: &Node);
}

pub(crate) type WaitGroup = wait_group::WaitGroup<dyn Schedule>;

pub(super) struct VTable {
    /// Polls the job. True if it ended and its output is delivered.
    pub poll: unsafe fn(&Node, &dyn Schedule) -> bool,
    pub drop_job: unsafe fn(&Node),
    /// Everything before the accesses.
    pub front: Layout,
}

impl VTable {
    /// The whole allocation.
    #[inline]
    pub fn layout(&self, accesses: u32) -> Layout {
        let size = self.front.size() + accesses as usize * size_of::<RawAccess>();
        Layout::from_size_align(size, self.front.align())
            .expect("the accesses fit in memory once already")
    }
}

pub(crate) struct Header {
    pub(super) vtable: &'static VTable,
    pub(super) wait_group: NonNull<WaitGroup>,
    pub(super) state: State,
    pub(super) join_waker: JoinWaker,
    pub(super) accesses: u32,
    pub(super) cursor: Cell<u32>,
    pub(super) priority: Cell<i32>,
    pub(super) inline: Cell<bool>,
}

const _: () = assert!(
    MODELLED || size_of::<Header>() <= 48,
    "every task pays for a word more"
);

impl Header {
    /// # Safety
    /// The job has not finished, nor does it while the result is used (N4).
    #[inline]
    pub unsafe fn wait_group(&self) -> &WaitGroup {
        // SAFETY: the caller's promise.
        unsafe { self.wait_group.as_ref() }
    }

    /// Lets a search for deadlocks pause the job, unless it has released its accesses. Only the owner
    /// calls this.
    pub fn watch(&self) {
        if self.cursor.get() != RELEASED {
            self.state.watch();
        }
    }

    /// A write, for which loom checks that it follows the owner's last use.
    #[cfg(all(test, loom))]
    pub fn overwrite(&mut self) {
        self.cursor.set(0);
    }
}

/// One counted reference to a node (N3).
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeRef(NonNull<Header>);

impl NodeRef {
    /// # Safety
    /// The caller passes on a reference that it holds, or never drops the result.
    #[inline]
    pub unsafe fn from_raw(header: NonNull<Header>) -> Self {
        Self(header)
    }

    #[inline]
    pub fn as_raw(&self) -> NonNull<Header> {
        self.0
    }

    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: N3.
        unsafe { self.0.as_ref() }
    }

    /// All the accesses, whether released or not.
    #[inline]
    pub fn accesses(&self) -> &[RawAccess] {
        let header = self.header();
        // SAFETY: the draft wrote this many accesses behind the front, which is aligned for them.
        unsafe {
            let first = self.0.byte_add(header.vtable.front.size());
            std::slice::from_raw_parts(first.cast().as_ptr(), header.accesses as usize)
        }
    }

    /// Makes the caller the owner, if the job is suspended. Otherwise the owner will poll it again.
    pub fn wake(&self) -> Option<Node> {
        // A suspended node keeps its owner's reference for the next one.
        let woken = self.header().state.wake();
        woken.then(|| Node(ManuallyDrop::new(Self(self.0))))
    }

    /// # Safety
    /// No other reference is left, and this one is not used again.
    #[inline]
    unsafe fn free(&self) {
        let layout = self.header().vtable.layout(self.header().accesses);
        // SAFETY: the caller's promise; the layout is the one that the draft allocated.
        unsafe {
            self.0.drop_in_place();
            recycle::free(self.0.cast(), layout);
        }
    }
}

impl Drop for NodeRef {
    #[inline]
    fn drop(&mut self) {
        if self.header().state.drop_reference() {
            // SAFETY: N3.
            unsafe { self.free() };
        }
    }
}

/// The ownership of a job that has not ended (N1). Dropping it would leave the job unfinished for good.
#[must_use]
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Node(ManuallyDrop<NodeRef>);

// SAFETY: jobs and outputs are `Send`, and N1 and N2 give each one user at a time.
unsafe impl Send for Node {}

pub(crate) type Nodes = SmallVec<[Node; 8]>;

/// The ownership of a node whose job has ended and is dropped.
#[must_use]
pub(crate) struct Ended(ManuallyDrop<NodeRef>);

/// What a poll made of a node.
pub(crate) enum Polled {
    Pending(Node),
    Ended(Ended),
}

impl Node {
    /// # Safety
    /// The node is new and whole, and this is the only call for it.
    #[inline]
    pub(super) unsafe fn new(header: NonNull<Header>) -> Self {
        Self(ManuallyDrop::new(NodeRef(header)))
    }

    #[inline]
    pub fn as_raw(&self) -> NonNull<Header> {
        self.0.as_raw()
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        self.0.header()
    }

    #[inline]
    pub fn priority(&self) -> i32 {
        self.header().priority.get()
    }

    #[inline]
    pub fn is_inline(&self) -> bool {
        self.header().inline.get()
    }

    #[inline]
    pub fn wait_group(&self) -> &WaitGroup {
        // SAFETY: N4.
        unsafe { self.header().wait_group.as_ref() }
    }

    /// `None` once the scheduler is dropped.
    pub(super) fn scheduler(&self) -> Option<Arc<dyn Schedule>> {
        self.wait_group().scheduler.upgrade()
    }

    /// The accesses in the order given, or none once they are released.
    #[inline]
    pub fn accesses(&self) -> &[RawAccess] {
        match self.header().cursor.get() {
            RELEASED => &[],
            _ => self.all_accesses(),
        }
    }

    #[inline]
    fn all_accesses(&self) -> &[RawAccess] {
        self.0.accesses()
    }

    /// The next access that `blocks`, if any. The search never meets an access twice.
    #[inline]
    pub fn next_blocking(&self, blocks: impl Fn(RawAccess) -> bool) -> Option<RawAccess> {
        let cursor = &self.header().cursor;
        let start = cursor.get();
        let unchecked = self.all_accesses().get(start as usize..)?;
        let offset = unchecked.iter().position(|&access| blocks(access))?;
        cursor.set(start + offset as u32 + 1);
        Some(unchecked[offset])
    }

    /// Whether the job may be polled.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.header().cursor.get() >= READY
    }

    /// # Safety
    /// The node is not ready yet. Every access is granted.
    #[inline]
    pub unsafe fn set_ready(&self) {
        debug_assert!(!self.is_ready());
        self.header().cursor.set(READY);
    }

    /// The granted accesses of a ready job, for the caller to release. It gives them only once.
    #[inline]
    pub fn take_accesses(&self) -> &[RawAccess] {
        // A search for deadlocks may have paused the job (K1).
        let (state, mut attempt) = (&self.header().state, 0u32);
        while state.is_watched() && !state.unwatch() {
            relax(attempt);
            attempt = attempt.saturating_add(1);
        }
        match self.header().cursor.replace(RELEASED) {
            READY => self.all_accesses(),
            RELEASED => &[],
            _ => unreachable!("only a ready job releases its accesses"),
        }
    }

    /// Polls a ready job. If it ends, `before_drop` runs and the job is dropped.
    #[inline]
    pub fn poll(self, scheduler: &dyn Schedule, before_drop: impl FnOnce(&Self)) -> Polled {
        assert!(self.is_ready(), "only a ready job is polled");
        let vtable = self.header().vtable;
        // SAFETY: the vtable is that of the job, which has not ended (N1).
        if !unsafe { (vtable.poll)(&self, scheduler) } {
            return Polled::Pending(self);
        }
        before_drop(&self);
        // SAFETY: as above, and this `Node` is the last.
        unsafe { (vtable.drop_job)(&self) };
        Polled::Ended(Ended(self.0))
    }

    /// Gives up the node until it is woken, or returns it if it was woken already.
    pub fn suspend(self) -> Option<Self> {
        (!self.header().state.suspend()).then_some(self)
    }
}

impl Ended {
    #[inline]
    pub fn wait_group(&self) -> &WaitGroup {
        // SAFETY: N4, and once it has counted the job as finished its scheduler keeps it (L3).
        unsafe { self.0.header().wait_group.as_ref() }
    }

    /// Wakes the handle and gives up the owner's reference.
    #[inline]
    pub fn settle(self, before_waking: impl FnOnce()) {
        if self.0.header().state.is_unique() {
            // SAFETY: N3, and the reference is not dropped.
            return unsafe { self.0.free() };
        }
        let node = ManuallyDrop::into_inner(self.0);
        if node.header().state.settle()
            && let Some(waker) = node.header().join_waker.take()
        {
            before_waking();
            contain(|| waker.wake());
        }
    }
}
