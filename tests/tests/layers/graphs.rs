use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use taskweft::{Context, ErrorKind, Kernel, Reduction, Result};
use taskweft_tests::{Gate, block_on, eventually, linger, watchdog};

pub fn context(workers: usize) -> Result<Context> {
    Context::builder().workers(workers).build()
}

fn add() -> Kernel {
    Kernel::new("add").rust(|call| {
        let amount: u32 = call.scalar(0)?;
        call.write::<u32>(0)?.iter_mut().for_each(|x| *x += amount);
        Ok(())
    })
}

#[test]
fn a_replay_is_one_instant_for_other_threads() {
    watchdog(|| {
        let ctx = context(3)?;
        let (from, to) = (ctx.value(0i64), ctx.value(0i64));
        let mut transfer = ctx.graph_builder();
        ctx.task(from.write()).record(&mut transfer, |n| *n -= 1);
        ctx.task(to.write()).record(&mut transfer, |n| *n += 1);
        let transfer = transfer.build()?;
        thread::scope(|threads| {
            for _ in 0..3 {
                threads.spawn(|| (0..500).for_each(|_| drop(transfer.replay())));
            }
            for _ in 0..500 {
                ctx.task((from.read(), to.read()))
                    .run(|(from, to)| assert_eq!(from + to, 0));
            }
        });
        assert_eq!(to.get()?, 1500);
        ctx.wait_all()
    });
}

#[test]
fn a_long_step_holds_up_only_its_dependents() {
    // The slow step is the first, in the middle, and the last but one.
    for slow in [0, 50, 98] {
        watchdog(move || {
            let ctx = context(2)?;
            let gate = Gate::new();
            let (x, ran) = (ctx.value(0), Arc::new(AtomicUsize::new(0)));
            let mut graph = ctx.graph_builder();
            for step in 0..100 {
                let (latch, ran) = (gate.latch(), ran.clone());
                if step == slow {
                    ctx.task(x.write()).record(&mut graph, move |x| {
                        latch.pass();
                        *x = 1;
                    });
                    ctx.task(x.write()).record(&mut graph, |x| *x *= 7);
                } else {
                    ctx.task(()).record(&mut graph, move |()| {
                        ran.fetch_add(1, Ordering::Relaxed);
                    });
                }
            }
            let replay = graph.build()?.replay();
            eventually(|| ran.load(Ordering::Relaxed) == 99);
            assert!(!replay.is_finished());
            gate.open();
            replay.wait()?;
            assert_eq!((x.get()?, ran.load(Ordering::Relaxed)), (7, 99));
            Ok(())
        });
    }
}

#[test]
fn readers_and_reducers_overlap_within_and_between_replays() {
    watchdog(|| {
        let ctx = context(4)?;
        let gate = Gate::new();
        let (x, total) = (ctx.value(2u32), ctx.value(0u32));
        let weights = ctx.data(vec![5u32]).freeze()?;
        let mut graph = ctx.graph_builder();
        for latch in [gate.latch(), gate.latch()] {
            ctx.task((x.read(), weights.read(), total.reduce(&Reduction::sum())))
                .record(&mut graph, move |(x, weights, total)| {
                    latch.pass();
                    *total += x * weights[0];
                });
        }
        let graph = graph.build()?;
        graph.replay();
        graph.replay();
        gate.await_arrivals(4);
        gate.open();
        assert_eq!(total.get()?, 40);
        Ok(())
    });
}

#[test]
fn a_failure_marks_what_its_step_writes_and_skips_its_dependents() {
    watchdog(|| {
        let ctx = context(2)?;
        let [bad, derived, other] = [0; 3].map(|n: u32| ctx.value(n));
        let mut graph = ctx.graph_builder();
        ctx.task(bad.overwrite())
            .name("parse")
            .try_record(&mut graph, |n| "x".parse().map(|value| *n = value));
        ctx.task((bad.read(), derived.write()))
            .record(&mut graph, |_| unreachable!());
        ctx.task(other.write()).record(&mut graph, |n| *n += 1);
        let graph = graph.build()?;

        let error = graph.replay().wait().unwrap_err();
        assert_eq!(
            (error.kind(), error.task_name(), error.count()),
            (ErrorKind::Failed, Some("parse"), 2)
        );
        assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
        let skipped = derived.get().unwrap_err();
        assert_eq!(skipped.first_cause().task_name(), Some("parse"));
        assert_eq!(other.get()?, 1);
        ctx.wait_all()?;

        graph.replay();
        assert_eq!(ctx.wait_all().unwrap_err().count(), 2);
        assert_eq!(other.get()?, 2);
        Ok(())
    });
}

