//! Runs short actions at given times, on a thread that exists only while an alarm is set.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use taskweft_scheduler::contain;
use taskweft_scheduler::sync::{Condvar, Mutex};

use crate::base::error::{Error, Result};
use crate::base::threads::Threads;

/// The time, and a number that tells alarms for one time apart.
type Key = (Instant, u64);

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
        if (schedule.actions.keys().next()).is_some_and(|&first| key < first) {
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
            let left = first.key().0.saturating_duration_since(Instant::now());
            if left.is_zero() {
                let action = first.remove();
                drop(schedule);
                contain(action);
                schedule = self.schedule.lock();
            } else {
                schedule = self.changed.wait_timeout(schedule, left);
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

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut schedule = self.timer.schedule.lock();
        let was_first = schedule.actions.keys().next() == Some(&self.key);
        schedule.actions.remove(&self.key);
        if was_first {
            self.timer.changed.notify_one();
        }
    }
}
