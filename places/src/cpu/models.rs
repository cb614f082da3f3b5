//! Interleavings of a `cpu` stream's wake-ups. A lost one shows as a deadlock.

use std::sync::Arc;
use std::task::{Wake, Waker};

use super::queue::Queue;
use super::sync::{Condvar, Mutex, lock, sleep, thread};
use super::timeline::Timeline;
use crate::device::Report;

/// A timeline, and a thread that completes its first `count` operations.
fn completing(count: u64) -> (Arc<Timeline>, thread::JoinHandle<()>) {
    let timeline = Arc::new(Timeline::new());
    let own = timeline.clone();
    let complete = move || (1..=count).for_each(|number| own.complete(number, None));
    (timeline, thread::spawn(complete))
}

#[derive(Default)]
struct Flag(Mutex<bool>, Condvar);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        *lock(&self.0) = true;
        self.1.notify_one();
    }
}

impl Flag {
    fn wait(&self) {
        let mut woken = lock(&self.0);
        while !std::mem::take(&mut *woken) {
            woken = sleep(&self.1, woken);
        }
    }
}

#[test]
fn a_waiter_meets_its_completion() {
    let model = || {
        let (timeline, worker) = completing(2);
        timeline.wait(2);
        assert_eq!(timeline.completed(), 2);
        worker.join().unwrap();
    };
    shuttle::check_dfs(model, None);
}

#[test]
fn a_waker_meets_its_completion() {
    let model = || {
        let ((timeline, worker), flag) = (completing(2), Arc::new(Flag::default()));
        timeline.notify(2, &Waker::from(flag.clone()));
        flag.wait();
        assert_eq!(timeline.completed(), 2);
        worker.join().unwrap();
    };
    shuttle::check_dfs(model, None);
}

/// The stream goes on only once its first waiter is back. It is too large to exhaust, so it is sampled.
#[test]
fn waiters_and_a_waker_do_not_hide_each_other() {
    let model = || {
        let (timeline, flag) = (Arc::new(Timeline::new()), Arc::new(Flag::default()));
        let [first, last] = [1, 3].map(|number| {
            let timeline = timeline.clone();
            thread::spawn(move || {
                timeline.wait(number);
                assert!(timeline.completed() >= number);
            })
        });
        let own = timeline.clone();
        let worker = thread::spawn(move || {
            own.complete(1, None);
            first.join().unwrap();
            (2..=3).for_each(|number| own.complete(number, None));
        });
        for number in [2, 3] {
            timeline.notify(number, &Waker::from(flag.clone()));
            flag.wait();
            assert!(timeline.completed() >= number);
        }
        for thread in [last, worker] {
            thread.join().unwrap();
        }
    };
    shuttle::check_random(model, 10_000);
}

#[test]
fn a_report_comes_with_its_operation() {
    let model = || {
        let timeline = Arc::new(Timeline::new());
        let own = timeline.clone();
        let worker = thread::spawn(move || {
            (1..=2).for_each(|number| own.complete(number, Some(Report::Ran(0.0..1.0))));
        });
        let (mut passed, mut reports) = (0, Vec::new());
        let mut poll = || {
            let completed = timeline.completed();
            timeline.take_reports(passed, completed, &mut reports);
            assert!(reports.iter().map(|(number, _)| *number).eq(1..=completed));
            passed = completed;
        };
        poll();
        worker.join().unwrap();
        poll();
    };
    shuttle::check_dfs(model, None);
}

#[test]
fn a_submission_meets_a_thread_that_goes_to_sleep() {
    let model = || {
        let queue = Arc::new(Queue::new());
        let own = queue.clone();
        // Nothing closes the queue meanwhile, which would make up for a lost wake-up.
        let producer = thread::spawn(move || {
            (1..=2).for_each(|item| own.append(|items| items.push(item)));
        });
        let (mut batch, mut taken) = (Vec::new(), Vec::new());
        while taken.len() < 2 {
            assert!(queue.take(&mut batch));
            taken.append(&mut batch);
        }
        assert_eq!(taken, [1, 2]);
        producer.join().unwrap();
    };
    shuttle::check_dfs(model, None);
}

#[test]
fn closing_wakes_the_thread_and_drops_no_item() {
    let model = || {
        let queue = Arc::new(Queue::new());
        let own = queue.clone();
        let producer = thread::spawn(move || {
            own.append(|items| items.push(1));
            own.close();
        });
        let (mut batch, mut taken) = (Vec::new(), Vec::new());
        while queue.take(&mut batch) {
            taken.append(&mut batch);
        }
        assert_eq!(taken, [1]);
        producer.join().unwrap();
    };
    shuttle::check_dfs(model, None);
}
