//! Waits that can be awaited, given up and tried again.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use crate::support::*;

#[test]
fn every_wait_can_be_awaited_on_another_thread() {
    on_both(|ctx, site| {
        let (x, gate) = (ctx.value(0), Gate::new());
        let (ctx, group) = (ctx.clone(), ctx.group());
        let first = site.gated(group.task(writing(x.write())), &gate);
        let program = async move {
            first.await?;
            let second = group
                .task(x.write())
                .prepare(|x| *x += 1)
                .submit_async()
                .await;
            group.wait_async().await?;
            assert!(second.is_finished());
            ctx.wait_all_async().await?;
            let copy = x.get_async().await?;
            ctx.close_async().await?;
            Ok::<_, Error>((copy, x.into_inner_async().await?))
        };
        let executor = std::thread::spawn(|| block_on(program));
        linger();
        gate.open();
        assert_eq!(executor.join().unwrap()?, (2, 2));
        Ok(())
    });
}

#[test]
fn the_latest_waker_is_the_one_that_is_woken() {
    on_both(|ctx, site| {
        let (group, gate) = (ctx.group(), Gate::new());
        let task = site.gated(group.task(no_data()), &gate);
        let waits: [std::pin::Pin<Box<dyn Future<Output = Result<()>> + Send>>; 3] = [
            Box::pin(task),
            Box::pin(group.wait_async()),
            Box::pin(ctx.wait_all_async()),
        ];
        std::thread::scope(|scope| {
            for mut wait in waits {
                assert!(poll_once(&mut wait).is_pending());
                scope.spawn(|| block_on(wait).unwrap());
            }
            linger();
            gate.open();
        });
        Ok(())
    });
}

#[test]
fn dropped_waits_lose_no_failure() {
    on_both(|ctx, site| {
        let (x, group, gate) = (ctx.value(0), ctx.group(), Gate::new());
        HOST.gated(ctx.task(writing(x.write())), &gate);
        let mut task = site.run(ctx.task(reading(&x)), |_, _| panic!("alone"));
        site.run(group.task(reading(&x)), |_, _| panic!("grouped"));
        let (mut all, mut own) = (Box::pin(ctx.wait_all_async()), Box::pin(group.wait_async()));
        assert!(poll_once(&mut task).is_pending());
        assert!(poll_once(&mut all).is_pending() && poll_once(&mut own).is_pending());
        drop(task);
        gate.open();
        eventually(|| ctx.pending_tasks() == 0);
        drop((all, own));
        expect_error(ctx.wait_all(), ErrorKind::Panicked, "alone");
        expect_error(group.wait(), ErrorKind::Panicked, "grouped");
        Ok(())
    });
}

#[test]
fn an_abandoned_submission_runs_nothing_and_keeps_no_room() {
    watchdog(|| {
        let ctx = Context::builder().workers(1).max_pending_tasks(1).build()?;
        let (x, gate) = (ctx.value(0), Gate::new());
        HOST.gated(ctx.task(writing(x.write())), &gate);
        let waiting = || {
            let mut future = Box::pin(ctx.task(x.write()).prepare(|x| *x += 100).submit_async());
            assert!(poll_once(&mut future).is_pending());
            future
        };
        drop(waiting());
        forget(waiting());
        gate.open();
        HOST.add(&ctx, x.write(), 1);
        assert_eq!(x.get()?, 2);
        ctx.close()
    });
}

#[test]
fn a_wait_that_timed_out_can_be_repeated() {
    on_both(|ctx, site| {
        let gate = Gate::new();
        let mut task = site.gated(ctx.task(no_data()), &gate);
        for timeout in [Duration::ZERO, Duration::from_millis(2)] {
            expect_error(task.wait_timeout(timeout), ErrorKind::TimedOut, "timed out");
            expect_error(
                ctx.wait_all_timeout(timeout),
                ErrorKind::TimedOut,
                "timed out",
            );
        }
        gate.open();
        task.wait_timeout(Duration::MAX)?;
        expect_error(task.wait(), ErrorKind::Invalid, "taken before");
        ctx.wait_all_timeout(Duration::MAX)
    });
}

#[test]
fn a_wait_for_all_is_not_woken_before_its_own_tasks_have_ended() {
    struct Noted(Log<usize>, usize);
    impl Wake for Noted {
        fn wake(self: Arc<Self>) {
            self.0.push(self.1);
        }
    }
    watchdog(|| {
        let (ctx, woken) = (context(2)?, Log::new());
        let x = ctx.value(0);
        let mut waits = Vec::from_iter((0..100).map(|number| {
            let gate = Gate::new();
            HOST.gated(ctx.task(writing(x.write())), &gate);
            let mut wait = Box::pin(ctx.wait_all_async());
            let waker = Waker::from(Arc::new(Noted(woken.clone(), number)));
            let mut cx = std::task::Context::from_waker(&waker);
            assert!(wait.as_mut().poll(&mut cx).is_pending());
            (gate, wait)
        }));
        for (number, (gate, wait)) in waits.iter_mut().enumerate() {
            gate.open();
            eventually(|| woken.entries().len() > number);
            assert_eq!(woken.entries(), Vec::from_iter(0..=number));
            assert!(poll_once(wait).is_ready());
        }
        Ok(())
    });
}
