//! Misuse is an error that names its cause, and never a hang.

use std::time::Duration;

use taskweft::Reduction;
use taskweft::device::Simulation;

use crate::support::*;

#[test]
fn data_of_another_context_is_refused_and_left_as_it_was() {
    on_both(|ctx, site| {
        let other = context(1)?;
        let (foreign, own) = (other.value(5), ctx.value(0));
        expect_error(
            site.add(ctx, foreign.write(), 1).wait(),
            ErrorKind::Invalid,
            "another context",
        );
        expect_error(
            site.copy(ctx, &foreign, &own).wait(),
            ErrorKind::Invalid,
            "another context",
        );
        expect_error(own.get(), ErrorKind::Skipped, "another context");
        let part = other.data(vec![1, 2]).chunks(1)?.remove(0).write();
        expect_error(
            ctx.task(part).run(|_| ()).wait(),
            ErrorKind::Invalid,
            "another context",
        );
        assert_eq!(foreign.get()?, 5);
        Ok(())
    });
}

#[test]
fn a_place_of_another_context_or_none_is_refused() {
    watchdog(|| {
        let (ctx, other) = (context(1)?, context(1)?);
        let task = Site::new(&other, true)?.add(&ctx, ctx.value(0).write(), 1);
        expect_error(task.wait(), ErrorKind::Invalid, "another context");
        let task = ctx.task(()).on_any([]).launch(&map_kernel(|x| x));
        expect_error(task.wait(), ErrorKind::Invalid, "no place");
        expect_error(ctx.place("gpu"), ErrorKind::Invalid, "not a place");
        Ok(())
    });
}

#[test]
fn the_same_data_twice_is_refused_unless_both_only_read() {
    on_both(|ctx, site| {
        let modes = [Data::<u64>::write, Data::overwrite, Data::commute];
        for first in modes {
            for second in modes.map(Some).into_iter().chain([None]) {
                let x = ctx.value(0);
                let twice = match second {
                    Some(second) => (vec![], vec![first(&x), second(&x)]),
                    None => from_to(&x, first(&x)),
                };
                let task = site.run(ctx.task(twice), |_, _| ());
                expect_error(task.wait(), ErrorKind::Invalid, "same data twice");
            }
        }
        let x = ctx.value(4);
        site.run(ctx.task((vec![x.read(); 3], vec![])), |x, _| {
            assert_eq!(x, [4; 3])
        })
        .wait()
    });
}

#[test]
fn a_reduction_shares_its_data_with_no_other_access_of_its_task() {
    watchdog(|| {
        let (ctx, sum) = (context(1)?, Reduction::sum());
        let [x, y] = [0u64; 2].map(|n| ctx.value(n));
        let twice = ctx.task([x.reduce(&sum), x.reduce(&sum)]).run(|_| ());
        let beside_a_read = ctx.task((y.read(), y.reduce(&sum))).run(|_| ());
        for task in [twice, beside_a_read] {
            expect_error(task.wait(), ErrorKind::Invalid, "same data twice");
        }
        Ok(())
    });
}

#[test]
fn a_task_whose_data_fit_only_one_by_one_is_refused() {
    watchdog(|| {
        let ctx = context(1)?;
        let place = ctx
            .place_builder("cpu:0")
            .simulate(Simulation::new().memory(12_288))
            .open()?;
        let [a, b] = [0u64; 2].map(|n| ctx.data(vec![n; 1024]));
        let add = map_kernel(|x| x + 1);
        let both = ctx
            .task((a.read(), b.write().intact_if_skipped()))
            .on(&place)
            .launch(&add);
        expect_error(both.wait(), ErrorKind::OutOfMemory, "12288");
        let scratch = ctx.task(()).on(&place).scratch(usize::MAX).launch(&add);
        expect_error(scratch.wait(), ErrorKind::OutOfMemory, "12288");
        for data in [&a, &b, &a] {
            ctx.task(data.write()).on(&place).launch(&add);
        }
        assert_eq!((a.to_vec()?[0], b.to_vec()?[0]), (2, 1));
        Ok(())
    });
}