#[test]
fn a_group_cancels_the_steps_that_have_not_started_and_waits_for_children() {
    watchdog(|| {
        let ctx = context(2)?;
        let gate = Gate::new();
        let [first, shared, last] = [0; 3].map(|n: u32| ctx.value(n));
        let (latch, inner) = (gate.latch(), ctx.clone());
        let mut graph = ctx.graph_builder();
        ctx.task(first.write()).record(&mut graph, move |n| {
            latch.pass();
            *n += 1;
            inner.task(()).run(|()| ());
        });
        ctx.task((
            first.read(),
            shared.write().intact_if_skipped(),
            last.write(),
        ))
        .record(&mut graph, |(_, shared, _)| *shared += 1);
        let (graph, group) = (graph.build()?, ctx.group());
        graph.replay_in(&group);
        gate.await_arrivals(1);
        group.cancel();
        gate.open();
        let error = group.wait().unwrap_err();
        assert_eq!((error.kind(), error.count()), (ErrorKind::Cancelled, 2));
        assert_eq!((first.get()?, shared.get()?), (1, 0));
        assert!(last.get().is_err());
        ctx.wait_all()
    });
}

#[test]
fn a_replay_takes_one_place_under_the_limit() {
    watchdog(|| {
        let ctx = Context::builder().workers(1).max_pending_tasks(1).build()?;
        let gate = Gate::new();
        let (x, latch) = (ctx.value(0), gate.latch());
        let mut graph = ctx.graph_builder();
        ctx.task(x.write())
            .record(&mut graph, move |_| latch.pass());
        for _ in 0..10 {
            ctx.task(x.commute()).record(&mut graph, |x| *x += 1);
        }
        let graph = graph.build()?;
        graph.prepare().try_submit().expect("there is room");
        let handed_back = graph.prepare().try_submit().unwrap_err();
        gate.open();
        block_on(async { handed_back.submit_async().await.await })?;
        assert_eq!(x.get()?, 20);
        ctx.close()?;
        assert_eq!(graph.replay().wait().unwrap_err().kind(), ErrorKind::Closed);
        Ok(())
    });
}

#[test]
fn launches_are_issued_ahead_within_and_between_replays() {
    watchdog(|| {
        let ctx = context(1)?;
        let place = ctx.place("cpu:0")?;
        let gate = Gate::new();
        let (latch, busy, add) = (gate.latch(), gate.latch(), add());
        let stall = Kernel::new("stall").rust(move |_| {
            latch.pass();
            Ok(())
        });
        let x = ctx.data(vec![0u32; 4]);
        let mut graph = ctx.graph_builder();
        ctx.task(x.write()).on(&place).record(&mut graph, &stall);
        for amount in [1u32, 10] {
            (ctx.task(x.write()).on(&place).arg(amount)).record(&mut graph, &add);
        }
        let graph = graph.build()?;
        // With the only worker busy and the first kernel stalled, nothing can make a round trip.
        ctx.task(()).run(move |()| busy.pass());
        gate.await_arrivals(1);
        let replays = [graph.replay(), graph.replay()];
        // This sends nothing, so it ends as soon as all the launches before it are planned.
        x.unpin(&place).wait()?;
        assert!(!replays[0].is_finished());
        gate.open();
        assert_eq!(x.to_vec()?, [22; 4]);
        replays.into_iter().try_for_each(|replay| replay.wait())
    });
}

#[test]
fn a_failed_kernel_is_named_and_skips_the_host_step_behind_it() {
    watchdog(|| {
        let ctx = context(2)?;
        let place = ctx.place("cpu:0")?;
        let broken = Kernel::new("broken").rust(|_| Err("no good".into()));
        let [x, y] = [0, 1].map(|_| ctx.data(vec![0u32]));
        let mut graph = ctx.graph_builder();
        ctx.task(x.write()).on(&place).record(&mut graph, &broken);
        ctx.task(x.read()).record(&mut graph, |_| unreachable!());
        (ctx.task(y.write()).on(&place).arg(3u32)).record(&mut graph, &add());
        let error = graph.build()?.replay().wait().unwrap_err();
        assert_eq!((error.task_name(), error.count()), (Some("broken"), 2));
        assert_eq!(y.to_vec()?, [3]);
        Ok(())
    });
}

