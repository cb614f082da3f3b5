//! Safe code cannot race. What must not even compile is in `compile_fail`.

use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::support::*;

#[test]
fn a_writer_overlaps_no_reader_and_no_writer() {
    watchdog(|| {
        let ctx = context(4)?;
        let sites = [HOST, Site::new(&ctx, true)?];
        let (x, readers, writers) = (ctx.value(0), Census::default(), Census::default());
        on_threads(4, |thread| {
            let mut dice = Dice(thread);
            for _ in 0..300 {
                let (readers, writers) = (readers.clone(), writers.clone());
                let accesses = match dice.below(5) {
                    0 => writing(x.write()),
                    1 => writing(x.commute()),
                    2 => writing(x.overwrite()),
                    _ => reading(&x),
                };
                sites[dice.below(2)].run(ctx.task(accesses), move |reads, _| {
                    let (own, other) = match reads {
                        [] => (&writers, &readers),
                        _ => (&readers, &writers),
                    };
                    let _inside = own.enter();
                    std::thread::yield_now();
                    assert_eq!(other.alive(), 0);
                });
            }
            Ok(())
        })?;
        ctx.wait_all()?;
        assert_eq!(writers.peak(), 1);
        Ok(())
    });
}

#[test]
fn forgetting_handles_builders_and_futures_frees_no_access_and_blocks_none() {
    on_both(|ctx, site| {
        let (x, gate) = (ctx.value(0), Gate::new());
        forget(site.gated(ctx.task(writing(x.write())), &gate));
        forget(x.write());
        forget(ctx.task(x.write()));
        forget(ctx.task(x.write()).prepare(|x| *x = 100));
        let mut copy = x.get_async();
        assert!(poll_once(&mut copy).is_pending());
        forget(copy);
        let next = site.run(ctx.task(writing(x.write())), |_, x| *x[0] *= 5);
        linger();
        assert!(!next.is_finished());
        gate.open();
        assert_eq!(x.get()?, 5);
        ctx.close()
    });
}

#[test]
fn contents_live_until_their_last_task_ends_and_drop_once() {
    watchdog(|| {
        let ctx = context(2)?;
        let (census, gate) = (Census::default(), Gate::new());
        let (x, latch) = (ctx.value(census.enter()), gate.latch());
        ctx.task(x.read()).run(move |_| latch.pass());
        ctx.task(x.read()).run(|_| ());
        drop(x);
        linger();
        assert_eq!(census.alive(), 1);
        gate.open();
        ctx.wait_all()?;
        assert_eq!(census.alive(), 0);
        Ok(())
    });
}

#[test]
fn captures_drop_before_a_task_counts_as_finished() {
    on_both(|ctx, site| {
        for spoiled in [false, true] {
            let (x, census) = (ctx.value(0), Census::default());
            if spoiled {
                site.spoil(ctx, x.write()).wait().unwrap_err();
            }
            let capture = (OnDrop(linger), census.enter());
            let task = ctx.task(x.read()).run(move |_| _ = &capture);
            assert_eq!((task.wait().is_err(), census.alive()), (spoiled, 0));
        }
        Ok(())
    });
}

#[test]
fn handles_outlive_their_context() {
    watchdog(|| {
        let ctx = context(2)?;
        let site = Site::new(&ctx, true)?;
        let (x, group, frozen) = (ctx.value(1), ctx.group(), ctx.data(vec![3, 4]).freeze()?);
        let parts = ctx.data(vec![5, 6]).chunks(1)?;
        let (added, answer) = (site.add(&ctx, x.write(), 1), ctx.task(()).run(|()| 42));
        drop(ctx);
        added.wait()?;
        assert_eq!((answer.wait()?, x.get()?, frozen[1]), (42, 2, 4));
        assert_eq!(parts[1].to_vec()?, [6]);
        expect_error(
            group.task(x.write()).run(|_| ()).wait(),
            ErrorKind::Closed,
            "closed",
        );
        let place = site.0.unwrap();
        expect_error(x.prefetch(&place).wait(), ErrorKind::Closed, "closed");
        group.wait()
    });
}

#[test]
fn panics_in_drops_of_captures_results_contents_and_payloads_spare_the_worker() {
    watchdog(|| {
        let ctx = context(1)?;
        let bomb = || OnDrop(|| panic!("in a drop"));
        let gate = Gate::new();
        let failed = ctx.value(0);
        HOST.gated(ctx.task(writing(failed.write())), &gate);
        let spoiled = HOST.spoil(&ctx, failed.write());

        let (ran, skipped) = (bomb(), bomb());
        let ran = ctx.task(()).run(move |()| _ = &ran);
        let skipped = ctx.task(failed.read()).run(move |_| _ = &skipped);
        let payload = ctx.task(()).run(move |()| std::panic::panic_any(bomb()));
        gate.await_arrivals(1);
        drop(ctx.task(()).run(move |()| bomb()));
        ctx.task(ctx.value(bomb()).read()).run(|_| ());
        gate.open();

        expect_error(spoiled.wait(), ErrorKind::Panicked, "boom");
        expect_error(ran.wait(), ErrorKind::Panicked, "in a drop");
        expect_error(skipped.wait(), ErrorKind::Skipped, "boom");
        expect_error::<()>(payload.wait(), ErrorKind::Panicked, "no message");
        assert_eq!(ctx.task(()).run(|()| 1).wait()?, 1);
        ctx.close()
    });
}

#[test]
fn a_waker_that_panics_spares_the_runtime() {
    struct Rude;
    impl Wake for Rude {
        fn wake(self: Arc<Self>) {
            panic!("in a waker");
        }
    }
    on_both(|ctx, site| {
        let (x, gate, waker) = (ctx.value(0), Gate::new(), Waker::from(Arc::new(Rude)));
        let mut task = Box::pin(site.gated(ctx.task(writing(x.write())), &gate));
        let mut all = Box::pin(ctx.wait_all_async());
        let mut cx = std::task::Context::from_waker(&waker);
        assert!(task.as_mut().poll(&mut cx).is_pending());
        assert!(all.as_mut().poll(&mut cx).is_pending());
        site.add(ctx, x.write(), 1);
        gate.open();
        assert_eq!(x.get()?, 2);
        ctx.close()
    });
}

#[test]
fn a_drop_may_submit_tasks() {
    watchdog(|| {
        let ctx = context(1)?;
        let x = ctx.value(0);
        let submitter = || {
            let (ctx, x) = (ctx.clone(), x.clone());
            OnDrop(move || drop(HOST.add(&ctx, x.write(), 1)))
        };
        let (capture, result) = (submitter(), submitter());
        ctx.task((x.write(), ctx.value(submitter()).read()))
            .run(move |_| {
                _ = &capture;
                result
            });
        ctx.wait_all()?;
        assert_eq!(x.get()?, 3);
        Ok(())
    });
}

#[test]
fn recycled_device_memory_is_initialised() {
    watchdog(|| {
        let ctx = context(1)?;
        let place = ctx.place("cpu:0")?;
        for _ in 0..3 {
            let fresh = ctx.data_from_shape::<u64>(&[512])?;
            // All that was ever written is 0 or 7, so anything else is the allocator's.
            let check = map_kernel(|found| {
                assert!(found == 0 || found == 7, "{found:#x}");
                7
            });
            ctx.task(fresh.overwrite())
                .on(&place)
                .launch(&check)
                .wait()?;
        }
        Ok(())
    });
}
