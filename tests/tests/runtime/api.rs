//! The calls that programs rely on compile as written, with no annotation on a closure.

use taskweft_tests::{block_on, watchdog};

#[test]
fn the_first_example_runs_as_written() {
    watchdog(|| {
        use taskweft::{Context, Data, Error};

        let ctx = Context::new()?;
        let small = Context::builder()
            .workers(2)
            .max_pending_tasks(1024)
            .build()?;

        let x: Data<[f32]> = ctx.data(vec![1.0; 1024]);
        let y = ctx.data(vec![2.0f32; 1024]);
        let count: Data<u64> = ctx.value(0);
        let gate: Data<()> = ctx.token();

        ctx.task((x.read(), y.write())).name("axpy").run(|(x, y)| {
            for (y, x) in y.iter_mut().zip(x) {
                *y += 2.0 * x;
            }
        });
        let sum = ctx.task(y.read()).run(|y| y.iter().sum::<f32>());
        let parsed = ctx
            .task(count.write())
            .try_run(|n| "7".parse().map(|v| *n = v));

        let total: f32 = sum.wait()?;
        ctx.wait_all()?;

        assert_eq!((total, count.get()?, small.workers()), (4096.0, 7, 2));
        fn shared<T: Clone + Send + Sync + Unpin + 'static>(_: &T) {}
        fn error<E: std::error::Error + Clone + Send + Sync>(_: &Result<(), E>) {}
        shared(&(ctx, x, gate));
        let parsed: Result<(), Error> = block_on(parsed);
        error(&parsed);
        parsed
    });
}

#[test]
fn accesses_nest_freely() {
    watchdog(|| {
        let ctx = taskweft::Context::new()?;
        let [a, b, c, d] = [1, 2, 3, 4].map(|n| ctx.value(n));
        let text = ctx.value(String::from("sum "));
        let nested = (
            (),
            [a.read(), b.read()],
            vec![(c.write(), [d.read()])],
            (text.write(),),
        );
        ctx.task(nested).run(|((), [a, b], mut list, (text,))| {
            let (c, [d]) = &mut list[0];
            **c += a + b + *d;
            *text += &c.to_string();
        });
        assert_eq!(text.get()?, "sum 10");
        Ok(())
    });
}

#[test]
fn a_task_may_name_thousands_of_data() {
    watchdog(|| {
        let ctx = taskweft::Context::new()?;
        let cells: Vec<_> = (0..3000u64).map(|n| ctx.value(n)).collect();
        let writes: Vec<_> = cells.iter().map(|cell| cell.write()).collect();
        let reads: Vec<_> = cells.iter().rev().map(|cell| cell.read()).collect();
        ctx.task(writes)
            .run(|cells| cells.into_iter().for_each(|cell| *cell += 1));
        let sum = ctx.task(reads).run(|cells| cells.into_iter().sum::<u64>());
        assert_eq!(sum.wait()?, 3000 * 3001 / 2);
        Ok(())
    });
}
