//! Shared ownership of a datum. Jobs hold none: the last handle leaves the drop to the last access.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use super::progress::Progress;
use super::ticket::Intake;
use super::{Link, Mode, Track};
use crate::host::Scheduler;
use crate::sync::{Ordering, fence};

/// A datum with its track. The front of the payload shares the cache line that workers write.
#[repr(C, align(64))]
pub struct Slot<P> {
    track: Track,
    payload: P,
}

impl<P> Deref for Slot<P> {
    type Target = P;

    #[inline]
    fn deref(&self) -> &P {
        &self.payload
    }
}

/// A counted handle to a datum. The handles together own one `Arc` count of the slot.
pub struct Tracked<P> {
    slot: NonNull<Slot<P>>,
    _owns: PhantomData<Arc<P>>,
}

// SAFETY: it shares the payload between threads, like an `Arc`.
unsafe impl<P: Send + Sync> Send for Tracked<P> {}
// SAFETY: as for `Send`.
unsafe impl<P: Send + Sync> Sync for Tracked<P> {}

impl<P: Send + Sync + 'static> Tracked<P> {
    /// A datum that jobs of this scheduler may name.
    pub fn new(scheduler: &Scheduler, payload: P) -> Self {
        /// # Safety
        /// Called once, when the slot has neither a handle nor an unfinished access.
        unsafe fn release<P>(track: NonNull<Track>) {
            // SAFETY: this is the count that `new` left to the handles.
            drop(unsafe { Arc::from_raw(track.cast::<Slot<P>>().as_ptr()) });
        }
        let track = Track {
            intake: Intake::new(scheduler.id(), release::<P>),
            progress: Progress::new(),
        };
        let slot = Arc::into_raw(Arc::new(Slot { track, payload })).cast_mut();
        Self {
            slot: NonNull::new(slot).expect("an `Arc` is never null"),
            _owns: PhantomData,
        }
    }
}

impl<P> Tracked<P> {
    /// Names this datum in a job. The key matters to [`Mode::Shared`] alone and has 55 bits.
    #[inline]
    pub fn link(&self, mode: Mode, key: u64, tag: u8) -> Link {
        Link::new(self.slot.cast(), mode, key, tag)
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
            .track
            .intake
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
        if self
            .slot()
            .track
            .intake
            .handles
            .fetch_sub(1, Ordering::Release)
            == 1
        {
            fence(Ordering::Acquire);
            // ThreadSanitizer does not see fences.
            #[cfg(sanitized)]
            self.slot().track.intake.handles.load(Ordering::Acquire);
            // SAFETY: this was the last handle.
            unsafe { Track::abandon(self.slot.cast()) };
        }
    }
}
