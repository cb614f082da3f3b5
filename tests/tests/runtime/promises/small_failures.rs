//! A failure reaches what needs its data, and nothing else. It is reported once.

use std::num::ParseIntError;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use taskweft::device::{Fault, Simulation};

use crate::support::*;

#[test]
fn dependents_are_skipped_with_the_first_cause_and_all_else_goes_on() {
    on_both(|ctx, site| {
        let [input, bad, second, third, other] = [7; 5].map(|n| ctx.value(n));
        let culprit = ctx.task(from_to(&input, bad.write())).name("culprit");
        let culprit = site.run(culprit, |_, _| panic!("boom"));
        let skipped = [
            site.copy(ctx, &bad, &second),
            site.copy(ctx, &second, &third),
        ];
        site.add(ctx, input.write(), 1);
        site.copy(ctx, &input, &other);

        let error = expect_error(culprit.wait(), ErrorKind::Panicked, "boom");
        assert_eq!(error.task_name(), Some("culprit"));
        for task in skipped {
            let error = expect_error(task.wait(), ErrorKind::Skipped, "boom");
            assert_eq!(error.first_cause().task_name(), Some("culprit"));
            assert_eq!(error.first_cause().kind(), ErrorKind::Panicked);
        }
        expect_error(third.get(), ErrorKind::Skipped, "culprit");
        assert_eq!(other.get()?, 8);
        ctx.wait_all()
    });
}

#[test]
fn a_host_body_never_sees_failed_contents() {
    on_both(|ctx, site| {
        let (x, ran) = (ctx.value(0), Log::new());
        site.spoil(ctx, x.write());
        for accesses in [reading(&x), writing(x.write()), writing(x.commute())] {
            let ran = ran.clone();
            let task = HOST.run(ctx.task(accesses), move |_, _| ran.push(()));
            expect_error(task.wait(), ErrorKind::Skipped, "culprit");
        }
        assert_eq!(ran.entries(), []);
        Ok(())
    });
}

#[test]
fn the_users_own_error_comes_back_by_downcast() {
    watchdog(|| {
        let ctx = context(2)?;
        let [x, y] = [0u64; 2].map(|n| ctx.value(n));
        let on_host = ctx.task(x.write()).try_run(|x| "x".parse().map(|n| *x = n));
        let kernel = Kernel::new("parse").rust(|_| Ok("x".parse::<u8>().map(drop)?));
        let on_device = ctx.task(y.write()).on(&ctx.place("cpu:0")?).launch(&kernel);
        for task in [on_host, on_device] {
            let error = expect_error(task.wait(), ErrorKind::Failed, "invalid digit");
            assert!(error.downcast_ref::<ParseIntError>().is_some());
            assert_eq!(error.location().unwrap().file(), file!());
        }
        assert!(
            x.get()
                .unwrap_err()
                .downcast_ref::<ParseIntError>()
                .is_some()
        );
        Ok(())
    });
}

#[test]
fn an_overwrite_makes_the_data_good_again() {
    on_both(|ctx, site| {
        for healer in [site, &HOST] {
            let x = ctx.value(0);
            site.spoil(ctx, x.write());
            healer.set(ctx, &x, 5);
            site.add(ctx, x.write(), 1).wait()?;
            assert_eq!(x.get()?, 6);
        }
        Ok(())
    });
}

#[test]
fn clearing_a_failure_is_ordered_and_names_it() {
    on_both(|ctx, site| {
        let x = ctx.value(3);
        site.spoil(ctx, x.write());
        let (before, cleared) = (x.get_async(), x.clear_failure());
        site.add(ctx, x.write(), 1);
        expect_error(before.wait(), ErrorKind::Skipped, "boom");
        assert_eq!(cleared.wait()?.unwrap().task_name(), Some("culprit"));
        assert_eq!(x.get()?, 4);
        assert!(x.clear_failure().wait()?.is_none());
        Ok(())
    });
}

