//! Joins, which order the accesses to data that overlap.

use std::ops::Range;
use std::task::Poll;

use super::rig::{Datum, Gate, Rig, UNLIMITED, Value, model, output};
use crate::host::Handle;
use crate::host::Mode::{self, Exclusive, Shared};
use crate::rect::Rect;
use crate::sync::explore::race;

fn view(whole: &Datum, range: Range<usize>) -> Datum {
    whole.view_with(Rect::whole(&[4]), Rect::new([range]), Value::default())
}

/// A job that uses `cell`, which stands for the memory that its datum shares with the others.
fn gated(rig: &Rig, datum: &Datum, mode: Mode, cell: &Datum, gate: Option<&Gate>) -> Handle<u64> {
    let (cell, gate) = (cell.clone(), gate.cloned());
    rig.job(&[(datum, mode)], move |job| {
        let open = gate.as_ref().map_or(Poll::Ready(()), |gate| gate.poll(job));
        open.map(|()| {
            if mode == Shared {
                cell.get()
            } else {
                cell.bump()
            }
        })
    })
}

fn using(rig: &Rig, datum: &Datum, mode: Mode, cell: &Datum) -> Handle<u64> {
    gated(rig, datum, mode, cell, None)
}

#[test]
fn a_join_is_made_while_its_target_is_reached_and_dropped() {
    model(0, UNLIMITED, 3, |rig| {
        let ([whole, cell], gate) = (rig.data(), Gate::default());
        let (left, right) = (view(&whole, 0..3), view(&whole, 2..4));
        let drops = left.drops.clone();
        gated(rig, &left, Exclusive, &cell, Some(&gate));
        drop(left);
        let ((), later) = race(move || gate.open(), || using(rig, &right, Exclusive, &cell));
        assert_eq!((output(later), drops.get()), (1, 1));
    });
}

#[test]
fn a_join_ends_with_the_last_of_its_targets() {
    model(0, UNLIMITED, 3, |rig| {
        let [whole, cell] = rig.data();
        let [first, second] = [0..2, 1..4].map(|range| {
            let gate = Gate::default();
            gated(rig, &view(&whole, range), Shared, &cell, Some(&gate));
            gate
        });
        let writer = using(rig, &whole, Exclusive, &cell);
        race(move || first.open(), move || second.open());
        assert_eq!(output(writer), 0);
    });
}

/// The join that waits for the write holds back no reader of that datum, so the count may reach the next
/// ticket before anybody awaits it.
#[test]
fn the_count_passes_a_join_that_is_being_taken_out() {
    model(0, UNLIMITED, 2, |rig| {
        let ([whole, cell], gate) = (rig.data(), Gate::default());
        let (own, other) = (view(&whole, 0..3), view(&whole, 2..4));
        gated(rig, &own, Exclusive, &cell, Some(&gate));
        let beside = using(rig, &other, Shared, &cell);
        let reader = rig.ticket(rig.scheduler.admit().unwrap(), &[(&own, Shared)]);
        let writer = using(rig, &view(&whole, 0..1), Exclusive, &own);
        let ((), reader) = race(
            move || gate.open(),
            || rig.start_ticketed(reader, |_| Poll::Ready(0)),
        );
        assert_eq!([beside, reader, writer].map(output), [1, 0, 0]);
    });
}

#[test]
fn submitters_that_cross_two_families_agree_on_one_order() {
    model(0, UNLIMITED, 2, |rig| {
        let [x, y, cell] = rig.data();
        let submit = |views: [Datum; 2]| {
            let (rig, cell) = (rig.clone(), cell.clone());
            move || {
                let accesses = views.each_ref().map(|view| (view, Exclusive));
                rig.job(&accesses, move |_| Poll::Ready(cell.bump()))
            }
        };
        let (first, second) = race(
            submit([view(&x, 0..3), view(&y, 0..3)]),
            submit([view(&y, 2..4), view(&x, 2..4)]),
        );
        assert_eq!(output(first) + output(second), 1);
    });
}

#[test]
fn a_whole_leaves_its_family_while_it_gains_a_view() {
    model(0, UNLIMITED, 3, |rig| {
        let [whole, cell] = rig.data();
        drop(view(&whole, 0..1));
        let (other, same, shared) = (rig.clone(), whole.clone(), cell.clone());
        let (first, second) = race(
            move || using(&other, &same, Exclusive, &shared),
            || using(rig, &view(&whole, 1..2), Exclusive, &cell),
        );
        assert_eq!(output(first) + output(second), 1);
    });
}

/// One job uses views whose rights it has, while another looks up a view across them all.
fn use_during_a_look_up(rig: &Rig, ranges: &[Range<usize>]) {
    let [whole, cell] = rig.data();
    let views = Vec::from_iter(ranges.iter().map(|range| view(&whole, range.clone())));
    let middle = view(&whole, 1..3);
    let (other, shared) = (rig.clone(), cell.clone());
    let use_all = move || {
        let accesses = Vec::from_iter(views.iter().map(|view| (view, Exclusive)));
        let cell = shared.clone();
        other.job(&accesses, move |_| Poll::Ready(cell.bump()))
    };
    assert_eq!(output(use_all()), 0);
    let (all, across) = race(use_all, || using(rig, &middle, Exclusive, &cell));
    assert_eq!(output(all) + output(across), 3);
}

#[test]
fn a_view_that_has_its_right_is_used_while_a_look_up_takes_it_away() {
    model(0, UNLIMITED, 3, |rig| {
        use_during_a_look_up(rig, std::slice::from_ref(&(0..2)))
    });
}

/// Were the order not the same at both views, the jobs would overlap or wait for each other.
#[test]
fn views_that_have_their_rights_are_used_while_a_look_up_takes_those_away() {
    model(0, UNLIMITED, 3, |rig| {
        use_during_a_look_up(rig, &[0..2, 2..4])
    });
}
