//! Shared ownership of a datum. Jobs hold none: the last handle leaves the drop to the last access.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

use super::family::{Relative, adopt, destroy_when_unused};
use super::state::DependencyState;
use crate::host::access::{Mode, RawAccess};
use crate::host::node::RecycledArc;
use crate::rect::Rect;
use crate::sync::{Ordering, fence};

/// A datum with its dependency state. The front of the payload shares the cache line that workers write.
#[repr(C, align(64))]
pub struct Slot<P> {
    state: DependencyState,
    payload: P,
}

impl<P> Deref for Slot<P> {
    type Target = P;

    #[inline]
    fn deref(&self) -> &P {
        &self.payload
    }
}

/// A counted handle to a datum. The handles together own one count of the slot.
pub struct Tracked<P> {
    slot: NonNull<Slot<P>>,
    _owns: PhantomData<RecycledArc<P>>,
}

// SAFETY: it shares the payload between threads, like an `Arc`.
unsafe impl<P: Send + Sync> Send for Tracked<P> {}
// SAFETY: as for `Send`.
unsafe impl<P: Send + Sync> Sync for Tracked<P> {}

impl<P: Send + Sync + 'static> Tracked<P> {
    pub(crate) fn for_scheduler(scheduler_id: u64, payload: P, is_recycled: bool) -> Self {
        /// # Safety
        /// The caller has a share in the slot: the one that was left to the handles, or a join's.
        unsafe fn drop_share<P>(slot: NonNull<()>) {
            // SAFETY: the caller's promise (T3, T4).
            drop(unsafe { RecycledArc::<Slot<P>>::from_raw(slot.cast()) });
        }
        let state = DependencyState::new(scheduler_id, drop_share::<P>);
        Self {
            slot: RecycledArc::into_raw(RecycledArc::with_memory(
                Slot { state, payload },
                is_recycled,
            )),
            _owns: PhantomData,
        }
    }

    /// A datum whose accesses are ordered against those of this whole, and of its other views, where their
    /// rectangles overlap. `own` is the whole's, and always the same. Neither rectangle is empty.
    pub fn view_with(&self, own: Rect, rect: Rect, payload: P) -> Self {
        /// # Safety
        /// The slot has a share during the call.
        unsafe fn retain<P>(slot: NonNull<()>) {
            // SAFETY: the pointer came from `RecycledArc::into_raw`, and the caller promises the rest (T5).
            std::mem::forget(unsafe { RecycledArc::<Slot<P>>::clone_raw(slot.cast()) });
        }
        assert!(!own.is_empty() && !rect.is_empty());
        // Views come and go by the thousand, and would fill the free lists for no gain.
        let view = Self::for_scheduler(self.slot().state.submissions.scheduler_id, payload, false);
        let relative = |datum: &Self, rect| Relative {
            slot: datum.slot.cast(),
            rect,
            retain: retain::<P>,
        };
        // SAFETY: these are handles (T3), and the view is new.
        unsafe { adopt(relative(self, own), relative(&view, rect)) };
        view
    }
}

impl<P> Tracked<P> {
    /// Names this datum in a job. The key has 55 bits. [`Mode::Shared`] with a key of zero is a read.
    #[inline]
    pub fn access(&self, mode: Mode, key: u64, tag: u8) -> RawAccess {
        RawAccess::new(self.slot.cast(), mode, key, tag)
    }

    #[inline]
    fn slot(&self) -> &Slot<P> {
        // SAFETY: T3.
        unsafe { self.slot.as_ref() }
    }
}

impl<P> Deref for Tracked<P> {
    type Target = P;

    #[inline]
    fn deref(&self) -> &P {
        self.slot()
    }
}

impl<P> Clone for Tracked<P> {
    #[inline]
    fn clone(&self) -> Self {
        // 64 bits of count outlast any program that forgets handles.
        self.slot()
            .state
            .submissions
            .handles
            .fetch_add(1, Ordering::Relaxed);
        Self {
            slot: self.slot,
            _owns: PhantomData,
        }
    }
}

impl<P> Drop for Tracked<P> {
    #[inline]
    fn drop(&mut self) {
        let handles = &self.slot().state.submissions.handles;
        if handles.fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            // ThreadSanitizer does not see fences.
            #[cfg(sanitized)]
            handles.load(Ordering::Acquire);
            // SAFETY: this was the last handle.
            unsafe { destroy_when_unused(self.slot.cast()) };
        }
    }
}

impl RawAccess {
    /// The datum.
    ///
    /// # Safety
    /// The access was made by a `Tracked<P>`, and T3 holds for `'a`.
    #[inline]
    pub unsafe fn slot<'a, P>(self) -> &'a Slot<P> {
        // SAFETY: the pointer is the slot's, and the caller promises the rest.
        unsafe { self.datum().cast().as_ref() }
    }

    /// A share in the datum's memory, which delays its drop but is no handle.
    ///
    /// # Safety
    /// As for [`RawAccess::slot`].
    pub unsafe fn share<P>(self) -> RecycledArc<Slot<P>> {
        // SAFETY: the pointer came from `RecycledArc::into_raw`, and by T3 that count is still held.
        unsafe { RecycledArc::clone_raw(self.datum().cast()) }
    }
}
