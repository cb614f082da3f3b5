//! A thread that is slow inside the back end holds up no other.

#![cfg(target_os = "linux")]

use std::thread;

use taskweft_places::{Command, HostRegion};
use taskweft_tests::stall::{slow_memory, stall, while_stalled};

use crate::rig::*;

const BYTES: usize = 1 << 20;

fn slow_region() -> HostRegion {
    region(slow_memory(BYTES / 4))
}

/// Runs `meanwhile` while `slow` is stalled on another thread.
fn during(slow: impl FnOnce() + Send, meanwhile: impl FnOnce()) {
    thread::scope(|scope| {
        scope.spawn(slow);
        while_stalled(meanwhile);
    });
}

/// While `rig` is stalled in its submission, its earlier work is waited for and passed, and another
/// stream copies and launches.
fn others_go_on(rig: &Rig, slow: impl FnOnce() + Send) {
    let (other, axpy) = (rig.sibling(), rig.load("double_axpy"));
    let (earlier, wait) = (rig.send(Command::Nothing), rig.tail());
    during(slow, || {
        other.send_after(&[wait], Command::Nothing);
        let (x, y) = (other.upload(&[4]), other.upload(&[1]));
        other.launch(&*axpy, &[&x, &y], &[2, 1], line(1));
        assert_eq!(other.download(&y, 1), [9]);
        assert_eq!(rig.poll().completed, earlier);
    });
    rig.finish();
}

on_both! {
    a_staged_upload_in_progress_blocks_no_launch_and_no_poll [""] |kind| {
        let rig = Rig::new(kind, 0);
        let (buffer, from) = (rig.upload(&[1; BYTES / 4]), slow_region());
        others_go_on(&rig, || _ = rig.send(upload(from, &buffer)));
        assert_eq!(rig.download(&buffer, 2), [0, 0]);
    }

    a_slow_program_blocks_no_launch_and_no_poll [""] |kind| {
        let (rig, slow) = (Rig::new(kind, 0), RawProgram(|_| stall()));
        others_go_on(&rig, || _ = rig.send(call(&slow)));
    }

    a_landing_download_blocks_nothing_and_is_not_passed_even_by_a_loss [""] |kind| {
        let rig = Rig::new(kind, 0);
        let (buffer, to, trap) = (rig.upload(&[1; BYTES / 4]), slow_region(), rig.load("double_trap"));
        let landing = rig.send(download(&buffer, to));
        rig.device.wait(&rig.stream, landing);
        during(|| rig.device.land(&rig.stream), || {
            rig.device.wait(&rig.stream, rig.send(upload(region(&mut [2u32]), &buffer)));
            assert_eq!(rig.poll().completed, landing - 1);
            rig.device.wait(&rig.stream, rig.send(call(&*trap)));
            assert_eq!(rig.poll().completed, landing - 1);
        });
        assert_eq!(rig.pass(rig.last()).len(), 3);
        assert_eq!(unsafe { to.address.cast::<u32>().read() }, 1);
    }
}
