//! Graphs that nest, repeat and branch.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use taskweft::compile::Compiler;
use taskweft::device::OperationKind;
use taskweft::{
    Bindings, Context, Data, Error, ErrorKind, Graph, GraphBuilder, Kernel, Place, Reduction,
    Result, Spread,
};
use taskweft_places::testing::has_c_compiler;
use taskweft_tests::{Gate, eventually, linger, watchdog};

use crate::graphs::context;

#[allow(dead_code)]
#[path = "../../../runtime/examples/conjugate_gradient.rs"]
mod conjugate_gradient;

pub fn graph(ctx: &Context, record: impl FnOnce(&mut GraphBuilder)) -> Result<Graph> {
    let mut graph = ctx.graph_builder();
    record(&mut graph);
    graph.build()
}

/// The host, and a place.
pub fn sites(ctx: &Context) -> Result<[Option<Place>; 2]> {
    Ok([None, Some(ctx.place("cpu:0")?)])
}

/// A graph of one task, which changes the number or fails.
pub fn step(
    ctx: &Context,
    site: &Option<Place>,
    x: &Data<u64>,
    change: impl Fn(u64) -> Option<u64> + Send + Sync + 'static,
) -> Result<Graph> {
    let change = move |x: &mut u64| change(*x).map(|new| *x = new).ok_or("planned");
    let task = ctx.task(x.write()).name("step");
    graph(ctx, |graph| match site {
        None => task.try_record(graph, change),
        Some(place) => {
            let kernel = Kernel::new("step").rust(move |call| Ok(change(&mut call.write(0)?[0])?));
            task.on(place).record(graph, &kernel);
        }
    })
}

fn sequence(ctx: &Context, graphs: &[&Graph]) -> Result<Graph> {
    graph(ctx, |all| graphs.iter().for_each(|graph| all.nest(graph)))
}

fn cause_of<T: std::fmt::Debug>(outcome: Result<T>) -> (ErrorKind, Option<String>) {
    let error: Error = outcome.unwrap_err();
    let cause = error.first_cause();
    (cause.kind(), cause.task_name().map(str::to_owned))
}

#[test]
fn conjugate_gradient_is_one_submission_and_copies_only_its_residual() {
    use conjugate_gradient::{N, Solver, TOLERANCE};
    if !has_c_compiler() {
        return;
    }
    watchdog(|| {
        let compiler = Compiler::new().cache_folder(concat!(env!("CARGO_TARGET_TMPDIR"), "/wgsl"));
        let ctx = Context::builder().workers(2).compiler(compiler).build()?;
        let place = ctx.place("cpu:0")?;
        let (by_hand, mut needed) = (Solver::new(&ctx, &place)?, 0);
        while by_hand.rr.get()? > TOLERANCE {
            by_hand.iteration.replay().wait()?;
            needed += 1;
        }
        assert!((10..N).contains(&needed), "{needed}");

        let solver = Solver::new(&ctx, &place)?;
        place.start_trace(100_000);
        assert_eq!(solver.solve(&ctx)?, needed);
        let trace = place.take_trace();
        let bytes = |kind| {
            let operations = trace.operations().iter();
            Vec::from_iter(
                operations
                    .filter(|op| op.kind() == kind)
                    .map(|op| op.bytes()),
            )
        };
        assert_eq!(bytes(OperationKind::Launch).len(), 8 * needed);
        assert_eq!(bytes(OperationKind::CopyOut), vec![4; needed]);
        let mut uploads = bytes(OperationKind::CopyIn);
        uploads.sort_unstable();
        assert_eq!(uploads, [4, 4 * N, 4 * N, 4 * N], "each input goes up once");
        assert_eq!(bytes(OperationKind::CopyLocal), []);
        assert_eq!(solver.x.to_vec()?, by_hand.x.to_vec()?);

        // With no trace, short launches go as command lists.
        let untraced = Solver::new(&ctx, &place)?;
        assert_eq!(untraced.solve(&ctx)?, needed);
        assert_eq!(untraced.x.to_vec()?, by_hand.x.to_vec()?);
        solver.check()
    });
}

