//! Nothing starves behind a steady load, and priority holds in every queue.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::time::Duration;

use taskweft::Group;

use crate::support::*;

/// What lets one task run at a time.
#[derive(Clone, Copy, Debug)]
enum Resource {
    CommuteLock,
    Class,
    Memory,
}

const RESOURCES: [Resource; 3] = [Resource::CommuteLock, Resource::Class, Resource::Memory];

#[derive(Clone)]
struct Limited {
    ctx: Context,
    x: Data<u64>,
}

impl Limited {
    fn new(workers: usize) -> Result<Self> {
        let builder = Context::builder().workers(workers);
        let ctx = builder.class("one", 1).memory_budget(100).build()?;
        Ok(Self {
            x: ctx.value(0),
            ctx,
        })
    }

    fn task(&self, needs: &[Resource]) -> TaskBuilder<'_, 'static, Cells> {
        let commutes = matches!(needs, [Resource::CommuteLock, ..]);
        let cells = (
            vec![],
            commutes.then(|| self.x.commute()).into_iter().collect(),
        );
        (needs.iter()).fold(self.ctx.task(cells), |task, resource| match resource {
            Resource::CommuteLock => task,
            Resource::Class => task.class("one"),
            Resource::Memory => task.memory(100),
        })
    }

    /// Returns once the only free worker has polled all that was submitted.
    fn settle(&self) -> Result<()> {
        self.ctx.task(()).priority(i32::MIN).run(|()| ()).wait()
    }
}

/// The tasks that a steady load has yet to run. It ends only so that a starved task fails its test.
#[derive(Clone)]
struct Load(Arc<AtomicUsize>);

impl Load {
    fn new(tasks: usize) -> Self {
        Self(Arc::new(tasks.into()))
    }

    fn goes_on(&self) -> bool {
        let step = |left: usize| left.checked_sub(1);
        self.0.fetch_update(SeqCst, SeqCst, step).is_ok()
    }

    /// True if it had not run out.
    fn stop(&self) -> bool {
        self.0.swap(0, SeqCst) > 0
    }

    fn occupy(&self, limited: &Limited, resource: Resource) {
        let (load, inner) = (self.clone(), limited.clone());
        limited.task(&[resource]).run(move |_| {
            if load.goes_on() {
                load.occupy(&inner, resource);
                std::thread::sleep(Duration::from_micros(200));
            }
        });
    }
}

#[test]
fn a_task_that_needs_several_busy_resources_gets_them() {
    watchdog(|| {
        let (limited, load) = (Limited::new(4)?, Load::new(50_000));
        let other = Limited {
            x: limited.ctx.value(0),
            ..limited.clone()
        };
        for _ in 0..4 {
            (RESOURCES.iter()).for_each(|&resource| load.occupy(&limited, resource));
            load.occupy(&other, Resource::CommuteLock);
        }
        linger();
        let both = limited.ctx.task((limited.x.commute(), other.x.commute()));
        let all = both.class("one").memory(100).run(move |_| load.stop());
        assert!(all.wait()?);
        limited.ctx.wait_all()
    });
}

#[test]
fn a_task_that_waits_for_one_resource_keeps_no_other() {
    watchdog(|| {
        for busy in RESOURCES {
            let (limited, gate) = (Limited::new(2)?, Gate::new());
            HOST.gated(limited.task(&[busy]), &gate);
            gate.await_arrivals(1);
            limited.task(&RESOURCES).run(|_| ());
            limited.settle()?;
            for free in RESOURCES.into_iter().filter(|&r| r as u8 != busy as u8) {
                limited.task(&[free]).run(|_| ()).wait()?;
            }
        }
        Ok(())
    });
}