#[test]
fn a_class_limits_recorded_tasks() {
    watchdog(|| {
        let ctx = Context::builder().workers(3).class("one", 1).build()?;
        let gate = Gate::new();
        let mut graph = ctx.graph_builder();
        for latch in [gate.latch(), gate.latch()] {
            (ctx.task(()).class("one")).record(&mut graph, move |()| latch.pass());
        }
        let replay = graph.build()?.replay();
        gate.await_arrivals(1);
        linger();
        assert_eq!(gate.arrivals(), 1);
        gate.open();
        replay.wait()?;
        assert_eq!(gate.arrivals(), 2);
        Ok(())
    });
}

#[test]
fn mistakes_are_errors_that_name_the_cause() {
    watchdog(|| {
        let (ctx, other) = (context(1)?, context(1)?);
        let (x, foreign, group) = (ctx.value(0), other.value(0), ctx.group());
        let refused = |cause: &str, record: &dyn Fn(&mut taskweft::GraphBuilder)| {
            let mut graph = ctx.graph_builder();
            record(&mut graph);
            let text = graph.build().unwrap_err().to_string();
            assert!(text.contains(cause) && text.contains(file!()), "{text}");
        };
        refused("same data twice", &|graph| {
            ctx.task((x.read(), x.write())).record(graph, |_| {});
        });
        refused("data of another context", &|graph| {
            ctx.task(foreign.read()).record(graph, |_| {});
        });
        refused("another context", &|graph| {
            other.task(()).record(graph, |()| {})
        });
        refused("group", &|graph| group.task(()).record(graph, |()| {}));

        let empty = ctx.graph_builder().build()?;
        empty.replay().wait()?;
        let error = empty.replay_in(&other.group()).wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        Ok(())
    });
}

#[test]
fn data_that_was_taken_or_frozen_since_refuses_the_step() {
    watchdog(|| {
        let ctx = context(2)?;
        let [taken, frozen] = [0, 1].map(|_| ctx.data(vec![1]));
        let mut graph = ctx.graph_builder();
        ctx.task(taken.read())
            .record(&mut graph, |_| unreachable!());
        ctx.task(frozen.write())
            .record(&mut graph, |_| unreachable!());
        let graph = graph.build()?;
        assert_eq!(taken.into_vec()?[..], frozen.freeze()?[..]);
        let error = graph.replay().wait().unwrap_err();
        assert_eq!((error.kind(), error.count()), (ErrorKind::Invalid, 2));
        Ok(())
    });
}

#[test]
fn a_long_chain_needs_no_stack_and_its_bodies_go_with_the_graph() {
    watchdog(|| {
        let ctx = context(2)?;
        let (place, add, captured) = (ctx.place("cpu:0")?, add(), Arc::new(()));
        let x = ctx.data(vec![0u32]);
        let mut graph = ctx.graph_builder();
        for _ in 0..5000 {
            (ctx.task(x.write()).on(&place).arg(1u32)).record(&mut graph, &add);
        }
        let own = captured.clone();
        ctx.task(x.read()).record(&mut graph, move |x| {
            assert_eq!((x[0], Arc::strong_count(&own)), (5000, 2));
        });
        graph.build()?.replay();
        ctx.wait_all()?;
        assert_eq!(Arc::strong_count(&captured), 1);
        Ok(())
    });
}

#[test]
fn a_refused_replay_marks_what_its_tasks_write() {
    watchdog(|| {
        let (ctx, other) = (context(2)?, context(1)?);
        let (place, group) = (ctx.place("cpu:0")?, other.group());
        for on_device in [false, true] {
            let [read, intact, written, launched] = [0; 4].map(|n: u32| ctx.value(n));
            let mut graph = ctx.graph_builder();
            ctx.task((read.read(), intact.write().intact_if_skipped()))
                .record(&mut graph, |_| unreachable!());
            ctx.task(written.write())
                .record(&mut graph, |_| unreachable!());
            if on_device {
                (ctx.task(launched.write()).on(&place).arg(1u32)).record(&mut graph, &add());
            }
            let error = graph.build()?.replay_in(&group).wait().unwrap_err();
            assert_eq!((error.kind(), error.count()), (ErrorKind::Invalid, 1));
            let marked = written.get().unwrap_err().to_string();
            assert!(marked.contains("different contexts"), "{marked}");
            assert_eq!((read.get()?, intact.get()?), (0, 0));
            assert_eq!(launched.get().is_err(), on_device);
        }
        group.wait().and(ctx.wait_all())
    });
}

