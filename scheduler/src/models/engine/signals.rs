//! Where signals go. The mock refuses one that tells of an operation only behind a long one or a wait.

use super::client::Datum;
use super::client::Run::{Long, Short};
use super::rig::{ONE_STREAM, Rig, Setup};
use crate::sync::explore::{explore, race};

const TWO_DEVICES: Setup = Setup {
    devices: 2,
    ..ONE_STREAM
};

#[test]
fn a_consumer_is_not_held_up_by_a_long_kernel_behind_its_producer() {
    explore(5, || {
        let (rig, [x]) = (Rig::new(TWO_DEVICES), Datum::tokens());
        let producer = rig.launch(0, Short, [x.write()]);
        let [long, consumer] = [rig.job(0, Long, []), rig.job(1, Short, [x.read()])];
        let (_long, consumer) = race(|| long.launched(), || consumer.launched());
        assert_eq!(consumer.waits(), [producer.point()]);
    });
}

#[test]
fn a_consumer_is_not_held_up_by_a_wait_behind_its_producer() {
    explore(5, || {
        let (rig, [x, y]) = (Rig::new(TWO_DEVICES), Datum::tokens());
        let producer = rig.launch(0, Short, [x.write()]);
        let _long = rig.launch(1, Long, [y.write()]);
        let [waiting, consumer] = [rig.job(0, Short, [y.read()]), rig.job(1, Short, [x.read()])];
        let (_waiting, consumer) = race(|| waiting.launched(), || consumer.launched());
        assert_eq!(consumer.waits(), [producer.point()]);
    });
}

#[test]
fn a_waiter_is_not_held_up_by_long_kernels_behind_its_launch() {
    explore(2, || {
        let rig = Rig::new(ONE_STREAM);
        let awaited = [Short, Long].map(|run| rig.launch(0, run, []));
        let long = rig.job(0, Long, []);
        let (_long, outcomes) = race(|| long.launched(), || awaited.map(|job| job.wait()));
        assert_eq!(outcomes, [Ok(()); 2]);
    });
}