/// Each holder goes on until one of the other resource has started, as if it awaited that.
#[test]
fn a_task_that_has_often_missed_its_turn_keeps_out_none_that_a_holder_waits_for() {
    watchdog(|| {
        for (first, second) in [(0, 1), (1, 2), (0, 2)] {
            let (limited, pair) = (Limited::new(2)?, [RESOURCES[first], RESOURCES[second]]);
            let hold = |round: usize| {
                let gate = Gate::new();
                HOST.gated(limited.task(&[pair[round % 2]]), &gate);
                gate.await_arrivals(1);
                gate
            };
            let mut holder = hold(0);
            let both = limited.task(&pair).run(|_| ());
            for round in 1..9 {
                limited.settle()?;
                std::mem::replace(&mut holder, hold(round)).open();
            }
            assert!(!both.is_finished());
            holder.open();
            both.wait()?;
        }
        Ok(())
    });
}

#[test]
fn waiters_go_by_priority_and_then_in_order_of_submission() {
    watchdog(|| {
        for resource in RESOURCES {
            let (limited, log, gate) = (Limited::new(2)?, Log::new(), Gate::new());
            HOST.gated(limited.task(&[resource]), &gate);
            gate.await_arrivals(1);
            for (index, priority) in [0, -1, 5, 0, 5, -1].into_iter().enumerate() {
                let (log, task) = (log.clone(), limited.task(&[resource]));
                task.priority(priority).run(move |_| log.push(index));
            }
            limited.settle()?;
            gate.open();
            limited.ctx.wait_all()?;
            assert_eq!(log.entries(), [2, 4, 0, 3, 1, 5], "{resource:?}");
        }
        Ok(())
    });
}

#[test]
fn a_task_that_waits_for_a_worker_is_not_in_an_urgent_one_s_way() {
    watchdog(|| {
        for resource in RESOURCES {
            let (limited, log) = (Limited::new(2)?, Log::new());
            let [holder, first, second] = [(); 3].map(|()| Gate::new());
            let logged = |priority, needs: &[Resource]| {
                let (log, task) = (log.clone(), limited.task(needs));
                task.priority(priority).run(move |_| log.push(priority))
            };
            HOST.gated(limited.task(&[resource]), &holder);
            holder.await_arrivals(1);
            logged(-1, &[resource]);
            limited.settle()?;
            // The slow task's turn comes while other work takes both workers.
            HOST.gated(limited.task(&[]), &first);
            first.await_arrivals(1);
            HOST.gated(limited.task(&[]).priority(1), &second);
            holder.open();
            second.await_arrivals(1);
            logged(0, &[]);
            logged(9, &[resource]);
            first.open();
            eventually(|| log.entries().len() == 3);
            assert_eq!(log.entries(), [9, 0, -1], "{resource:?}");
        }
        Ok(())
    });
}

#[test]
fn a_loop_whose_helpers_have_no_worker_is_not_in_an_urgent_task_s_way() {
    watchdog(|| {
        let (limited, busy, started) = (Limited::new(2)?, Gate::new(), Gate::new());
        let (ctx, load, latch) = (&limited.ctx, Load::new(1_000_000), started.latch());
        HOST.gated(limited.task(&[]), &busy);
        busy.await_arrivals(1);
        let slow = ctx.task(()).class("one").priority(-1);
        slow.parallel_for(0..2, move |_, ()| latch.pass());
        started.await_arrivals(1);
        chain(ctx, load.clone());
        let urgent = limited.task(&[Resource::Class]).priority(1);
        let urgent = urgent.run(move |_| load.stop());
        started.open();
        assert!(urgent.wait()?);
        Ok(())
    });
}

