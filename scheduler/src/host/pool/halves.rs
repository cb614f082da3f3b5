//! The second halves of one worker's open joins, as a list through its stack, so it has no limit and
//! allocates nothing. The owner adds and takes back the youngest. Thieves take the oldest.
//!
//! This is the protocol of Cilk-5 (Frigo, Leiserson and Randall, 1998). The owner lowers `pushed` and a
//! thief raises `taken`. Each then fences and reads the other's count, so at least one of them sees a
//! clash, and the lock settles it.
//!
//! J1: a half stays in place from its push until its owner has taken it back, or has learnt that it was
//! stolen and has then seen it done.

use std::ptr::{self, NonNull};

use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize, Mutex, Ordering, fence};

/// The part of a half that does not depend on its types.
pub(crate) struct Half {
    younger: AtomicPtr<Half>,
    pub run: unsafe fn(NonNull<Half>),
    pub is_done: AtomicBool,
}

impl Half {
    #[inline]
    pub fn new(run: unsafe fn(NonNull<Self>)) -> Self {
        Self {
            younger: AtomicPtr::new(ptr::null_mut()),
            run,
            is_done: AtomicBool::new(false),
        }
    }
}

/// A half on the list, or null for the place before the oldest.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position(*const Half);

// SAFETY: a thread follows it only while J1 keeps the half there, and only to an atomic.
unsafe impl Send for Position {}

impl Position {
    #[inline]
    pub fn of(half: NonNull<Half>) -> Self {
        Self(half.as_ptr())
    }
}

#[derive(Default)]
pub(crate) struct Halves {
    /// The length of the list. Only the owner writes it.
    pushed: AtomicUsize,
    /// How many of those are stolen. It changes only under the lock.
    taken: AtomicUsize,
    oldest: AtomicPtr<Half>,
    last_taken: Mutex<Position>,
}

impl Halves {
    /// # Safety
    /// The position is on the list.
    #[inline]
    unsafe fn link_after(&self, position: Position) -> &AtomicPtr<Half> {
        // SAFETY: J1.
        unsafe { position.0.as_ref() }.map_or(&self.oldest, |half| &half.younger)
    }

    /// # Safety
    /// The caller is the owner, keeps J1, and gives the position of the youngest half so far.
    #[inline]
    pub unsafe fn push(&self, youngest: Position, half: NonNull<Half>) {
        // SAFETY: the caller's promise.
        unsafe { self.link_after(youngest) }.store(half.as_ptr(), Ordering::Relaxed);
        let pushed = self.pushed.load(Ordering::Relaxed);
        self.pushed.store(pushed + 1, Ordering::Release);
    }

    /// Removes the youngest half, and says whether it is still the owner's to run.
    ///
    /// # Safety
    /// The caller is the owner, and gives the position that it gave for that half's push.
    #[inline]
    pub unsafe fn take_back(&self, older: Position) -> bool {
        let left = self.pushed.load(Ordering::Relaxed) - 1;
        // Released, since a thief may learn of the older halves from this store.
        self.pushed.store(left, Ordering::Release);
        fence(Ordering::SeqCst);
        self.taken.load(Ordering::Relaxed) <= left || self.settle(left, older)
    }

    #[cold]
    fn settle(&self, left: usize, older: Position) -> bool {
        let mut last_taken = self.last_taken.lock();
        let is_own = self.taken.load(Ordering::Relaxed) <= left;
        if !is_own {
            self.taken.store(left, Ordering::Relaxed);
            *last_taken = older;
        }
        is_own
    }

    /// A hint.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pushed.load(Ordering::Relaxed) <= self.taken.load(Ordering::Relaxed)
    }

    /// Takes the oldest half, if `accept` agrees. The owner cannot leave that half's join during the call.
    pub fn steal<T>(&self, accept: impl FnOnce() -> Option<T>) -> Option<(NonNull<Half>, T)> {
        let mut last_taken = self.last_taken.lock();
        let taken = self.taken.load(Ordering::Relaxed);
        self.taken.store(taken + 1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let is_there = self.pushed.load(Ordering::Acquire) > taken;
        let Some(accepted) = is_there.then(accept).flatten() else {
            self.taken.store(taken, Ordering::Relaxed);
            return None;
        };
        // SAFETY: the owner of a stolen half needs this lock to take it off the list.
        let half = unsafe { self.link_after(*last_taken) }.load(Ordering::Relaxed);
        *last_taken = Position(half);
        Some((NonNull::new(half).expect("it was pushed"), accepted))
    }
}
