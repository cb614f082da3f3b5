//! Models of the runtime's own protocols, through its public API. `scripts/models.sh` runs them.
//!
//! Those in `host` are small enough for loom, and shuttle runs them too. The rest have a dozen threads.

#[cfg(shuttle)]
mod device;
mod host;
mod semaphore;
mod submitters;
#[cfg(shuttle)]
mod teardown;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use taskweft_scheduler::sync::explore::STACK;
use taskweft_scheduler::sync::{self, Cell};

use crate::{Context, ContextBuilder};

fn builder(workers: usize) -> ContextBuilder {
    Context::builder().workers(workers).stack_size(STACK)
}

/// Lets the checker switch threads here. Unlike a yield, it does not ask for a switch.
fn pause() {
    let unshared = sync::AtomicUsize::new(0);
    unshared.load(Ordering::Relaxed);
}

/// A count that only the runtime's order protects. Loom reports two unordered uses, and under shuttle
/// two changes that overlap fail.
#[derive(Default)]
struct Exclusive {
    count: Cell<usize>,
    busy: AtomicUsize,
}

// SAFETY: a checker runs one thread at a time.
unsafe impl Sync for Exclusive {}

impl Exclusive {
    fn shared() -> Arc<Self> {
        Arc::default()
    }

    fn get(&self) -> usize {
        self.count.get()
    }

    fn add(&self, amount: usize) {
        assert_eq!(self.busy.swap(1, Ordering::Relaxed), 0, "two users overlap");
        pause();
        self.count.set(self.get() + amount);
        self.busy.store(0, Ordering::Relaxed);
    }
}