#[test]
fn loops_branches_and_nested_graphs_do_what_the_same_code_would() {
    watchdog(|| {
        let ctx = context(3)?;
        let sites = sites(&ctx)?;
        for [one, other] in [[0, 0], [0, 1], [1, 0], [1, 1]].map(|at| at.map(|at| &sites[at])) {
            let (n, count) = (ctx.value(0u64), ctx.value(0u64));
            let even = step(&ctx, one, &n, |n| Some(n / 2))?;
            let odd = step(&ctx, other, &n, |n| Some(3 * n + 1))?;
            let either = Graph::branch(n.read(), |n| n % 2 == 0, &even, Some(&odd))?;
            let tally = step(&ctx, other, &count, |count| Some(count + 1))?;
            let collatz = sequence(&ctx, &[&either, &tally])?.repeat_while(n.read(), |n| *n > 1)?;
            let never = Graph::branch(n.read(), |n| *n > 1, &tally, None)?;
            let restart = step(&ctx, one, &n, |_| Some(7))?;
            let all = sequence(
                &ctx,
                &[&restart, &collatz, &never, &odd.repeat(0)?, &collatz],
            )?;
            all.repeat(3)?.replay();
            assert_eq!((n.get()?, count.get()?), (1, 3 * 16));
        }
        ctx.wait_all()
    });
}

#[test]
fn a_condition_can_be_tested_every_few_passes() {
    watchdog(|| {
        let ctx = context(2)?;
        let [_, site] = sites(&ctx)?;
        let (x, place) = (ctx.value(0), site.clone().unwrap());
        let eight = step(&ctx, &site, &x, |x| Some(x + 1))?.repeat(8)?;
        place.start_trace(1000);
        eight.repeat_while(x.read(), |x| *x < 20)?.replay().wait()?;
        let trace = place.take_trace();
        let copies = (trace.operations().iter()).filter(|op| op.kind() == OperationKind::CopyOut);
        assert_eq!((copies.count(), x.get()?), (3, 24));
        Ok(())
    });
}

#[test]
fn a_loop_is_one_instant_for_other_threads() {
    watchdog(|| {
        let ctx = context(3)?;
        for site in sites(&ctx)? {
            let x = ctx.value(0);
            let seventy = step(&ctx, &site, &x, |x| Some(x + 1))?.repeat(70)?;
            std::thread::scope(|threads| {
                threads.spawn(|| (0..10).for_each(|_| drop(seventy.replay())));
                for _ in 0..50 {
                    ctx.task(x.read()).run(|x| assert_eq!(x % 70, 0));
                }
            });
            assert_eq!(x.get()?, 700);
        }
        ctx.wait_all()
    });
}

#[test]
fn a_nested_graph_is_ordered_by_the_parts_that_it_uses() {
    watchdog(|| {
        let (ctx, gate) = (context(2)?, Gate::new());
        let (x, latch) = (ctx.data(vec![1u32; 4]), gate.latch());
        let (front, back, middle) = (x.view(..2)?, x.view(2..)?, x.view(1..3)?);
        let held = graph(&ctx, |graph| {
            ctx.task(front.write()).record(graph, move |x| {
                latch.pass();
                x.iter_mut().for_each(|x| *x += 1);
            });
        })?;
        let runs = Arc::new(AtomicU64::new(0));
        let times = |part: &Data<[u32]>, factor: u32| {
            let runs = runs.clone();
            graph(&ctx, |graph| {
                ctx.task(part.write()).record(graph, move |x| {
                    x.iter_mut().for_each(|x| *x *= factor);
                    runs.fetch_add(1, SeqCst);
                });
            })
        };
        let loops =
            [held, times(&back, 2)?, times(&middle, 10)?].map(|body| body.repeat(2).unwrap());
        sequence(&ctx, &loops.each_ref())?.replay();
        eventually(|| runs.load(SeqCst) >= 2);
        linger();
        assert_eq!(runs.load(SeqCst), 2);
        gate.open();
        assert_eq!(x.to_vec()?, [3, 300, 400, 4]);
        Ok(())
    });
}

#[test]
fn a_pass_can_hold_loops_on_the_host_and_over_places() {
    watchdog(|| {
        let ctx = context(3)?;
        let places = [ctx.place("cpu:0")?, ctx.place("cpu:1")?];
        let twice = Kernel::new("twice").rust(|call| {
            call.write::<u64>(0)?.iter_mut().for_each(|x| *x *= 2);
            Ok(())
        });
        for sum in [Reduction::sum(), Reduction::sum().ordered()] {
            let (x, total) = (ctx.data(vec![0u64; 100]), ctx.value(0u64));
            let pass = graph(&ctx, |graph| {
                (ctx.task((x.write(), total.reduce(&sum)))).record_parallel_for(
                    graph,
                    0..100,
                    |i, (x, total)| {
                        *x += i as u64;
                        *total += 1;
                    },
                );
                let task = ctx.task(x.write()).on_any(&places);
                task.over(0..100, Spread::Cyclic(30)).record(graph, &twice);
            })?;
            pass.repeat_while(total.read(), |total| *total < 300)?
                .replay();
            assert_eq!(x.to_vec()?, Vec::from_iter((0..100).map(|i| 14 * i)));
        }
        ctx.wait_all()
    });
}

