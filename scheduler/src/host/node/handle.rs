//! The submitter's right to a job's output.

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::inspect::JobRef;
use super::job::Head;
use super::raw::{Header, NodeRef, Schedule};

/// Gives a job's output once. Dropping it detaches the job. It may outlive the scheduler.
pub struct Handle<T> {
    /// `None` once the output is taken.
    node: Option<NodeRef>,
    _output: PhantomData<(T, *mut T)>,
}

// SAFETY: it only ever moves the output to its holder.
unsafe impl<T: Send> Send for Handle<T> {}
// SAFETY: a shared reference reaches nothing but atomics and the scheduler, which is `Sync`.
unsafe impl<T: Send> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    /// The node is new, its output is a `T`, and this is the only call for it.
    #[inline]
    pub(super) unsafe fn new(node: NodeRef) -> Self {
        Self {
            node: Some(node),
            _output: PhantomData,
        }
    }

    fn header(&self) -> Option<&Header> {
        self.node.as_ref().map(NodeRef::header)
    }

    /// The data of the job's wakers, which no other live job's have. `None` once the output is taken.
    pub fn identity(&self) -> Option<*const ()> {
        Some(self.node.as_ref()?.as_raw().as_ptr().cast_const().cast())
    }

    /// Whether the job has ended.
    pub fn is_finished(&self) -> bool {
        self.header().is_none_or(|header| header.state.has_output())
    }

    /// Whether its permit is free too, so that a poll would be ready.
    pub fn is_settled(&self) -> bool {
        self.header().is_none_or(|header| header.state.is_settled())
    }

    /// The output, if the job has ended and it is not taken yet.
    pub fn try_take(&mut self) -> Option<T> {
        let node = self.node.take_if(|node| node.header().state.has_output())?;
        let head = node.as_raw().cast::<Head<T>>().as_ptr();
        // SAFETY: N2 gives the output to this handle, which then gives up its reference.
        Some(unsafe { (&raw const (*head).output).read().assume_init() })
    }

    /// The output once the job's permit is free too, or `None` if it was taken before.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Option<T>> {
        if let Some(header) = self.header().filter(|header| !header.state.is_settled()) {
            drop(header.join_waker.replace(waker.clone()));
            if header.state.announce_waker() {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.try_take())
    }

    /// `None` once the output is taken.
    pub(crate) fn job_ref(&self) -> Option<JobRef> {
        // SAFETY: the handle holds a reference (N3).
        (self.node.as_ref()).map(|node| unsafe { JobRef::new(node.as_raw()) })
    }

    /// The job's scheduler, unless the job has ended or the scheduler is dropped.
    pub(crate) fn untyped_scheduler(&self) -> Option<Arc<dyn Schedule>> {
        let header = self.header().filter(|header| header.state.pin())?;
        debug_assert!(!header.state.is_settled(), "a pinned job went on");
        // SAFETY: N4, since a pinned job cannot get from its end to being counted as finished.
        let scheduler = unsafe { header.wait_group.as_ref() }.scheduler.upgrade();
        header.state.unpin();
        scheduler
    }
}

impl<T> Drop for Handle<T> {
    #[inline]
    fn drop(&mut self) {
        if self.header().is_some_and(|header| header.state.detach()) {
            // Detaching gave up the reference.
            std::mem::forget(self.node.take());
        } else {
            drop(self.try_take());
        }
    }
}
