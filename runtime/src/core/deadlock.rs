//! Has the scheduler search for deadlocks, for as long as a task awaits another.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use taskweft_scheduler::sync::{MODELLED, Mutex};
use taskweft_scheduler::{Found, Mode, RawAccess, Resource, Scheduler};

use crate::base::holders::{Holders, Suspended};
use crate::base::timer::{Alarm, Timer};
use crate::core::access::is_reducing;
use crate::core::data::Datum;

/// The pause before the first search, and the longest between two. It doubles in between.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Long enough for a woken waiter to be polled.
const AFTER_A_CYCLE: Duration = Duration::from_micros(500);
/// A pause is at least this many times the search before it, unless that found a cycle.
const PAUSE_PER_SEARCH: u32 = 20;

struct Detector {
    scheduler: Weak<Scheduler>,
    timer: Arc<Timer>,
    holders: Arc<Holders>,
    suspended: Mutex<Suspended>,
    alarm: Mutex<Option<Alarm>>,
}

/// Returns the list in which tasks enter what they hold.
pub(crate) fn detect_deadlocks(scheduler: &Arc<Scheduler>, timer: &Arc<Timer>) -> Arc<Holders> {
    let holders = Arc::<Holders>::default();
    let detector = Arc::new(Detector {
        scheduler: Arc::downgrade(scheduler),
        timer: timer.clone(),
        holders: holders.clone(),
        suspended: Mutex::default(),
        alarm: Mutex::default(),
    });
    // A model has no clock.
    scheduler.on_open_wait(move || !MODELLED && detector.search_after(FIRST_PAUSE));
    holders
}

impl Detector {
    /// False if the timer has no thread to run on.
    fn search_after(self: &Arc<Self>, pause: Duration) -> bool {
        let this = Arc::downgrade(self);
        let search = move || this.upgrade().iter().for_each(|this| this.search(pause));
        // The search may begin at once, and must not find this alarm stored over its own.
        let mut alarm = self.alarm.lock();
        *alarm = self.timer.at(Instant::now() + pause, search).ok();
        alarm.is_some()
    }

    fn search(self: &Arc<Self>, last_pause: Duration) {
        let start = Instant::now();
        let suspended = RefCell::new(Suspended::default());
        let holdings = |job, accesses: &[RawAccess]| {
            let shares = self.holders.shares_of(job);
            suspended.borrow_mut().add(&shares);
            let commuting = (accesses.iter()).filter(|access| access.mode() == Mode::Commute);
            // SAFETY: the search gives only accesses whose data is alive (K1), and all of this
            // scheduler's data is a `Datum`.
            let locks = commuting.map(|access| unsafe { access.slot::<Datum>() }.commute_lock());
            let shares = locks.map(|lock| (lock, 1)).chain(shares);
            (shares.map(|(semaphore, amount)| (semaphore as Arc<dyn Resource>, amount))).collect()
        };
        let windows = RefCell::new(Vec::new());
        let held_up = |access: RawAccess| {
            // SAFETY: as above.
            let datum = unsafe { access.slot::<Datum>() };
            if is_reducing(access) {
                windows
                    .borrow_mut()
                    .extend(datum.cold.lock().reorder.clone());
            }
        };
        let found = self
            .scheduler
            .upgrade()
            .map(|own| own.break_deadlocks(&holdings, &held_up));
        windows
            .take()
            .iter()
            .for_each(|buffer| buffer.lift_window());
        let (suspended, last) = (
            suspended.take(),
            std::mem::take(&mut *self.suspended.lock()),
        );
        suspended.publish(&last);
        *self.suspended.lock() = suspended;
        let pause = match found {
            None | Some(Found::NoWait) => return,
            Some(Found::Cycle) => AFTER_A_CYCLE,
            Some(Found::NoCycle) => {
                (LONGEST_PAUSE.min(2 * last_pause)).max(PAUSE_PER_SEARCH * start.elapsed())
            }
        };
        self.search_after(pause);
    }
}
