//! Closing waits for the work and leaves nothing behind. An idle context does nothing.

use crate::support::*;

#[test]
fn close_waits_for_the_work_whatever_clones_exist_and_refuses_more() {
    on_both(|ctx, site| {
        let (x, gate) = (ctx.value(0), Gate::new());
        let task = site.gated(ctx.task(writing(x.write())), &gate);
        on_threads(3, |thread| {
            if thread == 0 {
                linger();
                gate.open();
                return Ok(());
            }
            ctx.clone().close()?;
            assert!(task.is_finished());
            Ok(())
        })?;
        expect_error(
            site.add(ctx, x.write(), 1).wait(),
            ErrorKind::Closed,
            "closed",
        );
        expect_error(ctx.place("cpu:5"), ErrorKind::Closed, "closed");
        assert_eq!(x.get()?, 1);
        ctx.close()
    });
}

#[test]
fn close_brings_data_home_and_frees_device_memory() {
    watchdog(|| {
        let ctx = context(1)?;
        let (place, x) = (ctx.place("cpu:0")?, ctx.data(vec![1u64; 1000]));
        x.pin(&place);
        ctx.task(x.write())
            .on(&place)
            .launch(&map_kernel(|x| x + 1))
            .wait()?;
        assert!(place.memory_in_use() >= 8000);
        ctx.close()?;
        assert_eq!((place.memory_in_use(), x.into_vec()?), (0, vec![2; 1000]));
        Ok(())
    });
}

#[test]
fn a_task_that_races_with_close_either_runs_or_is_refused() {
    watchdog(|| {
        for round in 0..30 {
            let ctx = Context::builder().workers(2).max_pending_tasks(4).build()?;
            let (site, x, ran) = (Site::new(&ctx, round % 2 == 1)?, ctx.value(0), Log::new());
            on_threads(4, |thread| {
                if thread == 0 {
                    eventually(|| x.get().unwrap() > round);
                    return ctx.close();
                }
                loop {
                    let pair = [1; 2].map(|one| site.add(&ctx, x.write(), one));
                    let outcomes = pair.map(Task::wait);
                    outcomes.iter().flatten().for_each(|()| ran.push(()));
                    // Copying out must work at every stage of closing.
                    x.get()?;
                    if let [_, Err(error)] = outcomes {
                        assert_eq!(error.kind(), ErrorKind::Closed);
                        return Ok(());
                    }
                }
            })?;
            assert_eq!(x.get()?, ran.entries().len() as u64);
        }
        Ok(())
    });
}

#[test]
fn closing_turns_a_blocked_submitter_away_and_still_admits_children() {
    watchdog(|| {
        let ctx = Context::builder().workers(1).max_pending_tasks(1).build()?;
        let (x, gate) = (ctx.value(0), Gate::new());
        let (inner, same, latch) = (ctx.clone(), x.clone(), gate.latch());
        ctx.task(()).run(move |()| {
            latch.pass();
            HOST.add(&inner, same.write(), 1);
        });
        on_threads(2, |thread| {
            if thread == 0 {
                linger();
                return block_on(ctx.close_async());
            }
            expect_error(
                HOST.add(&ctx, x.write(), 10).wait(),
                ErrorKind::Closed,
                "closed",
            );
            gate.open();
            Ok(())
        })?;
        assert_eq!(x.get()?, 1);
        Ok(())
    });
}

#[test]
fn a_task_submitted_while_copying_out_of_a_closed_context_is_refused() {
    struct Submits(Context, Option<Task<()>>);
    impl Clone for Submits {
        fn clone(&self) -> Self {
            Self(self.0.clone(), Some(self.0.task(()).run(|()| ())))
        }
    }
    watchdog(|| {
        let ctx = context(1)?;
        let x = ctx.value(Submits(ctx.clone(), None));
        ctx.close()?;
        expect_error(x.get()?.1.unwrap().wait(), ErrorKind::Closed, "closed");
        Ok(())
    });
}

#[cfg(target_os = "linux")]
mod threads {
    use std::fs;

    use super::*;

    /// The state and the counts of context switches of each thread that the runtime started.
    fn runtime_threads() -> Vec<Vec<String>> {
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        let statuses =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
        let of_interest = |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
        statuses
            .filter(|status| status.starts_with("Name:\tweft"))
            .map(|status| {
                status
                    .lines()
                    .filter(of_interest)
                    .map(String::from)
                    .collect()
            })
            .collect()
    }

    fn thread_count() -> usize {
        fs::read_dir("/proc/self/task").unwrap().count()
    }

    /// A context that has used its workers and a place.
    fn used() -> Result<(Context, Site, Data<u64>)> {
        let ctx = context(3)?;
        let (site, x) = (Site::new(&ctx, true)?, ctx.value(0));
        for site in [&HOST, &site].repeat(10) {
            site.add(&ctx, x.write(), 1);
        }
        ctx.wait_all()?;
        Ok((ctx, site, x))
    }

    #[test]
    fn every_way_of_ending_a_context_joins_its_threads() {
        let test = || {
            let before = thread_count();
            for way in 0..6 {
                let (ctx, site, x) = used()?;
                assert!(thread_count() > before + 3);
                let (mut kept, gate) = (None, Gate::new());
                match way {
                    0 => kept.insert(ctx).close()?,
                    1 => block_on(kept.insert(ctx).close_async())?,
                    2 => drop(ctx),
                    3 => std::thread::spawn(|| drop(ctx)).join().unwrap(),
                    _ => {
                        // The task's capture is the last clone.
                        let (last, latch) = (ctx.clone(), gate.latch());
                        let site = if way == 4 { &HOST } else { &site };
                        site.run(ctx.task(writing(x.write())), move |_, _| {
                            latch.pass();
                            _ = &last;
                        });
                        drop(ctx);
                        gate.open();
                    }
                }
                // The kernel lists a joined thread for a moment longer.
                eventually(|| thread_count() == before);
                assert_eq!(x.get()?, 20, "way {way}");
            }
            Ok(())
        };
        alone(|_| (), test);
    }

    #[test]
    fn no_thread_of_an_idle_context_ever_wakes() {
        let test = || {
            let _open = used()?;
            eventually(|| {
                let before = runtime_threads();
                assert!(before.len() > 3);
                (0..20).for_each(|_| linger());
                before.iter().all(|thread| thread[0].contains("sleeping"))
                    && before == runtime_threads()
            });
            Ok(())
        };
        alone(|_| (), test);
    }
}
