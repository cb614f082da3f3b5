//! Suspends a job that returned `Pending`, and resumes it from any thread.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::{IDLE, NOTIFIED, Node, REFERENCE};
use crate::sync::Ordering;

static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);

/// # Safety
/// This and the four functions below take the pointer of a waker that holds a reference (N3).
unsafe fn node(pointer: *const ()) -> Node {
    // SAFETY: it came from `Node::waker`.
    Node(unsafe { NonNull::new_unchecked(pointer.cast_mut().cast()) })
}

unsafe fn clone(pointer: *const ()) -> RawWaker {
    // SAFETY: N3.
    unsafe { node(pointer).header() }
        .state
        .fetch_add(REFERENCE, Ordering::Relaxed);
    RawWaker::new(pointer, &VTABLE)
}

unsafe fn wake(pointer: *const ()) {
    // SAFETY: N3, and the reference goes last.
    unsafe {
        wake_by_ref(pointer);
        release(pointer);
    }
}

unsafe fn wake_by_ref(pointer: *const ()) {
    // SAFETY: N3.
    let (node, header) = unsafe { (node(pointer), node(pointer).header()) };
    let (Ok(before) | Err(before)) =
        header
            .state
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, |state| {
                Some(if state & IDLE != 0 {
                    state & !IDLE
                } else {
                    state | NOTIFIED
                })
            });
    // SAFETY: clearing `IDLE` made this thread the owner (N1), and N4 holds. The scheduler is held
    // on to because the job may finish, and let it close, before `resume` returns.
    unsafe {
        if before & IDLE != 0
            && let Some(scheduler) = header.cohort.as_ref().scheduler.upgrade()
        {
            scheduler.resume(node);
        }
    }
}

unsafe fn release(pointer: *const ()) {
    // SAFETY: N3.
    unsafe { node(pointer).release() };
}

impl Node {
    /// A waker that borrows the owner's reference.
    ///
    /// # Safety
    /// The caller owns the node while the result lives.
    pub unsafe fn waker(self) -> ManuallyDrop<Waker> {
        // SAFETY: the functions above keep `RawWaker`'s contract.
        ManuallyDrop::new(unsafe { Waker::new(self.0.as_ptr().cast(), &VTABLE) })
    }

    /// Gives up the node until it is woken. False if it was woken already, and is still the caller's.
    ///
    /// # Safety
    /// The caller owns the node.
    pub unsafe fn suspend(self) -> bool {
        // SAFETY: N3.
        let state = unsafe { &self.header().state };
        let (Ok(before) | Err(before)) =
            state.fetch_update(Ordering::AcqRel, Ordering::Acquire, |state| {
                Some(if state & NOTIFIED != 0 {
                    state & !NOTIFIED
                } else {
                    state | IDLE
                })
            });
        before & NOTIFIED == 0
    }
}
