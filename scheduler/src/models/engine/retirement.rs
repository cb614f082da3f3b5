//! The order of retirement, and the failures that it carries (E3, E4, E6).

use std::sync::Arc;

use super::client::Run::{Failing, Fatal, Long};
use super::client::{Datum, Failure};
use super::driver::Pace;
use super::rig::{Job, ONE_STREAM, Rig, Setup};
use crate::sync::explore::{explore, race, warm_up};

const TWO_DEVICES: Setup = Setup {
    devices: 2,
    pace: Pace::AtOnce,
    ..ONE_STREAM
};

#[test]
fn a_failure_is_inherited_across_streams() {
    explore(2, || {
        let rig = Rig::new(Setup {
            streams: 2,
            ..ONE_STREAM
        });
        let [x, y] = Datum::tokens();
        let [good, bad, heir] = warm_up(|| {
            [
                rig.launch(0, Long, [x.write()]),
                rig.launch(0, Failing, [y.write()]),
                rig.launch(0, Long, [x.read(), y.read()]),
            ]
        });
        assert_eq!(heir.waits(), [bad.point()]);
        rig.serve(0);
        assert_eq!(heir.wait(), Err(Failure::Skipped));
        assert_eq!((good.end(), bad.end()), (Ok(()), Err(Failure::Task)));
        rig.stop();
    });
}

#[test]
fn a_failure_is_inherited_across_devices() {
    explore(1, || {
        let (rig, [x]) = (Rig::new(TWO_DEVICES), Datum::tokens());
        let [bad, heir] = warm_up(|| {
            [
                rig.launch(0, Failing, [x.write()]),
                rig.launch(1, Long, [x.read()]),
            ]
        });
        rig.serve(1);
        rig.serve(0);
        assert_eq!(heir.end(), Err(Failure::Skipped));
        assert_eq!(bad.end(), Err(Failure::Task));
        rig.stop();
    });
}

/// The heir finds the failure either in its datum, or later on the other device's timeline.
#[test]
fn a_failure_that_retires_while_its_heir_is_planned_is_not_lost() {
    explore(2, || {
        let (rig, [x]) = (Rig::new(TWO_DEVICES), Datum::tokens());
        let bad = warm_up(|| rig.launch(0, Failing, [x.write()]));
        rig.serve(0);
        let heir = rig.launch(1, Long, [x.read()]);
        assert_eq!(bad.end(), Err(Failure::Task));
        assert_eq!(heir.wait(), Err(Failure::Skipped));
        rig.stop();
    });
}

#[test]
fn the_host_reads_only_what_has_arrived() {
    explore(2, || {
        let rig = Rig::new(ONE_STREAM);
        let [x, y] = [1, 10].map(|number| Datum::new(8, number));
        let _sum = warm_up(|| rig.launch(0, Long, [x.read(), y.write()]));
        rig.serve(0);
        assert_eq!(rig.on_host(y.read()), Ok(11));
        rig.stop();
    });
}

#[test]
fn a_copy_between_devices_follows_its_writer() {
    explore(1, || {
        let rig = Rig::new(Setup {
            devices: 2,
            ..ONE_STREAM
        });
        let [x, y, z] = [1, 10, 100].map(|number| Datum::new(8, number));
        let _first = warm_up(|| rig.launch(0, Long, [x.read(), y.write()]));
        rig.serve(0);
        rig.serve(1);
        let _second = rig.launch(1, Long, [y.read(), z.write()]);
        assert_eq!(rig.on_host(z.read()), Ok(111));
        rig.stop();
    });
}

/// The second device waits for two operations of one stream, and the later of them waits for it in turn.
fn there_and_back_twice(rig: &Arc<Rig>) -> [Job; 4] {
    let ([x, y], z) = (Datum::tokens(), Datum::new(8, 0));
    [
        rig.launch(0, Long, [x.write()]),
        rig.launch(1, Long, [x.read(), y.write()]),
        rig.launch(0, Long, [y.read(), z.write()]),
        rig.launch(1, Long, [z.read()]),
    ]
}

#[test]
fn a_device_retires_again_when_the_first_of_its_blockers_has() {
    explore(1, || {
        let rig = Rig::new(TWO_DEVICES);
        let jobs = warm_up(|| there_and_back_twice(&rig));
        rig.serve(1);
        rig.serve(0);
        assert_eq!(jobs.map(Job::end), [Ok(()); 4]);
        rig.stop();
    });
}

#[test]
fn a_device_sends_again_when_the_first_of_its_blockers_is_sent() {
    explore(2, || {
        let rig = Rig::new(TWO_DEVICES);
        let jobs = warm_up(|| {
            assert!(rig.devices.iter().all(|own| rig.engine.hold(own)));
            rig.serve(1);
            there_and_back_twice(&rig)
        });
        let other = rig.clone();
        race(
            move || other.engine.release(&other.devices[0]),
            || rig.engine.release(&rig.devices[1]),
        );
        warm_up(|| {
            rig.serve(0);
            jobs.iter().for_each(Job::until_sent);
        });
        rig.stop();
    });
}

#[test]
fn another_domain_is_waited_for_on_the_host() {
    explore(3, || {
        let rig = Rig::new(Setup {
            share_domain: false,
            ..TWO_DEVICES
        });
        let [x] = Datum::tokens();
        let _writer = warm_up(|| rig.launch(0, Long, [x.write()]));
        rig.serve(0);
        assert_eq!(rig.launch(1, Long, [x.read()]).waits(), []);
        rig.stop();
    });
}

/// A driver would refuse the wait, and so fail a task that needs nothing from the lost device.
#[test]
fn a_lost_device_is_waited_for_on_the_host() {
    explore(2, || {
        let (rig, [x]) = (Rig::new(TWO_DEVICES), Datum::tokens());
        let reader = warm_up(|| rig.launch(0, Fatal, [x.read()]));
        rig.serve(0);
        let writer = rig.launch(1, Long, [x.write()]);
        rig.serve(1);
        writer.until_sent();
        assert!(rig.engine.is_retired(reader.point()));
        assert_eq!(writer.waits(), []);
        assert_eq!((reader.end(), writer.end()), (Err(Failure::Task), Ok(())));
        rig.stop();
    });
}

/// The device runs only what is awaited, so a wait for the first copy would end with no other done.
#[test]
fn a_host_task_is_not_woken_for_each_of_its_downloads() {
    explore(0, || {
        let (rig, data) = (Rig::new(ONE_STREAM), [(); 6].map(|()| Datum::new(8, 0)));
        let writer = warm_up(|| rig.launch(0, Long, data.each_ref().map(Datum::write)));
        assert_eq!(writer.wait(), Ok(()));
        rig.serve(0);
        assert_eq!(rig.wakes_on_host(&data), Ok(1));
        rig.stop();
    });
}
