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
        let block = recycle::allocate(Layout::new::<Waker>()).cast::<Waker>();
        // SAFETY: the block is new, and has a waker's layout.
        unsafe { block.write(waker) };
        self.swap(block.as_ptr())
    }

    pub fn take(&self) -> Option<Waker> {
        self.swap(ptr::null_mut())
    }

    fn swap(&self, new: *mut Waker) -> Option<Waker> {
        let old = NonNull::new(self.0.swap(new, Ordering::AcqRel))?;
        // SAFETY: `replace` filled the block, and the swap made this thread its only holder.
        unsafe {
            let waker = old.read();
            recycle::free(old.cast(), Layout::new::<Waker>());
            Some(waker)
        }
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
