//! The submitters that wait at one limit on pending tasks, by rank.
//!
//! Only the first watches the limit, so a free permit wakes one. It *insists* once it has shown that it
//! answers a wake: newcomers then leave a permit for it. A future may never be polled again, so one that
//! does not answer in time is taken out, and has its rank back at its next poll.
//!
//! - **Q1.** The first waiter has been called, or has looked at the limit since it became the first.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use taskweft_scheduler::contain;
use taskweft_scheduler::sync::{MODELLED, Mutex, MutexGuard};

use super::error::ErrorKind;
use super::semaphore::Rank;
use super::timer::{Alarm, Timer};

/// How long a future has to answer. That doubles each time it is late, so a slow executor gets through.
const TIME_TO_ANSWER: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Submitter {
    /// It blocks, and so it always answers.
    Thread,
    Future,
}

pub(crate) struct AdmissionQueue {
    /// How many waiters insist. No wake-up rests on it.
    insisting: AtomicUsize,
    state: Mutex<State>,
    timer: Arc<Timer>,
}

#[derive(Default)]
struct State {
    waiters: BTreeMap<Rank, Waiter>,
    alarm: Option<Alarm>,
    /// How many futures were taken out since a waiter last answered.
    silent: usize,
}

struct Waiter {
    waker: Waker,
    insists: bool,
    /// When it was woken, until it answers.
    called: Option<Instant>,
    /// `None` for a thread.
    time_to_answer: Option<Duration>,
}

type Wakers = SmallVec<[Waker; 2]>;

impl Waiter {
    fn call(&mut self, wakers: &mut Wakers) {
        if self.called.is_none() {
            self.called = Some(Instant::now());
            wakers.push(self.waker.clone());
        }
    }

    fn answer_due(&self) -> Option<Instant> {
        self.called?.checked_add(self.time_to_answer?)
    }
}

impl State {
    fn call_first(&mut self, wakers: &mut Wakers) {
        if let Some(first) = self.waiters.values_mut().next() {
            first.call(wakers);
        }
    }
}

impl AdmissionQueue {
    pub fn new(timer: &Arc<Timer>) -> Arc<Self> {
        Arc::new(Self {
            insisting: AtomicUsize::new(0),
            state: Mutex::default(),
            timer: timer.clone(),
        })
    }

    /// The permits that a newcomer must leave for the waiters.
    #[inline]
    pub fn reserved_against(&self, priority: i32) -> usize {
        let insisting = self.insisting.load(Relaxed);
        if insisting == 0 || self.is_outranked(priority) {
            return 0;
        }
        insisting
    }

    #[cold]
    fn is_outranked(&self, priority: i32) -> bool {
        let state = self.state.lock();
        (state.waiters.keys().next()).is_none_or(|first| first.priority() < priority)
    }

    /// Awaits a future of `as_first` whenever it is the first. Otherwise each poll tries `as_exempt`,
    /// which gives a value where the limit does not apply.
    pub async fn wait<F: Future>(
        self: &Arc<Self>,
        rank: Rank,
        submitter: Submitter,
        as_first: impl Fn() -> F,
        as_exempt: impl Fn() -> Option<F::Output>,
    ) -> F::Output {
        let queue = Arc::downgrade(self);
        let caller = Waker::from(Arc::new(Caller { queue, rank }));
        let mut entry = Entry {
            queue: self,
            rank,
            time_to_answer: (submitter == Submitter::Future).then_some(TIME_TO_ANSWER),
            has_joined: false,
        };
        let mut watching = pin!(None);
        poll_fn(|cx| {
            if !entry.check_in(cx.waker()) {
                // That future may itself be the first of another queue.
                watching.set(None);
                return as_exempt().map_or(Poll::Pending, Poll::Ready);
            }
            if watching.is_none() {
                watching.set(Some(as_first()));
            }
            let watching = watching.as_mut().as_pin_mut().expect("it was just set");
            watching.poll(&mut Context::from_waker(&caller))
        })
        .await
    }

    fn remove(&self, state: &mut State, rank: Rank) -> Option<Waiter> {
        let waiter = state.waiters.remove(&rank)?;
        self.insisting.fetch_sub(waiter.insists.into(), Relaxed);
        Some(waiter)
    }

