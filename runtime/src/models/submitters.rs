//! The queue of submitters at a limit on pending tasks.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use taskweft_scheduler::sync::explore::{explore, race, warm_up, wind_down};
use taskweft_scheduler::sync::{AtomicUsize, Ordering};
use taskweft_scheduler::{Signal, block_on};

use super::{Exclusive, builder};
use crate::base::admission_queue::{AdmissionQueue, Submitter};
use crate::base::semaphore::Rank;
use crate::base::threads::Threads;
use crate::base::timer::Timer;

/// A limit of one, which starts out reached.
struct Limit {
    queue: Arc<AdmissionQueue>,
    free: AtomicUsize,
    freed: Signal,
}

impl Limit {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            queue: AdmissionQueue::new(&Timer::new(Threads::new(None))),
            free: AtomicUsize::new(0),
            freed: Signal::default(),
        })
    }

    async fn admit(&self, priority: i32) {
        let take = || (self.free.swap(0, Ordering::AcqRel) > 0).then_some(());
        let (rank, as_first) = (Rank::next(priority), || self.freed.until(take));
        (self.queue.wait(rank, Submitter::Future, as_first, || None)).await;
    }

    fn free(&self) {
        self.free.fetch_add(1, Ordering::AcqRel);
        self.freed.notify();
    }
}

/// The urgent one may displace the other at any point.
#[test]
fn every_waiting_submitter_is_called() {
    explore(3, || {
        let (limit, done) = (Limit::new(), Exclusive::shared());
        let pass = |priority| {
            let (limit, done) = (limit.clone(), done.clone());
            move || {
                block_on(limit.admit(priority), None).unwrap();
                done.add(1);
                limit.free();
            }
        };
        let (slow, urgent) = (pass(0), pass(1));
        race(slow, || race(urgent, || limit.free()));
        assert_eq!(done.get(), 2);
    });
}

#[test]
fn a_submitter_that_gives_up_passes_its_call_on() {
    explore(4, || {
        let limit = Limit::new();
        let other = limit.clone();
        let give_up = || {
            let mut context = Context::from_waker(Waker::noop());
            let mut first = pin!(limit.admit(1));
            assert!(first.as_mut().poll(&mut context).is_pending());
            limit.free();
        };
        race(move || block_on(other.admit(0), None).unwrap(), give_up);
    });
}

#[test]
fn submitters_at_both_limits_are_all_admitted() {
    explore(if cfg!(loom) { 1 } else { 3 }, || {
        let ctx = warm_up(|| builder(1).max_pending_tasks(1).build().unwrap());
        let group = Arc::new(ctx.group_builder().max_pending_tasks(1).build().unwrap());
        let done = Exclusive::shared();
        let submit = || {
            let (group, done) = (group.clone(), done.clone());
            move || drop(group.task(()).run(move |()| done.add(1)))
        };
        race(submit(), submit());
        group.wait().unwrap();
        assert_eq!(done.get(), 2);
        wind_down();
    });
}
