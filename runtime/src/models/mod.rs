//! Models of the runtime's own protocols, through its public API. `scripts/models.sh` runs them.
//!
//! Most are small enough for loom, and shuttle runs them too. Those with devices have a dozen threads.

#[cfg(shuttle)]
mod device;
#[cfg(shuttle)]
mod graphs;
mod host;
mod loops;
mod parts;
mod scopes;
mod semaphore;
mod submitters;
#[cfg(shuttle)]
mod teardown;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use taskweft_scheduler::sync::explore::{STACK, explore, warm_up, wind_down};
use taskweft_scheduler::sync::{self, Cell};

use crate::{Context, ContextBuilder};

/// With two workers and a submitter, loom can afford no more.
const FEW: usize = if cfg!(loom) { 1 } else { 3 };
/// For models whose tasks mostly run one after another.
const MORE: usize = FEW + 1;

fn builder(workers: usize) -> ContextBuilder {
    Context::builder().workers(workers).stack_size(STACK)
}

fn model(workers: usize, preemptions: usize, body: fn(&Context)) {
    explore(preemptions, move || {
        let ctx = warm_up(|| builder(workers).build().unwrap());
        body(&ctx);
        wind_down();
    });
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
