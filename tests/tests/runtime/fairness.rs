//! Nothing starves behind a steady load, and priority holds in every queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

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
        let (limited, load) = (Limited::new(4)?, Load::new(5000));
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
