//! The open waits of one scheduler's jobs.

use std::sync::{Arc, OnceLock, Weak};

use crossbeam_utils::CachePadded;

use crate::host::current::thread_number;
use crate::host::node::JobRef;
use crate::sync::{AtomicBool, AtomicU8, Mutex, Ordering};

/// The awaited job cannot end before the waiting one has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadlock;

/// A job's wait for another that may be later in the order. Dropping it ends the wait.
#[derive(Default)]
pub struct OpenWait(Option<Arc<Wait>>);

const WAITING: u8 = 0;
/// It seemed stuck and was woken. It is not broken before it is polled again (K2).
const ASKED: u8 = 1;
const CONFIRMED: u8 = 2;
const BROKEN: u8 = 3;

pub(super) struct Wait {
    pub waiter: JobRef,
    pub awaited: JobRef,
    state: AtomicU8,
}

impl OpenWait {
    /// Follows a poll by `waiter` that left its waker with `awaited`.
    pub(in crate::host) fn renew(
        &mut self,
        waiter: JobRef,
        awaited: JobRef,
        waits: &OpenWaits,
    ) -> Result<(), Deadlock> {
        let Some(wait) = (self.0.as_ref()).filter(|wait| wait.waiter.id() == waiter.id()) else {
            let state = AtomicU8::new(WAITING);
            waits.add(self.0.insert(Arc::new(Wait {
                waiter,
                awaited,
                state,
            })));
            return Ok(());
        };
        match (wait.state).compare_exchange(ASKED, CONFIRMED, Ordering::AcqRel, Ordering::Acquire) {
            Err(BROKEN) => Err(Deadlock),
            _ => Ok(()),
        }
    }
}

impl Wait {
    pub fn is_broken(&self) -> bool {
        self.state.load(Ordering::Acquire) == BROKEN
    }

    pub fn is_confirmed(&self) -> bool {
        self.state.load(Ordering::Acquire) == CONFIRMED
    }

    /// Asks whether it still waits. False if it has been asked already.
    pub fn ask(&self) -> bool {
        let is_new = self.change(WAITING, ASKED);
        if is_new {
            self.awaited.wake_handle();
        }
        is_new
    }

    /// The cycle that it was asked about has gone.
    pub fn forget_answer(&self) {
        self.change(CONFIRMED, WAITING);
    }

    pub fn fail(&self) {
        self.state.store(BROKEN, Ordering::Release);
        self.awaited.wake_handle();
    }

    fn change(&self, from: u8, to: u8) -> bool {
        let changed = (self.state).compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire);
        changed.is_ok()
    }
}

pub(in crate::host) struct OpenWaits {
    shards: Box<[Shard]>,
    /// Whether a search is to come.
    searched: AtomicBool,
    pub start_searching: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
}

type Shard = CachePadded<Mutex<Vec<Weak<Wait>>>>;

impl OpenWaits {
    pub fn new(shards: usize) -> Self {
        Self {
            shards: (0..shards).map(|_| Shard::default()).collect(),
            searched: AtomicBool::new(false),
            start_searching: OnceLock::new(),
        }
    }

    fn add(&self, wait: &Arc<Wait>) {
        let mut shard = self.shards[thread_number() % self.shards.len()].lock();
        if shard.len() == shard.capacity() {
            shard.retain(|wait| wait.strong_count() > 0);
            let left = shard.len();
            shard.reserve(left);
        }
        shard.push(Arc::downgrade(wait));
        drop(shard);
        if self.claim_search() && !self.start_searching.get().is_some_and(|start| start()) {
            self.searched.store(false, Ordering::Release);
        }
    }

    fn claim_search(&self) -> bool {
        !self.searched.load(Ordering::Acquire) && !self.searched.swap(true, Ordering::AcqRel)
    }

    /// The waits that last, or `None` if the caller is to stop searching.
    pub(super) fn for_search(&self) -> Option<Vec<Arc<Wait>>> {
        let waits = self.lasting();
        if !waits.is_empty() {
            return Some(waits);
        }
        self.searched.store(false, Ordering::Release);
        // A wait that was added meanwhile counts on this search.
        Some(self.lasting()).filter(|waits| !waits.is_empty() && self.claim_search())
    }

    fn lasting(&self) -> Vec<Arc<Wait>> {
        let mut waits = Vec::new();
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.retain(|wait| wait.upgrade().map(|wait| waits.push(wait)).is_some());
            let left = shard.len();
            shard.shrink_to(2 * left);
        }
        waits
    }
}
