//! Tasks that wait for each other get an error, and tasks that only wait long do not.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::support::*;

/// The result of a task that `inner` submits once the gate is open.
fn flattened(
    ctx: &Context,
    gate: &Gate,
    inner: impl FnOnce(&Context) -> Task<u64> + Send + 'static,
) -> Task<u64> {
    let (same, latch) = (ctx.clone(), gate.latch());
    ctx.flatten(ctx.task(()).run(move |()| {
        latch.pass();
        inner(&same)
    }))
}

fn read(cell: &Data<u64>) -> impl FnOnce(&Context) -> Task<u64> + use<> {
    let cell = cell.read();
    move |ctx| ctx.task(cell).run(|cell| *cell)
}

#[track_caller]
fn expect_deadlock<T: std::fmt::Debug>(outcome: Result<T>) {
    let cause = outcome.expect_err("an error").first_cause().clone();
    expect_error(Err::<(), _>(cause), ErrorKind::Deadlock, "deadlock");
}

/// Long enough for a few searches.
fn outlast_searches() {
    std::thread::sleep(Duration::from_millis(100));
}

#[test]
fn a_flatten_fails_if_its_consumer_holds_the_data_of_its_inner_task() {
    watchdog(|| {
        let (ctx, gate) = (context(1)?, Gate::new());
        let x = ctx.value(1);
        let result = flattened(&ctx, &gate, read(&x));
        let consumer = ctx.task((result, x.write().intact_if_skipped()));
        let consumer = consumer.run(|(n, x)| *x += n);
        gate.open();
        let error = consumer.wait().unwrap_err();
        assert_eq!(error.first_cause().task_name(), Some("flatten"));
        expect_deadlock(Err::<(), _>(error));
        assert_eq!(x.get()?, 1);
        ctx.close()
    });
}

#[test]
fn a_cycle_is_found_through_inputs_parts_replays_and_devices() {
    on_both(|ctx, site| {
        let (gate, x, y) = (Gate::new(), ctx.value(0), ctx.value(0));
        let whole = ctx.data(vec![0u64; 2]);
        let part = whole.chunks(1)?.remove(1);
        let mut result = flattened(ctx, &gate, read(&y));
        for _ in 0..2000 {
            result = ctx.task(result).run(|n| n);
        }
        ctx.task((result, part.write())).run(|_| ());
        let mut graph = ctx.graph_builder();
        (ctx.task((whole.read(), x.write()))).record(&mut graph, |_| ());
        graph.build()?.replay();
        site.copy(ctx, &x, &y);
        gate.open();
        expect_deadlock(ctx.wait_all());
        ctx.wait_all()
    });
}

#[test]
fn a_cycle_through_two_flattens_costs_only_one() {
    watchdog(|| {
        let (ctx, gate) = (context(2)?, Gate::new());
        let [x, y] = [1, 2].map(|n| ctx.value(n));
        let tasks = [(&x, &y), (&y, &x)].map(|(own, other)| {
            let result = flattened(&ctx, &gate, read(other));
            (ctx.task((result, own.write().intact_if_skipped()))).run(|_| ())
        });
        gate.open();
        let failures = Vec::from_iter(tasks.into_iter().filter_map(|task| task.wait().err()));
        assert_eq!(failures.len(), 1);
        expect_deadlock(Err::<(), _>(failures[0].clone()));
        ctx.close()
    });
}

#[test]
fn a_cycle_is_found_although_its_waits_answer_slowly_and_in_turn() {
    watchdog(|| {
        let (ctx, gate) = (context(3)?, Gate::new());
        let [x, y] = [1, 2].map(|n| ctx.value(n));
        let tasks = [(&x, &y, 2), (&y, &x, 40)].map(|(own, other, delay)| {
            let (inner, latch, read) = (ctx.clone(), gate.latch(), read(other));
            ctx.task(own.write()).run(move |_| {
                latch.pass();
                let mut task = read(&inner);
                block_on(std::future::poll_fn(|cx| {
                    std::thread::sleep(Duration::from_millis(delay));
                    std::pin::Pin::new(&mut task).poll(cx)
                }))
            })
        });
        gate.open();
        let outcomes = tasks.map(|task| task.wait().unwrap());
        assert_eq!(outcomes.iter().filter(|own| own.is_ok()).count(), 1);
        ctx.close()
    });
}

#[test]
fn a_flatten_of_its_own_result_fails() {
    watchdog(|| {
        let (ctx, (send, receive)) = (context(1)?, mpsc::channel::<Task<()>>());
        let outer = ctx.task(()).run(move |()| receive.recv().unwrap());
        send.send(ctx.flatten(outer)).unwrap();
        expect_deadlock(ctx.wait_all());
        Ok(())
    });
}

#[test]
fn many_cycles_all_end_beside_a_task_that_does_not() {
    watchdog(|| {
        let (ctx, busy, gate) = (context(2)?, Gate::new(), Gate::new());
        HOST.gated(ctx.task(no_data()), &busy);
        busy.await_arrivals(1);
        let shared = ctx.value(0);
        let consumers = Vec::from_iter((0..300).map(|n| {
            let own = ctx.value(0);
            let cell = if n % 10 == 0 { &shared } else { &own };
            let result = flattened(&ctx, &gate, read(cell));
            ctx.task((result, cell.write().intact_if_skipped()))
                .run(|_| ())
        }));
        gate.open();
        consumers
            .into_iter()
            .map(Task::wait)
            .for_each(expect_deadlock);
        Ok(())
    });
}

