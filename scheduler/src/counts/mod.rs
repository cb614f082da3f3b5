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
use crate::rect::Rect;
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

/// A scheduler whose workers all add to the same counts.
fn start_counted(workers: usize) -> (Arc<Scheduler>, Arc<Mutex<Counts>>) {
    let counts = Arc::<Mutex<Counts>>::default();
    let own = counts.clone();
    let settings = WorkerSettings {
        on_start: Box::new(move |_| COUNTS.set(Some(own.clone()))),
        ..WorkerSettings::new(workers, None)
    };
    let limit = (256 * workers).max(2 * JOBS);
    (Scheduler::start(settings, limit).unwrap(), counts)
}

/// For each job: wake-ups, looks, and writes to the line that has the most.
fn per_job(workers: usize, load: fn(&Arc<Scheduler>)) -> [f64; 3] {
    let (scheduler, counts) = start_counted(workers);
    COUNTS.set(Some(counts.clone()));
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

/// The writes of a submitter that uses each of many disjoint views in turn.
#[test]
fn views_in_steady_use_share_no_line() {
    const VIEWS: usize = 64;
    let (scheduler, _) = start_counted(1);
    let whole = Tracked::new(&scheduler, ());
    let view = |own: usize| {
        whole.view_with(
            Rect::whole(&[VIEWS, 1]),
            Rect::new([own..own + 1, 0..1]),
            (),
        )
    };
    let (views, counts) = (
        Vec::from_iter((0..VIEWS).map(view)),
        Arc::<Mutex<Counts>>::default(),
    );
    // With its one worker held, the submitter wakes nobody.
    let (release, held) = std::sync::mpsc::channel::<()>();
    let (start, started) = std::sync::mpsc::channel();
    submit(&scheduler, (None, 0), move || {
        _ = (start.send(()), held.recv())
    });
    started.recv().unwrap();
    COUNTS.set(Some(counts.clone()));
    for view in views.iter().cycle().take(JOBS) {
        submit(&scheduler, (Some(view), 0), || ());
    }
    COUNTS.set(None);
    drop(release);
    scheduler.close(|| ()).unwrap();
    let lines = std::mem::take(&mut counts.lock().unwrap().writes).into_values();
    // The one is its shard's cache of permits.
    assert_eq!(lines.filter(|&writes| writes > JOBS as u64 / 4).count(), 1);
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
    let (scheduler, counts) = start_counted(1);
    let group = scheduler.admit_soon().unwrap().line();
    tree(&scheduler, JOBS);
    scheduler.close(|| ()).unwrap();
    assert_eq!(scheduler.admitted(), JOBS as u64);
    let writes = counts.lock().unwrap().writes[&group];
    assert!(writes < JOBS as u64 / 16, "{writes}");
}

#[test]
fn what_an_account_holds_is_not_pending() {
    let (scheduler, _) = start_counted(1);
    let (inner, (report, reports)) = (scheduler.clone(), std::sync::mpsc::channel());
    submit(&scheduler, (None, 0), move || {
        for _ in 0..3 {
            let (own, report) = (inner.clone(), report.clone());
            submit(&inner, (None, 0), move || {
                report.send(own.pending()).unwrap()
            });
        }
        report.send(inner.pending()).unwrap();
    });
    assert_eq!(Vec::from_iter(reports), [4, 3, 2, 1]);
    scheduler.close(|| ()).unwrap();
}
