//! A sender that is kept in its second batch until its first has had its effect (E8).

use super::client::Datum;
use super::client::Run::Long;
use super::rig::{ONE_STREAM, Rig, Setup};
use crate::sync::explore::explore;
use crate::sync::thread;

/// Enough for a completion thread that has nothing to watch to go to sleep.
fn let_others_rest() {
    (0..3).for_each(|_| thread::yield_now());
}

#[test]
fn a_stalled_senders_earlier_batch_retires() {
    explore(2, || {
        let rig = Rig::new(ONE_STREAM);
        let [mut first, mut second] = [(); 2].map(|()| rig.job(0, Long, []));
        let ([_, retired], shared) = (first.alarms(), rig.clone());
        second.while_sending(move || retired.sleep());
        first.while_sending(move || {
            assert!(second.try_launch());
            shared.serve(0);
            let_others_rest();
        });
        assert!(first.try_launch());
        assert!(rig.engine.is_retired(first.point()));
        rig.stop();
    });
}

#[test]
fn a_stalled_senders_followers_are_sent() {
    explore(2, || {
        let rig = Rig::new(Setup {
            devices: 2,
            ..ONE_STREAM
        });
        let [x] = Datum::tokens();
        let mut first = rig.job(0, Long, [x.write()]);
        let [mut follower, mut second] = [rig.job(1, Long, [x.read()]), rig.job(0, Long, [])];
        let ([sent, _], shared) = (follower.alarms(), rig.clone());
        second.while_sending(move || sent.sleep());
        first.while_sending(move || {
            assert!(follower.try_launch() && second.try_launch());
            shared.serve(1);
            let_others_rest();
        });
        assert!(first.try_launch());
        rig.stop();
    });
}