#[test]
fn a_body_that_drives_a_later_task_on_its_data_gets_an_error() {
    for access in [Data::<u64>::write, Data::commute] {
        watchdog(move || {
            let ctx = context(2)?;
            let x = ctx.value(0);
            let (inner, same) = (ctx.clone(), x.clone());
            let waiter = (ctx.task(access(&x)))
                .run(move |_| block_on(inner.task(access(&same)).run(|x| *x += 1)));
            expect_deadlock(waiter.wait()?);
            assert_eq!(x.get()?, 1);
            ctx.close()
        });
    }
}

/// Two tasks fill the class or the budget, and each runs `body` once both have started.
fn fill(
    by_class: bool,
    body: impl Fn(usize, &dyn Fn() -> Task<()>) -> Result<()> + Clone + Send + 'static,
) -> Result<[Result<()>; 2]> {
    let ctx = Context::builder().workers(3).class("two", 2);
    let (ctx, gate) = (ctx.memory_budget(25).build()?, Gate::new());
    fn heavy(ctx: &Context, by_class: bool) -> TaskBuilder<'_, 'static, ()> {
        match by_class {
            true => ctx.task(()).class("two"),
            false => ctx.task(()).memory(10),
        }
    }
    let parents = [0, 1].map(|number| {
        let (inner, latch, body) = (ctx.clone(), gate.latch(), body.clone());
        heavy(&ctx, by_class).run(move |()| {
            latch.pass();
            body(number, &|| heavy(&inner, by_class).run(|()| ()))
        })
    });
    gate.await_arrivals(2);
    gate.open();
    let outcomes = parents.map(|parent| parent.wait().unwrap());
    ctx.close().map(|()| outcomes)
}

#[test]
fn tasks_that_fill_a_class_or_the_budget_cannot_all_await_more_of_it() {
    watchdog(|| {
        for by_class in [true, false] {
            let outcomes = fill(by_class, |_, child| block_on(child()))?;
            assert_eq!(outcomes.iter().filter(|own| own.is_ok()).count(), 1);
            expect_deadlock(outcomes.into_iter().collect::<Result<()>>());
        }
        Ok(())
    });
}

#[test]
fn one_of_them_may_while_another_will_end() {
    watchdog(|| {
        for by_class in [true, false] {
            let outcomes = fill(by_class, |number, child| match number {
                0 => block_on(child()),
                _ => {
                    outlast_searches();
                    Ok(())
                }
            });
            outcomes?.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    });
}

#[test]
fn a_task_cannot_await_its_own_group_or_context() {
    watchdog(|| {
        let ctx = context(1)?;
        let (inner, group) = (ctx.clone(), Arc::new(ctx.group()));
        let same = group.clone();
        let waits = group.task(()).run(move |()| {
            [
                block_on(same.wait_async()),
                block_on(inner.wait_all_async()),
                block_on(inner.close_async()),
            ]
        });
        waits.wait()?.into_iter().for_each(expect_deadlock);
        ctx.close()
    });
}

#[test]
fn a_task_may_await_all_that_came_before_it() {
    watchdog(|| {
        let (ctx, gate) = (context(2)?, Gate::new());
        HOST.gated(ctx.task(no_data()), &gate);
        let mut earlier = Box::pin(ctx.wait_all_async());
        let waiter = ctx.task(()).run(move |()| {
            assert!(poll_once(&mut earlier).is_pending());
            gate.open();
            block_on(earlier)
        });
        waiter.wait()?
    });
}

#[test]
fn a_long_wait_beside_other_readers_is_no_cycle() {
    watchdog(|| {
        let (ctx, slow, gate) = (context(2)?, Gate::new(), Gate::new());
        let [x, y] = [1, 2].map(|n| ctx.value(n));
        HOST.gated(ctx.task(writing(y.write())), &slow);
        let both = (x.read(), y.read());
        let result = flattened(&ctx, &gate, |ctx| ctx.task(both).run(|(x, y)| x + y));
        let consumer = ctx.task((result, x.read())).run(|(n, x)| n + x);
        gate.open();
        outlast_searches();
        let writer = HOST.add(&ctx, x.write(), 1);
        outlast_searches();
        slow.open();
        assert_eq!(consumer.wait()?, 5);
        writer.wait()
    });
}

#[test]
fn a_handle_that_was_polled_and_put_aside_closes_no_cycle() {
    watchdog(|| {
        let (ctx, slow, gate) = (context(2)?, Gate::new(), Gate::new());
        let (x, latch, (send, receive)) = (ctx.value(1), slow.latch(), mpsc::channel());
        let holder = ctx.task(x.write()).run(move |_| {
            let mut result: Task<u64> = receive.recv().unwrap();
            assert!(poll_once(&mut result).is_pending());
            latch.pass();
            result
        });
        gate.open();
        send.send(flattened(&ctx, &gate, read(&x))).unwrap();
        outlast_searches();
        slow.open();
        assert_eq!(holder.wait()?.wait()?, 1);
        Ok(())
    });
}
