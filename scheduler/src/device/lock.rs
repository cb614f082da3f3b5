//! Locks with ranks (E1). Builds with debug assertions check the order at every acquisition.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use crate::sync::{MODELLED, Mutex, MutexGuard};

pub(crate) type DeviceLock<T> = Ranked<T, 0>;
pub(crate) type DatumLock<T> = Ranked<T, 1>;
pub(crate) type LeafLock<T> = Ranked<T, 2>;
pub(crate) type DeviceGuard<'a, T> = Guard<'a, T, 0>;
pub(crate) type DatumGuard<'a, T> = Guard<'a, T, 1>;

/// A model checker runs all its threads on one, and finds a deadlock by itself.
const CHECKED: bool = cfg!(debug_assertions) && !MODELLED;
const DATUM: usize = 1;

thread_local! {
    /// By rank, how many locks this thread holds, and the highest of their addresses.
    static HELD: Cell<[(usize, usize); 3]> = const { Cell::new([(0, 0); 3]) };
}

#[derive(Default)]
pub(crate) struct Ranked<T, const RANK: usize>(Mutex<T>);

pub(crate) struct Guard<'a, T, const RANK: usize>(MutexGuard<'a, T>);

impl<T, const RANK: usize> Ranked<T, RANK> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T, RANK> {
        if CHECKED {
            let held = HELD.get();
            let (count, last) = held[RANK];
            assert!(
                held[RANK + 1..].iter().all(|&(count, _)| count == 0)
                    && (count == 0 || (RANK == DATUM && last < std::ptr::from_ref(self).addr())),
                "a lock of rank {RANK} is taken out of order"
            );
        }
        self.hold(self.0.lock())
    }

    /// It never waits, so it may come in any order.
    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T, RANK>> {
        self.0.try_lock().map(|guard| self.hold(guard))
    }

    #[inline]
    fn hold<'a>(&self, guard: MutexGuard<'a, T>) -> Guard<'a, T, RANK> {
        if CHECKED {
            let (mut held, address) = (HELD.get(), std::ptr::from_ref(self).addr());
            let (count, last) = held[RANK];
            held[RANK] = (
                count + 1,
                if count == 0 {
                    address
                } else {
                    last.max(address)
                },
            );
            HELD.set(held);
        }
        Guard(guard)
    }
}

/// Comes before user code and driver calls (E1).
#[inline]
pub(crate) fn assert_unlocked() {
    if CHECKED {
        assert!(
            HELD.get().iter().all(|&(count, _)| count == 0),
            "a lock is held"
        );
    }
}

impl<T, const RANK: usize> Drop for Guard<'_, T, RANK> {
    #[inline]
    fn drop(&mut self) {
        if CHECKED {
            let mut held = HELD.get();
            held[RANK].0 -= 1;
            HELD.set(held);
        }
    }
}

impl<T, const RANK: usize> Deref for Guard<'_, T, RANK> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T, const RANK: usize> DerefMut for Guard<'_, T, RANK> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

#[cfg(all(test, debug_assertions, not(any(loom, shuttle))))]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    fn is_refused(code: impl FnOnce()) -> bool {
        catch_unwind(AssertUnwindSafe(code)).is_err()
    }

    #[test]
    fn only_the_order_of_the_ranks_is_allowed() {
        let devices = [(); 2].map(DeviceLock::new);
        let data = [(); 2].map(DatumLock::new);
        let leaf = LeafLock::new(());
        assert!(!is_refused(|| {
            drop((
                devices[0].lock(),
                data[0].lock(),
                data[1].lock(),
                leaf.lock(),
            ));
            assert_unlocked();
        }));
        assert!(is_refused(|| drop((devices[0].lock(), devices[1].lock()))));
        assert!(is_refused(|| drop((data[0].lock(), devices[0].lock()))));
        assert!(is_refused(|| drop((data[1].lock(), data[0].lock()))));
        assert!(is_refused(|| drop((leaf.lock(), data[0].lock()))));
        assert!(is_refused(|| {
            let _held = leaf.lock();
            assert_unlocked();
        }));
    }
}
