//! Claims on semaphores, with no scheduler around them.

use std::future::poll_fn;

use taskweft_scheduler::block_on;
use taskweft_scheduler::sync::explore::{explore, race};

use super::Exclusive;
use crate::base::claim::Claim;
use crate::base::semaphore::Semaphore;

fn take(claim: &mut Claim) {
    block_on(poll_fn(|cx| claim.poll(cx.waker())), None).unwrap();
}

/// The urgent task revokes an offer to the other, or comes too late. Either way the other is woken again.
#[test]
fn a_revoked_offer_strands_nobody() {
    explore(3, || {
        let (lock, done) = (Semaphore::new(1), Exclusive::shared());
        let pass = |priority| {
            let (mut claim, done) = (Claim::new(priority, [lock.clone()]), done.clone());
            move || {
                take(&mut claim);
                done.add(1);
                drop(claim);
            }
        };
        let (slow, urgent) = (pass(0), [pass(1), pass(1)]);
        race(slow, || urgent.into_iter().for_each(|pass| pass()));
        assert_eq!(done.get(), 3);
    });
}

#[test]
fn crossing_claims_never_overlap_and_both_are_served() {
    explore(4, || {
        let ([x, y], done) = ([1; 2].map(Semaphore::new), Exclusive::shared());
        let pass = |locks| {
            let (mut claim, done) = (Claim::new(0, locks), done.clone());
            move || {
                take(&mut claim);
                done.add(1);
                drop(claim);
            }
        };
        race(pass([x.clone(), y.clone()]), pass([y, x]));
        assert_eq!(done.get(), 2);
    });
}

/// The first is cancelled, before or after it gets its offer.
#[test]
fn a_waiter_that_leaves_passes_its_offer_on() {
    explore(3, || {
        let lock = Semaphore::new(1);
        let [mut holder, mut first, mut second] = [(); 3].map(|()| Claim::new(0, [lock.clone()]));
        take(&mut holder);
        assert!(first.poll(std::task::Waker::noop()).is_pending());
        race(
            move || take(&mut second),
            || race(move || drop(holder), || drop(first)),
        );
    });
}
