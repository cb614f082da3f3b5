//! Sharing a device with a program that calls the driver itself.

use std::ptr::without_provenance_mut as handle;

use taskweft_places::{Command, FaultKind, Kind, Operation, Wait};

use crate::rig::*;

on_both! {
    the_callers_thread_is_left_as_it_was [""] |kind| {
        let rig = Rig::new(kind, 1);
        assert_eq!(rig.download(&rig.upload(&[1]), 1), [1]);
        assert_eq!(raw_current(kind), 0, "no context, or the first device");
        assert_eq!(raw_new(kind, "exchange_capture_mode", &[]), 0);

        raw_bind(kind, 0);
        let theirs = raw_current(kind);
        drop(rig.upload(&[1]));
        assert_eq!(raw_current(kind), theirs);

        // A raw program finds its device current, and may leave another, even in the middle of a batch.
        let (ours, rig) = (rig.device.raw_context().addr(), Rig::new(kind, 0));
        let stray = RawProgram(move |_| {
            assert_eq!(raw_current(kind), theirs);
            match kind {
                Kind::Cuda => raw(kind, "context_set", &[ours]),
                _ => raw(kind, "current_device_set", &[1]),
            };
        });
        rig.submit(&[(); 2].map(|()| Operation { signal: true, ..rig.next(call(&stray)) }));
        rig.finish();
        assert_eq!(raw_current(kind), theirs);
        raw_release(kind, 0);
    }

    a_callers_stream_and_ours_hold_each_other_back [""] |kind| {
        raw_bind(kind, 0);
        let lent = raw_new(kind, "stream_create", &[1]);
        let producer = Rig::new(kind, 0);
        let (consumer, gate) = (producer.sibling(), producer.gate());
        let theirs = unsafe { producer.device.adopt_stream(handle(lent)) }.unwrap();
        producer.device.make_wait(&theirs, &producer.stream, producer.last()).unwrap();
        consumer.send_after(&[Wait::Event(producer.device.record(&theirs).unwrap())], Command::Nothing);
        consumer.signal();
        std::thread::sleep(std::time::Duration::from_millis(5));
        assert_eq!(consumer.poll().completed, 0);
        gate.open();
        consumer.finish();
        producer.finish();
        assert_eq!(raw(kind, "stream_destroy", &[lent]), 0);
        raw_release(kind, 0);
    }

    adopted_things_are_used_and_left_alive ["", "FAIL=stream_wait:1+"] |kind| {
        raw_bind(kind, 1);
        let [producer, lent] = [(); 2].map(|()| raw_new(kind, "stream_create", &[1]));
        let (event, memory) = (raw_new(kind, "event_create", &[3]), raw_new(kind, "allocate", &[8]));
        assert_eq!(raw(kind, "fill", &[memory, 1, 8, producer]), 0);
        assert_eq!(raw(kind, "event_record", &[event, producer]), 0);
        unsafe {
            let rig = Rig::new(kind, 1);
            let theirs = rig.device.adopt_stream(handle(lent)).unwrap();
            let buffer = rig.device.adopt_buffer(handle(memory), 8).unwrap();
            assert_eq!(buffer.raw().0.addr(), memory);
            let fill = RawProgram(move |stream: *mut std::ffi::c_void| {
                assert_eq!(raw(kind, "fill", &[memory, 2, 4, stream.addr()]), 0);
            });
            let produced = Wait::Event(rig.device.adopt_event(handle(event)).unwrap());
            let filled = rig.send_after(&[produced], call(&fill));
            rig.device.make_wait(&theirs, &rig.stream, filled).unwrap();
            assert_eq!(raw(kind, "fill", &[memory, 3, 2, lent]), 0);
            rig.send_after(&[Wait::Event(rig.device.record(&theirs).unwrap())], Command::Nothing);
            assert_eq!(rig.download(&buffer, 2), [0x0202_0303, 0x0101_0101]);
            assert_eq!(raw(kind, "event_query", &[event]), 0);
            rig.device.free(buffer).unwrap();
            assert_fault(rig.device.adopt_stream(handle(2)), FaultKind::Invalid, "per-thread");
            assert_fault(rig.device.adopt_event(handle(0)), FaultKind::Invalid, "null");
            assert_fault(rig.device.adopt_buffer(handle(0), 1), FaultKind::Invalid, "null");
        }
        // Destroying any of them twice would be a violation.
        for (call, thing) in
            [("free", memory), ("event_destroy", event), ("stream_destroy", producer), ("stream_destroy", lent)]
        {
            assert_eq!(raw(kind, call, &[thing]), 0);
        }
        raw_release(kind, 1);
    }
}