#[test]
fn a_replay_whose_tasks_have_ended_is_not_in_an_urgent_task_s_way() {
    watchdog(|| {
        let (limited, busy, started) = (Limited::new(2)?, Gate::new(), Gate::new());
        let (ctx, log, latch) = (&limited.ctx, Log::new(), started.latch());
        HOST.gated(limited.task(&[]), &busy);
        busy.await_arrivals(1);
        let mut graph = ctx.graph_builder();
        (ctx.task(limited.x.commute())).record(&mut graph, move |_| latch.pass());
        ctx.task(()).record(&mut graph, |()| ());
        graph.build()?.replay();
        started.await_arrivals(1);
        for (priority, needs) in [(1, &[][..]), (9, &[Resource::CommuteLock])] {
            let (log, task) = (log.clone(), limited.task(needs));
            task.priority(priority).run(move |_| log.push(priority));
        }
        started.open();
        eventually(|| log.entries().len() == 2);
        assert_eq!(log.entries(), [9, 1]);
        Ok(())
    });
}

#[test]
fn a_launch_that_waits_for_its_place_is_not_in_an_urgent_task_s_way() {
    watchdog(|| {
        for resource in RESOURCES {
            let (limited, gate) = (Limited::new(1)?, Gate::new());
            let place = limited.ctx.place_builder("cpu:0").streams(1);
            let site = Site(Some(place.max_in_flight(1).open()?));
            site.gated(limited.task(&[]), &gate);
            gate.await_arrivals(1);
            let launch = site.run(limited.task(&[resource]), |_, _| ());
            limited.task(&[resource]).priority(1).run(|_| ()).wait()?;
            gate.open();
            launch.wait()?;
        }
        Ok(())
    });
}

#[test]
fn a_cancelled_task_leaves_any_queue_and_strands_nobody_behind_it() {
    watchdog(|| {
        for on_device in [false, true] {
            let (limited, gate) = (Limited::new(2)?, Gate::new());
            let (ctx, x) = (&limited.ctx, &limited.x);
            let (site, group) = (Site::new(ctx, on_device)?, ctx.group());
            HOST.gated(limited.task(&RESOURCES), &gate);
            gate.await_arrivals(1);
            let commuting = writing(x.commute().intact_if_skipped());
            site.run(group.task(commuting), |_, _| ());
            site.run(group.task(no_data()).class("one"), |_, _| ());
            site.run(group.task(no_data()).memory(1), |_, _| ());
            site.run(limited.task(&RESOURCES), |_, x| *x[0] += 10);
            limited.settle()?;
            group.cancel();
            expect_error(group.wait(), ErrorKind::Cancelled, "its group");
            gate.open();
            assert_eq!(x.get()?, 11);
        }
        Ok(())
    });
}

/// Submits its successor, so its worker never looks for other work.
fn chain(ctx: &Context, load: Load) {
    let inner = ctx.clone();
    ctx.task(()).run(move |()| {
        if load.goes_on() {
            chain(&inner, load);
        }
    });
}

#[test]
fn a_task_behind_a_long_one_is_run_by_a_busy_worker() {
    watchdog(|| {
        let (ctx, load) = (context(2)?, Load::new(1_000_000));
        let [start, end] = [(); 2].map(|()| Gate::new());
        let (inner, same, latches) = (ctx.clone(), load.clone(), [start.latch(), end.latch()]);
        let (sender, child) = mpsc::channel();
        ctx.task(()).run(move |()| {
            latches[0].pass();
            let _ = sender.send(inner.task(()).run(move |()| same.stop()));
            latches[1].pass();
        });
        start.await_arrivals(1);
        chain(&ctx, load.clone());
        eventually(|| load.0.load(SeqCst) < 1_000_000);
        start.open();
        assert!(child.recv().unwrap().wait()?);
        Ok(())
    });
}

#[test]
fn a_busy_worker_takes_the_eldest_of_a_long_tasks_children() {
    watchdog(|| {
        let (ctx, load) = (context(2)?, Load::new(1_000_000));
        let [start, end] = [(); 2].map(|()| Gate::new());
        let (inner, latches) = (ctx.clone(), [start.latch(), end.latch()]);
        let (sender, children) = mpsc::channel();
        ctx.task(()).run(move |()| {
            latches[0].pass();
            for (child, sender) in std::iter::repeat_n(sender, 100).enumerate() {
                inner.task(()).run(move |()| _ = sender.send(child));
            }
            latches[1].pass();
        });
        start.await_arrivals(1);
        chain(&ctx, load.clone());
        eventually(|| load.0.load(SeqCst) < 1_000_000);
        start.open();
        assert_eq!(children.recv(), Ok(0));
        load.stop();
        Ok(())
    });
}

