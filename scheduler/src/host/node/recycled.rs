//! A box whose memory is recycled as a node's is.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::recycle;

/// Keeps a large part of a job's description in one place while its builder moves, and allocates
/// nothing in a steady state.
pub struct Recycled<T>(NonNull<T>, PhantomData<Box<T>>);

// SAFETY: it owns its value, like a box.
unsafe impl<T: Send> Send for Recycled<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Recycled<T> {}

impl<T> Recycled<T> {
    /// The value is made in place.
    #[inline]
    pub fn new(make: impl FnOnce() -> T) -> Self {
        const { assert!(size_of::<T>() > 0) };
        let memory = recycle::allocate(Layout::new::<T>()).cast::<T>();
        // SAFETY: the memory is new, and has the value's layout.
        unsafe { memory.write(make()) };
        Self(memory, PhantomData)
    }
}

impl<T> Deref for Recycled<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `new` wrote the value, and only the drop ends it.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Recycled<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and this is its only owner.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Recycled<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout, and it is not used again.
        unsafe { recycle::drop_and_free(self.0) };
    }
}
