//! The memory budget, and the part of it that results keep after their tasks have ended.
//!
//! Results alone can fill the budget, and their consumer may need the very task that then waits. So
//! a [stalled](super::semaphore) budget is *overdrawn*, by one task at a time, as soon as the workers
//! are idle and a caller waits. Some waits cannot be seen, so it is also overdrawn after a while.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use taskweft_scheduler::sync::{MODELLED, Mutex};
use taskweft_scheduler::{Scheduler, inside_task};

use super::claim::Claim;
use super::semaphore::{Rank, Semaphore};
use super::timer::{Alarm, Timer};

const LONGEST_STALL: Duration = Duration::from_secs(1);

pub(crate) struct MemoryBudget {
    pub bytes: Arc<Semaphore>,
    scheduler: Weak<Scheduler>,
    timer: Arc<Timer>,
    alarm: Mutex<Option<Alarm>>,
}

/// A waker that calls the budget, if that still exists.
struct Call(Weak<MemoryBudget>, fn(&Arc<MemoryBudget>));

impl Wake for Call {
    fn wake(self: Arc<Self>) {
        self.0.upgrade().iter().for_each(self.1);
    }
}

impl Call {
    fn waker(budget: Weak<MemoryBudget>, method: fn(&Arc<MemoryBudget>)) -> Waker {
        Arc::new(Self(budget, method)).into()
    }
}

impl MemoryBudget {
    pub fn new(total: usize, scheduler: Weak<Scheduler>, timer: Arc<Timer>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            bytes: Semaphore::telling_of_stalls(total, Call::waker(this.clone(), Self::stalled)),
            scheduler,
            timer,
            alarm: Mutex::default(),
        })
    }

    fn stalled(self: &Arc<Self>) {
        if let Some(scheduler) = self.scheduler.upgrade() {
            let overdraw = |this: &Arc<Self>| this.bytes.overdraw();
            scheduler.when_stuck(Call::waker(Arc::downgrade(self), overdraw));
        }
        // A model has no clock.
        if !MODELLED {
            self.set_alarm(Instant::now());
        }
    }

    /// Stalls come and go with every task, so one alarm serves them all.
    fn set_alarm(self: &Arc<Self>, stalled_since: Instant) {
        let mut alarm = self.alarm.lock();
        if alarm.is_none() {
            let ring = Call::waker(Arc::downgrade(self), Self::ring);
            *alarm = (self.timer.at(stalled_since + LONGEST_STALL, || ring.wake())).ok();
        }
    }

    fn ring(self: &Arc<Self>) {
        *self.alarm.lock() = None;
        match self.bytes.stalled_since() {
            Some(since) if since.elapsed() >= LONGEST_STALL => {
                // Somebody may wait in a way that the runtime cannot see.
                self.set_awaited(true);
                self.bytes.overdraw();
            }
            Some(since) => self.set_alarm(since),
            None => {}
        }
    }

    fn set_awaited(&self, is_awaited: bool) {
        if let Some(scheduler) = self.scheduler.upgrade() {
            scheduler.set_awaited(is_awaited);
        }
    }
}

/// What one result keeps of the budget. Its task, its handle and its consumer share it, and the last of
/// them gives it back. They follow each other, so the atomics order nothing.
pub struct ResultMemory {
    budget: Arc<MemoryBudget>,
    /// That of its task.
    rank: Rank,
    pub(crate) declared: usize,
    /// Zero unless its task has succeeded.
    kept: AtomicUsize,
    is_in_use: AtomicBool,
}

impl ResultMemory {
    pub(crate) fn new(budget: Arc<MemoryBudget>, rank: Rank, declared: usize) -> Arc<Self> {
        let this = Self {
            budget,
            rank,
            declared,
            kept: AtomicUsize::new(0),
            is_in_use: AtomicBool::new(false),
        };
        this.note_busy_caller();
        Arc::new(this)
    }

    pub(crate) fn rank(&self) -> Rank {
        self.rank
    }

    /// A caller that submits or takes a result may yet make room, so its earlier waits no longer count.
    pub(crate) fn note_busy_caller(&self) {
        if !inside_task() {
            self.budget.set_awaited(false);
        }
    }

    /// Its task has succeeded, and leaves it a part of its claim.
    pub(crate) fn take_over(&self, claim: &mut Claim) {
        self.kept
            .store(claim.keep(&self.budget.bytes, self.declared), Relaxed);
    }

    pub(crate) fn share(&self) -> (Arc<Semaphore>, usize) {
        (self.budget.bytes.clone(), self.kept.load(Relaxed))
    }

    /// Its consumer has started, so the memory will come back without help.
    pub(crate) fn start_using(&self) {
        if !self.is_in_use.swap(true, Relaxed) {
            self.budget.bytes.hold_kept(self.kept.load(Relaxed));
        }
    }
}

impl Drop for ResultMemory {
    fn drop(&mut self) {
        self.start_using();
        self.budget.bytes.give_back(*self.kept.get_mut());
    }
}
