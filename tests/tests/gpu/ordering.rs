//! Events, waits, and threads.

use std::thread;

use taskweft_tests::double;

use crate::rig::*;

on_both! {
    a_wait_holds_a_stream_behind_a_gated_producer ["", "SERIAL=1"] |kind| {
        let producer = Rig::new(kind, 0);
        for consumer in [producer.sibling(), Rig::new(kind, 1)] {
            let (x, y, copy) = (producer.upload(&[3]), producer.upload(&[1]), consumer.zeros(1));
            let (axpy, gate) = (producer.load("double_axpy"), producer.gate());
            launch(&*axpy, &producer.stream, &[&x, &y], &[2, 1], line(1)).unwrap();
            let produced = producer.record();
            consumer.device.wait(&consumer.stream, &produced).unwrap();
            unsafe { consumer.device.copy_peer(&consumer.stream, &y, &copy, 4) }.unwrap();
            let consumed = consumer.record();
            thread::sleep(std::time::Duration::from_millis(5));
            assert!(!consumer.device.is_complete(&consumed));
            gate.open();
            consumer.device.finish(&consumed).unwrap();
            assert!(producer.device.is_complete(&produced));
            producer.device.finish(&produced).unwrap();
            assert_eq!(consumer.download(&copy, 1), [7]);
        }
    }

    a_chain_across_streams_is_right_only_with_its_waits [""] |kind| {
        let first = Rig::new(kind, 0);
        let (rigs, axpy) = ([&first, &first.sibling()], first.load("double_axpy"));
        let chain = |with_waits: bool| {
            let pair = [first.upload(&[1]), first.upload(&[1])];
            let mut events = Vec::new();
            for turn in (0..200).map(|step| step % 2) {
                let stream = &rigs[turn].stream;
                if let (true, Some(previous)) = (with_waits, events.last()) {
                    first.device.wait(stream, previous).unwrap();
                }
                launch(&*axpy, stream, &[&pair[turn], &pair[1 - turn]], &[1, 1], line(1)).unwrap();
                events.push(rigs[turn].record());
            }
            events.iter().for_each(|event| first.device.finish(event).unwrap());
            first.download(&pair[0], 1)[0]
        };
        let expected = (0..200).fold((1u32, 1u32), |(a, b), _| (b, a.wrapping_add(b))).1;
        assert_eq!(chain(true), expected);
        assert!((0..20).any(|_| chain(false) != expected), "the double hid a missing wait");
    }

    a_pending_or_held_event_is_not_reused [""] |kind| {
        let rig = Rig::new(kind, 0);
        let held = rig.record();
        rig.device.finish(&held).unwrap();
        let gate = rig.gate();
        let before = double::count("event_create");
        for _ in 0..4 {
            assert!(!rig.device.is_complete(&rig.record()));
        }
        assert_eq!(double::count("event_create") - before, 3, "one was idle");
        assert!(rig.device.is_complete(&held));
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
        elsewhere(|| launch(&*axpy, &rig.stream, &[&x, &y], &[2, 1], line(1))).unwrap();
        let event = elsewhere(|| rig.record());
        elsewhere(|| rig.device.finish(&event)).unwrap();
        assert_eq!(elsewhere(|| rig.download(&y, 1)), [9]);
        // The device goes first. The double checks that nothing is left when its context goes.
        let Rig { device, stream } = rig;
        let handles: [Box<dyn Send>; 5] =
            [Box::new(device), Box::new(stream), Box::new(event), Box::new((x, y)), Box::new(axpy)];
        for handle in handles {
            elsewhere(|| drop(handle));
        }
        assert_eq!(double::count("context_release"), double::count("context_retain"));
    }

    downloads_land_while_another_thread_enqueues [""] |kind| {
        let rig = Rig::new(kind, 0);
        let (x, y, axpy) = (rig.upload(&[1]), rig.zeros(1), rig.load("double_axpy"));
        let (sender, receiver) = std::sync::mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                for (turn, (event, seen)) in (1..).zip(receiver) {
                    rig.device.finish(&event).unwrap();
                    assert_eq!(seen, vec![turn]);
                }
            });
            for _ in 0..500 {
                let mut seen: Vec<u32> = vec![0];
                launch(&*axpy, &rig.stream, &[&x, &y], &[1, 1], line(1)).unwrap();
                unsafe { rig.device.copy_out(&rig.stream, &y, region(&mut seen)) }.unwrap();
                sender.send((rig.record(), seen)).unwrap();
            }
            drop(sender);
        });
    }
}
