//! Failed calls and lost devices.

use taskweft_places::{Code, FaultKind, Kind, Result, open};
use taskweft_tests::double;

use crate::child;
use crate::rig::*;

on_both! {
    a_faulting_kernel_loses_its_device_alone ["", "FAIL=pinned_allocate:1:2"] |kind| {
        let (rig, peer) = (Rig::new(kind, 0), Rig::new(kind, 1));
        let (buffer, trap, gate) = (rig.zeros(1), rig.load("double_trap"), rig.gate());
        let mut host = [9];
        launch(&*trap, &rig.stream, &[], &[], line(1)).unwrap();
        unsafe { rig.device.copy_out(&rig.stream, &buffer, region(&mut host)) }.unwrap();
        let event = rig.record();
        gate.open();
        assert_fault(rig.device.finish(&event), FaultKind::Lost, "(700)");
        assert_eq!(host, [9]);
        assert!(rig.device.is_complete(&event));
        assert_fault(rig.device.create_stream(), FaultKind::Lost, "(700)");
        assert_fault(rig.device.synchronize(&rig.stream), FaultKind::Lost, "(700)");
        assert_fault(peer.device.wait(&peer.stream, &event), FaultKind::Failed, ":0 is lost");
        assert_eq!(peer.download(&peer.upload(&[4]), 1), [4]);
    }

    synchronize_settles_what_a_failed_record_left
        ["FAIL=event_record:3", "FAIL=event_record:3,pinned_allocate:1:2"] |kind| {
        let rig = Rig::new(kind, 0);
        let (buffer, mut host) = (rig.upload(&[6]), [0]);
        unsafe { rig.device.copy_out(&rig.stream, &buffer, region(&mut host)) }.unwrap();
        assert_fault(rig.device.record(&rig.stream), FaultKind::Failed, "EventRecord");
        rig.device.synchronize(&rig.stream).unwrap();
        assert_eq!(host, [6]);
        host[0] = 1;
        rig.finish();
        assert_eq!(host, [1], "it landed twice");
    }

    a_failed_wait_is_made_again_on_the_stream ["FAIL=event_synchronize:1+"] |kind| {
        let rig = Rig::new(kind, 0);
        assert_eq!(rig.download(&rig.upload(&[8]), 1), [8]);
    }

    a_device_that_cannot_be_waited_for_is_lost ["FAIL=event_synchronize:1+,stream_synchronize:1+"] |kind| {
        let rig = Rig::new(kind, 0);
        assert_fault(rig.device.finish(&rig.record()), FaultKind::Lost, "StreamSynchronize");
    }
}

/// Uses most of the trait, and ends each operation as the runtime does.
fn whole_run(kind: Kind) -> Result<[u32; 2]> {
    let (device, peer) = (open(kind, 0)?, open(kind, 1)?);
    let (stream, peer_stream) = (device.create_stream()?, peer.create_stream()?);
    let axpy = device.load(Code::Binary {
        image: &image(kind),
        entry: "double_axpy",
    })?;
    let (mut from, mut to, mut buffers) = ([1u32, 2], [0; 2], Vec::new());
    let (from_region, to_region) = (region(&mut from), region(&mut to));
    let mut produced = None;
    let enqueued = (|| unsafe {
        buffers.push(device.allocate(&stream, 8)?);
        device.copy_in(&stream, from_region, &buffers[0])?;
        launch(
            &*axpy,
            &stream,
            &[&buffers[0], &buffers[0]],
            &[2, 2],
            line(2),
        )?;
        peer.wait(&peer_stream, produced.insert(device.record(&stream)?))?;
        buffers.push(peer.allocate(&peer_stream, 8)?);
        peer.copy_peer(&peer_stream, &buffers[0], &buffers[1], 8)?;
        peer.copy_out(&peer_stream, &buffers[1], to_region)
    })();
    let first = produced.map_or_else(
        || device.synchronize(&stream),
        |event| device.finish(&event),
    );
    let second = match peer.record(&peer_stream) {
        Ok(event) => peer.finish(&event),
        Err(_) => peer.synchronize(&peer_stream),
    };
    enqueued.and(first).and(second).map(|()| to)
}

#[test]
fn any_call_may_fail_without_a_leak_or_a_wrong_result() {
    if let Some(kind) = child::kind() {
        match whole_run(kind) {
            Ok(result) => assert_eq!(result, [3, 6]),
            Err(fault) => println!("failed: {fault}"),
        }
        return println!("\ncalls={}", double::count("any"));
    }
    let test = test_name!(any_call_may_fail_without_a_leak_or_a_wrong_result);
    for kind in child::BOTH {
        let run = |settings: &str| child::passes(&mut child::command(test, kind, settings));
        let clean = run("");
        assert!(!clean.contains("failed: "), "{clean}");
        let calls = clean
            .lines()
            .find_map(|line| line.strip_prefix("calls=")?.parse().ok());
        for status in [999, 700] {
            let fails =
                |turn: &usize| run(&format!("FAIL=any:{turn}:{status}")).contains("failed: ");
            assert!((1..=calls.unwrap()).filter(fails).count() > 30);
        }
    }
}
