//! A look at a job from outside its owner, for the search for deadlocks.

use std::ptr::NonNull;
use std::task::Waker;

use super::raw::{Header, Node, NodeRef};
use super::waker::node_of;
use crate::host::access::RawAccess;
use crate::unwind::contain;

/// Keeps a node's memory, and so its identity, but not its job.
pub(crate) struct JobRef(NodeRef);

// SAFETY: it reaches only atomics, and what no longer changes once the node is built.
unsafe impl Send for JobRef {}
// SAFETY: as for `Send`.
unsafe impl Sync for JobRef {}

/// While it lives, a job cannot release its accesses.
pub(crate) struct Pause(JobRef);

impl JobRef {
    /// # Safety
    /// Somebody holds a reference to the node during this call (N3).
    pub unsafe fn new(header: NonNull<Header>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { header.as_ref() }.state.add_reference();
        // SAFETY: the reference was just added.
        Self(unsafe { NodeRef::from_raw(header) })
    }

    /// `None` unless the waker is a job's.
    pub fn woken_by(waker: &Waker) -> Option<Self> {
        // SAFETY: the waker holds a reference (N3).
        node_of(waker).map(|node| unsafe { Self::new(node) })
    }

    /// The data of the job's wakers.
    pub fn id(&self) -> *const () {
        self.0.as_raw().as_ptr().cast_const().cast()
    }

    /// Their data may be gone, unless the job is known not to have released them.
    pub fn accesses(&self) -> &[RawAccess] {
        self.0.accesses()
    }

    /// `None` unless the job is [watched](Header::watch). Run no user code while it is paused.
    pub fn pause(&self) -> Option<Pause> {
        (self.0.header().state.pause()).then(|| Pause(self.clone()))
    }

    /// Has whoever waits on the handle poll it again.
    pub fn wake_handle(&self) {
        if let Some(waker) = self.0.header().join_waker.take() {
            contain(|| waker.wake());
        }
    }

    /// The job that waits on this one's handle with its own waker. A waker that was replaced meanwhile
    /// goes to `stale`. This job must not end during the call, or it could miss its waker.
    pub fn consumer(&self, stale: &mut Vec<Waker>) -> Option<Self> {
        let header = self.0.header();
        let waker = header.join_waker.take()?;
        let consumer = Self::woken_by(&waker);
        stale.extend(header.join_waker.restore(waker));
        consumer.filter(|_| !header.state.is_detached())
    }
}

impl Clone for JobRef {
    fn clone(&self) -> Self {
        // SAFETY: this is a reference.
        unsafe { Self::new(self.0.as_raw()) }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.0.header().state.unpause();
    }
}

impl Node {
    pub fn job_ref(&self) -> JobRef {
        // SAFETY: the owner holds a reference (N3).
        unsafe { JobRef::new(self.as_raw()) }
    }
}
