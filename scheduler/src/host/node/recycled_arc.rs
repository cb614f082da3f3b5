//! An `Arc` whose memory is recycled as a node's is.

use std::alloc::Layout;
use std::any::Any;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, offset_of};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use super::recycle;

/// For what a submitter makes with a task, and a worker drops. It has no weak references.
pub struct RecycledArc<T: ?Sized>(NonNull<Inner<T>>, PhantomData<Inner<T>>);

#[repr(C)]
struct Inner<T: ?Sized> {
    /// 64 bits outlast any program that forgets references.
    references: AtomicU64,
    is_recycled: bool,
    value: T,
}

impl<T: ?Sized> Unpin for RecycledArc<T> {}

// SAFETY: it shares its value between threads, like an `Arc`.
unsafe impl<T: ?Sized + Send + Sync> Send for RecycledArc<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: ?Sized + Send + Sync> Sync for RecycledArc<T> {}

impl<T> RecycledArc<T> {
    /// The only reference to a value.
    #[inline]
    pub fn new(value: T) -> Self {
        Self::with_memory(value, true)
    }

    /// The same, in memory that goes back to the allocator unless it `is_recycled`.
    #[inline]
    pub(crate) fn with_memory(value: T, is_recycled: bool) -> Self {
        let layout = Layout::new::<Inner<T>>();
        let memory = match is_recycled {
            true => recycle::allocate(layout),
            false => recycle::fresh(layout),
        };
        let memory = memory.cast::<Inner<T>>();
        // SAFETY: the memory is new, and has that layout.
        unsafe {
            (&raw mut (*memory.as_ptr()).references).write(AtomicU64::new(1));
            (&raw mut (*memory.as_ptr()).is_recycled).write(is_recycled);
            (&raw mut (*memory.as_ptr()).value).write(value);
        }
        Self(memory, PhantomData)
    }

    /// The value's address, which keeps the reference.
    #[inline]
    pub(crate) fn into_raw(this: Self) -> NonNull<T> {
        // SAFETY: the field is within the allocation.
        unsafe {
            ManuallyDrop::new(this)
                .0
                .byte_add(offset_of!(Inner<T>, value))
        }
        .cast()
    }

    /// # Safety
    /// The address came from [`into_raw`](Self::into_raw), and the caller passes on a reference.
    #[inline]
    pub(crate) unsafe fn from_raw(value: NonNull<T>) -> Self {
        // SAFETY: the caller's promise.
        let inner = unsafe { value.byte_sub(offset_of!(Inner<T>, value)) };
        Self(inner.cast(), PhantomData)
    }

    /// # Safety
    /// The address came from [`into_raw`](Self::into_raw), and some reference is held during the call.
    pub(crate) unsafe fn clone_raw(value: NonNull<T>) -> Self {
        // SAFETY: the caller's promise, and that reference is not dropped.
        Self::clone(&ManuallyDrop::new(unsafe { Self::from_raw(value) }))
    }

    /// Forgets the value's type.
    #[inline]
    pub fn into_any(this: Self) -> RecycledArc<dyn Any + Send + Sync>
    where
        T: Any + Send + Sync,
    {
        let inner: NonNull<Inner<T>> = ManuallyDrop::new(this).0;
        RecycledArc(inner, PhantomData)
    }
}

impl<T: ?Sized> RecycledArc<T> {
    #[inline]
    fn inner(&self) -> &Inner<T> {
        // SAFETY: this reference keeps it alive.
        unsafe { self.0.as_ref() }
    }

    /// Whether there is no other reference.
    #[inline]
    pub fn is_unique(this: &Self) -> bool {
        this.inner().references.load(Ordering::Acquire) == 1
    }
}

impl RecycledArc<dyn Any + Send + Sync> {
    /// The value, if it is a `T` and this is the only reference.
    pub fn try_unwrap<T: Any>(this: Self) -> Result<T, Self> {
        if !Self::is_unique(&this) || !this.inner().value.is::<T>() {
            return Err(this);
        }
        let inner = ManuallyDrop::new(this).0.cast::<Inner<ManuallyDrop<T>>>();
        // SAFETY: it has that type, and nothing else can reach it. The reference is passed on, to free the memory.
        unsafe {
            let value = ManuallyDrop::take(&mut (*inner.as_ptr()).value);
            drop(RecycledArc(inner, PhantomData));
            Ok(value)
        }
    }
}

impl<T: ?Sized> Deref for RecycledArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.inner().value
    }
}

impl<T: ?Sized> Clone for RecycledArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.inner().references.fetch_add(1, Ordering::Relaxed);
        Self(self.0, PhantomData)
    }
}

impl<T: ?Sized> Drop for RecycledArc<T> {
    #[inline]
    fn drop(&mut self) {
        // With no weak references, the only one cannot be joined by another.
        if Self::is_unique(self) || self.inner().references.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: this was the last reference, and a box frees what the allocator gave with that layout.
            unsafe {
                match self.inner().is_recycled {
                    true => recycle::drop_and_free(self.0),
                    false => drop(Box::from_raw(self.0.as_ptr())),
                }
            }
        }
    }
}
