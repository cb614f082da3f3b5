//! Resumes a suspended job from any thread.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::job::JobContext;
use super::raw::{Header, NodeRef};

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

/// The node that a waker resumes, if it is a job's.
pub(super) fn node_of(waker: &Waker) -> Option<NonNull<Header>> {
    NonNull::new(waker.data().cast_mut().cast()).filter(|_| std::ptr::eq(waker.vtable(), &VTABLE))
}

impl JobContext<'_> {
    /// Has the job polled again.
    pub fn waker(&self) -> Waker {
        self.borrowed_waker().clone()
    }

    /// The same, but counted only if it is cloned.
    #[inline]
    pub fn borrowed_waker(&self) -> BorrowedWaker<'_> {
        // SAFETY: the owner holds a reference while it polls (N3), which this does not give up. The
        // functions above keep `RawWaker`'s contract.
        let waker = unsafe { Waker::new(self.node.as_raw().as_ptr().cast(), &VTABLE) };
        BorrowedWaker(ManuallyDrop::new(waker), PhantomData)
    }
}

/// A waker that lasts for one poll.
pub struct BorrowedWaker<'a>(ManuallyDrop<Waker>, PhantomData<&'a ()>);

impl Deref for BorrowedWaker<'_> {
    type Target = Waker;

    #[inline]
    fn deref(&self) -> &Waker {
        &self.0
    }
}
