//! What a job costs the pool in wake-ups, looks at peers and writes to one cache line, with many workers.
//!
//! `cargo test -p taskweft-scheduler --lib counts:: -- --nocapture` prints the figures. What crossbeam's
//! queues write is not counted. Each of those has one pusher, and is taken from in batches.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use crate::host::{
    Draft, Handle, Job, JobContext, Mode, Options, Scheduler, Tracked, WorkerSettings,
};
use crate::sync::counted::{COUNTS, Counts};
use crate::wait::block_on;

const JOBS: usize = 2048;

struct Once<F>(Option<F>);

impl<F: FnOnce() + Send> Job for Once<F> {
    type Output = ();

    fn poll(&mut self, _: &mut JobContext<'_>) -> Poll<()> {
        self.0.take().into_iter().for_each(|code| code());
        Poll::Ready(())
    }
}

fn submit(
    scheduler: &Scheduler,
    (datum, priority): (Option<&Tracked<()>>, i32),
    code: impl FnOnce() + Send + 'static,
) -> Handle<()> {
    let mut draft = Draft::new(datum.iter().count());
    datum.inspect(|datum| draft.push(datum.access(Mode::Exclusive, 0, 0)));
    let options = Options {
        priority,
        inline: false,
    };
    // SAFETY: the permit is this scheduler's, the caller has the datum, and the job borrows nothing.
    unsafe {
        (draft.ticket(scheduler, scheduler.admit_soon().unwrap())).start(Once(Some(code)), options)
    }
}

fn wait(mut job: Handle<()>) {
    block_on(poll_fn(|context| job.poll(context.waker())), None).unwrap();
}

/// For each job: wake-ups, looks, and writes to the line that has the most.
fn per_job(workers: usize, load: fn(&Arc<Scheduler>)) -> [f64; 3] {
    let counts = Arc::<Mutex<Counts>>::default();
    let own = counts.clone();
    let enlist = move |_| {
        COUNTS.set(Some(own.clone()));
    };
    enlist(0);
    let settings = WorkerSettings {
        on_start: Box::new(enlist),
        ..WorkerSettings::new(workers, None)
    };
    let scheduler = Scheduler::start(settings, (256 * workers).max(2 * JOBS)).unwrap();
    let until_all_sleep = || {
        let mut asked = false;
        let stuck = poll_fn(|context| match std::mem::replace(&mut asked, true) {
            false => {
                scheduler.when_stuck(context.waker().clone());
                Poll::Pending
            }
            true => Poll::Ready(()),
        });
        // A thread of its own has no late wake left from an earlier wait.
        std::thread::scope(|threads| drop(threads.spawn(|| block_on(stuck, None))));
    };
    until_all_sleep();
    *counts.lock().unwrap() = Counts::default();
    load(&scheduler);
    block_on(scheduler.drain(), None).unwrap().unwrap();
    let counts = std::mem::take(&mut *counts.lock().unwrap());
    scheduler.close(|| ()).unwrap();
    let writes = counts.writes.into_values().max().unwrap();
    [counts.wake_ups, counts.looks, writes].map(|count| count as f64 / JOBS as f64)
}

/// The bounds are the same for any number of workers, and far below one look at each.
fn is_within(name: &str, most: [f64; 3], load: fn(&Arc<Scheduler>)) {
    for workers in [4, 64, 256] {
        let found = per_job(workers, load);
        println!("{name}, {workers} workers: {found:.2?} wake-ups, looks and writes to one line");
        assert!(found.iter().zip(most).all(|(&found, most)| found <= most));
    }
}

#[test]
fn a_round_trip_costs_no_more_with_more_workers() {
    is_within("round trips", [3.0, 32.0, 16.0], |scheduler| {
        (0..JOBS).for_each(|_| wait(submit(scheduler, (None, 0), || ())));
    });
}

#[test]
fn a_stream_costs_no_more_with_more_workers() {
    is_within("a stream", [2.0, 32.0, 16.0], |scheduler| {
        (0..JOBS).for_each(|_| drop(submit(scheduler, (None, 0), || ())));
    });
}

#[test]
fn a_chain_costs_no_more_with_more_workers() {
    is_within("a chain", [2.0, 32.0, 16.0], |scheduler| {
        let datum = Tracked::new(scheduler, ());
        (0..JOBS).for_each(|_| drop(submit(scheduler, (Some(&datum), 0), || ())));
    });
}

#[test]
fn priorities_cost_no_more_with_more_workers() {
    is_within("priorities", [2.0, 32.0, 16.0], |scheduler| {
        (0..JOBS as i32).for_each(|job| drop(submit(scheduler, (None, 1 + job % 3), || ())));
    });
}

fn tree(scheduler: &Arc<Scheduler>, jobs: usize) {
    let inner = scheduler.clone();
    let halves = [(jobs - 1) / 2, jobs / 2]
        .into_iter()
        .filter(|&half| half > 0);
    submit(scheduler, (None, 0), move || {
        halves.for_each(|half| tree(&inner, half))
    });
}

#[test]
fn children_cost_no_more_with_more_workers() {
    is_within("children", [2.0, 32.0, 16.0], |scheduler| {
        tree(scheduler, JOBS)
    });
}

/// One worker makes it exact.
#[test]
fn children_and_completions_reach_their_wait_group_in_batches() {
    let counts = Arc::<Mutex<Counts>>::default();
    let own = counts.clone();
    let settings = WorkerSettings {
        on_start: Box::new(move |_| COUNTS.set(Some(own.clone()))),
        ..WorkerSettings::new(1, None)
    };
    let scheduler = Scheduler::start(settings, 4096).unwrap();
    let group = scheduler.admit_soon().unwrap().line();
    tree(&scheduler, JOBS);
    scheduler.close(|| ()).unwrap();
    assert_eq!(scheduler.admitted(), JOBS as u64);
    let writes = counts.lock().unwrap().writes[&group];
    assert!(writes < JOBS as u64 / 16, "{writes}");
}