#[test]
fn a_recorded_host_loop_fails_as_a_fresh_one_does() {
    watchdog(|| {
        let ctx = context(2)?;
        let x = ctx.data(vec![0u32; 10]);
        let over = |end| {
            graph(&ctx, |graph| {
                (ctx.task(x.write()).name("rows"))
                    .record_parallel_for(graph, 0..end, |i, _| assert_ne!(i, 7));
            })
        };
        let rows = || Some("rows".to_owned());
        assert_eq!(cause_of(over(11)), (ErrorKind::Invalid, rows()));
        let failure = over(10)?.repeat(5)?.replay().wait();
        assert_eq!(cause_of(failure), (ErrorKind::Panicked, rows()));
        assert_eq!(cause_of(x.to_vec()), (ErrorKind::Panicked, rows()));
        ctx.wait_all()
    });
}

#[test]
fn a_failure_ends_every_loop_around_it_with_one_report() {
    watchdog(|| {
        let ctx = context(2)?;
        for (site, kind) in sites(&ctx)?
            .iter()
            .flat_map(|site| [0, 1, 2].map(|n| (site, n)))
        {
            let [x, count, kept, later, input] = [0u64; 5].map(|n| ctx.value(n));
            let failing = step(&ctx, site, &x, |x| (x < 5).then_some(x + 1))?;
            let pass = graph(&ctx, |graph| {
                graph.nest(&failing);
                let accesses = (
                    input.read(),
                    count.write(),
                    kept.write().intact_if_skipped(),
                );
                ctx.task(accesses).record(graph, |(_, _, kept)| *kept += 1);
            })?;
            let endless = match kind {
                0 => pass.repeat(u64::MAX)?,
                1 => pass.repeat_while((), |()| true)?,
                _ => pass.repeat(2)?.repeat(u64::MAX)?,
            };
            sequence(&ctx, &[&endless, &step(&ctx, site, &later, |_| Some(9))?])?.replay();

            let planned = || (ErrorKind::Failed, Some("step".to_owned()));
            let report = ctx.wait_all();
            assert_eq!(report.as_ref().map_err(Error::count), Err(1));
            assert_eq!(cause_of(report), planned());
            assert_eq!(cause_of(x.get()), planned());
            assert_eq!(cause_of(count.get()), planned(), "it is unfinished");
            assert_eq!((input.get()?, later.get()?), (0, 9));
            // A launch's failure comes to light only after other passes are issued.
            let most = if site.is_some() { 6 + 2 * 64 } else { 6 };
            assert!((6..=most).contains(&kept.get()?), "{:?}", kept.get());
        }
        ctx.wait_all()
    });
}

#[test]
fn a_failure_in_the_last_pass_skips_only_its_dependents() {
    watchdog(|| {
        let ctx = context(2)?;
        for site in sites(&ctx)? {
            for passes in [3, 4] {
                let (x, other) = (ctx.value(0), ctx.value(0));
                let failing = step(&ctx, &site, &x, |x| (x < 2).then_some(x + 1))?;
                let pass = sequence(
                    &ctx,
                    &[&failing, &step(&ctx, &site, &other, |n| Some(n + 1))?],
                )?;
                assert!(pass.repeat(passes)?.replay().wait().is_err());
                assert_eq!(other.get().ok(), (passes == 3).then_some(3));
            }
        }
        ctx.wait_all()
    });
}

