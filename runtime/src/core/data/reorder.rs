//! Combines the contributions to an ordered reduction in the order of their numbers.
//!
//! - **O1.** A datum's reducers are numbered in the order of their tickets, and each gives up its number
//!   before its access ends. So a contribution is parked only while an earlier reducer of its own epoch
//!   is unfinished, and the last of those combines it.
//! - **O2.** A reducer starts only within a window of the first unfinished one. That bounds what is
//!   parked. A reducer behind an open wait may need a later one, so the deadlock search lifts the window.

use std::collections::HashMap;
use std::task::{Poll, Waker};

use taskweft_scheduler::sync::Mutex;

use crate::base::error::{Result, catch};

/// Combines one task's accumulator into the datum.
pub(crate) type Contribution = Box<dyn FnOnce() + Send>;

pub(crate) struct ReorderBuffer {
    window: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    issued: u64,
    /// All before this one are combined. It moves only afterwards, so one thread combines at a time.
    next: u64,
    /// Until `next` moves, any reducer may start.
    is_lifted: bool,
    parked: HashMap<u64, Option<Contribution>>,
    outside_window: HashMap<u64, Waker>,
}

impl ReorderBuffer {
    pub fn new(window: usize) -> Self {
        Self {
            window: window as u64,
            state: Mutex::default(),
        }
    }

    /// The next number, which must be given to [`finish`](Self::finish).
    pub fn issue(&self) -> u64 {
        let mut state = self.state.lock();
        state.issued += 1;
        state.issued - 1
    }

    pub fn poll_window(&self, number: u64, waker: &Waker) -> Poll<()> {
        let mut state = self.state.lock();
        if number < state.next + self.window || state.is_lifted {
            return Poll::Ready(());
        }
        state.outside_window.insert(number, waker.clone());
        Poll::Pending
    }

    /// Lets the reducers that wait for the window start.
    pub fn lift_window(&self) {
        let mut state = self.state.lock();
        state.is_lifted = true;
        let waiting = std::mem::take(&mut state.outside_window);
        drop(state);
        waiting.into_values().for_each(Waker::wake);
    }

    /// Parks the contribution, or combines it and all that waited for it. The error is the first panic.
    pub fn finish(&self, number: u64, mut contribution: Option<Contribution>) -> Result<()> {
        let mut state = self.state.lock();
        if number != state.next {
            state.parked.insert(number, contribution);
            return Ok(());
        }
        drop(state);
        let mut outcome = Ok(());
        loop {
            outcome = outcome.and(catch(|| {
                contribution.into_iter().for_each(|combine| combine());
                Ok(())
            }));
            let mut state = self.state.lock();
            let (next, entering) = (state.next + 1, state.next + self.window);
            (state.next, state.is_lifted) = (next, false);
            let (parked, waker) = (
                state.parked.remove(&next),
                state.outside_window.remove(&entering),
            );
            drop(state);
            waker.into_iter().for_each(Waker::wake);
            match parked {
                Some(parked) => contribution = parked,
                None => return outcome,
            }
        }
    }
}
