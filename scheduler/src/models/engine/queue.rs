//! The limit in flight, and the queue of the tasks that it holds back.

use std::sync::Arc;

use super::client::Run::Long;
use super::driver::Pace;
use super::rig::{Job, ONE_STREAM, Rig, Setup};
use crate::sync::explore::{explore, warm_up};
use crate::sync::thread;

/// A device with room for one launch, that launch, and two tasks that have not tried yet.
fn full() -> (Arc<Rig>, Job, [Job; 2]) {
    let rig = Rig::new(Setup {
        max_in_flight: 1,
        ..ONE_STREAM
    });
    let running = warm_up(|| rig.launch(0, Long, []));
    let jobs = [(); 2].map(|()| rig.job(0, Long, []));
    (rig, running, jobs)
}

#[test]
fn a_task_that_queues_meets_the_room_that_comes_free() {
    explore(3, || {
        let (rig, running, [next, _]) = full();
        rig.serve(0);
        let next = next.launched();
        assert!(rig.engine.is_retired(running.point()));
        assert_eq!(next.end(), Ok(()));
        rig.stop();
    });
}

#[test]
fn a_later_task_does_not_overtake_the_woken_head() {
    explore(2, || {
        let (rig, _running, [mut head, mut later]) = full();
        assert!(!head.try_launch());
        rig.serve(0);
        head.sleep();
        assert!(!later.try_launch());
        assert!(head.try_launch());
        later.sleep();
        assert!(later.try_launch());
        assert_eq!(later.end(), Ok(()));
        rig.stop();
    });
}

fn the_turn_passes_on(before_abandoning: fn(&Job)) {
    let (rig, _running, [mut head, mut later]) = full();
    assert!(!head.try_launch() && !later.try_launch());
    rig.serve(0);
    before_abandoning(&head);
    head.abandon();
    later.sleep();
    assert!(later.try_launch());
    rig.stop();
}

#[test]
fn a_head_is_abandoned_as_room_comes_free() {
    explore(4, || the_turn_passes_on(|_| ()));
}

#[test]
fn a_woken_head_that_is_abandoned_passes_its_turn_on() {
    explore(3, || the_turn_passes_on(Job::sleep));
}

#[test]
fn a_hold_lets_the_queue_in() {
    explore(3, || {
        let rig = Rig::new(Setup {
            max_in_flight: 1,
            pace: Pace::WhenTold,
            ..ONE_STREAM
        });
        let _running = warm_up(|| rig.launch(0, Long, []));
        let mut queued = rig.job(0, Long, []);
        assert!(!queued.try_launch());
        rig.serve(0);
        thread::yield_now();
        assert!(rig.engine.hold(&rig.devices[0]));
        queued.sleep();
        assert!(queued.try_launch() && !queued.is_sent());
        rig.stop();
    });
}