    /// Takes out a first waiter that is late, and twice as many each time, in case all are silent.
    fn pass_over_late(self: &Arc<Self>) {
        let (mut state, mut wakers, mut late) = (self.state.lock(), Wakers::new(), Vec::new());
        state.alarm = None;
        let due = state.waiters.values().next().and_then(Waiter::answer_due);
        if due.is_some_and(|due| due <= Instant::now()) {
            while late.len() <= state.silent
                && let Some((&rank, first)) = state.waiters.first_key_value()
                && first.time_to_answer.is_some()
            {
                late.extend(self.remove(&mut state, rank));
                state.call_first(&mut wakers);
            }
            state.silent += late.len();
        }
        self.unlock(state, wakers);
    }

    /// Sets the alarm if a silent future would be in somebody's way. Wakers are user code, and go last.
    fn unlock(self: &Arc<Self>, mut state: MutexGuard<'_, State>, mut wakers: Wakers) {
        let in_the_way = |first: &&Waiter| first.insists || state.waiters.len() > 1;
        let first = state.waiters.values().next().filter(in_the_way);
        // A model has no clock.
        if let Some(due) = first.and_then(Waiter::answer_due)
            && state.alarm.is_none()
            && !MODELLED
        {
            let this = Arc::downgrade(self);
            let pass_over = move || this.upgrade().iter().for_each(Self::pass_over_late);
            match self.timer.at(due, pass_over) {
                Ok(alarm) => state.alarm = Some(alarm),
                // A closed context holds nobody back.
                Err(why) if why.kind() == ErrorKind::Closed => {
                    (state.waiters.values_mut()).for_each(|waiter| waiter.call(&mut wakers));
                }
                // Without a thread, the next change tries again.
                Err(_) => {}
            }
        }
        drop(state);
        for waker in wakers {
            contain(|| waker.wake());
        }
    }
}

/// Wakes a waiter for the limit that it watches, and notes the time.
struct Caller {
    queue: Weak<AdmissionQueue>,
    rank: Rank,
}

impl Wake for Caller {
    fn wake(self: Arc<Self>) {
        if let Some(queue) = self.queue.upgrade() {
            let (mut state, mut wakers) = (queue.state.lock(), Wakers::new());
            // One that was taken out has been called.
            if let Some(waiter) = state.waiters.get_mut(&self.rank) {
                waiter.call(&mut wakers);
            }
            queue.unlock(state, wakers);
        }
    }
}

/// A waiter's hold on its rank. Dropping it leaves the queue.
struct Entry<'a> {
    queue: &'a Arc<AdmissionQueue>,
    rank: Rank,
    time_to_answer: Option<Duration>,
    has_joined: bool,
}

impl Entry<'_> {
    /// Joins the queue or answers a call. True if it is the first.
    fn check_in(&mut self, waker: &Waker) -> bool {
        let (queue, waker) = (self.queue, waker.clone());
        let mut state = queue.state.lock();
        let before = queue.remove(&mut state, self.rank);
        let has_joined = std::mem::replace(&mut self.has_joined, true);
        let (was_late, was_called) = match &before {
            Some(before) => (false, before.called.is_some()),
            None => (has_joined, has_joined),
        };
        if was_late {
            self.time_to_answer = self.time_to_answer.map(|time| time.saturating_mul(2));
        }
        if was_called {
            state.silent = 0;
        }
        let insists = was_called
            || self.time_to_answer.is_none()
            || before.as_ref().is_some_and(|before| before.insists);
        queue.insisting.fetch_add(insists.into(), Relaxed);
        let waiter = Waiter {
            waker,
            insists,
            called: None,
            time_to_answer: self.time_to_answer,
        };
        state.waiters.insert(self.rank, waiter);
        let is_first = state.waiters.keys().next() == Some(&self.rank);
        queue.unlock(state, Wakers::new());
        is_first
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let (mut state, mut wakers) = (self.queue.state.lock(), Wakers::new());
        let was_first = state.waiters.keys().next() == Some(&self.rank);
        let _dropped_under_no_lock = self.queue.remove(&mut state, self.rank);
        if was_first {
            state.call_first(&mut wakers);
        }
        self.queue.unlock(state, wakers);
    }
}
