//! The search for deadlocks, against the jobs that it looks at.

use std::task::Poll;

use super::rig::{Datum, Gate, Rig, UNLIMITED, Value, model, output};
use crate::host::Mode::Exclusive;
use crate::host::{Deadlock, Found, Handle, OpenWait, RawAccess};
use crate::sync::explore::race;
use crate::sync::thread;

/// A job that awaits a later one on its own datum, until the gate opens.
fn stuck(rig: &Rig, x: &Datum) -> (Gate, Handle<Result<(), Deadlock>>) {
    let (gate, mut later, mut wait) = (Gate::default(), None, OpenWait::default());
    let (inner, same_rig, same_x) = (gate.clone(), rig.clone(), x.clone());
    let job = rig.job(&[(x, Exclusive)], move |job| {
        let later = later.get_or_insert_with(|| same_rig.touch(&[(&same_x, Exclusive)]));
        match inner.poll(job) {
            Poll::Ready(()) => Poll::Ready(Ok(())),
            Poll::Pending => later.poll_open(&job.waker(), &mut wait).map_ok(drop),
        }
    });
    (gate, job)
}

/// It reads the data of the jobs that it reaches, so loom fails it if a later job could write that.
fn search(rig: &Rig) -> Found {
    let read = |access: RawAccess| {
        // Loom's pruning would never let the job run here.
        thread::yield_now();
        // SAFETY: D1, and every datum of a model is a `Value`.
        assert_eq!(unsafe { access.slot::<Value>() }.get(), 0);
    };
    rig.scheduler.break_deadlocks(&|_, _| Vec::new(), &read)
}

#[test]
fn a_search_against_the_end_of_the_job_that_it_starts_from() {
    model(0, UNLIMITED, 3, |rig| {
        let [x] = rig.data();
        let (gate, job) = stuck(rig, &x);
        race(move || gate.open(), || search(rig));
        assert_eq!((output(job), x.get()), (Ok(()), 1));
        assert_eq!(search(rig), Found::NoWait);
    });
}

#[test]
fn the_second_search_fails_a_wait_unless_it_has_ended() {
    model(0, UNLIMITED, 3, |rig| {
        let [x] = rig.data();
        let (gate, job) = stuck(rig, &x);
        assert_eq!((search(rig), job.is_finished()), (Found::Cycle, false));
        let (_, found) = race(move || gate.open(), || search(rig));
        assert!(output(job).is_ok() || found == Found::Cycle);
        assert_eq!((x.get(), search(rig)), (1, Found::NoWait));
    });
}
