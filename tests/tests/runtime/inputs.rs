//! A task's result as another task's input.

use crate::support::*;

#[test]
fn a_join_takes_results_by_value_and_holds_no_worker() {
    watchdog(|| {
        let (ctx, other) = (context(1)?, context(1)?);
        let gate = Gate::new();
        let latch = gate.latch();
        let slow = other.task(()).run(move |()| {
            latch.pass();
            String::from("sum ")
        });
        let many: Vec<_> = (1..=100).map(|n| ctx.task(()).run(move |()| n)).collect();
        let join = ctx.task((slow, many));
        let join = join.run(|(text, many)| text + &many.into_iter().sum::<u32>().to_string());
        ctx.task(()).run(|()| ()).wait()?;
        gate.open();
        assert_eq!(join.wait()?, "sum 5050");
        Ok(())
    });
}

#[test]
fn a_failed_input_skips_the_task_once_all_inputs_have_ended() {
    on_both(|ctx, site| {
        let ([bad, out], gate) = ([0; 2].map(|n| ctx.value(n)), Gate::new());
        let inputs = [
            HOST.gated(ctx.task(no_data()), &gate),
            site.spoil(ctx, bad.write()),
        ];
        let join = ctx.task((inputs, out.write())).run(|_| ());
        linger();
        assert!(!join.is_finished());
        gate.open();
        expect_error(join.wait(), ErrorKind::Skipped, "culprit");
        expect_error(out.get(), ErrorKind::Skipped, "culprit");
        ctx.wait_all()
    });
}

#[test]
fn a_kernel_gets_results_as_scalars_before_its_own() {
    watchdog(|| {
        let ctx = context(1)?;
        let (x, input) = (ctx.value(0u64), ctx.task(()).run(|()| 4u64));
        let kernel = Kernel::new("digits").rust(|call| {
            call.write::<u64>(0)?[0] = call.scalar::<u64>(0)? * 10 + call.scalar::<u64>(1)?;
            Ok(())
        });
        ctx.task((input, x.write()))
            .on(&ctx.place("cpu:0")?)
            .arg(2u64)
            .launch(&kernel);
        assert_eq!(x.get()?, 42);
        Ok(())
    });
}

fn sum_of_leaves(ctx: &Context, depth: u32, leaf: fn() -> u64) -> Task<u64> {
    if depth == 0 {
        return ctx.task(()).name("leaf").run(move |()| leaf());
    }
    let inner = ctx.clone();
    ctx.flatten(ctx.task(()).run(move |()| {
        let halves = [(); 2].map(|()| sum_of_leaves(&inner, depth - 1, leaf));
        inner.task(halves).run(|[left, right]| left + right)
    }))
}

#[test]
fn a_recursion_joins_on_one_worker_with_room_for_one_task() {
    watchdog(|| {
        let ctx = Context::builder().workers(1).max_pending_tasks(1).build()?;
        assert_eq!(sum_of_leaves(&ctx, 9, || 1).wait()?, 512);
        let error = sum_of_leaves(&ctx, 2, || panic!("boom"))
            .wait()
            .unwrap_err();
        assert_eq!(error.first_cause().task_name(), Some("leaf"));
        let others = expect_error(ctx.wait_all(), ErrorKind::Panicked, "boom");
        assert_eq!(others.count(), 3);
        Ok(())
    });
}

/// Gives `consume` three inputs that fail. Each failure must be in the outcome or reach the hook, once.
fn expect_each_failure_once(consume: fn(&Context, Vec<Task<()>>) -> Result<()>) {
    watchdog(move || {
        let seen = Log::new();
        let hook = seen.clone();
        let ctx = Context::builder().on_failure(move |error| hook.push(error.to_string()));
        let (ctx, causes) = (ctx.build()?, ["DISK FULL", "BAD NAME", "NO ROUTE"]);
        let inputs = causes.map(|cause| ctx.task(()).try_run(move |()| Err::<(), _>(cause)));
        if let Err(error) = consume(&ctx, inputs.into()) {
            seen.push(error.to_string());
        }
        ctx.close()?;
        let seen = seen.entries().concat();
        assert_eq!(
            causes.map(|cause| seen.matches(cause).count()),
            [1; 3],
            "{seen}"
        );
        Ok(())
    });
}

#[test]
fn one_failed_input_is_passed_on_and_the_others_are_reported() {
    expect_each_failure_once(|ctx, inputs| {
        let outcome = ctx.task(inputs).run(|_| ()).wait();
        Err(expect_error(outcome, ErrorKind::Skipped, "DISK FULL"))
    });
    expect_each_failure_once(|ctx, inputs| {
        let [a, b, c] = inputs.try_into().unwrap();
        let task = ctx.task((a, [b], vec![c])).on(&ctx.place("cpu:0")?);
        task.launch(&map_kernel(|x| x)).wait()
    });
}

#[test]
fn the_failed_inputs_of_a_task_that_ends_for_another_reason_are_reported() {
    expect_each_failure_once(|ctx, inputs| {
        let group = ctx.group();
        group.cancel();
        group.task(inputs).run(|_| ()).wait()
    });
    expect_each_failure_once(|ctx, inputs| {
        let x = ctx.value(0);
        ctx.task((inputs, x.read(), x.write())).run(|_| ()).wait()
    });
    expect_each_failure_once(|ctx, inputs| {
        let x = ctx.value(0);
        HOST.spoil(ctx, x.write());
        ctx.task((inputs, x.read())).run(|_| ()).wait()
    });
    expect_each_failure_once(|ctx, inputs| {
        ctx.close()?;
        ctx.task(inputs).run(|_| ()).wait()
    });
}

#[test]
fn a_failure_is_reported_when_its_handle_goes_with_a_prepared_task_a_result_or_a_flatten() {
    expect_each_failure_once(|ctx, mut inputs| {
        drop(ctx.task(inputs.remove(0)).prepare(|()| ()));
        let [returned, flattened] = inputs.try_into().unwrap();
        ctx.task(()).run(|()| returned);
        ctx.flatten(ctx.task(()).run(|()| flattened));
        Ok(())
    });
}
