//! The waker of whoever waits on a node's handle.
//!
//! A waker is two words and the header has one to spare. A second would push common tasks, such as one
//! with two accesses that captures a number, on to a third cache line, whether awaited or not. So the
//! waker lives in a recycled block, and a steady state allocates nothing for it.

use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::task::Waker;

use super::recycle;
use crate::sync::{AtomicPtr, Ordering};
use crate::unwind::discard;

pub(super) struct JoinWaker(AtomicPtr<Waker>);

impl JoinWaker {
    #[inline]
    pub fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Stores the waker, and returns the one before.
    pub fn replace(&self, waker: Waker) -> Option<Waker> {
        self.swap(into_block(waker))
    }

    /// Stores a waker that was taken, or returns it if a newer one has come.
    pub fn restore(&self, waker: Waker) -> Option<Waker> {
        let block = into_block(waker);
        (self.0)
            .compare_exchange(ptr::null_mut(), block, Ordering::AcqRel, Ordering::Relaxed)
            .err()?;
        // SAFETY: no other thread has seen the block.
        unsafe { from_block(block) }
    }

    pub fn take(&self) -> Option<Waker> {
        self.swap(ptr::null_mut())
    }

    fn swap(&self, new: *mut Waker) -> Option<Waker> {
        // SAFETY: the swap made this thread the block's only holder.
        unsafe { from_block(self.0.swap(new, Ordering::AcqRel)) }
    }
}

fn into_block(waker: Waker) -> *mut Waker {
    let block = recycle::allocate(Layout::new::<Waker>()).cast::<Waker>();
    // SAFETY: the block is new, and has a waker's layout.
    unsafe { block.write(waker) };
    block.as_ptr()
}

/// # Safety
/// The block is null, or came from [`into_block`] and is not used again.
unsafe fn from_block(block: *mut Waker) -> Option<Waker> {
    let block = NonNull::new(block)?;
    // SAFETY: the caller's promise.
    unsafe {
        let waker = block.read();
        recycle::free(block.cast(), Layout::new::<Waker>());
        Some(waker)
    }
}

impl Drop for JoinWaker {
    #[inline]
    fn drop(&mut self) {
        if !self.0.load(Ordering::Relaxed).is_null() {
            discard(self.take());
        }
    }
}
