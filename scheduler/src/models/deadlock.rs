//! The search for deadlocks, against the jobs that it looks at.

use std::cell::Cell;
use std::task::Poll;

use super::rig::{Datum, Gate, Rig, UNLIMITED, Value, model, output};
use crate::host::Mode::Exclusive;
use crate::host::{Deadlock, Found, Handle, OpenWait, RawAccess};
use crate::sync::explore::{race, spawn};
use crate::sync::thread;

/// The job spins while it is paused, so each further one multiplies the schedules by far more than ten.
const PREEMPTIONS: usize = 1;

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
fn search(rig: &Rig, on_reaching: &dyn Fn()) -> Found {
    let read = |access: RawAccess| {
        on_reaching();
        thread::yield_now();
        // SAFETY: K1, and every datum of a model is a `Value`.
        assert_eq!(unsafe { access.slot::<Value>() }.get(), 0);
    };
    rig.scheduler.break_deadlocks(&|_, _| Vec::new(), &read)
}

/// Loom cannot see a wait end, so the opening has to follow from the search's first look.
fn search_while_opening(rig: &Rig, gate: Gate) -> Found {
    let (gate, opener) = (Cell::new(Some(gate)), Cell::new(None));
    let found = search(rig, &|| {
        if let Some(gate) = gate.take() {
            opener.set(Some(spawn(move || gate.open())));
        }
    });
    let opener = opener.take().expect("the search reached the job");
    opener.join().unwrap();
    found
}

#[test]
fn a_pause_orders_what_was_read_before_the_jobs_that_follow() {
    model(0, UNLIMITED, 2, |rig| {
        let [x] = rig.data();
        let (gate, job) = stuck(rig, &x);
        let found = job.job_ref().unwrap();
        let pause = found.pause().unwrap();
        let read = || {
            assert_eq!(x.get(), 0);
            drop(pause);
        };
        race(move || gate.open(), read);
        assert_eq!((output(job), x.get()), (Ok(()), 1));
    });
}

#[test]
fn a_search_against_the_end_of_the_job_that_it_starts_from() {
    model(0, UNLIMITED, PREEMPTIONS, |rig| {
        let [x] = rig.data();
        let (gate, job) = stuck(rig, &x);
        search_while_opening(rig, gate);
        assert_eq!((output(job), x.get()), (Ok(()), 1));
        assert_eq!(search(rig, &|| ()), Found::NoWait);
    });
}

#[test]
fn failing_a_wait_against_its_end() {
    model(0, UNLIMITED, PREEMPTIONS, |rig| {
        let [x] = rig.data();
        let (gate, job) = stuck(rig, &x);
        assert_eq!(
            (search(rig, &|| ()), job.is_finished()),
            (Found::Cycle, false)
        );
        let found = search_while_opening(rig, gate);
        assert!(job.is_finished() && found == Found::Cycle);
        assert_eq!((x.get(), search(rig, &|| ())), (1, Found::NoWait));
    });
}
