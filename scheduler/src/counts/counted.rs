//! Atomics that count their writes, and the counts of the threads that a test has enlisted.

#![allow(missing_docs)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{self, Ordering};
use std::sync::{Arc, Mutex};

use super::Counted;

#[derive(Default)]
pub struct Counts {
    /// By cache line.
    pub writes: HashMap<usize, u64>,
    pub wake_ups: u64,
    pub looks: u64,
}

thread_local! {
    pub static COUNTS: RefCell<Option<Arc<Mutex<Counts>>>> = const { RefCell::new(None) };
}

pub fn add(event: Counted) {
    let _ = COUNTS.try_with(|counts| {
        if let Some(counts) = &*counts.borrow() {
            let mut counts = counts.lock().unwrap();
            *match event {
                Counted::Write(address) => counts.writes.entry(address / 64).or_default(),
                Counted::WakeUp => &mut counts.wake_ups,
                Counted::Look => &mut counts.looks,
            } += 1;
        }
    });
}

/// Gives the methods that only read through `Deref`.
#[derive(Debug, Default)]
pub struct Counting<A>(A);

impl<A> Deref for Counting<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.0
    }
}

impl<A> DerefMut for Counting<A> {
    fn deref_mut(&mut self) -> &mut A {
        &mut self.0
    }
}

impl<A> Counting<A> {
    fn written(&self) -> &A {
        add(Counted::Write(std::ptr::from_ref(self).addr()));
        &self.0
    }
}

macro_rules! atomics {
    ($($name:ident $(<$t:ident>)?: $value:ty [$($change:ident)*];)*) => {$(
        pub type $name$(<$t>)? = Counting<atomic::$name$(<$t>)?>;

        #[allow(dead_code)]
        impl$(<$t>)? $name$(<$t>)? {
            pub const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            pub fn store(&self, value: $value, order: Ordering) {
                self.written().store(value, order);
            }

            pub fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                self.written().compare_exchange(old, new, success, failure)
            }

            pub fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                self.written().fetch_update(success, failure, change)
            }

            $(pub fn $change(&self, value: $value, order: Ordering) -> $value {
                self.written().$change(value, order)
            })*
        }
    )*};
}

atomics! {
    AtomicBool: bool [swap fetch_and fetch_or];
    AtomicPtr<T>: *mut T [swap];
    AtomicI64: i64 [swap fetch_add fetch_sub fetch_and fetch_or fetch_max fetch_min];
    AtomicU8: u8 [swap fetch_add fetch_sub fetch_and fetch_or fetch_max fetch_min];
    AtomicU32: u32 [swap fetch_add fetch_sub fetch_and fetch_or fetch_max fetch_min];
    AtomicU64: u64 [swap fetch_add fetch_sub fetch_and fetch_or fetch_max fetch_min];
    AtomicUsize: usize [swap fetch_add fetch_sub fetch_and fetch_or fetch_max fetch_min];
}
