//! One answer in any order, and the same bits in a fixed one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use taskweft::{Context, Data, ErrorKind, Kernel, Reduction, Result, Spread};
use taskweft_tests::{Gate, eventually, linger, watchdog};

use crate::graphs::context;
use crate::spread::places;

/// Terms of many sizes, whose sum rounds differently in nearly every order.
fn term(index: usize) -> f64 {
    let mut random = fastrand::Rng::with_seed(index as u64);
    (random.f64() - 0.5) * 2f64.powi(random.i32(-30..30))
}

/// Not commutative, so it shows the order.
fn listing() -> Reduction<Vec<usize>> {
    Reduction::new(Vec::new, |all, part| all.extend(part)).ordered()
}

fn append(ctx: &Context, list: &Data<Vec<usize>>, op: &Reduction<Vec<usize>>, n: usize) {
    ctx.task(list.reduce(op)).run(move |list| list.push(n));
}

#[test]
fn extremes_follow_one_rule_in_any_order_and_every_form() {
    const INF: f64 = f64::INFINITY;
    let cases = [
        ([1.0, -f64::NAN, 100.0], f64::NAN, f64::NAN),
        ([INF, f64::NAN, -INF], f64::NAN, f64::NAN),
        ([0.0, -0.0, 0.0], -0.0, 0.0),
        ([-0.0, -0.0, -0.0], -0.0, -0.0),
        ([INF, -INF, 3.0], -INF, INF),
    ];
    watchdog(move || {
        let ctx = context(3)?;
        let places = places(&ctx)?;
        for (mut values, least, most) in cases {
            for (op, expected) in [(Reduction::min(), least), (Reduction::max(), most)] {
                for _ in 0..3 {
                    values.rotate_left(1);
                    let totals = [(); 3].map(|()| ctx.value(values[0]));
                    for value in [values[1], values[2]] {
                        (ctx.task(totals[0].reduce(&op))).run(move |own| *own = value);
                    }
                    let rule = op.clone();
                    (ctx.task(totals[1].reduce(&op)))
                        .parallel_for(1..3, move |n, own| rule.combine(own, values[n]));
                    let pick = Kernel::new("pick").rust(move |call| {
                        call.write::<f64>(0)?[0] = values[call.scalar::<u64>(0)? as usize];
                        Ok(())
                    });
                    let task = ctx.task(totals[2].reduce(&op)).on_any(&places);
                    task.parallel_for(1..3, Spread::Blocked, &pick);
                    for total in totals {
                        assert_eq!(total.get()?.to_bits(), expected.to_bits(), "{values:?}");
                    }
                }
            }
        }
        Ok(())
    });
}

#[test]
fn ordered_sums_of_tasks_and_replays_have_the_bits_of_a_sequential_one() {
    for workers in [1, 2, 5] {
        watchdog(move || {
            let ctx = context(workers)?;
            let sum = Reduction::sum().ordered();
            let (fresh, replayed) = (ctx.data(vec![0.0; 2]), ctx.value(0.0));
            let mut graph = ctx.graph_builder();
            for n in 0..1000 {
                (ctx.task(fresh.reduce(&sum))).run(move |own| own[1] += term(n % 500));
            }
            for n in 0..500 {
                let task = ctx.task(replayed.reduce(&sum)).priority(n as i32 % 3);
                task.record(&mut graph, move |own| *own += term(n));
            }
            let graph = graph.build()?;
            graph.replay();
            graph.replay();
            let expected: f64 = (0..1000).map(|n| term(n % 500)).sum();
            assert_eq!((fresh.to_vec()?[1], replayed.get()?), (expected, expected));
            Ok(())
        });
    }
}

#[test]
fn an_ordered_loop_has_the_same_bits_on_any_number_of_workers() {
    let run = |workers, count: usize| -> Result<f64> {
        let ctx = context(workers)?;
        let (total, list) = (ctx.value(0.0), ctx.value(Vec::new()));
        let sum = Reduction::sum().ordered();
        ctx.task((total.reduce(&sum), [list.reduce(&listing())]))
            .parallel_for(0..count, |n, (total, [list])| {
                *total += term(n);
                list.push(n);
            });
        assert!(list.get()?.into_iter().eq(0..count));
        total.get()
    };
    watchdog(move || {
        for count in [0, 1, 7, 257, 20_011] {
            let alone = run(1, count)?;
            assert_eq!([run(2, count)?, run(5, count)?], [alone; 2]);
        }
        Ok(())
    });
}

#[test]
fn tasks_kernels_loops_and_readers_keep_one_order() {
    watchdog(|| {
        let ctx = context(3)?;
        let (place, total) = (ctx.place("cpu:0")?, ctx.value(0.0));
        let (sum, mut expected) = (Reduction::sum().ordered(), 0.0);
        let add = Kernel::new("add").rust(|call| {
            call.write::<f64>(0)?[0] += call.scalar::<f64>(0)?;
            Ok(())
        });
        for n in 0..300 {
            let task = ctx.task(total.reduce(&sum));
            expected += term(n);
            match n % 10 {
                3 | 4 => task.on(&place).arg(term(n)).launch(&add),
                7 => task.parallel_for(n..n + 1, |n, own| *own += term(n)),
                _ => task.run(move |own| *own += term(n)),
            };
            if n % 7 == 0 {
                (ctx.task(total.read())).run(move |total| assert_eq!(*total, expected));
            }
        }
        assert_eq!(total.get()?, expected);
        ctx.wait_all()
    });
}

