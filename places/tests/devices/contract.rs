//! Cases that every kind of device passes.

use std::thread;
use std::time::Duration;

use taskweft_places::testing::or_skip;
use taskweft_places::*;

use crate::rig::*;

/// Time for work that lacks a wait to run ahead. A correct device passes however long it is.
const HEAD_START: Duration = Duration::from_millis(30);

macro_rules! on_every_kind {
    ($($case:ident),* $(,)?) => {
        mod on_cpu {
            $(#[test]
            fn $case() {
                super::$case(super::Rig::new(super::open(super::Kind::Cpu, 0).unwrap()));
            })*
        }
        mod on_opencl {
            $(#[test]
            fn $case() {
                crate::opencl::with_device(super::$case);
            })*
        }
    };
}

on_every_kind!(
    the_listing_agrees_with_the_device,
    new_memory_is_zero,
    operations_run_in_order,
    a_consumer_waits_for_a_gated_producer,
    an_operation_of_waits_alone_passes_them_on,
    a_gated_stream_holds_up_no_other,
    a_peer_copy_waits_for_the_other_device,
    strided_copies_touch_only_their_rows,
    empty_launches_and_buffers_keep_their_order,
    refused_calls_leave_the_stream_working,
    synchronize_stands_in_for_record,
    threads_share_one_program,
    an_adopted_buffer_is_shared_and_not_freed,
);

fn the_listing_agrees_with_the_device(rig: Rig) {
    let info = rig.device.info();
    let listed = &list(info.kind).unwrap()[0];
    assert_eq!((listed.index, &listed.description), (0, &info.description));
    assert!(listed.memory > 0);
    assert_fault(open(info.kind, 64), FaultKind::Missing, ":64");
}

fn new_memory_is_zero(rig: Rig) {
    for count in [1, 33, 1024] {
        rig.device.free(rig.upload(&vec![7; count])).unwrap();
        assert_eq!(rig.download(&rig.allocate(count), count), vec![0; count]);
    }
}

fn operations_run_in_order(rig: Rig) {
    let (affine, buffer) = (rig.affine(), rig.upload(&[0; 13]));
    let launch = |factor| {
        rig.apply(&*affine, &buffer, 12, factor);
        rig.record()
    };
    for event in (1..200).map(launch).collect::<Vec<_>>() {
        rig.device.finish(&event).unwrap();
        assert!(rig.device.is_complete(&event));
    }
    let mut expected = [(1..200).fold(0u32, |word, factor| {
        word.wrapping_mul(factor).wrapping_add(1)
    }); 13];
    expected[12] = 0;
    assert_eq!(rig.download(&buffer, 13), expected);
}

/// Enqueues `word * 10 + 1` behind a gate, on a buffer that holds 2.
fn gated_producer(rig: &Rig, affine: &dyn Program) -> (Buffer, Gate, Event) {
    let buffer = rig.upload(&[1]);
    // A first launch may compile, which would use up the head start.
    rig.apply(affine, &buffer, 1, 1);
    rig.run().unwrap();
    let gate = rig.gate();
    rig.apply(affine, &buffer, 1, 10);
    (buffer, gate, rig.record())
}

fn assert_held_by(gate: Gate, rig: &Rig, event: &Event) {
    thread::sleep(HEAD_START);
    let ran_ahead = rig.device.is_complete(event);
    drop(gate);
    rig.device.finish(event).unwrap();
    assert!(!ran_ahead, "it did not wait for the gate");
}

fn a_consumer_waits_for_a_gated_producer(producer: Rig) {
    let (consumer, affine) = (producer.sibling(), producer.affine());
    let (buffer, gate, produced) = gated_producer(&producer, &*affine);
    consumer.device.wait(&consumer.stream, &produced).unwrap();
    consumer.apply(&*affine, &buffer, 1, 2);
    assert_held_by(gate, &consumer, &consumer.record());
    producer.device.finish(&produced).unwrap();
    assert_eq!(consumer.download(&buffer, 1), [43]);
}

fn an_operation_of_waits_alone_passes_them_on(producer: Rig) {
    let (relay, consumer) = (producer.sibling(), producer.sibling());
    let affine = producer.affine();
    let (buffer, gate, produced) = gated_producer(&producer, &*affine);
    relay.device.wait(&relay.stream, &produced).unwrap();
    let relayed = relay.record();
    consumer.device.wait(&consumer.stream, &relayed).unwrap();
    assert_held_by(gate, &consumer, &consumer.record());
    assert_eq!(consumer.download(&buffer, 1), [21]);
}

fn a_gated_stream_holds_up_no_other(rig: Rig) {
    let (other, affine) = (rig.sibling(), rig.affine());
    let unrelated = other.upload(&[5]);
    let (_buffer, gate, produced) = gated_producer(&rig, &*affine);
    assert_eq!(other.download(&unrelated, 1), [5]);
    assert_held_by(gate, &rig, &produced);
}

fn a_peer_copy_waits_for_the_other_device(first: Rig) {
    let Some(second) = or_skip(open(first.device.info().kind, 1)).map(Rig::new) else {
        return;
    };
    if second.device.info().domain != first.device.info().domain {
        return testing::skip("the first two devices are of different domains");
    }
    let (first_affine, second_affine) = (first.affine(), second.affine());
    let target = second.upload(&[0]);
    let (source, gate, produced) = gated_producer(&first, &*first_affine);
    second.device.wait(&second.stream, &produced).unwrap();
    // SAFETY: both hold one word, and the wait orders the copy after the producer.
    unsafe { second.device.copy_peer(&second.stream, &source, &target, 4) }.unwrap();
    assert_held_by(gate, &second, &second.record());
    second.apply(&*second_affine, &target, 1, 2);
    assert_eq!(second.download(&target, 1), [43]);
    assert_eq!(first.download(&source, 1), [21]);
    assert_fault(
        second.device.record(&first.stream),
        FaultKind::Invalid,
        "another",
    );
}