#[test]
fn a_failed_condition_skips_both_arms_and_a_failed_arm_spares_the_other() {
    watchdog(|| {
        let ctx = context(2)?;
        for site in sites(&ctx)? {
            let [flag, a, b] = [0u64; 3].map(|n| ctx.value(n));
            let (then, otherwise) = (
                step(&ctx, &site, &a, |_| None)?,
                step(&ctx, &site, &b, Some)?,
            );
            let holds = |flag: &u64| [true][*flag as usize];
            let branch = Graph::branch(flag.read(), holds, &then, Some(&otherwise))?;
            assert_eq!(cause_of(branch.replay().wait()).0, ErrorKind::Failed);
            assert!(a.clear_failure().wait()?.is_some() && b.get().is_ok());

            ctx.task(flag.write()).run(|flag| *flag = 1);
            let condition = (ErrorKind::Panicked, Some("condition".to_owned()));
            for outcome in [branch.replay().wait().map(|()| 0), a.get(), b.get()] {
                assert_eq!(cause_of(outcome), condition);
            }
            assert_eq!(flag.get()?, 1);
        }
        ctx.wait_all()
    });
}

#[test]
fn a_group_ends_an_endless_loop_that_keeps_no_worker_and_no_submitter() {
    for ending in ["cancel", "deadline", "drop"] {
        watchdog(move || {
            let ctx = context(1)?;
            for site in sites(&ctx)? {
                let (x, passes) = (ctx.value(0), Arc::new(AtomicU64::new(0)));
                let seen = passes.clone();
                let pass = step(&ctx, &site, &x, move |_| Some(seen.fetch_add(1, SeqCst)))?;
                let loops = [
                    pass.repeat(u64::MAX)?,
                    pass.repeat_while(x.read(), |_| true)?,
                    graph(&ctx, |_| {})?.repeat(u64::MAX)?.repeat(u64::MAX)?,
                ];
                for (number, endless) in loops.iter().enumerate() {
                    let mut group = ctx.group_builder();
                    if ending == "deadline" {
                        group = group.deadline(Instant::now() + Duration::from_millis(5));
                    }
                    let (group, before) = (group.build()?, passes.load(SeqCst));
                    let task = endless.replay_in(&group);
                    if ending != "deadline" {
                        eventually(|| number == 2 || passes.load(SeqCst) > before + 100);
                        ctx.task(()).run(|()| ()).wait()?;
                        assert!(!task.is_finished());
                    }
                    match ending {
                        "cancel" => group.cancel(),
                        "drop" => drop(group),
                        _ => group.detach(),
                    }
                    let error = task.wait().unwrap_err();
                    assert_eq!((error.kind(), error.count()), (ErrorKind::Cancelled, 1));
                    assert_eq!(x.clear_failure().wait()?.is_some(), number < 2);
                }
            }
            ctx.close()
        });
    }
}

#[test]
fn closing_and_dropping_wait_for_a_loop_and_free_its_graphs() {
    for closes in [true, false] {
        watchdog(move || {
            let (ctx, captured) = (context(2)?, Arc::new(()));
            let (sites, x) = (sites(&ctx)?, ctx.value(0));
            for site in &sites {
                let captured = captured.clone();
                let pass = step(&ctx, site, &x, move |x| {
                    Some(x + size_of_val(&*captured) as u64 + 1)
                })?;
                let goes_on = |x: &u64| !x.is_multiple_of(100);
                sequence(&ctx, &[&pass, &pass.repeat_while(x.read(), goes_on)?])?.replay();
            }
            let late = step(&ctx, &None, &x, |_| Some(0))?.repeat(u64::MAX)?;
            if closes {
                ctx.close()?;
            }
            drop(ctx);
            assert_eq!(late.replay().wait().unwrap_err().kind(), ErrorKind::Closed);
            assert_eq!((x.get()?, Arc::strong_count(&captured)), (200, 1));
            assert_eq!(sites[1].as_ref().unwrap().memory_in_use(), 0);
            Ok(())
        });
    }
}

#[test]
fn a_refused_replay_runs_no_pass_and_poisons_what_any_would_write() {
    watchdog(|| {
        let (ctx, other) = (context(1)?, context(1)?);
        let (x, y) = (ctx.value(0), ctx.value(0));
        let (then, otherwise) = (step(&ctx, &None, &x, Some)?, step(&ctx, &None, &y, Some)?);
        let branch = Graph::branch((), |()| unreachable!(), &then, Some(&otherwise))?;
        let refused = branch.repeat(u64::MAX)?.replay_in(&other.group()).wait();
        for outcome in [refused.map(|()| 0), x.get(), y.get()] {
            assert_eq!(cause_of(outcome).0, ErrorKind::Invalid);
        }
        ctx.wait_all()
    });
}