#[test]
fn ordered_tasks_overlap_but_only_within_a_window() {
    watchdog(|| {
        let ctx = context(2)?;
        let (list, op, gate) = (ctx.value(Vec::new()), listing(), Gate::new());
        let (turns, ran) = (ctx.token(), Arc::new(AtomicUsize::new(0)));
        let latch = gate.latch();
        ctx.task(list.reduce(&op)).run(move |list| {
            latch.pass();
            list.push(0);
        });
        for n in 1..100 {
            let ran = ran.clone();
            (ctx.task((list.reduce(&op), turns.commute()))).run(move |(list, _)| {
                list.push(n);
                ran.fetch_add(1, SeqCst);
            });
        }
        eventually(|| ran.load(SeqCst) >= 7);
        linger();
        assert_eq!(ran.load(SeqCst), 7);
        gate.open();
        assert!(list.get()?.into_iter().eq(0..100));
        Ok(())
    });
}

#[test]
fn a_reducer_may_wait_for_one_that_is_far_outside_the_window() {
    watchdog(|| {
        let (ctx, gate) = (context(2)?, Gate::new());
        let (list, op, token) = (ctx.value(Vec::new()), listing(), ctx.token());
        let (same, last, latch) = (ctx.clone(), list.reduce(&op), gate.latch());
        let last = ctx.flatten(ctx.task(()).run(move |()| {
            latch.pass();
            same.task(last).run(|list| list.push(100))
        }));
        ctx.task((last, token.write())).run(|_| {});
        (ctx.task((token.read(), list.reduce(&op)))).run(|(_, list)| list.push(0));
        (1..100).for_each(|n| append(&ctx, &list, &op, n));
        gate.open();
        ctx.wait_all()?;
        assert!(list.get()?.into_iter().eq(0..=100));
        Ok(())
    });
}

#[test]
fn reducers_that_are_skipped_cancelled_refused_or_fail_hold_nobody_up() {
    watchdog(|| {
        let ctx = context(2)?;
        let (list, op, cancelled) = (ctx.value(Vec::new()), listing(), ctx.group());
        let (unwritten, gate) = (ctx.data_from_shape::<u8>(&[1])?, Gate::new());
        let spared = || list.reduce(&op).intact_if_skipped();
        let latch = gate.latch();
        let late = ctx.task(()).try_run(move |()| {
            latch.pass();
            Err::<(), _>("no")
        });
        // The others are parked behind this one, which is left to combine them as it is skipped.
        ctx.task((spared(), late)).run(|(list, ())| list.push(999));
        cancelled.cancel();
        for n in 0..50 {
            append(&ctx, &list, &op, n);
            match n % 3 {
                0 => cancelled.task(spared()).run(|list| list.push(999)),
                1 => (ctx.task((spared(), unwritten.read()))).run(|(list, _)| list.push(999)),
                _ => ctx.task([(); 12].map(|()| spared())).run(|_| {}),
            };
        }
        linger();
        gate.open();
        assert!(list.get()?.into_iter().eq(0..50));

        ctx.task(list.reduce(&op)).run(|_| panic!("no"));
        (0..50).for_each(|n| append(&ctx, &list, &op, n));
        let error = list.get().unwrap_err();
        assert_eq!(error.first_cause().kind(), ErrorKind::Panicked);
        ctx.task(list.overwrite()).run(Vec::clear);
        (0..50).for_each(|n| append(&ctx, &list, &op, n));
        assert!(list.get()?.into_iter().eq(0..50));
        Ok(())
    });
}

#[test]
fn a_panic_in_combining_is_reported_when_a_skipped_reducer_meets_it() {
    watchdog(|| {
        let (ctx, gate) = (context(2)?, Gate::new());
        let op = Reduction::new(|| 0u32, |_, _| panic!("no sum")).ordered();
        let (total, latch) = (ctx.value(0u32), gate.latch());
        let late = ctx.task(()).try_run(move |()| {
            latch.pass();
            Err::<(), _>("no")
        });
        let skipped = (ctx.task((total.reduce(&op).intact_if_skipped(), late))).run(|_| {});
        ctx.task(total.reduce(&op)).run(|own| *own = 1).wait()?;
        gate.open();
        skipped.wait().unwrap_err();
        assert_eq!(ctx.wait_all().unwrap_err().kind(), ErrorKind::Panicked);
        Ok(())
    });
}

#[test]
fn several_submitters_each_keep_their_order_and_readers_miss_nothing() {
    watchdog(|| {
        let ctx = context(2)?;
        // Wide tasks take long to submit, so that submissions overlap even on one core.
        let (lists, op) = ([(); 300].map(|()| ctx.value(Vec::new())), listing());
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let (ctx, lists, op) = (&ctx, &lists, &op);
                scope.spawn(move || {
                    for n in (thread..200).step_by(4) {
                        let mut all = Vec::from_iter(lists.iter().map(|list| list.reduce(op)));
                        all.rotate_left(n);
                        (ctx.task(all)).run(move |all| all.into_iter().for_each(|own| own.push(n)));
                        (ctx.task(lists[0].read())).run(move |list| assert!(list.contains(&n)));
                    }
                });
            }
        });
        let all = lists[0].get()?;
        assert_eq!(all.len(), 200);
        for list in &lists {
            assert_eq!(list.get()?, all);
        }
        assert!((0..4).all(|thread| all.iter().filter(|&n| n % 4 == thread).is_sorted()));
        ctx.wait_all()
    });
}
