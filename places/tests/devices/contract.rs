//! Cases that the `cpu` and `opencl` devices both pass.

use std::sync::Arc;
use std::thread;

use taskweft_places::testing::or_skip;
use taskweft_places::*;

use crate::rig::*;

macro_rules! on_every_kind {
    ($($case:ident),* $(,)?) => {
        mod on_cpu {
            $(#[test]
            fn $case() {
                super::$case(super::Rig::new(super::open(super::Kind::Cpu, 0, None).unwrap()));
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
    memory_is_aligned_as_asked_or_for_any_kernel,
    operations_run_in_order,
    a_gate_hides_no_earlier_operation,
    a_consumer_waits_for_a_gated_producer,
    an_operation_of_waits_alone_passes_them_on,
    a_gated_stream_holds_up_no_other,
    a_batch_crosses_streams,
    a_peer_copy_waits_for_the_other_device,
    strided_copies_touch_only_their_rows,
    pitched_copies_honour_both_offsets_and_pitches,
    a_fill_touches_only_its_range,
    empty_launches_and_buffers_keep_their_order,
    refused_calls_leave_the_stream_working,
    a_failed_operation_keeps_its_order,
    a_program_expands_into_one_operation,
    a_panic_fails_the_rest_of_its_operation_and_nothing_else,
    timed_operations_share_a_clock,
    wait_blocks_until_its_operation_is_over,
    notify_wakes_when_its_operation_is_over,
    threads_share_one_program,
    a_kernel_gets_the_new_buffer_after_a_free,
    an_adopted_buffer_is_shared_and_not_freed,
);

fn the_listing_agrees_with_the_device(rig: Rig) {
    let info = rig.device.info();
    let listed = &list(info.kind).unwrap()[0];
    assert_eq!((listed.index, &listed.description), (0, &info.description));
    assert!(listed.memory > 0 && !info.stages_copies);
    assert_fault(open(info.kind, 64, None), FaultKind::Missing, ":64");
}

fn memory_is_aligned_as_asked_or_for_any_kernel(rig: Rig) {
    let is_cpu = rig.device.info().kind == Kind::Cpu;
    let address = |buffer: &Buffer| match is_cpu {
        true => buffer.raw().0.addr(),
        false => crate::opencl::low_address_bits(&rig, buffer),
    };
    for align in [1, 64, 128, 4096, 1 << 20] {
        let buffer = rig.device.allocate(4, align).unwrap();
        let promised = if is_cpu { align.max(64) } else { 128 };
        assert_eq!(address(&buffer) % promised, 0);
    }
}

fn operations_run_in_order(rig: Rig) {
    let (affine, buffer) = (rig.affine(), rig.upload(&[0; 13]));
    let launch = |factor| rig.apply(&affine, &buffer, 12, factor);
    for number in (1..200).map(launch).collect::<Vec<_>>() {
        rig.finish(number).unwrap();
    }
    let mut expected = [(1..200).fold(0u32, |word, factor| {
        word.wrapping_mul(factor).wrapping_add(1)
    }); 13];
    expected[12] = 0;
    assert_eq!(rig.download(&buffer, 13), expected);
}

fn a_gate_hides_no_earlier_operation(rig: Rig) {
    let first_gate = rig.gate();
    let early = (0..100).map(|_| rig.mark()).max().unwrap();
    let second_gate = rig.gate();
    let late = (0..100).map(|_| rig.mark()).max().unwrap();
    rig.assert_held_by(first_gate, early);
    assert!(!rig.is_complete(early + 1));
    rig.assert_held_by(second_gate, late);
}

/// Submits `word * 10 + 1` behind a gate, on a buffer that holds 2.
fn gated_producer(rig: &Rig, affine: &Arc<dyn Program>) -> (Buffer, Gate, u64) {
    let buffer = rig.upload(&[1]);
    // A first launch may compile, which would use up the head start.
    rig.finish(rig.apply(affine, &buffer, 1, 1)).unwrap();
    let gate = rig.gate();
    let number = rig.apply(affine, &buffer, 1, 10);
    (buffer, gate, number)
}

fn a_consumer_waits_for_a_gated_producer(producer: Rig) {
    let (consumer, affine) = (producer.sibling(), producer.affine());
    let (buffer, gate, produced) = gated_producer(&producer, &affine);
    consumer.after(producer.point(produced));
    consumer.assert_held_by(gate, consumer.apply(&affine, &buffer, 1, 2));
    producer.finish(produced).unwrap();
    // A wait may be for what is long over.
    consumer.after(producer.point(produced));
    assert_eq!(consumer.download(&buffer, 1), [43]);
}

fn an_operation_of_waits_alone_passes_them_on(producer: Rig) {
    let (relay, consumer) = (producer.sibling(), producer.sibling());
    let (buffer, gate, produced) = gated_producer(&producer, &producer.affine());
    let relayed = relay.after(producer.point(produced)).mark();
    consumer.assert_held_by(gate, consumer.after(relay.point(relayed)).mark());
    assert_eq!(consumer.download(&buffer, 1), [21]);
}

fn a_gated_stream_holds_up_no_other(rig: Rig) {
    let (other, affine) = (rig.sibling(), rig.affine());
    let unrelated = other.upload(&[5]);
    let (_buffer, gate, produced) = gated_producer(&rig, &affine);
    assert_eq!(other.download(&unrelated, 1), [5]);
    rig.assert_held_by(gate, produced);
}

fn a_batch_crosses_streams(rig: Rig) {
    let (affine, rigs) = (rig.affine(), [rig.sibling(), rig.sibling(), rig.sibling()]);
    let (buffer, gate, produced) = gated_producer(&rig, &affine);
    // Each operation waits for the one before, which is on another stream.
    let waits: Vec<_> = (0..40)
        .map(|index| match index {
            0 => [rig.point(produced)],
            _ => [rigs[(index - 1) % 3].point((index as u64 - 1) / 3 + 1)],
        })
        .collect();
    let scalars: Vec<_> = (0..40)
        .map(|index| [scalar(1), scalar(2 * index + 3)])
        .collect();
    let (buffers, dimensions) = (&[words(Some(&buffer), 1)], line(1));
    let batch: Vec<_> = (0..40)
        .map(|index| {
            let launch = Launch {
                buffers,
                scalars: &scalars[index],
                dimensions,
            };
            rigs[index % 3].operation(&waits[index], Command::Launch(&*affine, launch))
        })
        .collect();
    rig.submit_batch(&batch).unwrap();
    rigs[0].assert_held_by(gate, batch[39].number);
    let step = |word: u32, index: u32| word.wrapping_mul(2 * index + 3).wrapping_add(1);
    assert_eq!(rig.download(&buffer, 1), [(0..40).fold(21, step)]);
}

fn a_peer_copy_waits_for_the_other_device(first: Rig) {
    let Some(second) = or_skip(open(first.device.info().kind, 1, None)).map(Rig::new) else {
        return;
    };
    if second.device.info().domain != first.device.info().domain {
        return testing::skip("the first two devices are of different domains");
    }
    let (first_affine, second_affine) = (first.affine(), second.affine());
    let target = second.upload(&[0]);
    let (source, gate, produced) = gated_producer(&first, &first_affine);
    second.after(first.point(produced));
    second.assert_held_by(gate, second.submit(peer_copy(&source, &target)));
    second.apply(&second_affine, &target, 1, 2);
    assert_eq!(second.download(&target, 1), [43]);
    assert_eq!(first.download(&source, 1), [21]);
}

/// Three rows of two words.
fn columns(rows: &mut [u32], pitch: usize) -> HostRegion {
    HostRegion {
        address: rows.as_mut_ptr().cast(),
        row_bytes: 8,
        rows: 3,
        pitch: pitch * 4,
    }
}

fn rows_at(buffer: &Buffer, offset: usize, pitch: usize) -> Rows {
    Rows {
        buffer: buffer.raw(),
        offset: offset * 4,
        pitch: pitch * 4,
    }
}

fn strided_copies_touch_only_their_rows(rig: Rig) {
    let (mut source, mut target): (Vec<u32>, _) = ((0..12).collect(), vec![99; 9]);
    let buffer = rig.allocate(7);
    let rows = rows_at(&buffer, 0, 2);
    rig.submit(Command::Upload {
        from: columns(&mut source[1..], 4),
        to: rows,
    });
    rig.run(Command::Download {
        from: rows,
        to: columns(&mut target[1..], 3),
    })
    .unwrap();
    assert_eq!(target, [99, 1, 2, 99, 5, 6, 99, 9, 10]);
    assert_eq!(rig.download(&buffer, 7), [1, 2, 5, 6, 9, 10, 0]);
}

fn pitched_copies_honour_both_offsets_and_pitches(rig: Rig) {
    let (mut source, mut target) = ([1, 2, 3, 4, 5, 6], [99; 6]);
    let (first, second) = (rig.upload(&[8; 12]), rig.upload(&[9; 13]));
    // The first starts beyond one pitch, and the rows of the second straddle its pitches.
    let (from, to) = (rows_at(&first, 4, 3), rows_at(&second, 3, 4));
    let copy = |from, to| Command::Copy {
        from,
        peer: None,
        to,
        row_bytes: 8,
        rows: 3,
    };
    rig.submit(Command::Upload {
        from: columns(&mut source, 2),
        to: from,
    });
    rig.submit(copy(from, to));
    rig.run(Command::Download {
        from: to,
        to: columns(&mut target, 2),
    })
    .unwrap();
    assert_eq!(target, source);
    assert_eq!(
        rig.download(&first, 12),
        [8, 8, 8, 8, 1, 2, 8, 3, 4, 8, 5, 6]
    );
    assert_eq!(
        rig.download(&second, 13),
        [9, 9, 9, 1, 2, 9, 9, 3, 4, 9, 9, 5, 6]
    );

    let (from, to) = (rows_at(&first, 1, 2), rows_at(&second, 2, 2));
    rig.submit(Command::Upload {
        from: columns(&mut source, 2),
        to: from,
    });
    rig.submit(copy(from, to));
    let from = rows_at(&second, 1, 2);
    rig.run(Command::Download {
        from,
        to: columns(&mut target, 2),
    })
    .unwrap();
    assert_eq!(target, [9, 1, 2, 3, 4, 5]);
}

fn a_fill_touches_only_its_range(rig: Rig) {
    let (buffer, mut expected) = (rig.allocate(128), [0u8; 512]);
    for (offset, bytes, value) in [(128, 256, 0xAB), (3, 7, 1), (130, 64, 0), (511, 1, 2)] {
        rig.submit(fill(&buffer, offset, bytes, value));
        expected[offset..][..bytes].fill(value);
    }
    rig.submit(fill_with(&buffer, 18, 6, Pattern::U16(0x0102)));
    expected[18..24].copy_from_slice(&0x0102u16.to_ne_bytes().repeat(3));
    rig.submit(fill_with(&buffer, 32, 16, Pattern::U32(0x0304_0506)));
    expected[32..48].copy_from_slice(&0x0304_0506u32.to_ne_bytes().repeat(4));
    let words = rig.download(&buffer, 128).into_iter();
    assert_eq!(
        words.flat_map(u32::to_ne_bytes).collect::<Vec<_>>(),
        expected
    );
}

fn empty_launches_and_buffers_keep_their_order(producer: Rig) {
    let (consumer, affine) = (producer.sibling(), producer.affine());
    let nothing = consumer.launch(&affine, &[words(None, 0)], &[scalar(0), scalar(3)], line(1));
    consumer.finish(nothing).unwrap();

    let (buffer, gate, produced) = gated_producer(&producer, &affine);
    consumer.after(producer.point(produced));
    let one = ([words(Some(&buffer), 1)], [scalar(1), scalar(3)]);
    consumer.assert_held_by(gate, consumer.launch(&affine, &one.0, &one.1, line(0)));
    assert_eq!(consumer.download(&buffer, 1), [21]);
}

fn refused_calls_leave_the_stream_working(rig: Rig) {
    let (buffer, gate, _) = gated_producer(&rig, &rig.affine());
    for bytes in [usize::MAX, 1 << 50] {
        let outcome = rig.device.allocate(bytes, 4);
        assert_fault(outcome, FaultKind::OutOfMemory, &bytes.to_string());
    }
    let (image, entry) = (b"", "main");
    let outcome = rig.device.load(Code::Binary { image, entry });
    assert_fault(outcome.map(drop), FaultKind::Invalid, "loads only");
    rig.assert_held_by(gate, rig.mark());
    assert_eq!(rig.download(&buffer, 1), [21]);
}

fn a_failed_operation_keeps_its_order(producer: Rig) {
    struct Foreign;
    impl Program for Foreign {}
    let (relay, consumer, affine) = (producer.sibling(), producer.sibling(), producer.affine());
    let (buffer, gate, produced) = gated_producer(&producer, &affine);
    relay.after(producer.point(produced));
    let failed = relay.launch(&(Arc::new(Foreign) as _), &[], &[], line(1));
    let next = relay.apply(&affine, &buffer, 1, 2);
    let consumed = consumer.after(relay.point(failed)).mark();
    thread::sleep(HEAD_START);
    let ran_ahead = relay.is_complete(failed);
    consumer.assert_held_by(gate, consumed);
    relay.finish(next).unwrap();
    assert!(!ran_ahead);
    assert_fault(relay.finish(failed), FaultKind::Invalid, "another driver");
    assert_eq!(relay.download(&buffer, 1), [43]);
}

fn a_program_expands_into_one_operation(producer: Rig) {
    let (consumer, affine) = (producer.sibling(), producer.affine());
    let (buffer, gate, produced) = gated_producer(&producer, &affine);
    let repeated = once(move |launch, encoder| {
        // SAFETY: the arguments suit `affine`, which the producer keeps.
        (0..100).try_for_each(|_| unsafe { encoder.encode(Command::Launch(&*affine, launch)) })
    });
    consumer.after(producer.point(produced));
    consumer.assert_held_by(gate, consumer.apply(&repeated, &buffer, 1, 1));
    assert_eq!(producer.download(&buffer, 1), [121]);
}

fn a_panic_fails_the_rest_of_its_operation_and_nothing_else(rig: Rig) {
    let (other, affine, buffer) = (rig.sibling(), rig.affine(), rig.upload(&[1]));
    let (panics, skipped) = (once(|_, _| panic!("bad {}", "luck")), affine.clone());
    // SAFETY: the arguments suit `affine`, which outlives the operation.
    let both = once(move |launch, encoder| unsafe {
        encoder.encode(Command::Launch(&*panics, launch))?;
        encoder.encode(Command::Launch(&*skipped, launch))
    });
    let failed = rig.apply(&both, &buffer, 1, 100);
    rig.apply(&affine, &buffer, 1, 2);
    other
        .after(rig.point(failed))
        .run(Command::Nothing)
        .unwrap();
    assert_fault(rig.finish(failed), FaultKind::Failed, "bad luck");
    assert_eq!(rig.download(&buffer, 1), [3]);
}

fn timed_operations_share_a_clock(first: Rig) {
    let (second, affine, count) = (first.sibling(), first.affine(), 1 << 18);
    let (buffer, start) = (first.allocate(count), std::time::Instant::now());
    let inner = affine.clone();
    let twice = once(move |launch, encoder| {
        // SAFETY: the arguments suit `affine`, which outlives the operation.
        (0..2).try_for_each(|_| unsafe { encoder.encode(Command::Launch(&*inner, launch)) })
    });
    first.timed.set(true);
    second.timed.set(true);
    let gate = first.gate();
    let produced = first.apply(&affine, &buffer, count, 3);
    let consumed = second
        .after(first.point(produced))
        .apply(&twice, &buffer, count, 3);
    let failed = second.launch(&once(|_, _| panic!("late")), &[], &[], line(1));
    drop(gate);
    let later = second.report(consumed).unwrap().unwrap();
    let earlier = first.report(produced).unwrap().unwrap();
    // The consumer's time does not include its wait.
    assert!(earlier.start < earlier.end && earlier.end <= later.start && later.start < later.end);
    assert!(later.end - earlier.start <= start.elapsed().as_secs_f64() * 1.01);
    assert_fault(second.report(failed), FaultKind::Failed, "late");
    first.timed.set(false);
    assert_eq!(first.download(&buffer, 1), [13]);
}

fn wait_blocks_until_its_operation_is_over(producer: Rig) {
    let consumer = producer.sibling();
    let (_buffer, gate, produced) = gated_producer(&producer, &producer.affine());
    let consumed = consumer.after(producer.point(produced)).mark();
    let (device, stream) = (&consumer.device, &consumer.stream);
    thread::scope(|scope| {
        let waiters = [(); 3].map(|()| scope.spawn(|| device.wait(stream, consumed)));
        thread::sleep(HEAD_START);
        let ran_ahead = waiters.iter().any(|waiter| waiter.is_finished());
        drop(gate);
        assert!(!ran_ahead);
    });
    assert!(consumer.is_complete(consumed) && producer.is_complete(produced));
    device.wait(stream, consumed);
}

fn notify_wakes_when_its_operation_is_over(rig: Rig) {
    let (waker, woken) = waker();
    let notify = |number| assert!(rig.device.notify(&rig.stream, number, &waker));
    let gate: &dyn Fn() -> Gate = match rig.device.info().kind {
        Kind::Cpu => &|| rig.gate(),
        _ => &crate::opencl::hidden_gates(&rig),
    };
    let first_gate = gate();
    let earlier = rig.mark();
    let second_gate = gate();
    let awaited = rig.mark();
    notify(awaited);
    notify(awaited);
    drop(first_gate);
    rig.finish(earlier).unwrap();
    let early = woken.recv_timeout(HEAD_START);
    drop(second_gate);
    assert!(early.is_err(), "an operation that nobody awaits woke it");
    woken.recv().unwrap();
    // What is over wakes at once, before and after `completed` has passed it.
    for _ in 0..2 {
        notify(awaited);
        woken.try_recv().unwrap();
        assert!(rig.is_complete(awaited));
    }
    // Here the call races with the operation.
    for _ in 0..300 {
        let number = rig.mark();
        notify(number);
        woken.recv().unwrap();
        assert!(rig.is_complete(number));
    }
}

fn threads_share_one_program(rig: Rig) {
    let affine = rig.affine();
    thread::scope(|scope| {
        for factor in 1..5u32 {
            let (rig, affine) = (rig.sibling(), &affine);
            scope.spawn(move || {
                let (buffer, mut expected) = (rig.upload(&[0]), 0u32);
                for _ in 0..300 {
                    rig.apply(affine, &buffer, 1, 2 * factor + 1);
                    expected = expected.wrapping_mul(2 * factor + 1).wrapping_add(1);
                }
                assert_eq!(rig.download(&buffer, 1), [expected]);
            });
        }
    });
}

/// A driver may give the new buffer the old one's name.
fn a_kernel_gets_the_new_buffer_after_a_free(rig: Rig) {
    let affine = rig.affine();
    for word in 0..20 {
        let buffer = rig.upload(&vec![word; 1 + 1000 * word as usize]);
        rig.apply(&affine, &buffer, 1, 2);
        assert_eq!(rig.download(&buffer, 1), [2 * word + 1]);
        rig.device.free(buffer).unwrap();
    }
}

fn an_adopted_buffer_is_shared_and_not_freed(rig: Rig) {
    let (affine, owned) = (rig.affine(), rig.upload(&[3, 4]));
    // SAFETY: `owned` outlives the adopted handle.
    let adopted = unsafe { rig.device.adopt_buffer(owned.raw().0, 8) }.unwrap();
    rig.finish(rig.apply(&affine, &adopted, 2, 2)).unwrap();
    rig.device.free(adopted).unwrap();
    let _other = rig.upload(&[0, 0]);
    assert_eq!(rig.download(&owned, 2), [7, 9]);
    // SAFETY: a null buffer is refused.
    let outcome = unsafe { rig.device.adopt_buffer(std::ptr::null_mut(), 8) };
    assert_fault(outcome, FaultKind::Invalid, "null");
}
