//! Worker wake-up. A lost one shows as a deadlock.

use std::sync::Arc;
use std::task::Poll;

use super::rig::{Rig, UNLIMITED, model, searching_model, wait};
use crate::sync::{Condvar, Mutex};

/// Blocks a worker, as a long job does, until another job has run.
#[derive(Clone, Default)]
struct Latch(Arc<(Mutex<bool>, Condvar)>);

impl Latch {
    fn set(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    fn block(&self) {
        let mut set = self.0.0.lock();
        while !*set {
            set = self.0.1.wait(set);
        }
    }
}

fn run(rig: &Rig, code: impl Fn() + Send + 'static) {
    rig.job(&[], move |_| {
        code();
        Poll::Ready(())
    });
}

#[test]
fn a_push_wakes_a_sleeping_worker() {
    model(1, UNLIMITED, 3, |rig| {
        // The first push finds the worker asleep, and the second finds it on its way there.
        let latch = Latch::default();
        let last = latch.clone();
        run(rig, || ());
        run(rig, move || last.set());
        latch.block();
    });
}

#[test]
fn a_job_with_a_priority_wakes_a_sleeping_worker() {
    model(1, UNLIMITED, 2, |rig| {
        let (mut prioritised, latch) = (rig.clone(), Latch::default());
        let last = latch.clone();
        prioritised.options.priority = 1;
        run(&prioritised, || ());
        prioritised.options.priority = -1;
        run(&prioritised, move || last.set());
        latch.block();
    });
}

#[test]
fn a_resumed_job_wakes_a_sleeping_worker() {
    model(1, UNLIMITED, 2, |rig| {
        let (gate, job) = rig.gated(&[]);
        gate.open();
        wait(job);
    });
}

fn long_then_short(rig: &Rig) {
    let latch = Latch::default();
    let (long, short) = (latch.clone(), latch.clone());
    run(rig, move || long.block());
    run(rig, move || short.set());
    latch.block();
}

#[test]
fn a_long_job_hides_none_of_its_batch() {
    model(2, UNLIMITED, 2, long_then_short);
}

/// The worker that takes the batch leaves it to the other searcher, and wakes nobody.
#[test]
fn a_searcher_does_not_sleep_on_anothers_batch() {
    searching_model(2, 1, long_then_short);
}

#[test]
fn a_long_job_hides_none_of_its_children() {
    model(2, UNLIMITED, 2, |rig| {
        let latch = Latch::default();
        let (inner, long) = (rig.clone(), latch.clone());
        run(rig, move || {
            let short = long.clone();
            run(&inner, move || short.set());
            long.block();
        });
        latch.block();
    });
}
