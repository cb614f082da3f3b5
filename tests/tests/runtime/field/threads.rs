//! Races between submitters.

use super::*;

#[test]
fn sixteen_threads_first_use_of_a_device_opens_it_once() {
    watchdog(|| {
        let ctx = context(2)?;
        let (sources, handles) = ([1, 2, 3, 4].map(|n| ctx.value(n)), Log::new());
        let streams = Log::new();
        on_threads(16, |thread| {
            let place = ctx.place("cpu:0")?;
            let (site, own, mut expected) = (Site(Some(place.clone())), ctx.value(thread), thread);
            for (source, value) in sources.iter().zip(1..).cycle().take(20) {
                let (between, streams) = (ctx.value(0), streams.clone());
                site.copy(&ctx, source, &between);
                site.run(ctx.task(from_to(&between, own.write())), move |from, to| {
                    streams.push(std::thread::current().id());
                    *to[0] = mix(*to[0], from[0]);
                });
                expected = mix(expected, value);
            }
            assert_eq!(own.get()?, expected);
            handles.push(place);
            Ok(())
        })?;
        let place = ctx.place("cpu:0")?;
        let streams: std::collections::HashSet<_> = streams.entries().into_iter().collect();
        assert!((2..=place.streams()).contains(&streams.len()));
        assert!(
            handles
                .entries()
                .iter()
                .all(|other| other.peak_memory() == place.peak_memory())
        );
        ctx.close()
    });
}

#[test]
fn a_shape_stays_put_while_other_readers_open_new_places() {
    watchdog(|| {
        let ctx = context(2)?;
        let matrix = ctx.matrix(3, 5, vec![9u64; 15])?;
        let check = Kernel::new("check").rust(|call| {
            assert_eq!(
                (call.shape(0)?, call.read::<u64>(0)?),
                (&[3, 5][..], &[9; 15][..])
            );
            Ok(())
        });
        on_threads(8, |thread| {
            let task = match thread % 2 {
                0 => ctx
                    .task(matrix.read())
                    .on(&ctx.place(&format!("cpu:{thread}"))?)
                    .launch(&check),
                _ => ctx
                    .task(matrix.read())
                    .run(|matrix| assert_eq!(matrix[(2, 4)], 9)),
            };
            eventually(|| {
                assert_eq!(matrix.shape(), [3, 5]);
                task.is_finished()
            });
            task.wait()
        })
    });
}

#[test]
fn a_device_sees_what_the_host_overwrote_between_two_of_its_updates() {
    watchdog(|| {
        let ctx = context(2)?;
        on_threads(2, |device| {
            let (site, x) = (
                Site(Some(ctx.place(&format!("cpu:{device}"))?)),
                ctx.value(0),
            );
            let round = |n| {
                site.add(&ctx, x.write(), 1000);
                HOST.set(&ctx, &x, n);
                site.run(ctx.task(writing(x.write())), move |_, x| {
                    assert_eq!(std::mem::take(x[0]), n)
                })
            };
            (1..100)
                .map(round)
                .collect::<Vec<_>>()
                .into_iter()
                .try_for_each(Task::wait)
        })
    });
}

#[test]
fn a_lone_write_completes_with_no_further_call() {
    on_both(|ctx, site| {
        let x = ctx.value(0);
        let task = site.set(ctx, &x, 8);
        eventually(|| task.is_finished());
        task.wait()?;
        assert_eq!(x.get()?, 8);
        Ok(())
    });
}

#[test]
fn a_dependent_task_cannot_overtake_one_whose_submitter_is_paused() {
    watchdog(|| {
        for call in [
            DriverCall::CopyIn,
            DriverCall::Launch,
            DriverCall::Record,
            DriverCall::Flush,
        ] {
            let ctx = context(2)?;
            let (trap, _, site) = Trap::open(&ctx, 1024)?;
            let (elsewhere, x, gate) = (Site(Some(ctx.place("cpu:1")?)), ctx.value(0), Gate::new());
            let step = |site: &Site, n| {
                site.run(ctx.task(writing(x.write())), move |_, x| {
                    *x[0] = mix(*x[0], n)
                })
            };
            trap.pause(call, &gate);
            on_threads(2, |thread| {
                if thread == 0 {
                    return step(&site, 1).wait();
                }
                gate.await_arrivals(1);
                let later = [step(&site, 2), step(&elsewhere, 3), step(&HOST, 4)];
                linger();
                let early = later.iter().any(Task::is_finished);
                gate.open();
                assert!(!early);
                Ok(())
            })?;
            assert_eq!(x.get()?, (1..=4).fold(0, mix));
        }
        Ok(())
    });
}

#[test]
fn a_copy_taken_beside_another_threads_writers_is_one_whole_version() {
    watchdog(|| {
        let ctx = Context::builder().workers(2).max_pending_tasks(4).build()?;
        let (place, x, add) = (
            ctx.place("cpu:0")?,
            ctx.data(vec![0u64; 2048]),
            map_kernel(|x| x + 1),
        );
        on_threads(2, |thread| {
            let mut seen = 0;
            for round in 0..150 {
                if thread == 1 {
                    let copy = x.to_vec()?;
                    assert!(copy[0] >= seen && copy.iter().all(|x| *x == copy[0]));
                    seen = copy[0];
                    ctx.wait_all()?;
                } else if round % 3 == 0 {
                    ctx.task(x.write())
                        .run(|x| x.iter_mut().for_each(|x| *x += 1));
                } else {
                    ctx.task(x.write()).on(&place).launch(&add);
                }
            }
            Ok(())
        })
    });
}

#[cfg(all(target_os = "linux", not(sanitized)))]
#[test]
fn a_forked_child_can_make_a_new_context() {
    unsafe extern "C" {
        fn fork() -> i32;
        safe fn _exit(status: i32) -> !;
        safe fn alarm(seconds: u32) -> u32;
        safe fn wait(status: &mut i32) -> i32;
    }
    fn count() -> Result<u64> {
        let ctx = context(2)?;
        let x = ctx.value(0);
        (0..500).for_each(|_| drop(HOST.add(&ctx, x.write(), 1)));
        x.get()
    }
    let test = || {
        assert_eq!(count()?, 500);
        // SAFETY: the other threads of this process only wait for this one, and hold no lock.
        let (child, mut status) = (unsafe { fork() }, -1);
        if child == 0 {
            alarm(60);
            _exit(i32::from(!matches!(
                std::panic::catch_unwind(count),
                Ok(Ok(500))
            )));
        }
        assert_eq!((wait(&mut status), status), (child, 0));
        Ok(())
    };
    alone(|_| (), test);
}
