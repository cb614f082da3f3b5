//! One request among many.

use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn a_group_waits_for_and_reports_its_own_tasks_only() {
    on_both(|ctx, site| {
        let (good, bad, gate) = (ctx.group(), ctx.group(), Gate::new());
        let [slow, x, y] = [0; 3].map(|n| ctx.value(n));
        HOST.gated(ctx.task(writing(slow.write())), &gate);
        site.run(bad.task(writing(x.write())), |_, _| panic!("boom"));
        site.run(bad.task(reading(&x)), |_, _| ());
        site.run(good.task(writing(y.write())), |_, y| *y[0] = 1);
        good.wait()?;
        gate.open();
        ctx.wait_all()?;
        assert_eq!(
            expect_error(bad.wait(), ErrorKind::Panicked, "boom").count(),
            2
        );
        bad.wait()?;
        drop(bad);
        ctx.wait_all()
    });
}

#[test]
fn what_a_groups_task_submits_belongs_to_the_group() {
    on_both(|ctx, site| {
        let (group, gate) = (ctx.group(), Gate::new());
        let (inner, latch) = (ctx.clone(), gate.latch());
        site.run(group.task(no_data()), move |_, _| {
            let latch = latch.clone();
            inner.task(()).run::<(), _>(move |()| {
                latch.pass();
                panic!("child");
            });
        });
        gate.await_arrivals(1);
        expect_error(
            group.wait_timeout(Duration::from_millis(5)),
            ErrorKind::TimedOut,
            "5ms",
        );
        gate.open();
        expect_error(group.wait(), ErrorKind::Panicked, "child");
        ctx.wait_all()
    });
}

#[test]
fn a_failure_that_a_groups_task_flattens_and_detaches_is_the_groups() {
    watchdog(|| {
        let ctx = context(2)?;
        let (group, inner) = (ctx.group(), ctx.clone());
        group.task(()).run(move |()| {
            let failing = HOST.spoil(&inner, inner.value(0).write());
            inner.flatten(inner.task(()).run(move |()| failing));
        });
        expect_error(group.wait(), ErrorKind::Panicked, "boom");
        ctx.wait_all()
    });
}

#[test]
fn a_call_a_deadline_or_a_drop_cancels_what_has_not_started() {
    on_both(|ctx, site| {
        for way in ["call", "deadline", "drop"] {
            let ([slow, private, shared], gate) = ([0; 3].map(|n| ctx.value(n)), Gate::new());
            HOST.gated(ctx.task(writing(slow.write())), &gate);
            let allowed = Duration::from_millis(if way == "deadline" { 5 } else { 1 << 30 });
            let group = ctx
                .group_builder()
                .deadline(Instant::now() + allowed)
                .build()?;
            let writes = vec![private.write(), shared.commute().intact_if_skipped()];
            let task = site.run(group.task((vec![slow.read()], writes)), |_, to| {
                *to[1] += 100
            });
            match way {
                "call" => group.cancel(),
                "deadline" => eventually(|| group.is_cancelled()),
                _ => drop(group),
            }
            site.add(ctx, shared.commute(), 1);
            gate.open();
            expect_error(task.wait(), ErrorKind::Cancelled, "its group");
            expect_error(private.get(), ErrorKind::Skipped, "cancelled");
            assert_eq!(shared.get()?, 1, "{way}");
        }
        ctx.wait_all()
    });
}

#[test]
fn a_task_that_has_started_is_not_cancelled() {
    on_both(|ctx, site| {
        let (x, group, gate) = (ctx.value(0), ctx.group(), Gate::new());
        site.gated(group.task(writing(x.write())), &gate);
        gate.await_arrivals(1);
        group.cancel();
        gate.open();
        group.wait()?;
        assert_eq!(x.get()?, 1);
        Ok(())
    });
}

#[test]
fn shared_state_is_spoiled_by_a_task_that_started_and_failed() {
    on_both(|ctx, site| {
        let shared = ctx.value(0);
        site.spoil(ctx, shared.write().intact_if_skipped());
        expect_error(shared.get(), ErrorKind::Skipped, "boom");
        Ok(())
    });
}

#[test]
fn a_cancelled_overwrite_leaves_intact_data_as_it_was() {
    on_both(|ctx, site| {
        let (x, group) = (ctx.value(1), ctx.group());
        site.add(ctx, x.write(), 1);
        group.cancel();
        HOST.run(
            group.task(writing(x.overwrite().intact_if_skipped())),
            |_, x| *x[0] = 0,
        );
        assert_eq!(x.get()?, 2);
        Ok(())
    });
}

