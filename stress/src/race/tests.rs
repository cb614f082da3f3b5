//! The checker on histories whose verdicts are known.

use std::ops::Range;

use taskweft::ErrorKind;

use super::checker::Checker;
use super::record::{Ending, Kind, Op, Record};
use crate::kernels::race::{Mode, Program, Receipt};

fn first(block: u16) -> u64 {
    made(&Record::creation(block, block.into(), 0), 0)
}

fn made(record: &Record, slot: usize) -> u64 {
    let receipt = record.receipt().copied().unwrap_or_default();
    Program::made(record.op.program.result(&receipt), slot, 0)
}

/// A task on the first word of some blocks, with what it saw there.
fn task(time: Range<u64>, uses: &[(u16, Mode, u64)]) -> Record {
    let mut op = Op::single(Kind::Host, 0, 0, Mode::Read);
    let mut receipt = Receipt::default();
    op.program.seed = time.start << 32 | time.end;
    for (slot, &(block, mode, seen)) in uses.iter().enumerate() {
        op.program.operands[slot] = Op::single(Kind::Host, block, 1, mode).program.operands[0];
        receipt.seen[slot][0] = seen;
    }
    Record {
        op,
        time,
        ending: Ending::Ran(Some(receipt)),
    }
}

fn failed(kind: ErrorKind, record: Record) -> Record {
    let ending = Ending::Failed {
        kind,
        first_cause: ErrorKind::Panicked,
        text: String::new(),
    };
    Record { ending, ..record }
}

fn checker<const N: usize>(records: [Record; N]) -> Checker {
    let mut checker = Checker::new(2);
    let creations = [0, 1].map(|block| Record::creation(block, block.into(), 0));
    creations
        .into_iter()
        .chain(records)
        .for_each(|record| checker.add(record));
    checker
}

fn accepts<const N: usize>(records: [Record; N]) -> bool {
    checker(records).advance(u64::MAX).is_ok()
}

#[test]
fn a_read_may_precede_a_write_only_while_their_submissions_overlap() {
    let write = task(10..20, &[(0, Mode::Write, first(0))]);
    let stale = |time| task(time, &[(0, Mode::Read, first(0))]);
    let fresh = |time| task(time, &[(0, Mode::Read, made(&write, 0))]);
    assert!(accepts([write.clone(), stale(15..25), fresh(5..16)]));
    assert!(!accepts([write.clone(), stale(21..25)]));
    assert!(!accepts([write.clone(), fresh(5..9)]));
}

#[test]
fn a_lost_update_and_a_cycle_have_no_order() {
    let write = |time| task(time, &[(0, Mode::Write, first(0))]);
    assert!(!accepts([write(1..9), write(2..8)]));
    let cross = |a, b| {
        task(
            1..9 + u64::from(a),
            &[(a, Mode::Read, first(a)), (b, Mode::Write, first(b))],
        )
    };
    assert!(accepts([cross(0, 1)]));
    assert!(!accepts([cross(0, 1), cross(1, 0)]));
}

#[test]
fn a_contribution_counts_exactly_once() {
    let add = task(1..2, &[(0, Mode::Reduce, 0)]);
    let after = |times: u64| {
        let sum = first(0).wrapping_add(made(&add, 0).wrapping_mul(times));
        accepts([add.clone(), task(3..4, &[(0, Mode::Read, sum)])])
    };
    assert_eq!([0, 1, 2].map(after), [false, true, false]);
}

#[test]
fn a_task_is_skipped_exactly_when_its_data_has_failed() {
    let panic = failed(ErrorKind::Panicked, task(1..2, &[(0, Mode::Write, 0)]));
    let read = task(5..6, &[(0, Mode::Read, first(0))]);
    let skipped = failed(ErrorKind::Skipped, read.clone());
    assert!(accepts([panic.clone(), skipped.clone()]));
    assert!(!accepts([panic.clone(), read]));
    assert!(!accepts([
        panic,
        task(3..4, &[(0, Mode::Overwrite, 0)]),
        skipped
    ]));
}

#[test]
fn replayed_tasks_keep_their_recorded_order() {
    let replayed = |mode| {
        let mut record = task(1..2, &[(0, mode, first(0))]);
        record.op.recorded = true;
        record
    };
    assert!(accepts([replayed(Mode::Read), replayed(Mode::Write)]));
    assert!(!accepts([replayed(Mode::Write), replayed(Mode::Read)]));
}

#[test]
fn a_task_waits_for_records_that_may_yet_precede_it() {
    let mut checker = checker([task(10..20, &[(0, Mode::Overwrite, 0)])]);
    assert_eq!((checker.advance(15), checker.checked()), (Ok(()), 0));
    checker.add(task(16..30, &[(0, Mode::Read, first(0))]));
    assert_eq!((checker.advance(31), checker.checked()), (Ok(()), 2));
}

#[test]
fn equal_values_in_two_words_are_different_versions() {
    let equal = Record::creation(1, 0, 1);
    let write = task(2..3, &[(0, Mode::Write, first(0))]);
    assert!(accepts([
        equal,
        write,
        task(4..5, &[(1, Mode::Read, first(0))])
    ]));
}
