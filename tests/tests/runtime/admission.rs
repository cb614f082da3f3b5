//! Heavy tasks are throttled, and light ones are not.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::support::*;

#[test]
fn sixteen_heavy_tasks_run_two_at_a_time_while_light_ones_use_the_other_workers() {
    watchdog(|| {
        for by_class in [false, true] {
            let ctx = Context::builder()
                .workers(4)
                .memory_budget(250)
                .class("link", 2)
                .build()?;
            let (running, heavy, light) = (Census::default(), Gate::new(), Gate::new());
            for _ in 0..16 {
                let (running, latch, task) = (running.clone(), heavy.latch(), ctx.task(()));
                let task = if by_class {
                    task.class("link")
                } else {
                    task.memory(100)
                };
                task.run(move |()| {
                    let _counted = running.enter();
                    latch.pass();
                    std::thread::yield_now();
                });
            }
            heavy.await_arrivals(2);
            let lights = [(); 2].map(|()| HOST.gated(ctx.task(no_data()), &light));
            light.await_arrivals(2);
            light.open();
            lights.into_iter().try_for_each(Task::wait)?;
            linger();
            heavy.open();
            ctx.wait_all()?;
            assert_eq!((running.peak(), heavy.arrivals()), (2, 16));
        }
        Ok(())
    });
}

#[test]
fn a_task_larger_than_the_budget_runs_alone_and_is_not_overtaken() {
    watchdog(|| {
        let ctx = Context::builder().workers(2).memory_budget(100).build()?;
        let (log, gate) = (Log::new(), Gate::new());
        HOST.gated(ctx.task(no_data()).memory(10), &gate);
        gate.await_arrivals(1);
        for bytes in [usize::MAX, 10, 10] {
            let log = log.clone();
            ctx.task(()).memory(bytes).run(move |()| log.push(bytes));
            // The free worker has dealt with that one once it has run this one.
            ctx.task(()).priority(-1).run(|()| ()).wait()?;
        }
        assert!(log.entries().is_empty());
        gate.open();
        ctx.wait_all()?;
        assert_eq!(log.entries(), [usize::MAX, 10, 10]);
        Ok(())
    });
}

#[test]
fn a_task_that_is_not_ready_or_has_failed_holds_no_share() {
    watchdog(|| {
        for on_device in [false, true] {
            let ctx = Context::builder()
                .workers(2)
                .memory_budget(100)
                .class("one", 1)
                .build()?;
            let (site, x, gate) = (Site::new(&ctx, on_device)?, ctx.value(0), Gate::new());
            let heavy = |cells| ctx.task(cells).memory(100).class("one");
            HOST.gated(ctx.task(writing(x.write())), &gate);
            site.run(heavy(reading(&x)), |_, _| ());
            site.run(heavy(no_data()), |_, _| panic!("boom"))
                .wait()
                .unwrap_err();
            site.run(heavy(no_data()), |_, _| ()).wait()?;
        }
        Ok(())
    });
}

#[test]
fn a_full_class_holds_up_no_other_and_an_unknown_one_is_refused() {
    watchdog(|| {
        let builder = Context::builder().workers(2).memory_budget(100);
        let ctx = builder.class("full", 1).class("free", 1).build()?;
        let gate = Gate::new();
        for _ in 0..3 {
            HOST.gated(ctx.task(no_data()).class("full").memory(50), &gate);
        }
        gate.await_arrivals(1);
        ctx.task(()).class("free").memory(50).run(|()| ()).wait()?;
        let misspelt = ctx.task(()).class("fre").run(|()| ());
        expect_error(misspelt.wait(), ErrorKind::Invalid, "\"free\"");
        Ok(())
    });
}

#[test]
fn a_cancelled_task_leaves_the_queue_without_waiting_for_its_turn() {
    watchdog(|| {
        let ctx = Context::builder().workers(2).class("one", 1).build()?;
        let (group, gate) = (ctx.group(), Gate::new());
        HOST.gated(ctx.task(no_data()).class("one"), &gate);
        gate.await_arrivals(1);
        group.task(()).class("one").run(|()| ());
        linger();
        group.cancel();
        expect_error(group.wait(), ErrorKind::Cancelled, "its group");
        Ok(())
    });
}

/// Keeps the fields of warnings.
struct Warnings(Log<String>);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            self.0.push(format!("{field}={value:?}"))
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn closing_warns_of_a_class_that_no_task_was_in() {
    // A subscriber is the whole process's.
    let test = || {
        let fields = Log::new();
        tracing::subscriber::set_global_default(Warnings(fields.clone())).unwrap();
        let ctx = Context::builder()
            .class("used", 1)
            .class("unused", 1)
            .build()?;
        ctx.task(()).class("used").run(|()| ());
        ctx.close()?;
        let mut classes = fields.entries();
        classes.retain(|field| field.starts_with("class="));
        assert_eq!(classes, ["class=\"unused\""]);
        Ok(())
    };
    alone(|_| (), test);
}
