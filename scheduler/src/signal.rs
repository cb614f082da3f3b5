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

#[derive(Debug, Default)]
struct Waiters {
    last_key: u64,
    wakers: WaitQueue<u64>,
}

/// Takes its waker out when a wait ends or is dropped, so that abandoned waits do not pile up.
struct Registration<'a> {
    signal: &'a Signal,
    key: Option<u64>,
}

impl Signal {
    /// Ends when `check` gives a value.
    pub async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        if let Some(value) = check() {
            return value;
        }
        let mut registration = Registration {
            signal: self,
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
        let mut waiters = self.0.lock();
        let wakers: SmallVec<[_; 8]> = std::iter::from_fn(|| waiters.wakers.pop_first()).collect();
        drop(waiters);
        for (_, waker) in wakers {
            contain(|| waker.wake());
        }
    }
}

impl Registration<'_> {
    fn set(&mut self, waker: Waker) {
        let mut waiters = self.signal.0.lock();
        let key = *self.key.get_or_insert_with(|| {
            waiters.last_key += 1;
            waiters.last_key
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