#[test]
fn every_wait_for_unfinished_work_fails_inside_a_task() {
    on_both(|ctx, site| {
        let (x, gate) = (ctx.value(0), Gate::new());
        HOST.gated(ctx.task(writing(x.write())), &gate);
        let (inner, same) = (ctx.clone(), x.clone());
        let waiter = site.run(ctx.task(no_data()), move |_, _| {
            let (ctx, x, group) = (&inner, &same, inner.group());
            let unfinished = || group.task(x.read()).run(|_| ());
            let waits = [
                unfinished().wait(),
                unfinished().wait_timeout(Duration::from_secs(1000)),
                group.wait(),
                ctx.wait_all(),
                ctx.close(),
                x.get().map(drop),
                x.clone().into_inner().map(drop),
                x.freeze().map(drop),
                ctx.scope(|_| panic!("the scope's body ran")),
            ];
            for wait in waits {
                expect_error(wait, ErrorKind::WaitInTask, "cannot block");
            }
            group.detach();
        });
        waiter.wait()?;
        gate.open();
        // The refused calls closed, took and froze nothing.
        site.add(ctx, x.write(), 1).wait()?;
        assert_eq!(x.get()?, 2);
        ctx.wait_all()
    });
}

#[test]
fn a_task_may_take_the_outcome_of_finished_work() {
    watchdog(|| {
        let ctx = context(1)?;
        let (done, x) = (ctx.task(()).run(|()| 1), ctx.value(2));
        ctx.wait_all()?;
        let sum = ctx
            .task(())
            .try_run(move |()| taskweft::ok(done.wait()? + x.get()?));
        assert_eq!(sum.wait()?, 3);
        Ok(())
    });
}

#[test]
fn a_callers_thread_never_runs_a_host_body() {
    watchdog(|| {
        let ctx = Context::builder().workers(1).max_pending_tasks(2).build()?;
        let (site, x) = (Site::new(&ctx, true)?, ctx.value(0));
        let caller = std::thread::current().id();
        for round in 0..300 {
            site.add(&ctx, x.write(), 1);
            let task = ctx.task(x.write()).priority(round % 2);
            task.run(move |_| assert_ne!(std::thread::current().id(), caller));
            if round % 3 == 0 {
                x.get()?;
            }
        }
        ctx.close()
    });
}

#[test]
fn settings_out_of_range_are_named() {
    watchdog(|| {
        let new = Context::builder;
        for (builder, name) in [
            (new().workers(0), "workers"),
            (new().workers(usize::MAX), "workers"),
            (new().max_pending_tasks(0), "max_pending_tasks"),
            (new().memory_budget(0), "memory_budget"),
            (new().class("link", 0), "link"),
        ] {
            expect_error(builder.build(), ErrorKind::Invalid, name);
        }
        let ctx = context(1)?;
        let group = ctx.group_builder().max_pending_tasks(0).build();
        expect_error(group, ErrorKind::Invalid, "max_pending_tasks");
        expect_error(
            ctx.place_builder("cpu:0").streams(0).open(),
            ErrorKind::Invalid,
            "streams",
        );
        Ok(())
    });
}

#[test]
fn a_wait_releases_a_held_place() {
    watchdog(|| {
        let ctx = Context::builder().workers(1).max_pending_tasks(2).build()?;
        let (site, x) = (Site::new(&ctx, true)?, ctx.value(0));
        let waits: [&dyn Fn(Task<()>) -> Result<()>; 6] = [
            &Task::wait,
            &block_on,
            &|_| ctx.wait_all(),
            &|_| x.get().map(drop),
            &|_| {
                [0; 3]
                    .map(|zero| HOST.add(&ctx, x.write(), zero))
                    .into_iter()
                    .try_for_each(Task::wait)
            },
            &|_| ctx.close(),
        ];
        for wait in waits {
            site.0.as_ref().unwrap().hold()?;
            wait(site.add(&ctx, x.write(), 1))?;
        }
        assert_eq!(x.get()?, 6);
        Ok(())
    });
}
