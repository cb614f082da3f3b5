//! The limit on pending jobs, and waiting for all of them.

use std::task::Poll;

use super::rig::{Counter, Gate, Rig, UNLIMITED, model, wait};
use crate::host::Mode::Exclusive;
use crate::sync::explore::race;

#[test]
fn backpressure_admits_one_at_a_time_and_strands_nobody() {
    fn pass(rig: &Rig, admitted: &Counter) {
        let permit = rig.scheduler.admit().unwrap();
        assert_eq!(admitted.add(), 1);
        assert_eq!(rig.scheduler.pending(), 1);
        admitted.subtract();
        drop(permit);
    }
    model(0, 1, 3, |rig| {
        let admitted = Counter::default();
        let (other, same) = (rig.clone(), admitted.clone());
        race(
            move || pass(&other, &same),
            || (0..2).for_each(|_| pass(rig, &admitted)),
        );
    });
}

#[test]
fn any_free_permit_admits_a_blocked_submitter() {
    model(0, 2, 4, |rig| {
        let long = rig.scheduler.admit().unwrap();
        let (gate, _) = rig.gated(&[]);
        let ((), admitted) = race(move || gate.open(), || rig.scheduler.admit());
        assert!(admitted.is_ok());
        drop(long);
    });
}

/// The first group may be tallied before or after its job ends, and does not drain.
#[test]
fn a_permit_from_behind_older_waits_admits_a_blocked_submitter() {
    model(0, 3, 4, |rig| {
        let first = rig.scheduler.admit().unwrap();
        let (gate, _) = rig.gated(&[]);
        drop(rig.scheduler.drain());
        let second = rig.scheduler.admit().unwrap();
        drop(rig.scheduler.drain());
        let ((), admitted) = race(move || gate.open(), || rig.scheduler.admit());
        assert!(admitted.is_ok() && rig.scheduler.pending() == 3);
        drop((first, second));
    });
}

#[test]
fn wait_all_covers_children() {
    model(1, UNLIMITED, 3, |rig| {
        let [x] = rig.data();
        let (inner, same) = (rig.clone(), x.clone());
        rig.job(&[], move |_| {
            inner.touch(&[(&same, Exclusive)]);
            Poll::Ready(())
        });
        rig.wait_all();
        assert_eq!(x.get(), 1);
    });
}

/// Each thread's wait takes back the cached permits that the other is using.
#[test]
fn wait_all_against_submission() {
    model(0, UNLIMITED, 3, |rig| {
        let [x] = rig.data();
        let (gate, _) = rig.gated(&[(&x, Exclusive)]);
        let other = rig.clone();
        race(
            move || {
                other.touch(&[]);
                gate.open();
                other.wait_all();
            },
            || {
                rig.wait_all();
                assert_eq!(x.get(), 1);
            },
        );
        assert_eq!(rig.scheduler.pending(), 0);
    });
}

/// The child may take a count that the account holds, and end, while the counts are being read.
#[test]
fn a_job_is_pending_while_its_children_come_and_go() {
    model(1, UNLIMITED, 2, |rig| {
        let (inner, gate) = (rig.clone(), Gate::default());
        let (closed, mut children) = (gate.clone(), 0..2);
        let parent = rig.job(&[], move |job| {
            children.by_ref().for_each(|_| drop(inner.touch(&[])));
            closed.poll(job)
        });
        assert!((1..=3).contains(&rig.scheduler.pending()));
        gate.open();
        wait(parent);
    });
}
