//! Worker wake-up. A lost one shows as a deadlock.

use std::sync::Arc;
use std::task::Poll;

use super::rig::{Rig, UNLIMITED, model, searching_model, wait};
use crate::host::pool::injectors::Injectors;
use crate::host::pool::pacing::TRIALS;
use crate::host::pool::queue::Local;
use crate::sync::explore::{explore, race, warm_up};
use crate::sync::{Condvar, Mutex};
use crate::wait::block_on;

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

#[test]
fn a_long_job_hides_none_of_a_series() {
    model(2, UNLIMITED, 1, |rig| {
        let latch = Latch::default();
        let (inner, long) = (rig.clone(), latch.clone());
        run(rig, move || {
            let short = long.clone();
            run(&inner, || ());
            run(&inner, move || short.set());
            long.block();
        });
        latch.block();
    });
}

/// The other worker has a job of its own, and goes to sleep as the child is pushed.
#[test]
fn a_long_job_hides_none_of_its_children_from_a_worker_that_runs_dry() {
    model(2, UNLIMITED, 2, |rig| {
        let [started, first, second] = [(); 3].map(|()| Latch::default());
        let [start, go, go_too, done] = [&started, &first, &first, &second].map(Latch::clone);
        let inner = rig.clone();
        warm_up(|| {
            run(rig, move || {
                start.set();
                go.block();
            });
            started.block();
        });
        run(rig, move || {
            let short = done.clone();
            go_too.set();
            run(&inner, move || short.set());
            done.block();
        });
        second.block();
    });
}

/// The first worker is stuck when the second leaves the injector to it, so the last push wakes nobody.
#[test]
fn a_napper_answers_for_the_injector_that_it_left() {
    model(2, UNLIMITED, 1, |rig| {
        let [started, latch] = [(); 2].map(|()| Latch::default());
        let (start, long, last) = (started.clone(), latch.clone(), latch.clone());
        warm_up(|| {
            TRIALS.set(1);
            run(rig, move || {
                start.set();
                long.block();
            });
            started.block();
        });
        wait(rig.touch(&[]));
        run(rig, move || last.set());
        latch.block();
        TRIALS.set(0);
    });
}

/// A trial may begin at any batch, while the peer runs, searches or goes to sleep.
#[test]
fn pacing_hides_no_job_behind_a_long_one() {
    model(2, UNLIMITED, 1, |rig| {
        TRIALS.set(2);
        run(rig, || ());
        run(rig, || ());
        long_then_short(rig);
        TRIALS.set(0);
    });
}

/// The third to run dry may find two searchers, and go to sleep with no look at the queues.
#[test]
fn a_worker_beyond_the_cap_on_searchers_leaves_no_job_behind() {
    searching_model(3, 1, |rig| drop(wait(rig.touch(&[]))));
}

#[test]
fn a_completion_that_a_worker_keeps_admits_a_blocked_submitter() {
    model(1, 2, 2, |rig| {
        let latch = Latch::default();
        let long = latch.clone();
        run(rig, || ());
        run(rig, move || long.block());
        drop(rig.scheduler.admit().unwrap());
        latch.set();
    });
}

#[test]
fn a_completion_that_a_worker_keeps_does_not_wait_for_a_later_job() {
    model(1, UNLIMITED, 2, |rig| {
        let latch = Latch::default();
        let long = latch.clone();
        run(rig, || ());
        let drained = rig.scheduler.drain();
        run(rig, move || long.block());
        block_on(drained, None).unwrap().unwrap();
        latch.set();
    });
}

#[test]
fn an_injector_that_goes_out_of_use_hides_no_job() {
    explore(4, || {
        let (injectors, local) = (Arc::new(Injectors::new(2, 1)), Local::new_fifo());
        for shard in 0..2 {
            injectors.push(shard, ());
        }
        assert!(injectors.take(0, 0, &local).is_some() && injectors.take(0, 0, &local).is_some());
        let pusher = injectors.clone();
        race(move || pusher.push(1, ()), || injectors.forget_empty());
        assert!(injectors.have_work());
    });
}
