//! Signals, waits, and threads.

use std::thread;
use std::time::Duration;

use taskweft_places::{Command, Kind, Launch, Operation};
use taskweft_tests::{double, eventually};

use crate::rig::*;

on_both! {
    a_wait_holds_a_stream_behind_a_gated_producer ["", "SERIAL=1"] |kind| {
        let producer = Rig::new(kind, 0);
        for consumer in [producer.sibling(), Rig::new(kind, 1)] {
            let (x, y, result) = (producer.upload(&[3]), producer.upload(&[1]), consumer.zeros(1));
            let (axpy, gate) = (producer.load("double_axpy"), producer.gate());
            let produced = producer.launch(&*axpy, &[&x, &y], &[2, 1], line(1));
            let consumed = consumer.send_after(&[producer.tail()], copy(&y, &result, 4));
            consumer.signal();
            thread::sleep(Duration::from_millis(5));
            assert!(consumer.poll().completed < consumed);
            gate.open();
            consumer.finish();
            assert_eq!(producer.poll().completed, produced);
            assert_eq!(consumer.download(&result, 1), [7]);
        }
    }

    a_chain_across_streams_is_right_only_with_its_waits
        ["", "FAIL=stream_wait:7", "FAIL=stream_wait:7+", "FAIL=event_record:7+"] |kind| {
        let first = Rig::new(kind, 0);
        let (rigs, axpy) = ([&first, &first.sibling()], first.load("double_axpy"));
        let chain = |with_waits: bool| {
            let pair = [first.upload(&[1]), first.upload(&[1])];
            for turn in (0..200).map(|step| step % 2) {
                let buffers = &[turn, 1 - turn].map(|which| argument(&pair[which], 1));
                let launch = Launch { buffers, scalars: &[scalar(1); 2], dimensions: line(1) };
                let waits = Vec::from_iter(with_waits.then(|| rigs[1 - turn].tail()));
                rigs[turn].send_after(&waits, Command::Launch(&*axpy, launch));
            }
            rigs.iter().for_each(|rig| rig.finish());
            first.download(&pair[0], 1)[0]
        };
        let expected = (0..200).fold((1u32, 1u32), |(a, b), _| (b, a.wrapping_add(b))).1;
        assert_eq!(chain(true), expected);
        assert!((0..20).any(|_| chain(false) != expected), "the double hid a missing wait");
    }

    a_late_signal_is_made_only_where_there_is_none [""] |kind| {
        let rig = Rig::new(kind, 0);
        let (others, gate) = ([rig.sibling(), Rig::new(kind, 1)], rig.gate());
        let counted = ["event_record", "stream_wait"];
        let follow = |other: &Rig, wait| calls(counted, || _ = other.send_after(&[wait], Command::Nothing));
        let gated = rig.tail();
        rig.send(Command::Nothing);
        assert_eq!(follow(&others[1], gated.clone()), [1, 1]);
        assert_eq!(follow(&others[0], rig.tail()), [0, 1], "the signal covers the tail");

        let last = rig.send(Command::Nothing);
        assert_eq!(calls(counted, || _ = rig.poll()), [0, 0], "an earlier signal is pending");
        gate.open();
        assert_eq!(calls(counted, || while rig.poll().completed < last {}), [1, 0]);
        assert_eq!(follow(&others[1], gated), [0, 0], "it is known to be over");
        others.iter().for_each(Rig::finish);
    }

    signal_before_keeps_an_operation_clear_of_the_next_ones_waits [""] |kind| {
        let producer = Rig::new(kind, 0);
        let (rig, gate) = (producer.sibling(), producer.gate());
        let (early, waits) = (rig.send(Command::Nothing), &[producer.tail()]);
        rig.submit(&[Operation { waits, signal_before: true, ..rig.next(Command::Nothing) }]);
        rig.outcome(early).unwrap();
        rig.signal();
        let again = Operation { signal_before: true, ..rig.next(Command::Nothing) };
        assert_eq!(calls(["event_record"], || _ = rig.submit(&[again])), [0]);
        gate.open();
        rig.finish();
        producer.finish();
    }

    the_host_never_blocks_in_hip_on_an_event_that_streams_may_wait_for [""] |kind| {
        let producer = Rig::new(kind, 0);
        let (consumer, gate) = (producer.sibling(), producer.gate());
        let (gated, wait) = (producer.signal(), producer.tail());
        let asked = || double::count("event_query") + double::count("event_synchronize");
        let before = asked();
        let [blocked] = calls(["event_synchronize"], || thread::scope(|scope| {
            scope.spawn(|| producer.device.wait(&producer.stream, gated));
            eventually(|| asked() > before);
            consumer.send_after(&[wait], Command::Nothing);
            gate.open();
        }));
        assert_eq!(blocked, u64::from(kind == Kind::Cuda));
        consumer.finish();
        producer.finish();
    }

    a_pending_event_is_not_reused [""] |kind| {
        let rig = Rig::new(kind, 0);
        let (gate, over) = (rig.gate(), rig.last() - 1);
        let signal_four = || for _ in 0..4 {
            rig.signal();
            assert_eq!(rig.poll().completed, over);
        };
        assert_eq!(calls(["event_create"], signal_four), [3], "one was idle");
        gate.open();
        rig.finish();
    }

    any_thread_may_call_and_drop ["CAPTURING=1"] |kind| {
        fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
            thread::scope(|scope| scope.spawn(work).join().unwrap())
        }
        let rig = elsewhere(|| Rig::new(kind, 1));
        let (x, y) = elsewhere(|| (rig.upload(&[4]), rig.upload(&[1])));
        let axpy = elsewhere(|| rig.load("double_axpy"));
        let launched = elsewhere(|| rig.launch(&*axpy, &[&x, &y], &[2, 1], line(1)));
        let event = elsewhere(|| rig.device.record(&rig.stream)).unwrap();
        elsewhere(|| while rig.poll().completed < launched {});
        assert_eq!(elsewhere(|| rig.download(&y, 1)), [9]);
        // The device goes first. The double checks that nothing is left when its context goes.
        let Rig { device, stream, .. } = rig;
        let handles: [Box<dyn Send>; 5] =
            [Box::new(device), Box::new(stream), Box::new(event), Box::new((x, y)), Box::new(axpy)];
        for handle in handles {
            elsewhere(|| drop(handle));
        }
        assert_eq!(double::count("context_release"), double::count("context_retain"));
    }

    downloads_land_while_other_threads_submit_and_wait ["", "JITTER=0"] |kind| {
        let (rig, peer) = (Rig::new(kind, 0), Rig::new(kind, 1));
        let (x, y, axpy) = (rig.upload(&[1]), rig.zeros(1), rig.load("double_axpy"));
        let (sender, receiver) = std::sync::mpsc::channel();
        let (teller, told) = std::sync::mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                for (turn, (number, seen)) in (1..).zip(receiver) {
                    rig.outcome(number).unwrap();
                    assert_eq!(seen, vec![turn]);
                }
            });
            scope.spawn(|| {
                for wait in told {
                    peer.outcome(peer.send_after(&[wait], Command::Nothing)).unwrap();
                }
            });
            for _ in 0..500 {
                let mut seen: Vec<u32> = vec![0];
                rig.launch(&*axpy, &[&x, &y], &[1, 1], line(1));
                teller.send(rig.tail()).unwrap();
                sender.send((rig.send(download(&y, region(&mut seen))), seen)).unwrap();
            }
            drop((sender, teller));
        });
    }
}