#[test]
fn an_endless_chain_starves_neither_new_tasks_nor_older_children() {
    watchdog(|| {
        let (ctx, load) = (context(1)?, Load::new(1_000_000));
        let (inner, same) = (ctx.clone(), load.clone());
        let older = ctx.task(()).run(move |()| {
            let left = same.clone();
            let older = inner.task(()).run(move |()| left.0.load(SeqCst));
            chain(&inner, same);
            older
        });
        assert!(older.wait()?.wait()? > 0);
        assert!(ctx.task(()).run(move |()| load.stop()).wait()?);
        Ok(())
    });
}

/// A context and a group, of which one admits a single task.
struct Narrow {
    ctx: Context,
    group: Group,
}

type Submission<'a> = Pin<Box<dyn Future<Output = Task<()>> + 'a>>;

impl Narrow {
    /// Runs a test at each of the two limits, which a task fills until the gate opens.
    fn each(test: fn(&Self, Gate) -> Result<()>) {
        watchdog(move || {
            for (of_context, of_group) in [(1, 100), (100, 1)] {
                println!("limits: {of_context} and {of_group}");
                let builder = Context::builder().workers(1);
                let ctx = builder.max_pending_tasks(of_context).build()?;
                let group = ctx.group_builder().max_pending_tasks(of_group).build()?;
                let (narrow, gate) = (Self { ctx, group }, Gate::new());
                HOST.gated(narrow.group.task(no_data()), &gate);
                test(&narrow, gate)?;
            }
            Ok(())
        });
    }

    /// A submission that has begun to wait.
    fn waiting(&self, waker: &Waker) -> Submission<'_> {
        let mut submission = self.submission(0, || ());
        assert!(!poll(&mut submission, waker));
        submission
    }

    fn submission(&self, priority: i32, body: impl FnOnce() + Send + 'static) -> Submission<'_> {
        let task = self.group.task(()).priority(priority);
        Box::pin(task.prepare(|()| body()).submit_async())
    }
}

fn poll(submission: &mut Submission<'_>, waker: &Waker) -> bool {
    let poll = (submission.as_mut()).poll(&mut std::task::Context::from_waker(waker));
    poll.is_ready()
}

struct Bell(usize, mpsc::Sender<usize>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.1.send(self.0);
    }
}

/// Polls each, opens the gate, and then polls those that are woken. Returns the number of wakes.
fn drive<'a>(submissions: impl Iterator<Item = Submission<'a>>, gate: &Gate) -> usize {
    let (sender, woken) = mpsc::channel();
    let bell = |index| Waker::from(Arc::new(Bell(index, sender.clone())));
    let mut waiting: Vec<_> = submissions.map(Some).collect();
    for _ in 0..2 {
        for (index, submission) in waiting.iter_mut().flatten().enumerate() {
            assert!(!poll(submission, &bell(index)));
        }
    }
    gate.open();
    let (mut left, mut wakes) = (waiting.len(), 0);
    while left > 0 {
        let index = woken.recv().unwrap();
        let ended = waiting[index].take_if(|submission| poll(submission, &bell(index)));
        left -= usize::from(ended.is_some());
        wakes += 1;
    }
    wakes
}

#[test]
fn a_free_permit_wakes_one_of_many_submitters() {
    Narrow::each(|narrow, gate| {
        let wakes = drive((0..2000).map(|_| narrow.submission(0, || ())), &gate);
        assert!(wakes < 5 * 2000, "{wakes}");
        Ok(())
    });
}

