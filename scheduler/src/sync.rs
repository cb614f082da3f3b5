//! The one source of atomics, locks and threads, so that models check the shipped code.

#[cfg(loom)]
use loom as base;
#[cfg(shuttle)]
use shuttle as base;
#[cfg(not(any(loom, shuttle)))]
use std as base;

#[cfg(any(loom, shuttle))]
#[path = "models/explore.rs"]
pub mod explore;

#[cfg(all(test, not(any(loom, shuttle))))]
#[path = "counts/counted.rs"]
pub(crate) mod counted;

#[cfg(not(all(test, not(any(loom, shuttle)))))]
use base::sync::atomic;
#[cfg(all(test, not(any(loom, shuttle))))]
use counted as atomic;

#[cfg(loom)]
pub use loom::cell::Cell;
#[cfg(not(loom))]
pub use std::cell::Cell;

#[cfg(not(loom))]
pub use atomic::AtomicBool;
pub use atomic::{AtomicI64, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
pub use base::sync::MutexGuard;
pub use base::sync::atomic::{Ordering, fence};
pub use base::thread;
use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

/// Whether a model checker runs this build. Models skip spinning, which only adds states.
pub const MODELLED: bool = cfg!(any(loom, shuttle));

/// What this crate's own tests count, to see how it grows with the workers.
#[allow(dead_code)]
pub(crate) enum Counted {
    /// To this address, which may be a lock's.
    Write(usize),
    WakeUp,
    /// At a peer's jobs or halves, to steal them.
    Look,
}

#[inline(always)]
pub(crate) fn count(_event: Counted) {
    #[cfg(all(test, not(any(loom, shuttle))))]
    counted::add(_event);
}

/// Whether a test counts what this thread does. It then sleeps at once, so that no count depends on the clock.
#[inline(always)]
pub(crate) fn is_counted() -> bool {
    #[cfg(all(test, not(any(loom, shuttle))))]
    return counted::COUNTS.with_borrow(Option::is_some);
    #[cfg(not(all(test, not(any(loom, shuttle)))))]
    false
}

/// Declares a thread-local with a constant initial value.
#[macro_export]
macro_rules! local {
    (static $name:ident: $type:ty = $value:expr;) => {
        #[cfg(loom)]
        $crate::sync::thread_local! { static $name: $type = $value; }
        #[cfg(not(loom))]
        $crate::sync::thread_local! { static $name: $type = const { $value }; }
    };
}
pub use base::thread_local;
pub(crate) use local;

/// Loom lets a swap miss a store that raced with an earlier swap, which the memory model forbids. It
/// orders two swaps correctly, so here a store is one.
#[cfg(loom)]
#[derive(Debug, Default)]
pub struct AtomicBool(loom::sync::atomic::AtomicBool);

#[cfg(loom)]
#[allow(missing_docs)]
impl AtomicBool {
    pub fn new(value: bool) -> Self {
        Self(value.into())
    }

    pub fn store(&self, value: bool, order: Ordering) {
        self.0.swap(value, order);
    }
}

#[cfg(loom)]
impl std::ops::Deref for AtomicBool {
    type Target = loom::sync::atomic::AtomicBool;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A mutex without poisoning: no user code runs under one.
#[derive(Debug, Default)]
pub struct Mutex<T>(base::sync::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub fn new(value: T) -> Self {
        Self(base::sync::Mutex::new(value))
    }

    /// Blocks until this thread holds it.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        count(Counted::Write(std::ptr::from_ref(self).addr()));
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes it unless it is held.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        count(Counted::Write(std::ptr::from_ref(self).addr()));
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// The value, which the exclusive borrow protects.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The condition variable of [`Mutex`].
#[derive(Debug, Default)]
pub struct Condvar(base::sync::Condvar);

impl Condvar {
    /// Sleeps until notified, or spuriously.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(guard).unwrap_or_else(PoisonError::into_inner)
    }

    /// Sleeps until notified, or for about this long.
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        time: Duration,
    ) -> MutexGuard<'a, T> {
        self.0
            .wait_timeout(guard, time)
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }

    /// Wakes one sleeper.
    pub fn notify_one(&self) {
        count(Counted::WakeUp);
        self.0.notify_one();
    }

    /// Wakes every sleeper.
    pub fn notify_all(&self) {
        count(Counted::WakeUp);
        self.0.notify_all();
    }
}

/// One step of waiting for a short lock: spins at first, then lets its holder run.
pub(crate) fn relax(attempt: u32) {
    if attempt < 32 && !MODELLED {
        std::hint::spin_loop();
    } else {
        thread::yield_now();
    }
}

/// Starts to fetch memory that another core may have used last, so that writing it need not wait.
#[inline]
pub(crate) fn prefetch_for_writing(first: *const u8, bytes: usize) {
    const LINE: usize = 64;
    let (mut _address, end) = (first, first.wrapping_add(bytes));
    while _address < end {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch has no effect but on timing.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, preserves_flags, readonly));
        }
        _address = _address.wrapping_add(LINE);
    }
}
