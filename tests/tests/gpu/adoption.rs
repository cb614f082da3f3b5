//! Sharing a device with a program that calls the driver itself.

use std::ptr::without_provenance_mut as handle;

use taskweft_places::{FaultKind, Kind};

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

        // A raw closure finds its device current, and may leave another.
        let (ours, rig) = (rig.device.raw_context().addr(), Rig::new(kind, 0));
        let stray = move |_| {
            assert_eq!(raw_current(kind), theirs);
            match kind {
                Kind::Cuda => raw(kind, "context_set", &[ours]),
                _ => raw(kind, "current_device_set", &[1]),
            };
            Ok(())
        };
        rig.device.enqueue_raw(&rig.stream, Box::new(stray)).unwrap();
        assert_eq!(raw_current(kind), theirs);
        raw_release(kind, 0);
    }

    adopted_things_are_used_and_left_alive [""] |kind| {
        raw_bind(kind, 1);
        let [producer, lent] = [(); 2].map(|()| raw_new(kind, "stream_create", &[1]));
        let (event, memory) = (raw_new(kind, "event_create", &[3]), raw_new(kind, "allocate", &[8]));
        assert_eq!(raw(kind, "fill", &[memory, 1, 8, producer]), 0);
        assert_eq!(raw(kind, "event_record", &[event, producer]), 0);
        unsafe {
            let device = Rig::new(kind, 1).device;
            let rig = Rig { stream: device.adopt_stream(handle(lent)).unwrap(), device };
            let buffer = rig.device.adopt_buffer(handle(memory), 8).unwrap();
            rig.device.wait(&rig.stream, &rig.device.adopt_event(handle(event)).unwrap()).unwrap();
            let address = rig.device.raw_buffer(&buffer).unwrap().addr();
            let fill = move |stream: *mut std::ffi::c_void| {
                assert_eq!((stream.addr(), raw(kind, "fill", &[address, 2, 4, lent])), (lent, 0));
                Ok(())
            };
            rig.device.enqueue_raw(&rig.stream, Box::new(fill)).unwrap();
            assert_eq!(rig.download(&buffer, 2), [0x0202_0202, 0x0101_0101]);
            assert!(rig.device.is_complete(&rig.device.adopt_event(handle(event)).unwrap()));
            rig.device.free(buffer).unwrap();
            assert_fault(rig.device.adopt_stream(handle(2)), FaultKind::Invalid, "per-thread");
            assert_fault(rig.device.adopt_event(handle(0)), FaultKind::Invalid, "null");
            assert_fault(rig.device.adopt_buffer(handle(0), 1), FaultKind::Invalid, "null");
        }
        // Destroying any of them twice would be a breach.
        for (call, thing) in
            [("free", memory), ("event_destroy", event), ("stream_destroy", producer), ("stream_destroy", lent)]
        {
            assert_eq!(raw(kind, call, &[thing]), 0);
        }
        raw_release(kind, 1);
    }
}