#[test]
fn a_graph_on_both_sides_of_many_branches_is_skipped_once() {
    watchdog(|| {
        let (ctx, other) = (context(2)?, context(1)?);
        for site in sites(&ctx)? {
            let (x, flag) = (ctx.value(0), ctx.value(0));
            let mut tree = step(&ctx, &site, &x, |x| Some(x + 1))?;
            for _ in 0..30 {
                let (holds, wrapped) = (|flag: &u64| [true][*flag as usize], tree.repeat(2)?);
                tree = Graph::branch(flag.read(), holds, &tree, Some(&wrapped))?;
            }
            let y = ctx.value(0);
            let bound = tree.bind(&Bindings::new().data(&x, &y))?;
            bound.replay();
            assert_eq!(y.get()?, 1);
            assert!(bound.replay_in(&other.group()).wait().is_err());
            assert_eq!(cause_of(y.get()).0, ErrorKind::Invalid);

            ctx.task(flag.write()).run(|flag| *flag = 1);
            assert!(tree.replay().wait().is_err());
            assert_eq!(cause_of(x.get()).0, ErrorKind::Panicked);
        }
        ctx.wait_all()
    });
}

#[test]
fn urgent_tasks_stay_urgent_within_loops_and_branches() {
    watchdog(|| {
        let (ctx, gate) = (context(1)?, Gate::new());
        let (x, order) = (ctx.value(0), Arc::new(Mutex::new(String::new())));
        let note = |letter| {
            let order = order.clone();
            move || order.lock().unwrap().push(letter)
        };
        let (urgent, latch) = (note('u'), gate.latch());
        let pass = graph(&ctx, |graph| {
            ctx.task(x.write()).priority(5).record(graph, move |x| {
                *x += 1;
                urgent();
            });
        })?;
        let side = Graph::branch(x.read(), |_| true, &pass.repeat(2)?, None)?;
        let all = sequence(&ctx, &[&side])?.repeat_while(x.read(), |x| *x < 4)?;

        ctx.task(()).run(move |()| latch.pass());
        gate.await_arrivals(1);
        for lesser in [note('l'), note('l')] {
            ctx.task(()).priority(4).run(move |()| lesser());
        }
        all.replay();
        gate.open();
        ctx.wait_all()?;
        assert_eq!(*order.lock().unwrap(), "uuuull");
        Ok(())
    });
}

#[test]
fn a_loop_is_one_pending_task_and_a_captured_flag_stops_it() {
    watchdog(|| {
        let ctx = Context::builder().workers(1).max_pending_tasks(1).build()?;
        for site in sites(&ctx)? {
            let (x, tests) = (ctx.value(0), Arc::new(AtomicU64::new(0)));
            let stop = Arc::new(AtomicBool::new(false));
            let (tested, stops) = (tests.clone(), stop.clone());
            let three = step(&ctx, &site, &x, |x| Some(x + 1))?.repeat(3)?;
            let endless = three.repeat_while(x.read(), move |_| {
                tested.fetch_add(1, SeqCst);
                !stops.load(SeqCst)
            })?;
            let group = ctx.group_builder().max_pending_tasks(1).build()?;
            endless.replay_in(&group);
            eventually(|| tests.load(SeqCst) > 5);
            assert!(endless.prepare().try_submit().is_err());
            stop.store(true, SeqCst);
            group.wait()?;
            assert_eq!(x.get()?, 3 * (tests.load(SeqCst) - 1));
        }
        ctx.close()
    });
}

#[test]
fn mistakes_in_control_flow_are_errors() {
    watchdog(|| {
        let (ctx, other) = (context(1)?, context(1)?);
        let (x, foreign) = (ctx.value(0), other.value(0));
        let own = step(&ctx, &None, &x, |x| Some(x + 1))?;
        let alien = step(&other, &None, &foreign, Some)?;
        let deepest = (0..64).try_fold(own.clone(), |inner, _| inner.repeat(1))?;
        for (mistake, text) in [
            (sequence(&ctx, &[&alien]), "another context"),
            (
                own.repeat_while(foreign.read(), |_| true),
                "another context",
            ),
            (own.repeat_while((x.read(), x.write()), |_| true), "twice"),
            (
                Graph::branch((), |()| true, &own, Some(&alien)),
                "different contexts",
            ),
            (deepest.repeat(2), "64 deep"),
        ] {
            let error = mistake.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(error.to_string().contains(text), "{error}");
        }
        deepest.replay();
        assert_eq!(x.get()?, 1);
        Ok(())
    });
}
