//! Tickets, the count of released accesses, and the drop of a datum.

use super::rig::{UNLIMITED, model, output, wait};
use crate::host::Mode::{Exclusive, Shared};
use crate::sync::explore::race;

#[test]
fn submission_against_completion() {
    model(0, UNLIMITED, 4, |rig| {
        let [x] = rig.data();
        let (gate, _) = rig.gated(&[(&x, Exclusive)]);
        let ((), jobs) = race(
            move || gate.open(),
            || [(); 2].map(|()| rig.touch(&[(&x, Exclusive)])),
        );
        assert_eq!(jobs.map(output), [[1], [2]]);
    });
}

#[test]
fn a_chain_passes_between_workers() {
    model(2, UNLIMITED, 2, |rig| {
        let [x] = rig.data();
        rig.touch(&[(&x, Exclusive)]);
        assert_eq!(wait(rig.touch(&[(&x, Exclusive)])), [1]);
    });
}

/// The job with the lower ticket may wait second, and must then move the awaited ticket down.
#[test]
fn waiters_arrive_in_any_order() {
    model(0, UNLIMITED, 3, |rig| {
        let [x] = rig.data();
        let (gate, _) = rig.gated(&[(&x, Exclusive)]);
        let (other, same) = (rig.clone(), x.clone());
        let (first, second) = race(
            move || other.touch(&[(&same, Exclusive)]),
            || {
                let job = rig.touch(&[(&x, Exclusive)]);
                gate.open();
                job
            },
        );
        assert_eq!(output(first)[0] + output(second)[0], 1 + 2);
    });
}

#[test]
fn a_writer_follows_every_reader_of_an_epoch() {
    model(0, UNLIMITED, 3, |rig| {
        let [x] = rig.data();
        let (first_gate, first) = rig.gated(&[(&x, Shared)]);
        let (second_gate, second) = rig.gated(&[(&x, Shared)]);
        let ((), (writer, later)) = race(
            move || first_gate.open(),
            || {
                let jobs = (rig.touch(&[(&x, Exclusive)]), rig.touch(&[(&x, Shared)]));
                second_gate.open();
                jobs
            },
        );
        let seen = [first, second, writer, later].map(output);
        assert_eq!(seen, [[0], [0], [0], [1]]);
    });
}

#[test]
fn a_reader_overtakes_a_waiting_one() {
    model(0, UNLIMITED, 3, |rig| {
        let [x] = rig.data();
        let (writer_gate, _) = rig.gated(&[(&x, Exclusive)]);
        let (slow_gate, slow) = rig.gated(&[(&x, Shared)]);
        let ((), (quick, writer)) = race(
            move || writer_gate.open(),
            || (rig.touch(&[(&x, Shared)]), rig.touch(&[(&x, Exclusive)])),
        );
        assert_eq!(output(quick), [1]);
        assert!(!writer.is_finished());
        slow_gate.open();
        assert_eq!([slow, writer].map(output), [[1], [1]]);
    });
}

#[test]
fn crossing_lock_orders_agree_on_one_order() {
    model(0, UNLIMITED, 3, |rig| {
        let [x, y] = rig.data();
        let (other, low, high) = (rig.clone(), x.clone(), y.clone());
        let (first, second) = race(
            move || other.touch(&[(&high, Exclusive), (&low, Shared), (&low, Exclusive)]),
            || rig.touch(&[(&x, Exclusive), (&y, Exclusive)]),
        );
        let mut seen = [first, second].map(output);
        seen.sort();
        assert_eq!(seen, [[0, 0], [1, 1]]);
    });
}

#[test]
fn a_datum_drops_once_after_its_last_access() {
    model(0, UNLIMITED, 4, |rig| {
        let [x] = rig.data();
        let drops = x.drops.clone();
        let (first, _) = rig.gated(&[(&x, Shared)]);
        let (second, _) = rig.gated(&[(&x, Shared)]);
        race(
            move || first.open(),
            move || {
                drop(x);
                second.open();
            },
        );
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn the_last_handle_sees_every_ticket() {
    model(0, UNLIMITED, 4, |rig| {
        let [x] = rig.data();
        let (drops, other, same) = (x.drops.clone(), rig.clone(), x.clone());
        race(move || other.touch(&[(&same, Exclusive)]), move || drop(x));
        assert_eq!(drops.get(), 1);
    });
}
