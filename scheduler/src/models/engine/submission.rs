//! Planning and sending (E2, E5). No completion thread runs, which would make up for a stranded launch.

use super::client::Datum;
use super::client::Run::Long;
use super::rig::{Job, ONE_STREAM, Rig, Setup};
use crate::sync::explore::{explore, race, warm_up};

fn devices(devices: usize) -> Setup {
    Setup {
        devices,
        ..ONE_STREAM
    }
}

fn followed_up(job: Job) -> Job {
    job.follow_up();
    job
}

/// Whichever is planned second trusts the wait of the first, if it joins its stream.
#[test]
fn two_submitters_share_one_sender_and_one_wait() {
    explore(5, || {
        let rig = Rig::new(Setup {
            streams: 2,
            ..ONE_STREAM
        });
        let [x, y, z] = Datum::tokens();
        let _writers = warm_up(|| [&x, &y].map(|datum| rig.launch(0, Long, [datum.write()])));
        let [a, b] = [(); 2].map(|()| rig.job(0, Long, [x.read(), y.read(), z.read()]));
        let (a, b) = race(|| a.launched(), || b.launched());
        assert!(a.is_sent() && b.is_sent());
        assert_eq!(a.waits().len() + b.waits().len(), 1);
        assert!(rig.launch(0, Long, [z.write()]).is_sent());
    });
}

#[test]
fn a_launch_is_sent_after_the_one_that_it_waits_for() {
    explore(5, || {
        let (rig, [x]) = (Rig::new(devices(2)), Datum::tokens());
        let [mut writer, reader] = [rig.job(0, Long, [x.write()]), rig.job(1, Long, [x.read()])];
        assert!(writer.plan());
        let (writer, reader) = race(|| followed_up(writer), || reader.launched());
        assert!(writer.is_sent() && reader.is_sent());
        assert_eq!(reader.waits(), [writer.point()]);
    });
}

#[test]
fn two_devices_that_wait_for_each_other_both_send() {
    explore(4, || {
        let (rig, [x]) = (Rig::new(devices(2)), Datum::tokens());
        let mut jobs = [0, 1, 0, 1].map(|device| rig.job(device, Long, [x.write()]));
        assert!(jobs.iter_mut().all(Job::plan));
        let [a, b, c, d] = jobs;
        let (a, b) = race(|| followed_up(a), || followed_up(b));
        assert!([a, b, c, d].iter().all(Job::is_sent));
    });
}

#[test]
fn a_release_sends_the_followers_of_a_held_device() {
    explore(5, || {
        let (rig, [x]) = (Rig::new(devices(2)), Datum::tokens());
        assert!(rig.engine.hold(&rig.devices[0]));
        let writer = rig.launch(0, Long, [x.write()]);
        assert!(!writer.is_sent());
        let reader = rig.job(1, Long, [x.read()]);
        let (reader, ()) = race(|| reader.launched(), || rig.engine.release(&rig.devices[0]));
        assert!(writer.is_sent() && reader.is_sent());
    });
}

#[test]
fn no_hold_outlasts_the_start_of_closing() {
    explore(5, || {
        let rig = Rig::new(ONE_STREAM);
        let closing = rig.clone();
        let hold_and_launch = || {
            rig.engine.hold(&rig.devices[0]);
            rig.launch(0, Long, [])
        };
        let ((), job) = race(move || closing.engine.forbid_holds(), hold_and_launch);
        assert!(job.is_sent());
    });
}

#[test]
fn one_wait_covers_what_its_producer_waited_for() {
    explore(4, || {
        let (rig, [x, y]) = (Rig::new(devices(3)), Datum::tokens());
        let _first = rig.launch(0, Long, [x.write()]);
        let mut second = rig.job(1, Long, [x.read(), y.write()]);
        assert!(second.plan());
        let readers = || {
            let both = rig.launch(2, Long, [x.read(), y.read()]);
            [both, rig.launch(2, Long, [x.read()])]
        };
        let (second, [near, far]) = race(|| followed_up(second), readers);
        assert_eq!((near.waits(), far.waits()), (vec![second.point()], vec![]));
    });
}

#[test]
fn one_wait_does_not_cover_its_producers_later_waits() {
    explore(4, || {
        let (rig, [x, y]) = (Rig::new(devices(3)), Datum::tokens());
        let writers = warm_up(|| {
            [(0, &x), (1, &y)].map(|(device, datum)| rig.launch(device, Long, [datum.write()]))
        });
        let later = rig.job(1, Long, [x.read()]);
        let readers = || [&y, &x].map(|datum| rig.launch(2, Long, [datum.read()]));
        let (_later, [_near, far]) = race(|| later.launched(), readers);
        assert_eq!(far.waits(), [writers[0].point()]);
        assert!(
            rig.launch(0, Long, [x.write()])
                .waits()
                .contains(&far.point())
        );
    });
}
