//! Lets futures wait for a condition that other threads change.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use smallvec::SmallVec;

use crate::sync::Mutex;
use crate::unwind::contain;
use crate::wait_queue::WaitQueue;

/// A set of waiters. Change the condition first, then call [`Signal::notify`].
#[derive(Debug, Default)]
pub struct Signal(Mutex<Waiters>);

/// The point that a waiter waits for, and its arrival.
type Key = (u64, u64);

#[derive(Debug, Default)]
struct Waiters {
    arrivals: u64,
    wakers: WaitQueue<Key>,
}

/// Takes its waker out when a wait ends or is dropped, so that abandoned waits do not pile up.
struct Registration<'a> {
    signal: &'a Signal,
    point: u64,
    key: Option<Key>,
}

impl Signal {
    /// Ends when `check` gives a value.
    pub fn until<T>(&self, check: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
        self.until_point(0, check)
    }

    /// [`Signal::until`], for a condition that comes with some count reaching `point`.
    pub async fn until_point<T>(&self, point: u64, mut check: impl FnMut() -> Option<T>) -> T {
        if let Some(value) = check() {
            return value;
        }
        let mut registration = Registration {
            signal: self,
            point,
            key: None,
        };
        poll_fn(|context| {
            // Registering comes first: a change after the check then finds the waker.
            registration.set(context.waker().clone());
            check().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Wakes every waiter, oldest first. Wakers are user code, so hold no lock.
    pub fn notify(&self) {
        self.notify_through(u64::MAX);
    }

    /// Wakes only those that wait for this point or an earlier one.
    pub fn notify_through(&self, point: u64) {
        let mut waiters = self.0.lock();
        let reached = || waiters.wakers.pop_through(&(point, u64::MAX));
        let wakers: SmallVec<[_; 8]> = std::iter::from_fn(reached).collect();
        drop(waiters);
        for waker in wakers {
            contain(|| waker.wake());
        }
    }
}

impl Registration<'_> {
    fn set(&mut self, waker: Waker) {
        let mut waiters = self.signal.0.lock();
        let key = *self.key.get_or_insert_with(|| {
            waiters.arrivals += 1;
            (self.point, waiters.arrivals)
        });
        let replaced = waiters.wakers.remove(&key);
        waiters.wakers.push(key, waker);
        drop(waiters);
        drop(replaced);
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            let removed = self.signal.0.lock().wakers.remove(&key);
            drop(removed);
        }
    }
}
