//! Resumes a suspended job from any thread.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::job::JobContext;
use super::raw::NodeRef;

static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, drop_waker);

/// # Safety
/// This and the four functions below take the pointer of a node to which the caller holds a reference.
unsafe fn borrow(pointer: *const ()) -> ManuallyDrop<NodeRef> {
    // SAFETY: the caller's promise.
    ManuallyDrop::new(unsafe {
        NodeRef::from_raw(NonNull::new_unchecked(pointer.cast_mut().cast()))
    })
}

unsafe fn clone(pointer: *const ()) -> RawWaker {
    // SAFETY: N3.
    unsafe { borrow(pointer) }.header().state.add_reference();
    RawWaker::new(pointer, &VTABLE)
}

unsafe fn wake(pointer: *const ()) {
    // SAFETY: N3, and the reference goes last.
    unsafe {
        wake_by_ref(pointer);
        drop_waker(pointer);
    }
}

unsafe fn wake_by_ref(pointer: *const ()) {
    // The scheduler is held on to because the job may finish, and let it close, before `resume` returns.
    // SAFETY: N3.
    if let Some(node) = unsafe { borrow(pointer) }.wake()
        && let Some(scheduler) = node.scheduler()
    {
        scheduler.resume(node);
    }
}

unsafe fn drop_waker(pointer: *const ()) {
    // SAFETY: N3, and the waker gives up its reference.
    drop(ManuallyDrop::into_inner(unsafe { borrow(pointer) }));
}

impl JobContext<'_> {
    /// Has the job polled again.
    pub fn waker(&self) -> Waker {
        // SAFETY: the owner holds a reference (N3), and the functions above keep `RawWaker`'s contract.
        unsafe { Waker::from_raw(clone(self.node.as_raw().as_ptr().cast())) }
    }
}