#[test]
fn submitters_are_admitted_by_priority_and_then_in_order_of_arrival() {
    Narrow::each(|narrow, gate| {
        let log = Log::new();
        let mut waiting = Vec::new();
        for (index, priority) in [0, -1, 5, 0, 5, -1].into_iter().enumerate() {
            let log = log.clone();
            waiting.push(narrow.submission(priority, move || log.push(index)));
        }
        drive(waiting.into_iter(), &gate);
        narrow.group.wait()?;
        assert_eq!(log.entries(), [2, 4, 0, 3, 1, 5]);
        Ok(())
    });
}

#[test]
fn an_eager_submitter_starves_no_waiting_one() {
    Narrow::each(|narrow, gate| {
        let load = Load::new(50_000);
        let nap = |()| std::thread::sleep(Duration::from_micros(100));
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while load.goes_on() {
                    let mut task = narrow.group.task(()).prepare(nap);
                    while let Err(handed_back) = task.try_submit() {
                        task = handed_back;
                        std::thread::yield_now();
                    }
                }
            });
            gate.open();
            for _ in 0..10 {
                narrow.group.task(()).run(nap);
                block_on(narrow.group.task(()).prepare(nap).submit_async());
            }
            assert!(load.stop());
        });
        Ok(())
    });
}

#[test]
fn futures_that_are_no_longer_polled_hold_up_no_submitter() {
    Narrow::each(|narrow, gate| {
        let silent: Vec<_> = (0..10).map(|_| narrow.waiting(Waker::noop())).collect();
        drive([narrow.submission(0, || ())].into_iter(), &gate);
        silent
            .into_iter()
            .try_for_each(|late| block_on(late).wait())
    });
}

#[test]
fn closing_reaches_a_submitter_behind_a_silent_one() {
    Narrow::each(|narrow, gate| {
        let (sender, woken) = mpsc::channel();
        let _silent = narrow.waiting(Waker::noop());
        let behind = narrow.waiting(&Arc::new(Bell(0, sender)).into());
        gate.open();
        narrow.ctx.close()?;
        woken.recv().unwrap();
        expect_error(block_on(behind).wait(), ErrorKind::Closed, "closed");
        Ok(())
    });
}

/// A long series of children goes oldest first, but only one at a time does.
#[test]
fn a_wide_recursion_goes_by_depth() {
    const WIDE: usize = 200;
    watchdog(|| {
        let ctx = Context::builder().workers(1).build()?;
        let (inner, most) = (ctx.clone(), Arc::new(AtomicUsize::new(0)));
        let seen = most.clone();
        ctx.task(()).run(move |()| {
            for _ in 0..WIDE {
                let (own, seen) = (inner.clone(), seen.clone());
                inner.task(()).run(move |()| {
                    (0..WIDE).for_each(|_| drop(own.task(()).run(|()| ())));
                    seen.fetch_max(own.pending_tasks(), SeqCst);
                });
            }
        });
        ctx.wait_all()?;
        let most = most.load(SeqCst);
        assert!(most < 10 * WIDE, "{most}");
        Ok(())
    });
}

fn submit_series(ctx: &Context, stop: Arc<AtomicUsize>) {
    if stop.load(SeqCst) == 0 {
        (0..100).for_each(|_| drop(ctx.task(()).run(|()| ())));
        let inner = ctx.clone();
        ctx.task(()).run(move |()| submit_series(&inner, stop));
    }
}

#[test]
fn endless_series_of_children_starve_no_submitter() {
    watchdog(|| {
        let (ctx, stop) = (
            Context::builder().workers(1).build()?,
            Arc::new(AtomicUsize::new(0)),
        );
        let (inner, seen) = (ctx.clone(), stop.clone());
        ctx.task(())
            .run(move |()| submit_series(&inner, seen))
            .wait()?;
        ctx.task(()).run(move |()| stop.store(1, SeqCst));
        ctx.wait_all()
    });
}
