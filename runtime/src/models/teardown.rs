//! Closing a whole context. Shuttle fails a run that leaves any thread blocked.

use std::sync::Arc;

use taskweft_scheduler::sync::explore::{explore, race, spawn};

use super::builder;
use super::device::{add, data, number, open};
use crate::ErrorKind;
use crate::device::Simulation;

#[test]
fn closing_against_submissions_loses_no_result() {
    explore(3, || {
        let ctx = builder(2).max_pending_tasks(1).build().unwrap();
        let place = open(&ctx, "cpu:0", 8, Simulation::new());
        let [one, x] = data(&ctx, [1, 0]);
        add(&ctx, &place, &one, &x);
        let closer = ctx.clone();
        let (closed, late) = race(
            move || closer.close(),
            || {
                let on_host = ctx.task(x.write()).run(|x| x[0] += 1);
                [on_host, add(&ctx, &place, &one, &x)]
            },
        );
        closed.unwrap();
        let refusals = late.into_iter().filter_map(|task| task.wait().err());
        let kinds: Vec<ErrorKind> = refusals.map(|error| error.kind()).collect();
        assert!(kinds.iter().all(|&kind| kind == ErrorKind::Closed));
        assert_eq!(number(&x), 3 - kinds.len() as u64);
        assert_eq!(place.memory_in_use(), 0);
    });
}

#[test]
fn closing_against_reading_and_dropping_data() {
    explore(3, || {
        let ctx = builder(1).build().unwrap();
        let place = open(&ctx, "cpu:0", 8, Simulation::new());
        let [one, x] = data(&ctx, [1, 10]);
        add(&ctx, &place, &one, &x);
        let dropper = spawn(move || drop(one));
        let (seen, closed) = race(move || number(&x), || ctx.close());
        closed.unwrap();
        assert_eq!((seen, place.memory_in_use()), (11, 0));
        dropper.join().unwrap();
    });
}

#[test]
fn closing_against_first_use() {
    explore(3, || {
        let ctx = builder(1).build().unwrap();
        let closer = ctx.clone();
        let (closed, opened) = race(
            move || closer.close(),
            || {
                let place = ctx.place_builder("cpu:0").streams(1);
                place.simulate(Simulation::new().memory(64)).open()
            },
        );
        closed.unwrap();
        assert!(opened.err().is_none_or(|e| e.kind() == ErrorKind::Closed));
    });
}

#[test]
fn the_last_handle_may_drop_on_any_thread() {
    explore(3, || {
        let ctx = builder(1).build().unwrap();
        let place = open(&ctx, "cpu:0", 8, Simulation::new());
        let [one, x] = data(&ctx, [1, 10]);
        let launch = add(&ctx, &place, &one, &x);
        let inner = ctx.clone();
        ctx.task(one.read()).run(move |_| drop(inner));
        race(move || drop(ctx), || drop((place, one)));
        launch.wait().unwrap();
        assert_eq!(number(&x), 11);
    });
}

#[test]
fn nothing_outlives_a_dropped_context() {
    explore(3, || {
        let ctx = builder(1).build().unwrap();
        let shared = Arc::downgrade(ctx.shared());
        let place = open(&ctx, "cpu:0", 8, Simulation::new());
        let [one, x] = data(&ctx, [1, 10]);
        add(&ctx, &place, &one, &x);
        race(move || drop((place, one, x)), || drop(ctx));
        assert_eq!(shared.strong_count(), 0);
    });
}
