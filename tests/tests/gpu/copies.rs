//! Memory, staging, and copies between devices.

use taskweft_places::{FaultKind, HostRegion};
use taskweft_tests::double;

use crate::child::setting;
use crate::rig::*;

const MIB: usize = 1 << 20;

fn counting(words: usize) -> Vec<u32> {
    (0..words as u32).collect()
}

on_both! {
    new_memory_is_zero_and_can_run_out
        ["MEMORY=4096", "MEMORY=4096 NO_POOLS=1", "MEMORY=4096 HIP_VERSION=70000000 CAPTURING=1"] |kind| {
        let rig = Rig::new(kind, 0);
        let buffer = rig.zeros(1000);
        assert_eq!(rig.download(&buffer, 1000), [0; 1000]);
        assert_fault(rig.device.allocate(&rig.stream, 100), FaultKind::OutOfMemory, "100 bytes");
        rig.device.free(buffer).unwrap();
        assert_eq!(rig.download(&rig.zeros(1024), 1024), [0; 1024]);
    }

    freeing_does_not_wait_for_other_work ["HIP_VERSION=70000000"] |kind| {
        let rig = Rig::new(kind, 0);
        let (buffer, gate) = (rig.zeros(1), rig.gate());
        rig.device.free(buffer).unwrap();
        assert_eq!(double::count("free"), 1);
        gate.open();
        rig.finish();
    }

    strided_regions_are_packed_and_unpacked ["", "FAIL=pinned_allocate:1:2"] |kind| {
        // Rows that do not divide a piece, so that one is cut in the middle.
        let (row, pitch, rows) = (1001, 1010, 1100);
        let rig = Rig::new(kind, 0);
        let buffer = rig.zeros(row * rows);
        let strided = |words: &mut [u32]| {
            HostRegion { row_bytes: row * 4, pitch: pitch * 4, rows, ..region(words) }
        };
        let (mut from, mut to) = (counting(pitch * rows), vec![7; pitch * rows]);
        unsafe { rig.device.copy_in(&rig.stream, strided(&mut from), &buffer) }.unwrap();
        unsafe { rig.device.copy_out(&rig.stream, &buffer, strided(&mut to)) }.unwrap();
        rig.finish();
        let packed = rig.download(&buffer, row * rows);
        for ((from, to), packed) in from.chunks(pitch).zip(to.chunks(pitch)).zip(packed.chunks(row)) {
            assert!(from[..row] == *packed && to[..row] == *packed && to[row..] == [7; 9]);
        }
        assert_eq!(double::count("host_function"), u64::from(setting("FAIL").is_some()));
    }

    staging_is_reused [""] |kind| {
        let rig = Rig::new(kind, 0);
        let buffer = rig.upload(&counting(60_000));
        for _ in 0..40 {
            assert!(rig.download(&buffer, 60_000) == counting(60_000));
        }
        assert_eq!((double::count("pinned_allocate"), double::count("event_create")), (1, 1));
    }

    staging_is_bounded_and_never_waits_for_the_device ["", "SERIAL=1"] |kind| {
        let (rig, words) = (Rig::new(kind, 0), 20 * MIB + 3);
        let (buffer, gate) = (rig.zeros(words), rig.gate());
        let (mut from, mut to) = (vec![0; words], vec![0; words]);
        from.iter_mut().step_by(999).zip(1u32..).for_each(|(word, value)| *word = value);
        // With the stream stalled, these return only if they do not wait for it.
        for _ in 0..2 {
            unsafe { rig.device.copy_in(&rig.stream, region(&mut from), &buffer) }.unwrap();
        }
        unsafe { rig.device.copy_out(&rig.stream, &buffer, region(&mut to)) }.unwrap();
        let event = rig.record();
        assert!(!rig.device.is_complete(&event));
        gate.open();
        rig.device.finish(&event).unwrap();
        assert!(from == to);
        assert_eq!(double::count("pinned_allocate"), 33, "128 MiB, and the stream's reserve");
    }

    finish_lands_only_its_own_downloads [""] |kind| {
        let rig = Rig::new(kind, 0);
        let (buffer, gate) = (rig.upload(&[5]), rig.gate());
        let (mut first, mut second) = ([0], [0]);
        let other = rig.sibling();
        unsafe { rig.device.copy_out(&other.stream, &buffer, region(&mut first)) }.unwrap();
        let early = other.record();
        rig.device.wait(&other.stream, &rig.record()).unwrap();
        unsafe { rig.device.copy_out(&other.stream, &buffer, region(&mut second)) }.unwrap();
        let late = other.record();
        rig.device.finish(&early).unwrap();
        assert_eq!(first, [5]);
        gate.open();
        rig.device.finish(&late).unwrap();
        assert_eq!(second, [5]);
    }

    peers_copy_with_or_without_access
        ["", "NO_POOLS=1", "HIP_VERSION=70000000", "NO_PEER=1", "NO_POOLS=1 FAIL=peer_enable:1+:711"] |kind| {
        let (here, there) = (Rig::new(kind, 0), Rig::new(kind, 1));
        let (source, middle, end) = (there.upload(&[1, 2, 3]), here.zeros(3), here.zeros(3));
        for (from, to) in [(&source, &middle), (&source, &middle), (&middle, &end)] {
            unsafe { here.device.copy_peer(&here.stream, from, to, 8) }.unwrap();
        }
        assert_eq!(here.download(&end, 3), [1, 2, 0]);
        let refused = setting("NO_PEER").or(setting("FAIL")).is_some();
        assert_eq!(double::count("direct_peer_copy"), if refused { 0 } else { 2 });
        assert_eq!(double::count("peer_possible"), 1);
    }

    a_view_keeps_its_buffer_alive [""] |kind| {
        let rig = Rig::new(kind, 0);
        let buffer = rig.upload(&[1, 2, 3, 4]);
        let view = rig.device.offset_buffer(&buffer, 8).unwrap();
        assert_fault(rig.device.offset_buffer(&view, 9), FaultKind::Invalid, "buffer of 8");
        rig.device.free(buffer).unwrap();
        assert_eq!(rig.download(&view, 2), [3, 4]);
        drop(view);
        assert_eq!(double::count("free"), 1);
    }

    bad_handles_and_sizes_never_reach_the_driver [""] |kind| {
        let other_kind = crate::child::BOTH.into_iter().find(|&other| other != kind).unwrap();
        let (rig, peer, alien) = (Rig::new(kind, 0), Rig::new(kind, 1), Rig::new(other_kind, 0));
        let (buffer, host) = (rig.zeros(1), &mut [0u32; 2]);
        let refused = |result, text| assert_fault::<()>(result, FaultKind::Invalid, text);
        unsafe {
            refused(rig.device.copy_in(&rig.stream, region(host), &buffer), "8 bytes do not fit");
            refused(rig.device.copy_out(&rig.stream, &peer.zeros(2), region(host)), "a buffer of");
            refused(rig.device.copy_peer(&rig.stream, &alien.zeros(1), &buffer, 4), "a buffer of");
        }
        refused(rig.device.record(&peer.stream).map(drop), "a stream of");
        refused(rig.device.wait(&rig.stream, &alien.record()), "an event of");
    }
}
