//! Tasks whose bodies are futures.

use std::future::pending;
use std::num::ParseIntError;
use std::time::{Duration, Instant};

use taskweft::{Context, Data, ErrorKind, Reduction, Result, ok};
use taskweft_tests::{Gate, eventually, linger, watchdog};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::yield_now;

fn runtime() -> Runtime {
    Builder::new_multi_thread()
        .worker_threads(2)
        .enable_time()
        .build()
        .unwrap()
}

/// The test has entered a runtime, and its context has one worker.
fn with_tokio(test: impl FnOnce(&Context) -> Result<()> + Send + 'static) {
    watchdog(|| {
        let ctx = Context::builder().workers(1).build()?;
        let runtime = runtime();
        let _entered = runtime.enter();
        test(&ctx)
    });
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

#[test]
fn a_future_holds_its_accesses_and_no_worker() {
    with_tokio(|ctx| {
        let (x, y) = (ctx.value(3), ctx.data(vec![1, 2]));
        let ((send, receive), (started, has_started)) = (oneshot::channel(), oneshot::channel());
        ctx.task((x.read(), y.write())).run_async(async |(x, y)| {
            y[0] += x;
            started.send(()).unwrap();
            y[1] = receive.await.unwrap();
        });
        let (reader, writer) = (y.to_vec_async(), ctx.task(x.write()).run(|x| *x = 0));
        has_started.blocking_recv().unwrap();
        assert_eq!(ctx.task(()).run(|()| 5).wait()?, 5);
        linger();
        assert!(!reader.is_finished() && !writer.is_finished());
        send.send(9).unwrap();
        assert_eq!(reader.wait()?, [4, 9]);
        writer.wait()
    });
}

#[test]
fn every_kind_of_access_lasts_across_a_suspension() {
    with_tokio(|ctx| {
        let (total, count) = (ctx.value(0u64), ctx.value(0u64));
        let parts = ctx.data(vec![1u64, 2, 3]).chunks(1)?;
        let sum = Reduction::sum();
        for n in 0..50u64 {
            let input = ctx.task(()).run(move |()| n);
            let parts: Vec<_> = parts.iter().map(|part| part.read()).collect();
            ctx.task((input, parts, total.reduce(&sum)))
                .run_async(async |(n, parts, total)| {
                    yield_now().await;
                    *total += n + parts.iter().map(|part| part[0]).sum::<u64>();
                });
            ctx.task(count.commute()).run_async(async |count| {
                let before = *count;
                yield_now().await;
                *count = before + 1;
            });
        }
        assert_eq!((total.get()?, count.get()?), (49 * 25 + 50 * 6, 50));
        ctx.wait_all()
    });
}

#[test]
fn an_error_or_a_panic_fails_the_task_and_its_data() {
    with_tokio(|ctx| {
        let x = ctx.value(0);
        let failed = ctx.task(x.write()).try_run_async(async |x| {
            *x = "seven".parse()?;
            ok(())
        });
        assert!(
            failed
                .wait()
                .unwrap_err()
                .downcast_ref::<ParseIntError>()
                .is_some()
        );
        let skipped = ctx.task(x.read()).run_async(async |x| *x);
        assert_eq!(skipped.wait().unwrap_err().kind(), ErrorKind::Skipped);
        ctx.task(x.overwrite()).run_async(async |x| *x = 1);
        assert_eq!(x.get()?, 1);

        let panicked = ctx.task(x.write()).run_async(async |x| {
            yield_now().await;
            assert_eq!(*x, 2, "on purpose");
        });
        assert_eq!(panicked.wait().unwrap_err().kind(), ErrorKind::Panicked);
        assert!(x.get().unwrap_err().to_string().contains("on purpose"));
        Ok(())
    });
}

#[test]
fn with_no_runtime_the_task_fails() {
    watchdog(|| {
        let ctx = Context::new()?;
        let error = ctx.task(()).run_async(async |()| 1).wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("tokio runtime"), "{error}");
        Ok(())
    });
}

