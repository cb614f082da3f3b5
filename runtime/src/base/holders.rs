//! Which running task holds how much of a class or of the memory budget, for the search for deadlocks.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;
use taskweft_scheduler::sync::Mutex;

use super::semaphore::Semaphore;

type Shares = SmallVec<[(Arc<Semaphore>, usize); 2]>;

/// By the address of the task's job.
#[derive(Default)]
pub(crate) struct Holders(Mutex<HashMap<usize, Shares>>);

/// Dropping it takes the task off the list.
pub(crate) struct Holder(Arc<Holders>, usize);

impl Holders {
    pub fn add(self: &Arc<Self>, job: *const (), shares: Shares) -> Holder {
        self.0.lock().insert(job.addr(), shares);
        Holder(self.clone(), job.addr())
    }

    pub fn shares_of(&self, job: *const ()) -> Shares {
        self.0.lock().get(&job.addr()).cloned().unwrap_or_default()
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

/// How much of each semaphore is held by tasks that await others, by its address.
#[derive(Default)]
pub(crate) struct Suspended(HashMap<usize, (Arc<Semaphore>, u128)>);

impl Suspended {
    pub fn add(&mut self, shares: &Shares) {
        for (semaphore, amount) in shares {
            let sum = self.0.entry(Arc::as_ptr(semaphore).addr());
            sum.or_insert_with(|| (semaphore.clone(), 0)).1 += *amount as u128;
        }
    }

    /// Tells the semaphores, and those that only the `last` search found.
    pub fn publish(&self, last: &Self) {
        for (address, (semaphore, _)) in last.0.iter().chain(&self.0) {
            semaphore.set_suspended(self.0.get(address).map_or(0, |own| own.1));
        }
    }
}