#[test]
fn a_skipped_cancelled_or_refused_task_ends_after_its_predecessors() {
    on_both(|ctx, site| {
        let (bad, cancelled) = (ctx.value(0), ctx.group());
        HOST.spoil(ctx, bad.write()).wait().unwrap_err();
        cancelled.cancel();
        for why in 0..3 {
            let (x, gate) = (ctx.value(0), Gate::new());
            site.gated(ctx.task(writing(x.write())), &gate);
            let doomed = match why {
                0 => ctx.task(from_to(&bad, x.write())),
                1 => cancelled.task(writing(x.write())),
                _ => ctx.task(from_to(&x, x.write())),
            };
            let doomed = site.run(doomed, |_, _| ());
            let overwrite = site.set(ctx, &x, 50);
            linger();
            assert!(!overwrite.is_finished(), "case {why}");
            gate.open();
            doomed.wait().unwrap_err();
            assert_eq!(x.get()?, 50, "case {why}");
        }
        Ok(())
    });
}

#[test]
fn untaken_failures_are_reported_once_as_the_first_cause_and_a_count() {
    on_both(|ctx, site| {
        let x = ctx.value(0);
        site.spoil(ctx, x.write());
        for _ in 0..9 {
            site.add(ctx, x.write(), 1);
        }
        let report = expect_error(ctx.wait_all(), ErrorKind::Panicked, "10 failures");
        assert_eq!((report.task_name(), report.count()), (Some("culprit"), 10));
        ctx.wait_all()?;
        ctx.close()
    });
}

#[test]
fn a_failure_stays_with_its_handle_until_that_is_dropped() {
    on_both(|ctx, site| {
        let [taken, dropped] = [0; 2].map(|n| site.spoil(ctx, ctx.value(n).write()));
        ctx.wait_all()?;
        taken.wait().unwrap_err();
        drop(dropped);
        assert_eq!(
            expect_error(ctx.close(), ErrorKind::Panicked, "boom").count(),
            1
        );
        Ok(())
    });
}

#[test]
fn concurrent_waits_report_each_failure_exactly_once() {
    on_both(|ctx, site| {
        let counts = Log::new();
        on_threads(4, |_| {
            for _ in 0..50 {
                let x = ctx.value(0);
                site.run(ctx.task(from_to(&x, x.write())), |_, _| ());
                counts.push(ctx.wait_all().map_or_else(|error| error.count(), |()| 0));
            }
            Ok(())
        })?;
        assert_eq!(counts.entries().iter().sum::<usize>(), 200);
        Ok(())
    });
}

#[test]
fn the_hook_takes_the_untaken_failures_and_may_panic() {
    watchdog(|| {
        let seen = Log::new();
        let log = seen.clone();
        let hook = move |error: &Error| {
            log.push(error.kind());
            panic!("in the hook");
        };
        let ctx = Context::builder().workers(1).on_failure(hook).build()?;
        let x = ctx.value(0);
        HOST.spoil(&ctx, x.write());
        ctx.wait_all()?;
        HOST.add(&ctx, x.write(), 1).wait().unwrap_err();
        HOST.add(&ctx, x.write(), 1);
        ctx.close()?;
        assert_eq!(seen.entries(), [ErrorKind::Panicked, ErrorKind::Skipped]);
        Ok(())
    });
}

#[test]
fn a_lost_device_takes_only_its_tasks_and_the_data_that_was_nowhere_else() {
    watchdog(|| {
        let ctx = context(2)?;
        let pulled = Arc::new(AtomicBool::new(false));
        let plug = pulled.clone();
        let fragile = Simulation::new().faults(move |_| plug.load(SeqCst).then_some(Fault::Lost));
        let fragile = Site(Some(ctx.place_builder("cpu:1").simulate(fragile).open()?));
        let [shared, only_there, untouched] = [5; 3].map(|n| ctx.value(n));
        fragile.copy(&ctx, &shared, &only_there).wait()?;
        pulled.store(true, SeqCst);

        expect_error(
            fragile.run(ctx.task(reading(&shared)), |_, _| ()).wait(),
            ErrorKind::DeviceLost,
            "cpu:1",
        );
        assert_eq!(
            only_there.get().unwrap_err().first_cause().kind(),
            ErrorKind::DeviceLost
        );
        let sound = Site::new(&ctx, true)?;
        sound.add(&ctx, shared.write(), 1);
        sound.set(&ctx, &only_there, 9);
        assert_eq!(
            (shared.get()?, only_there.get()?, untouched.get()?),
            (6, 9, 5)
        );
        Ok(())
    });
}