fn strided_copies_touch_only_their_rows(rig: Rig) {
    let columns = |rows: &mut [u32], pitch: usize| HostRegion {
        address: rows.as_mut_ptr().cast(),
        row_bytes: 8,
        rows: 3,
        pitch: pitch * 4,
    };
    let (mut source, mut target): (Vec<u32>, _) = ((0..12).collect(), vec![99; 9]);
    let buffer = rig.allocate(7);
    // SAFETY: both vectors hold the rows and outlive the operation.
    unsafe {
        let from = columns(&mut source[1..], 4);
        rig.device.copy_in(&rig.stream, from, &buffer).unwrap();
        let to = columns(&mut target[1..], 3);
        rig.device.copy_out(&rig.stream, &buffer, to).unwrap();
    }
    rig.run().unwrap();
    assert_eq!(target, [99, 1, 2, 99, 5, 6, 99, 9, 10]);
    assert_eq!(rig.download(&buffer, 7), [1, 2, 5, 6, 9, 10, 0]);
}

fn empty_launches_and_buffers_keep_their_order(producer: Rig) {
    let (consumer, affine) = (producer.sibling(), producer.affine());
    let nothing = ([words(None, 0)], [scalar(0), scalar(3)]);
    (consumer.launch(&*affine, &nothing.0, &nothing.1, line(1))).unwrap();
    consumer.run().unwrap();

    let (buffer, gate, produced) = gated_producer(&producer, &*affine);
    consumer.device.wait(&consumer.stream, &produced).unwrap();
    let one = ([words(Some(&buffer), 1)], [scalar(1), scalar(3)]);
    consumer.launch(&*affine, &one.0, &one.1, line(0)).unwrap();
    assert_held_by(gate, &consumer, &consumer.record());
    assert_eq!(consumer.download(&buffer, 1), [21]);
}

fn refused_calls_leave_the_stream_working(producer: Rig) {
    let (rig, affine) = (producer.sibling(), producer.affine());
    let (buffer, gate, produced) = gated_producer(&producer, &*affine);
    rig.device.wait(&rig.stream, &produced).unwrap();
    for bytes in [usize::MAX, 1 << 50] {
        let outcome = rig.device.allocate(&rig.stream, bytes);
        assert_fault(outcome, FaultKind::OutOfMemory, &bytes.to_string());
    }
    let mut host = [0; 2];
    let region = packed(host.as_mut_ptr(), 2);
    // SAFETY: the copy is refused, for the buffer holds one word.
    let outcome = unsafe { rig.device.copy_out(&rig.stream, &buffer, region) };
    assert_eq!(outcome.unwrap_err().kind, FaultKind::Invalid);
    let (image, entry) = (b"", "main");
    let outcome = rig.device.load(Code::Binary { image, entry });
    assert_fault(outcome, FaultKind::Invalid, "loads only");
    // The wait outlives the refusals.
    assert_held_by(gate, &rig, &rig.record());
    assert_eq!(rig.download(&buffer, 1), [21]);
}

fn synchronize_stands_in_for_record(producer: Rig) {
    let (consumer, affine) = (producer.sibling(), producer.affine());
    let (_buffer, gate, produced) = gated_producer(&producer, &*affine);
    consumer.device.wait(&consumer.stream, &produced).unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| consumer.device.synchronize(&consumer.stream));
        thread::sleep(HEAD_START);
        let ran_ahead = waiter.is_finished();
        drop(gate);
        waiter.join().unwrap().unwrap();
        assert!(!ran_ahead);
    });
    assert!(producer.device.is_complete(&produced));
}

fn threads_share_one_program(rig: Rig) {
    let affine = rig.affine();
    thread::scope(|scope| {
        for factor in 1..5u32 {
            let (rig, affine) = (rig.sibling(), &affine);
            scope.spawn(move || {
                let (buffer, mut expected) = (rig.upload(&[0]), 0u32);
                for _ in 0..300 {
                    rig.apply(&**affine, &buffer, 1, 2 * factor + 1);
                    expected = expected.wrapping_mul(2 * factor + 1).wrapping_add(1);
                }
                assert_eq!(rig.download(&buffer, 1), [expected]);
            });
        }
    });
}

fn an_adopted_buffer_is_shared_and_not_freed(rig: Rig) {
    let (affine, owned) = (rig.affine(), rig.upload(&[3, 4]));
    let raw = rig.device.raw_buffer(&owned).unwrap();
    // SAFETY: `owned` outlives the adopted handle.
    let adopted = unsafe { rig.device.adopt_buffer(raw, 8) }.unwrap();
    rig.apply(&*affine, &adopted, 2, 2);
    rig.run().unwrap();
    rig.device.free(adopted).unwrap();
    let _other = rig.upload(&[0, 0]);
    assert_eq!(rig.download(&owned, 2), [7, 9]);
    // SAFETY: a null buffer is refused.
    let outcome = unsafe { rig.device.adopt_buffer(std::ptr::null_mut(), 8) };
    assert_fault(outcome, FaultKind::Invalid, "null");
}
