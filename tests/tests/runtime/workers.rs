//! The workers' threads: their hooks, names and cores.

use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use taskweft::{Context, ErrorKind, Result, worker_index};
use taskweft_tests::watchdog;

/// What `look` gives on each worker, by index.
fn on_each_worker<T: Send + Ord + 'static>(ctx: &Context, look: fn() -> T) -> Result<Vec<T>> {
    let all = Arc::new(Barrier::new(ctx.workers()));
    let tasks = Vec::from_iter((0..ctx.workers()).map(|_| {
        let all = all.clone();
        ctx.task(()).run(move |()| {
            all.wait();
            (worker_index(), look())
        })
    }));
    let mut seen: Vec<_> = (tasks.into_iter().map(|task| task.wait())).collect::<Result<_>>()?;
    seen.sort();
    assert!((seen.iter().map(|own| own.0)).eq((0..ctx.workers()).map(Some)));
    Ok(seen.into_iter().map(|own| own.1).collect())
}

#[test]
fn hooks_run_on_each_worker_around_its_tasks() {
    watchdog(|| {
        static CALLS: Mutex<Vec<(usize, &str)>> = Mutex::new(Vec::new());
        fn note(what: &'static str, index: usize) {
            assert_eq!(worker_index(), Some(index));
            assert_eq!(thread::current().name(), Some(&*format!("pool {index}")));
            CALLS.lock().unwrap().push((index, what));
        }
        let ctx = (Context::builder().workers(3))
            .worker_name(|index| format!("pool {index}"))
            .on_worker_start(|index| note("start", index))
            .on_worker_exit(|index| note("exit", index))
            .build()?;
        on_each_worker(&ctx, || note("task", worker_index().unwrap()))?;
        ctx.close()?;
        let mut calls = CALLS.lock().unwrap().clone();
        calls.sort_by_key(|call| call.0);
        let expected = [0, 1, 2].map(|index| ["start", "task", "exit"].map(|what| (index, what)));
        assert_eq!(calls, expected.concat());
        Ok(())
    });
}

#[test]
fn a_hook_that_panics_is_reported_and_its_worker_goes_on() {
    watchdog(|| {
        let fail = |_| std::panic::resume_unwind(Box::new("in a hook"));
        let builder = Context::builder().workers(1);
        let ctx = builder.on_worker_start(fail).on_worker_exit(fail).build()?;
        assert_eq!(ctx.task(()).run(|()| 7).wait()?, 7);
        for error in [ctx.wait_all(), ctx.close()].map(Result::unwrap_err) {
            assert_eq!((error.kind(), error.count()), (ErrorKind::Panicked, 1));
            assert!(error.to_string().contains("in a hook"), "{error}");
        }
        Ok(())
    });
}

#[test]
fn closing_drops_the_hooks() {
    let held = Arc::new(());
    let own = held.clone();
    let builder = Context::builder().on_worker_exit(move |_| drop(own.clone()));
    let ctx = builder.build().unwrap();
    assert_eq!(Arc::strong_count(&held), 2);
    ctx.close().unwrap();
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn a_name_that_no_thread_can_have_is_refused() {
    let error = (Context::builder().worker_name(|_| "a\0b".into()).build()).unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("NUL"));
}

#[test]
#[cfg(target_os = "linux")]
fn pinned_workers_take_the_cores_in_turn() {
    fn allowed_cores() -> String {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let list = (status.lines()).find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        list.unwrap().trim().to_owned()
    }
    watchdog(|| {
        let all = allowed_cores();
        let numbers = |list: &str| {
            Vec::from_iter(list.trim().split(',').flat_map(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                first.parse::<usize>().unwrap()..=last.parse().unwrap()
            }))
        };
        let online = numbers(&std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap());
        let cores = numbers(&all)
            .into_iter()
            .filter(|core| online.contains(core));
        let expected = Vec::from_iter(cores.cycle().take(5).map(|core| core.to_string()));
        let ctx = Context::builder().workers(5).pin_workers(true).build()?;
        assert_eq!(on_each_worker(&ctx, allowed_cores)?, expected);

        // A worker makes the launch due, and so starts the stream's thread.
        let (place, gate) = (ctx.place("cpu:0")?, taskweft_tests::Gate::new());
        let (order, latch, (tell, told)) = (ctx.token(), gate.latch(), std::sync::mpsc::channel());
        let kernel = taskweft::Kernel::new("look").rust(move |_| Ok(tell.send(allowed_cores())?));
        ctx.task(order.write()).run(move |_| latch.pass());
        ctx.task(order.read()).on(&place).launch(&kernel);
        gate.open();
        let on_stream = numbers(&told.recv().unwrap());
        assert!(
            expected
                .iter()
                .all(|core| on_stream.contains(&core.parse().unwrap()))
        );
        Ok(())
    });
}

#[test]
fn the_default_limit_grows_with_the_workers() {
    watchdog(|| {
        for (workers, limit) in [(2, 4096), (20, 5120)] {
            let (ctx, gate) = (
                Context::builder().workers(workers).build()?,
                taskweft_tests::Gate::new(),
            );
            let (order, latch) = (ctx.token(), gate.latch());
            ctx.task(order.write()).run(move |_| latch.pass());
            let submit = || ctx.task(order.write()).prepare(|_| ()).try_submit().ok();
            assert_eq!(1 + std::iter::from_fn(submit).count(), limit);
            gate.open();
        }
        Ok(())
    });
}