#[test]
fn a_detached_group_goes_on_and_its_failures_reach_wait_all() {
    on_both(|ctx, site| {
        let ([x, y], group, gate) = ([0; 2].map(|n| ctx.value(n)), ctx.group(), Gate::new());
        let early = site.run(group.task(writing(y.write())), |_, _| panic!("early"));
        eventually(|| early.is_finished());
        drop(early);
        HOST.gated(ctx.task(writing(x.write())), &gate);
        site.run(group.task(writing(x.write())), |_, x| *x[0] += 1);
        site.run(group.task(reading(&x)), |_, _| panic!("late"));
        group.detach();
        gate.open();
        assert_eq!(
            expect_error(ctx.wait_all(), ErrorKind::Panicked, "early").count(),
            2
        );
        assert_eq!(x.get()?, 2);
        Ok(())
    });
}

#[test]
fn a_groups_limit_holds_back_its_own_submitters_in_all_three_forms() {
    on_both(|ctx, site| {
        let (x, gate) = (ctx.value(0), Gate::new());
        let group = ctx.group_builder().max_pending_tasks(3).build()?;
        for _ in 0..3 {
            site.gated(group.task(writing(x.write())), &gate);
        }
        let extra = || group.task(x.write()).prepare(|x| *x += 1);
        assert!(extra().try_submit().is_err());
        let mut yielding = Box::pin(extra().submit_async());
        assert!(poll_once(&mut yielding).is_pending());
        ctx.task(()).run(|()| ()).wait()?;
        std::thread::scope(|scope| {
            let blocking = scope.spawn(|| extra().submit());
            linger();
            let blocked = !blocking.is_finished();
            gate.open();
            assert!(blocked);
        });
        block_on(yielding).wait()?;
        assert_eq!(x.get()?, 5);
        Ok(())
    });
}

#[test]
fn many_submitters_share_a_groups_only_slot() {
    watchdog(|| {
        let ctx = context(3)?;
        let (group, running) = (
            ctx.group_builder().max_pending_tasks(1).build()?,
            Census::default(),
        );
        on_threads(4, |_| {
            for _ in 0..200 {
                let running = running.clone();
                group
                    .task(())
                    .run(move |()| drop((OnDrop(std::thread::yield_now), running.enter())));
            }
            Ok(())
        })?;
        group.wait()?;
        assert_eq!(running.peak(), 1);
        Ok(())
    });
}

#[test]
fn no_limit_holds_back_a_tasks_child_in_any_of_the_three_forms() {
    watchdog(|| {
        let ctx = Context::builder().workers(1).max_pending_tasks(1).build()?;
        let group = std::sync::Arc::new(ctx.group_builder().max_pending_tasks(1).build()?);
        let same = group.clone();
        let parent = group.task(()).run(move |()| {
            let prepare = || same.task(()).prepare(|()| ());
            prepare().submit();
            let by_async = poll_once(&mut Box::pin(prepare().submit_async())).is_ready();
            (prepare().try_submit().is_ok(), by_async)
        });
        assert_eq!(parent.wait()?, (true, true));
        group.wait()
    });
}

#[test]
fn a_closing_context_refuses_at_once_in_all_three_forms_although_the_group_is_full() {
    watchdog(|| {
        let (ctx, gate) = (context(1)?, Gate::new());
        let group = ctx.group_builder().max_pending_tasks(1).build()?;
        HOST.gated(group.task(no_data()), &gate);
        let closed = ctx.close_async();
        let prepare = || group.task(()).prepare(|()| ());
        let by_async = block_on(prepare().submit_async());
        for task in [
            prepare().submit(),
            prepare().try_submit().unwrap(),
            by_async,
        ] {
            expect_error(task.wait(), ErrorKind::Closed, "closed");
        }
        gate.open();
        block_on(closed)
    });
}

#[test]
fn every_group_of_a_deep_nest_waits_for_the_innermost_task() {
    fn nest(
        ctx: Context,
        groups: Log<std::sync::Arc<taskweft::Group>>,
        then: taskweft_tests::Latch,
    ) {
        if groups.entries().len() == 100 {
            return then.pass();
        }
        let group = std::sync::Arc::new(ctx.group());
        groups.push(group.clone());
        group.task(()).run(|()| nest(ctx, groups, then));
    }
    watchdog(|| {
        let (ctx, groups, gate) = (context(2)?, Log::new(), Gate::new());
        nest(ctx.clone(), groups.clone(), gate.latch());
        gate.await_arrivals(1);
        linger();
        for group in groups.entries() {
            expect_error(group.wait_timeout(Duration::ZERO), ErrorKind::TimedOut, "");
        }
        gate.open();
        groups.entries().iter().try_for_each(|group| group.wait())
    });
}
