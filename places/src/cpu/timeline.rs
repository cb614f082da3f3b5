//! How far a `cpu` stream has got, and who waits for it to get further.
//!
//! The stream's thread stores `completed` and then loads `awaited`. A waiter stores `awaited` and then
//! loads `completed`. All four are sequentially consistent, so at least one side sees the other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::task::Waker;

use smallvec::SmallVec;

use super::sync::{AtomicU64, Condvar, Mutex, Padded, lock, sleep};
use crate::device::Report;

pub(super) struct Timeline {
    completed: Padded<AtomicU64>,
    /// The lowest number in `waiters`, under whose lock it changes.
    awaited: AtomicU64,
    waiters: Mutex<Waiters>,
    /// The last operation that had a report. `completed` publishes it.
    last_reported: AtomicU64,
    reports: Mutex<VecDeque<(u64, Report)>>,
}

#[derive(Default)]
struct Waiters {
    /// Each sleeps on a condvar of its own, so that only its own operation wakes it.
    threads: Vec<(u64, Arc<Condvar>)>,
    spare_condvars: Vec<Arc<Condvar>>,
    waker: Option<(u64, Waker)>,
}

impl Timeline {
    pub fn new() -> Self {
        Self {
            completed: Padded::default(),
            awaited: AtomicU64::new(u64::MAX),
            waiters: Mutex::default(),
            last_reported: AtomicU64::new(0),
            reports: Mutex::default(),
        }
    }

    pub fn completed(&self) -> u64 {
        self.completed.0.load(Acquire)
    }

    /// Ends the next operation.
    #[inline]
    pub fn complete(&self, number: u64, report: Option<Report>) {
        if let Some(report) = report {
            lock(&self.reports).push_back((number, report));
            self.last_reported.store(number, Relaxed);
        }
        self.completed.0.store(number, SeqCst);
        if self.awaited.load(SeqCst) <= number {
            self.wake_through(number);
        }
    }

    /// Moves out the reports after `passed`, up to `completed`, which the caller has seen complete.
    pub fn take_reports(&self, passed: u64, completed: u64, into: &mut Vec<(u64, Report)>) {
        if self.last_reported.load(Relaxed) > passed {
            let mut reports = lock(&self.reports);
            let count = reports.partition_point(|(number, _)| *number <= completed);
            into.extend(reports.drain(..count));
        }
    }

    /// Sleeps until the operation is over.
    pub fn wait(&self, number: u64) {
        if self.completed() >= number {
            return;
        }
        let mut waiters = lock(&self.waiters);
        let condvar = waiters.spare_condvars.pop().unwrap_or_default();
        waiters.threads.push((number, condvar.clone()));
        self.publish(&waiters);
        while self.completed.0.load(SeqCst) < number {
            waiters = sleep(&condvar, waiters);
        }
        // It is still listed if it saw the end before the stream's thread saw it.
        (waiters.threads).retain(|(_, other)| !Arc::ptr_eq(other, &condvar));
        waiters.spare_condvars.push(condvar);
        self.publish(&waiters);
    }

    /// Wakes `waker` when the operation is over, instead of the waker of an earlier call.
    pub fn notify(&self, number: u64, waker: &Waker) {
        let mut waiters = lock(&self.waiters);
        let _replaced = waiters.waker.replace((number, waker.clone()));
        self.publish(&waiters);
        drop(waiters);
        if self.completed.0.load(SeqCst) >= number {
            self.wake_through(number);
        }
    }

    #[cold]
    fn wake_through(&self, completed: u64) {
        let mut waiters = lock(&self.waiters);
        let threads: SmallVec<[_; 8]> = (waiters.threads)
            .extract_if(.., |(number, _)| *number <= completed)
            .collect();
        let waker = waiters.waker.take_if(|(number, _)| *number <= completed);
        self.publish(&waiters);
        drop(waiters);
        for (_, condvar) in threads {
            condvar.notify_one();
        }
        if let Some((_, waker)) = waker {
            waker.wake();
        }
    }

    fn publish(&self, waiters: &Waiters) {
        let threads = waiters.threads.iter().map(|(number, _)| *number);
        let waker = waiters.waker.as_ref().map(|(number, _)| *number);
        let lowest = threads.chain(waker).min().unwrap_or(u64::MAX);
        self.awaited.store(lowest, SeqCst);
    }
}