#[test]
fn a_panic_in_a_captures_drop_is_contained_whoever_lets_the_graph_go_last() {
    struct Bomb(Arc<AtomicUsize>);
    impl Drop for Bomb {
        fn drop(&mut self) {
            self.0.fetch_add(1, Ordering::Relaxed);
            panic!("in a drop");
        }
    }
    watchdog(|| {
        let (ctx, dropped) = (context(2)?, Arc::new(AtomicUsize::new(0)));
        // With no replay the caller lets go last. Otherwise the replay does, or one of its helpers.
        for replays in 0..20 {
            let (gate, mut graph) = (Gate::new(), ctx.graph_builder());
            for _ in 0..2 {
                let (bomb, latch) = (Bomb(dropped.clone()), gate.latch());
                ctx.task(()).record(&mut graph, move |()| {
                    let _captured = &bomb;
                    latch.pass();
                });
            }
            let graph = graph.build()?;
            (0..replays.min(1)).for_each(|_| drop(graph.replay()));
            drop(graph);
            gate.await_arrivals(2 * replays.min(1));
            gate.open();
            ctx.wait_all()?;
        }
        assert_eq!(dropped.load(Ordering::Relaxed), 40);
        ctx.close()
    });
}

/// Each step of the chain frees a leaf too, and the chain goes first.
#[test]
fn ready_nodes_do_not_count_as_pending_tasks() {
    watchdog(|| {
        let ctx = context(1)?;
        let (mut last, mut graph) = (ctx.value(()), ctx.graph_builder());
        ctx.task(last.write())
            .priority(1)
            .record(&mut graph, |()| ());
        for _ in 0..1000 {
            let next = ctx.value(());
            ctx.task((last.read(), next.write()))
                .record(&mut graph, |_| ());
            ctx.task(last.read()).record(&mut graph, |()| ());
            last = next;
        }
        let (inner, pending) = (ctx.clone(), ctx.value(0));
        (ctx.task((last.read(), pending.write()))).record(&mut graph, move |(_, pending)| {
            *pending = inner.pending_tasks()
        });
        graph.build()?.replay().wait()?;
        assert!((1..=4).contains(&pending.get()?), "{}", pending.get()?);
        Ok(())
    });
}

#[test]
fn the_passes_of_a_loop_leave_no_helpers_behind() {
    watchdog(|| {
        let ctx = context(1)?;
        let (x, most, mut graph) = (ctx.value(()), ctx.value(0), ctx.graph_builder());
        ctx.task(x.write()).priority(1).record(&mut graph, |()| ());
        ctx.task(x.read()).record(&mut graph, |()| ());
        let inner = ctx.clone();
        (ctx.task((x.read(), most.write()))).record(&mut graph, move |(_, most)| {
            *most = inner.pending_tasks().max(*most)
        });
        graph.build()?.repeat(2000)?.replay().wait()?;
        assert!((1..200).contains(&most.get()?), "{}", most.get()?);
        Ok(())
    });
}

#[test]
fn an_urgent_node_goes_before_the_ready_ones() {
    watchdog(|| {
        let ctx = context(1)?;
        let (x, y, mut graph) = (ctx.value(()), ctx.value(()), ctx.graph_builder());
        let (ran, before) = (Arc::new(AtomicUsize::new(0)), ctx.value(usize::MAX));
        ctx.task(x.write()).priority(1).record(&mut graph, |()| ());
        ctx.task((x.read(), y.write())).record(&mut graph, |_| ());
        for ran in std::iter::repeat_n(ran.clone(), 100) {
            (ctx.task(x.read()))
                .record(&mut graph, move |()| _ = ran.fetch_add(1, Ordering::SeqCst));
        }
        (ctx.task((y.read(), before.write())).priority(9))
            .record(&mut graph, move |(_, before)| {
                *before = ran.load(Ordering::SeqCst)
            });
        graph.build()?.replay().wait()?;
        assert_eq!(before.get()?, 0);
        Ok(())
    });
}

#[test]
fn an_urgent_pass_does_not_give_way_to_itself() {
    watchdog(|| {
        let ctx = context(1)?;
        let (x, mut graph) = (ctx.value(()), ctx.graph_builder());
        ctx.task(x.write()).priority(1).record(&mut graph, |()| ());
        (0..1000).for_each(|_| ctx.task(x.read()).record(&mut graph, |()| ()));
        graph.build()?.repeat(2)?.replay().wait()?;
        assert!(ctx.counters().tasks() < 50, "{}", ctx.counters().tasks());
        Ok(())
    });
}