#[test]
fn a_shutdown_drops_the_future_before_its_accesses_end() {
    watchdog(|| {
        let (ctx, runtime) = (Context::new()?, runtime());
        let (x, dropping, begun) = (ctx.value(0), Gate::new(), Gate::new());
        let (handle, latch, arrive) = (runtime.handle().clone(), dropping.latch(), begun.latch());
        let _entered = handle.enter();
        begun.open();
        let task = ctx.task(x.write()).run_async(async move |x| {
            let _guard = OnDrop(|| {
                latch.pass();
                *x = 1;
            });
            arrive.pass();
            pending::<()>().await;
        });
        let after = ctx.task(x.overwrite()).run(|x| *x = 2);
        begun.await_arrivals(1);
        runtime.shutdown_background();
        dropping.await_arrivals(1);
        linger();
        assert!(!after.is_finished());
        dropping.open();
        assert!(task.wait().unwrap_err().to_string().contains("shut down"));
        assert_eq!(x.get()?, 2);

        let late = ctx
            .task(x.write().intact_if_skipped())
            .run_async(async |x| *x = 3);
        assert_eq!(late.wait().unwrap_err().kind(), ErrorKind::Cancelled);
        assert_eq!(x.get()?, 2);
        Ok(())
    });
}

#[test]
fn cancelling_drops_a_running_future_even_if_that_panics() {
    with_tokio(|ctx| {
        let (x, group, (started, has_started)) = (ctx.value(0), ctx.group(), oneshot::channel());
        let task = group
            .task(x.write().intact_if_skipped())
            .run_async(async |_| {
                let _guard = OnDrop(|| panic!("on purpose"));
                started.send(()).unwrap();
                pending::<()>().await;
            });
        has_started.blocking_recv().unwrap();
        group.cancel();
        assert_eq!(task.wait().unwrap_err().kind(), ErrorKind::Cancelled);
        assert!(x.get().is_err(), "it may be half changed");
        Ok(())
    });
}

#[test]
fn a_deadline_drops_the_future_even_on_a_runtime_without_timers() {
    with_tokio(|ctx| {
        let without_timers = Builder::new_multi_thread()
            .worker_threads(1)
            .build()
            .unwrap();
        let _entered = without_timers.enter();
        let deadline = Instant::now() + Duration::from_millis(200);
        let group = ctx.group_builder().deadline(deadline).build()?;
        group.task(()).run_async(async |()| pending::<()>().await);
        assert!(group.wait().unwrap_err().to_string().contains("deadline"));
        assert!(Instant::now() >= deadline);
        Ok(())
    });
}

#[test]
fn what_a_future_submits_are_its_children() {
    watchdog(|| {
        let ctx = Context::builder().max_pending_tasks(1).build()?;
        let (runtime, gate, group) = (runtime(), Gate::new(), ctx.group());
        let _entered = runtime.enter();
        let (inner, latch) = (ctx.clone(), gate.latch());
        let parent = group.task(()).try_run_async(async move |()| {
            yield_now().await;
            // The parent fills the context, and a child is admitted all the same.
            let seven = inner.task(()).run(|()| 7).await?;
            let child = inner.task(()).run(move |()| latch.pass());
            ok((seven, child.wait().unwrap_err().kind()))
        });
        eventually(|| parent.is_finished());
        assert_eq!(parent.wait()?, (7, ErrorKind::WaitInTask));
        let waited = group.wait_timeout(Duration::from_millis(20));
        assert_eq!(waited.unwrap_err().kind(), ErrorKind::TimedOut);
        gate.open();
        group.wait()
    });
}

#[test]
fn a_prepared_future_is_handed_back_at_the_limit() {
    with_tokio(|ctx| {
        let group = ctx.group_builder().max_pending_tasks(1).build()?;
        let (send, receive) = oneshot::channel::<u8>();
        let first = group
            .task(())
            .try_prepare_async(async |()| receive.await)
            .submit();
        let second = group
            .task(())
            .prepare_async(async |()| 2)
            .try_submit()
            .unwrap_err();
        send.send(1).unwrap();
        assert_eq!((first.wait()?, second.submit().wait()?), (1, 2));
        Ok(())
    });
}

#[test]
fn awaiting_a_task_that_needs_the_bodys_data_is_an_error() {
    with_tokio(|ctx| {
        for access in [Data::<u64>::write, Data::commute] {
            let x = ctx.value(0);
            let (inner, same) = (ctx.clone(), x.clone());
            let waiter = ctx.task(access(&x)).run_async(async move |x| {
                let awaited = inner.task(access(&same)).run(|x| *x *= 10).await;
                *x += 1;
                awaited
            });
            assert_eq!(waiter.wait()?.unwrap_err().kind(), ErrorKind::Deadlock);
            assert_eq!(x.get()?, 10);
        }
        ctx.wait_all()
    });
}
