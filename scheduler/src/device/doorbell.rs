//! How one of a device's threads sleeps and is woken.

use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use crate::sync::{Condvar, MODELLED, Mutex, thread};

/// A ring is kept until the sleeper takes it, so none is lost.
#[derive(Default)]
pub(crate) struct Doorbell {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    rung: bool,
    asleep: bool,
}

impl Doorbell {
    pub fn ring(&self) {
        let mut state = self.state.lock();
        state.rung = true;
        if std::mem::take(&mut state.asleep) {
            drop(state);
            self.changed.notify_one();
        }
    }

    /// Sleeps until it is rung, and tells whether it was. It may return early.
    pub fn sleep(&self, limit: Option<Duration>) -> bool {
        if MODELLED && limit.is_some() {
            // A model has no clock, so the time is up at once.
            thread::yield_now();
            return std::mem::take(&mut self.state.lock().rung);
        }
        let mut state = self.state.lock();
        if !state.rung {
            state.asleep = true;
            state = match limit {
                Some(limit) => self.changed.wait_timeout(state, limit),
                None => self.changed.wait(state),
            };
            state.asleep = false;
        }
        std::mem::take(&mut state.rung)
    }
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}
