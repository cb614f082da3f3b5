//! Closing, against everything that can still happen.

use std::sync::Arc;
use std::task::Poll;

use super::rig::{Rig, UNLIMITED, Value, model, output, touch};
use crate::host::Mode::Exclusive;
use crate::host::{Admission, Refusal};
use crate::sync::explore::{explore, race};

#[test]
fn a_submission_is_refused_or_runs_before_teardown() {
    model(1, UNLIMITED, 3, |rig| {
        let [x] = rig.data();
        let (other, same) = (rig.clone(), x.clone());
        let (admitted, seen) = race(
            move || {
                let permit = other.scheduler.admit();
                let start = |permit| {
                    other.start(permit, &[(&same, Exclusive)], |job| Poll::Ready(touch(job)))
                };
                permit.map(start).is_ok()
            },
            || {
                let mut seen = None;
                rig.scheduler.close(|| seen = Some(x.get())).unwrap();
                seen
            },
        );
        assert_eq!(seen, Some(u64::from(admitted)));
    });
}

#[test]
fn of_two_closers_one_tears_down_and_both_wait() {
    fn close(rig: &Rig, teardowns: &Value) {
        rig.scheduler.close(|| _ = teardowns.bump()).unwrap();
        assert_eq!(teardowns.get(), 1);
    }
    model(1, UNLIMITED, 3, |rig| {
        let teardowns = Arc::new(Value::default());
        let (other, same) = (rig.clone(), teardowns.clone());
        race(move || close(&other, &same), || close(rig, &teardowns));
    });
}

#[test]
fn closing_waits_for_a_suspended_job() {
    model(0, UNLIMITED, 4, |rig| {
        let (gate, job) = rig.gated(&[]);
        race(
            move || gate.open(),
            || rig.scheduler.close(|| drop(output(job))).unwrap(),
        );
    });
}

#[test]
fn closing_turns_a_blocked_submitter_away() {
    model(0, 1, 4, |rig| {
        let full = rig.scheduler.admit().unwrap();
        let other = rig.clone();
        let (refusal, ()) = race(
            move || other.scheduler.admit().err(),
            || rig.scheduler.refuse_more(),
        );
        assert_eq!(refusal, Some(Refusal::Closed));
        drop(full);
    });
}

/// No worker is left to run it.
#[test]
fn a_job_after_closing_can_have_no_child() {
    model(0, UNLIMITED, 1, |rig| {
        rig.scheduler.close(|| ()).unwrap();
        let inner = rig.clone();
        let permit = rig.scheduler.try_admit(Admission::Always).unwrap();
        let job = rig.start(permit, &[], move |_| {
            Poll::Ready(inner.scheduler.admit().err())
        });
        assert_eq!(output(job), Some(Refusal::Closed));
    });
}

/// The other thread ends the job, and drops the scheduler with its wait groups.
#[test]
fn a_handle_finds_its_scheduler_or_none_against_teardown() {
    explore(4, || {
        let rig = Rig::new(0, UNLIMITED);
        let id = rig.scheduler.id();
        let (gate, job) = rig.gated(&[]);
        assert_eq!(job.scheduler().map(|scheduler| scheduler.id()), Some(id));
        race(
            move || {
                gate.open();
                drop(rig);
            },
            || match job.scheduler() {
                Some(scheduler) => assert_eq!(scheduler.id(), id),
                None => assert!(job.is_finished()),
            },
        );
        assert!(job.scheduler().is_none());
    });
}

#[test]
fn a_job_that_outlives_its_scheduler_has_none() {
    explore(1, || {
        let (gate, job) = Rig::new(0, UNLIMITED).gated(&[]);
        assert!(job.scheduler().is_none());
        gate.open();
        assert!(!job.is_finished());
    });
}
