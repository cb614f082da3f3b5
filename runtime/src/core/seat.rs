//! Lets tasks that one thread submits in a row share one value, a batch at a time.
//!
//! A value for each task would write to what it counts in for every task. One for all would itself be written
//! by every task.
//!
//! - **U2.** The value lives while its batch has a seat. A batch that has had its last seat dropped gets no other.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use taskweft_scheduler::RecycledArc;
use taskweft_scheduler::sync::{AtomicUsize, Ordering};

const SEATS: usize = 32;

struct Batch<T> {
    seats: AtomicUsize,
    value: UnsafeCell<ManuallyDrop<T>>,
}

// SAFETY: seats share the value as `Arc`s would, and nothing else reaches it (U2).
unsafe impl<T: Send + Sync> Sync for Batch<T> {}

/// One task's share in a batch's value. The seats together hold one reference to the batch's memory.
pub(crate) struct Seat<T>(ManuallyDrop<RecycledArc<Batch<T>>>);

impl<T> Seat<T> {
    #[inline]
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(RecycledArc::new(Batch {
            seats: AtomicUsize::new(1),
            value: UnsafeCell::new(ManuallyDrop::new(value)),
        })))
    }

    /// # Safety
    /// The caller has just counted this seat, in a batch that had one.
    #[inline]
    unsafe fn counted(batch: &RecycledArc<Batch<T>>) -> Self {
        // SAFETY: the copy stands for the seats' reference, which only the last of them drops (U2).
        Self(ManuallyDrop::new(unsafe { std::ptr::read(batch) }))
    }
}

impl<T> Deref for Seat<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: U2.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> Clone for Seat<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.0.seats.fetch_add(1, Ordering::Relaxed);
        // SAFETY: it has this one.
        unsafe { Self::counted(&self.0) }
    }
}

impl<T> Drop for Seat<T> {
    #[inline]
    fn drop(&mut self) {
        // Only the atomic is borrowed while another seat may come to be the last.
        let seats: &AtomicUsize = &self.0.seats;
        if seats.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: this was the last seat (U2).
            unsafe { ManuallyDrop::drop(&mut *ManuallyDrop::take(&mut self.0).value.get()) };
        }
    }
}

/// What a thread remembers of its last batch. It keeps that batch's memory, but not its value.
pub(super) struct LastBatch<T> {
    /// Equal for values that can stand for each other, as long as both live.
    key: Vec<u64>,
    /// With the seats that it may still give out.
    open: Option<(RecycledArc<Batch<T>>, usize)>,
}

impl<T> LastBatch<T> {
    pub const fn new() -> Self {
        Self {
            key: Vec::new(),
            open: None,
        }
    }

    /// A seat, if the batch has this key, has room, and has not ended.
    #[inline]
    pub fn join(&mut self, key: impl Iterator<Item = u64>) -> Option<Seat<T>> {
        let (batch, room) = self.open.as_mut()?;
        *room = room
            .checked_sub(1)
            .filter(|_| key.eq(self.key.iter().copied()))?;
        let add = |seats: usize| (seats > 0).then_some(seats + 1);
        (batch
            .seats
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add))
        .ok()?;
        // SAFETY: it had one.
        Some(unsafe { Seat::counted(batch) })
    }

    /// Opens a new seat's batch to others, if its key is the one before. So a key that comes once costs no more.
    pub fn offer(&mut self, seat: &Seat<T>, key: impl Iterator<Item = u64> + Clone) {
        if key.clone().eq(self.key.iter().copied()) {
            self.open = Some((RecycledArc::clone(&seat.0), SEATS - 1));
        } else {
            self.open = None;
            self.key.clear();
            self.key.extend(key);
        }
    }
}
