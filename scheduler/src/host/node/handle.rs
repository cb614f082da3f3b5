//! The submitter's claim on a job's output.

use std::marker::PhantomData;
use std::task::{Poll, Waker};

use super::{AWAITED, Front, HANDLE, Node, OUTPUT, REFERENCE, SETTLED};
use crate::sync::Ordering;

/// Gives a job's output once. Dropping it detaches the job. It may outlive the scheduler.
pub struct Handle<T> {
    /// `None` once the output is taken.
    node: Option<Node>,
    _output: PhantomData<(T, *mut T)>,
}

// SAFETY: it only ever moves the output to its holder.
unsafe impl<T: Send> Send for Handle<T> {}
// SAFETY: a shared reference reaches nothing but an atomic.
unsafe impl<T: Send> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    /// The node's output is a `T`, and the caller passes on `HANDLE` with its reference.
    #[inline]
    pub(super) unsafe fn new(node: Node) -> Self {
        Self {
            node: Some(node),
            _output: PhantomData,
        }
    }

    fn has(&self, flag: usize) -> bool {
        // SAFETY: N3.
        self.node
            .is_none_or(|node| unsafe { node.header() }.state.load(Ordering::Acquire) & flag != 0)
    }

    /// Whether the job has ended.
    pub fn is_finished(&self) -> bool {
        self.has(OUTPUT)
    }

    /// Whether its room is free too, so that a poll would be ready.
    pub fn is_settled(&self) -> bool {
        self.has(SETTLED)
    }

    /// The output, if the job has ended and it is not taken yet.
    pub fn try_take(&mut self) -> Option<T> {
        let finished = self.is_finished();
        let node = self.node.take_if(|_| finished)?;
        // SAFETY: N2 gives the output to this handle, which then gives up its reference.
        unsafe {
            let output = (&raw const (*node.0.cast::<Front<T>>().as_ptr()).output).read();
            node.release();
            Some(output.assume_init())
        }
    }

    /// The output once the job's room is free too, or `None` if it was taken before.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Option<T>> {
        if let Some(node) = self.node.filter(|_| !self.is_settled()) {
            // SAFETY: N3.
            let header = unsafe { node.header() };
            drop(header.replace_waiter(Some(waker.clone())));
            if header.state.fetch_or(AWAITED, Ordering::AcqRel) & SETTLED == 0 {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.try_take())
    }
}

impl<T> Drop for Handle<T> {
    #[inline]
    fn drop(&mut self) {
        let Some(node) = self.node else { return };
        // SAFETY: N3. Without `OUTPUT` the owner still holds a reference, so this is not the last.
        let detached = unsafe { node.header() }.state.fetch_update(
            Ordering::Release,
            Ordering::Relaxed,
            |state| (state & OUTPUT == 0).then(|| state - HANDLE - REFERENCE),
        );
        if detached.is_err() {
            drop(self.try_take());
        }
    }
}
