//! Runs short actions at given times, on a thread that ends soon after the last alarm.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use taskweft_scheduler::contain;
use taskweft_scheduler::sync::{Condvar, Mutex};

use crate::base::error::{Error, Result};
use crate::base::threads::Threads;

/// The time, and a number that tells alarms for one time apart.
type Key = (Instant, u64);

/// The thread sleeps out a cancelled alarm that is this near, so that the next need not start another.
const NEAR: Duration = Duration::from_secs(1);

pub(crate) struct Timer {
    schedule: Mutex<Schedule>,
    changed: Condvar,
    threads: Threads,
}

#[derive(Default)]
struct Schedule {
    actions: BTreeMap<Key, Box<dyn FnOnce() + Send>>,
    issued: u64,
    has_thread: bool,
    sleeps_until: Option<Instant>,
    stopped: bool,
}

/// Dropping it calls the action off, unless that has started.
pub(crate) struct Alarm {
    timer: Arc<Timer>,
    key: Key,
}

impl Timer {
    pub fn new(threads: Threads) -> Arc<Self> {
        Arc::new(Self {
            schedule: Mutex::default(),
            changed: Condvar::default(),
            threads,
        })
    }

    /// Runs `action` under no lock, at `time` or else when the timer stops. It may be dropped under one.
    pub fn at(
        self: &Arc<Self>,
        time: Instant,
        action: impl FnOnce() + Send + 'static,
    ) -> Result<Alarm> {
        let mut schedule = self.schedule.lock();
        if schedule.stopped {
            return Err(Error::closed());
        }
        if !schedule.has_thread {
            let this = self.clone();
            self.threads
                .spawn("weft-timer".into(), move || this.run())?;
            schedule.has_thread = true;
        }
        schedule.issued += 1;
        let key = (time, schedule.issued);
        if schedule.sleeps_until.is_some_and(|end| time < end) {
            self.changed.notify_one();
        }
        schedule.actions.insert(key, Box::new(action));
        Ok(Alarm {
            timer: self.clone(),
            key,
        })
    }

    fn run(&self) {
        let mut schedule = self.schedule.lock();
        while let Some(first) = schedule.actions.first_entry() {
            let time = first.key().0;
            let left = time.saturating_duration_since(Instant::now());
            if left.is_zero() {
                let action = first.remove();
                drop(schedule);
                contain(action);
                schedule = self.schedule.lock();
            } else {
                schedule.sleeps_until = Some(time);
                schedule = self.changed.wait_timeout(schedule, left);
                schedule.sleeps_until = None;
            }
        }
        schedule.has_thread = false;
    }

    /// Runs the actions that are left, refuses later ones, and joins the thread.
    pub fn stop(&self) {
        let mut schedule = self.schedule.lock();
        schedule.stopped = true;
        let left = std::mem::take(&mut schedule.actions);
        drop(schedule);
        self.changed.notify_one();
        self.threads.join();
        for action in left.into_values() {
            contain(action);
        }
    }
}

impl Alarm {
    pub fn is_due(&self) -> bool {
        self.key.0 <= Instant::now()
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut schedule = self.timer.schedule.lock();
        schedule.actions.remove(&self.key);
        let is_far = |end| end > Instant::now() + NEAR;
        if schedule.actions.is_empty() && schedule.sleeps_until.is_some_and(is_far) {
            self.timer.changed.notify_one();
        }
    }
}
