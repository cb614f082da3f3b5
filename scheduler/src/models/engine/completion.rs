//! The completion thread's sleep against all that must end it (E8).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::client::Run::{Long, Short};
use super::driver::Pace;
use super::rig::{Job, ONE_STREAM, Rig, Setup};
use crate::sync::explore::{explore, warm_up};
use crate::sync::thread;
use crate::wait::WaitHook;

const WHEN_TOLD: Setup = Setup {
    pace: Pace::WhenTold,
    ..ONE_STREAM
};

#[test]
fn a_launch_meets_the_thread_on_its_way_to_sleep() {
    explore(3, || {
        let rig = Rig::new(ONE_STREAM);
        rig.serve(0);
        for _ in 0..2 {
            assert_eq!(rig.launch(0, Long, []).end(), Ok(()));
        }
        rig.stop();
    });
}

/// Short launches, up to the first for which `is_last` holds.
fn burst(rig: &Arc<Rig>, is_last: impl Fn(&Job) -> bool) -> Vec<Job> {
    let mut jobs = Vec::new();
    while !jobs.last().is_some_and(&is_last) {
        let mut job = rig.job(0, Short, []);
        job.attended = false;
        assert!(job.try_launch(), "the burst has reached the limit");
        jobs.push(job);
    }
    jobs
}

#[test]
fn a_launch_that_is_held_back_for_a_batch_is_not_forgotten() {
    static WAS_HELD_BACK: AtomicBool = AtomicBool::new(false);
    explore(2, || {
        let rig = Rig::new(ONE_STREAM);
        let mut jobs = warm_up(|| burst(&rig, |job| !job.is_sent()));
        rig.serve(0);
        assert_eq!(jobs.pop().unwrap().end(), Ok(()));
        let last = rig.launch(0, Short, []);
        WAS_HELD_BACK.fetch_or(!last.is_sent(), Ordering::Relaxed);
        assert_eq!(last.end(), Ok(()));
        rig.stop();
    });
    assert!(WAS_HELD_BACK.load(Ordering::Relaxed));
}

/// Each runs only once the one before has ended, so a thread that watches the last alone hangs.
fn each_completion_is_seen(setup: Setup) {
    let rig = Rig::new(setup);
    let jobs = warm_up(|| [(); 3].map(|()| rig.launch(0, Short, [])));
    // As on a driver with an event for each operation.
    rig.driver.peek(|state| {
        let steps = &mut state.timelines.of(jobs[0].point().stream).steps;
        steps.iter_mut().for_each(|step| step.signalled = true);
    });
    rig.serve(0);
    for job in jobs {
        thread::yield_now();
        job.run();
        assert_eq!(job.end(), Ok(()));
    }
    rig.stop();
}

#[test]
fn the_driver_wakes_the_thread_for_the_oldest_operation() {
    explore(3, || each_completion_is_seen(WHEN_TOLD));
}

#[test]
fn a_driver_that_cannot_wake_the_thread_is_asked_again() {
    explore(2, || {
        each_completion_is_seen(Setup {
            notifies: false,
            ..WHEN_TOLD
        });
    });
}

#[test]
fn a_waiter_polls_beside_the_thread_and_leaves_it_the_rest() {
    explore(2, || {
        let rig = Rig::new(ONE_STREAM);
        let [first, second] = warm_up(|| [(); 2].map(|()| rig.launch(0, Long, [])));
        rig.serve(0);
        assert_eq!((first.wait(), second.end()), (Ok(()), Ok(())));
        rig.stop();
    });
}

/// While the waiter is in the driver, the thread sleeps with no timer.
#[test]
fn a_waiter_that_blocks_hands_back_a_driver_that_must_be_asked() {
    explore(2, || {
        let rig = Rig::new(Setup {
            notifies: false,
            ..WHEN_TOLD
        });
        let [first, second] = warm_up(|| [(); 2].map(|()| rig.launch(0, Long, [])));
        rig.serve(0);
        assert_eq!(first.wait(), Ok(()));
        second.run();
        assert_eq!(second.end(), Ok(()));
        rig.stop();
    });
}

/// The waiter is after something else, so it polls once, to no effect.
#[test]
fn a_poll_that_finds_nothing_hands_back_to_the_thread() {
    explore(4, || {
        let rig = Rig::new(ONE_STREAM);
        let job = warm_up(|| rig.launch(0, Long, []));
        rig.serve(0);
        rig.engine
            .work_while_waiting(crate::Awaited::Result, None, &mut || true);
        assert_eq!(job.end(), Ok(()));
        rig.stop();
    });
}

#[test]
fn a_submitter_polls_beside_the_thread() {
    explore(2, || {
        let rig = Rig::new(ONE_STREAM);
        let has_polled = |_: &Job| rig.driver.peek(|state| state.polls > 0);
        let mut jobs = warm_up(|| burst(&rig, has_polled));
        let last = jobs.pop().unwrap();
        rig.serve(0);
        // It polls again, and this time the thread is about.
        last.follow_up();
        assert_eq!(last.end(), Ok(()));
        rig.stop();
    });
}

/// The first launch keeps the stream busy, so the thread asks about it while the second is being sent.
#[test]
fn a_completion_may_be_seen_before_its_sender_is_back() {
    explore(4, || {
        let rig = Rig::new(Setup {
            pace: Pace::AtOnce,
            ..ONE_STREAM
        });
        let _first = warm_up(|| rig.launch(0, Long, []));
        rig.serve(0);
        assert_eq!(rig.launch(0, Long, []).end(), Ok(()));
        rig.stop();
    });
}
