//! Replays as the drivers' own graphs. The clock stands still, so no plan depends on the machine's load.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use taskweft::{Bindings, Context, Data, ErrorKind, Graph, Kernel, Parameter, Place, Result};
use taskweft_places::Kind;
use taskweft_places::testing::skip;
use taskweft_tests::heap::ALLOCATIONS;
use taskweft_tests::planned::{Notices, Tangle, replay_until_planned};
use taskweft_tests::{double, eventually, linger};

use crate::child::setting;
use crate::rig::{calls, image};

const BUDGET: usize = 1 << 20;

fn kernel(entry: &'static str) -> Kernel {
    (Kernel::new(entry).cuda_binary(image(Kind::Cuda), entry)).hip_binary(image(Kind::Hip), entry)
}

fn with_place(kind: Kind, test: impl FnOnce(&Context, &Place) -> Result<()>) {
    let ctx = Context::builder().workers(2).build().unwrap();
    let name = format!("{}:0", kind.prefix());
    test(
        &ctx,
        &ctx.place_builder(&name)
            .memory_budget(BUDGET)
            .open()
            .unwrap(),
    )
    .unwrap();
    ctx.close().unwrap();
}

/// So many launches that add one, to each datum in turn.
fn additions(ctx: &Context, place: &Place, data: &[Data<[u32]>], launches: usize) -> Result<Graph> {
    let (add, mut graph) = (kernel("double_add_1"), ctx.graph_builder());
    for datum in data.iter().cycle().take(launches) {
        unsafe { (ctx.task(datum.write()).on(place).arg(1u32)).record_unchecked(&mut graph, &add) };
    }
    graph.build()
}

/// So many launches that add a parameter.
fn additions_of(
    ctx: &Context,
    place: &Place,
    x: &Data<[u32]>,
    amount: &Parameter<u32>,
    launches: usize,
) -> Result<Graph> {
    let (add, mut graph) = (kernel("double_add_1"), ctx.graph_builder());
    for _ in 0..launches {
        let task = ctx.task(x.write()).on(place).parameter(amount);
        unsafe { task.record_unchecked(&mut graph, &add) };
    }
    graph.build()
}

fn tangle(ctx: &Context, place: &Place, launches: usize) -> Result<Tangle> {
    unsafe { Tangle::new(ctx, place, &kernel("double_axpy"), launches) }
}

/// Has the place give up all its memory, so that data comes back at other addresses.
fn evict_all(ctx: &Context, place: &Place) -> Result<()> {
    ctx.data(vec![0u8; BUDGET]).prefetch(place).wait()?;
    place.trim_memory();
    Ok(())
}

on_both! {
    a_replay_of_a_thousand_launches_makes_fewer_than_ten_calls ["STILL_CLOCK=1 JITTER=0"] |kind| {
        with_place(kind, |ctx, place| {
            for width in [1, 8] {
                let data = Vec::from_iter((0..width).map(|_| ctx.data(vec![0u32])));
                let graph = additions(ctx, place, &data, 1000)?;
                let replays = replay_until_planned(ctx, &graph, 1000);
                // How often the host asks whether it is over depends on how long that takes.
                let names = ["total", "graph_launch", "event_query", "current_get", "current_set", "capture_mode"];
                let (mut to_send, mut replay) = ([0; 2], None);
                let [total, graphs, polls @ ..] = calls(names, || {
                    to_send = calls(["own", "graph_launch"], || replay = Some(graph.replay()));
                    replay.unwrap().wait().unwrap();
                });
                let others = total - polls.iter().sum::<u64>();
                println!("{to_send:?} to send, {total} in all, {others} with no binding or query");
                assert!(graphs == 1 && to_send[0] < 10 && others < 10);
                assert_eq!(data[0].to_vec()?, [(replays + 1) * 1000 / width]);
            }
            Ok(())
        });
    }

    the_calls_of_a_wait_for_a_long_replay_do_not_grow_with_its_time ["STILL_CLOCK=1 JITTER=0"] |kind| {
        with_place(kind, |ctx, place| {
            let (flag, (sender, address)) = (ctx.data(vec![1u32]), mpsc::channel());
            let tell = move |raw: &taskweft::device::RawLaunch<'_>| Ok(sender.send(raw.buffer(0) as usize)?);
            unsafe { ctx.task(flag.write()).on(place).enqueue(tell) }.wait()?;
            // The double's device memory is on the heap.
            let is_open = unsafe { AtomicU32::from_ptr(address.recv().unwrap() as *mut u32) };
            // A hint holds until there are three measurements.
            let task = || ctx.task(flag.write()).on(place).cost(Duration::from_micros(100));
            let (gate, mut graph) = (kernel("double_gate"), ctx.graph_builder());
            unsafe { task().launch_unchecked(&gate) }.wait()?;
            (0..20).for_each(|_| unsafe { task().record_unchecked(&mut graph, &gate) });
            let graph = graph.build()?;
            assert_eq!(replay_until_planned(ctx, &graph, 20), 1);

            is_open.store(0, Ordering::Release);
            let (queries, replay) = (double::count("event_query"), graph.replay());
            // Whichever thread has sent it is back once the driver is asked about it.
            eventually(|| double::count("event_query") > queries);
            let before = double::count("event_synchronize");
            std::thread::scope(|scope| {
                let waiter = scope.spawn(|| calls(["own"], || replay.wait().unwrap()));
                // On HIP a wait in the driver is a loop of queries. It binds once, and each poll does anew.
                eventually(|| match kind {
                    Kind::Cuda => double::count("event_synchronize") > before,
                    _ => matches!(calls(["event_query", "current_get"], linger), [(1..), 0]),
                });
                let start = Instant::now();
                let [meanwhile] = calls(["total"], linger);
                // The completion thread has up to four polls under way or due, and doubts once in 100 ms.
                let most = 6 * (5 + start.elapsed().as_millis() as u64 / 100);
                is_open.store(1, Ordering::Release);
                let [own] = waiter.join().unwrap();
                // One wait and two readings of the clock, with a binding for each of the two.
                assert!(kind == Kind::Hip || (own <= 13 && meanwhile <= most), "{own} and {meanwhile}");
            });
            Ok(())
        });
    }

    a_graph_of_one_stretch_is_not_planned_again ["STILL_CLOCK=1 JITTER=0"] |kind| {
        with_place(kind, |ctx, place| {
            let data = Vec::from_iter((0..100).map(|_| ctx.data(vec![0u32])));
            let graph = additions(ctx, place, &data, 100)?;
            replay_until_planned(ctx, &graph, 3);
            for number in 0..70 {
                let before = ALLOCATIONS.get();
                let replay = graph.replay();
                // Planning allocates for each datum.
                let made = ALLOCATIONS.get() - before;
                assert!(made < data.len(), "{made} allocations in replay {number}");
                replay.wait()?;
            }
            Ok(())
        });
    }

    an_mlir_function_is_in_a_graph_unless_it_fills ["STILL_CLOCK=1 JITTER=0"] |kind| {
        with_place(kind, |ctx, place| {
            let [one, fill] = ["one", "fill"].map(|name| Kernel::new(name).mlir(include_str!("plans.mlir")));
            let diagonal = |value| Vec::from_iter((0..4096).map(|at| if at % 65 == 0 { value } else { 0i32 }));
            let [two, x, y] = [2, 1, 0].map(|value| ctx.data(diagonal(value)));
            let mut graph = ctx.graph_builder();
            for (from, to) in [(&x, &y), (&y, &x), (&x, &y)] {
                ctx.task((two.read(), from.read(), to.overwrite())).on(place).record(&mut graph, &one);
            }
            let graph = graph.build()?;
            match graph.replay().wait() {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    skip(error);
                    return Ok(());
                }
                outcome => outcome?,
            }
            let counted = ["launch", "fill", "graph_launch"];
            assert_eq!(calls(counted, || graph.replay().wait().unwrap()), [0, 0, 1]);
            assert_eq!(y.to_vec()?, diagonal(32));

            let (filled, mut graph) = (ctx.data(vec![0i32; 77]), ctx.graph_builder());
            for value in 0..8i32 {
                ctx.task(filled.overwrite()).on(place).arg(value).record(&mut graph, &fill);
            }
            let graph = graph.build()?;
            replay_until_planned(ctx, &graph, 8);
            assert_eq!(calls(counted, || graph.replay().wait().unwrap()), [0, 8, 0]);
            assert_eq!(filled.to_vec()?, [7; 77]);
            Ok(())
        });
    }

    a_graph_keeps_the_order_and_follows_its_buffers ["STILL_CLOCK=1 CAPTURING=1"] |kind| {
        with_place(kind, |ctx, place| {
            let tangle = tangle(ctx, place, 60)?;
            let replays = replay_until_planned(ctx, &tangle.graph, 60);
            let counted = ["launch", "graph_launch", "instantiate", "graph_update"];
            let thrice = || {
                (0..3).for_each(|_| drop(tangle.graph.replay()));
                ctx.wait_all().unwrap();
            };
            assert_eq!(calls(counted, thrice), [0, 3, 0, 0]);
            evict_all(ctx, place)?;
            assert_eq!(calls(counted, thrice), [0, 3, 0, 60]);
            tangle.assert_replayed(replays + 6)
        });
    }

    bound_graphs_share_a_plan_and_run_at_once ["STILL_CLOCK=1"] |kind| {
        with_place(kind, |ctx, place| {
            let (x, amount) = (ctx.data(vec![0u32]), Parameter::new(1u32));
            let graph = additions_of(ctx, place, &x, &amount, 10)?;
            replay_until_planned(ctx, &graph, 10);
            // More than there are graphs, of which none may be changed while it waits.
            place.hold()?;
            let mut requests = Vec::new();
            for number in 0..12u32 {
                let own = ctx.data(vec![0u32]);
                graph.bind(&Bindings::new().data(&x, &own).scalar(&amount, number))?.replay();
                requests.push(own);
            }
            let [graphs, launches] = calls(["graph_launch", "launch"], || {
                place.release();
                ctx.wait_all().unwrap();
            });
            assert!(graphs >= 8 && 10 * graphs + launches == 120, "{graphs} and {launches}");
            for (number, own) in (0..).zip(&requests) {
                assert_eq!(own.to_vec()?, [10 * number]);
            }

            let other_amount = graph.bind(&Bindings::new().data(&x, &requests[0]).scalar(&amount, 7))?;
            let looped = || other_amount.repeat(5).unwrap().replay().wait().unwrap();
            let [launches, graphs, made] = calls(["launch", "graph_launch", "instantiate"], looped);
            assert_eq!((launches, graphs, made, requests[0].to_vec()?), (0, 5, 0, vec![350]));
            Ok(())
        });
    }

    threads_replay_one_plan_while_its_buffers_move ["STILL_CLOCK=1"] |kind| {
        with_place(kind, |ctx, place| {
            let (x, amount) = (ctx.data(vec![0u32]), Parameter::new(1u32));
            let graph = additions_of(ctx, place, &x, &amount, 5)?;
            let replays = replay_until_planned(ctx, &graph, 5);
            let serve = |thread: u32| -> Result<()> {
                for number in 10 * thread..10 * (thread + 1) {
                    let own = ctx.data(vec![0u32]);
                    let bound = graph.bind(&Bindings::new().data(&x, &own).scalar(&amount, number))?;
                    let both = [bound.replay(), graph.replay()];
                    if number % 4 == 0 {
                        evict_all(ctx, place)?;
                    }
                    bound.replay().wait()?;
                    both.into_iter().try_for_each(|replay| replay.wait())?;
                    assert_eq!(own.to_vec()?, [10 * number]);
                }
                Ok(())
            };
            std::thread::scope(|scope| {
                for thread in 0..4 {
                    scope.spawn(move || serve(thread).unwrap());
                }
            });
            assert_eq!(x.to_vec()?, [5 * (replays + 40)]);
            assert!(double::count("graph_launch") > 40);
            Ok(())
        });
    }

    a_refused_graph_falls_back_with_a_warning [
        "STILL_CLOCK=1 FAIL=graph_create:1+",
        "STILL_CLOCK=1 FAIL=graph_add:5+:2",
        "STILL_CLOCK=1 FAIL=instantiate:1+",
        "STILL_CLOCK=1 FAIL=graph_update:3+",
        "STILL_CLOCK=1 FAIL=graph_launch:2+:1"
    ] |kind| {
        let notices = Notices::listen();
        with_place(kind, |ctx, place| {
            let x = [ctx.data(vec![0u32])];
            let graph = additions(ctx, place, &x, 10)?;
            let replays = replay_until_planned(ctx, &graph, 10);
            evict_all(ctx, place)?;
            let listed = || (0..3).for_each(|_| graph.replay().wait().unwrap());
            assert_eq!(calls(["launch"], listed), [30]);
            assert_eq!(x[0].to_vec()?, [(replays + 3) * 10]);
            Ok(())
        });
        assert_eq!(notices.count(&["WARN", "refused a graph", kind.prefix(), " gave "]), 1);
    }

    a_graph_that_may_have_started_is_not_run_again [
        "STILL_CLOCK=1 FAIL=graph_launch:2",
        "STILL_CLOCK=1 FAIL=graph_launch:2:700"
    ] |kind| {
        with_place(kind, |ctx, place| {
            let x = [ctx.data(vec![0u32])];
            let graph = additions(ctx, place, &x, 10)?;
            let replays = replay_until_planned(ctx, &graph, 10);
            x[0].to_vec()?;
            let is_lost = setting("FAIL").unwrap().ends_with("700");
            let outcome = graph.replay().wait();
            if kind == Kind::Cuda && !is_lost {
                assert_eq!(outcome.and(x[0].to_vec())?, [(replays + 1) * 10]);
                return Ok(());
            }
            let error = outcome.unwrap_err();
            let expected = if is_lost { ErrorKind::DeviceLost } else { ErrorKind::Device };
            assert_eq!((error.kind(), error.count()), (expected, 10));
            assert!(x[0].to_vec().is_err());
            // A lost device refuses to free.
            assert!(ctx.close().is_ok() || is_lost);
            Ok(())
        });
    }

    a_refused_step_of_a_list_fails_only_what_depends_on_it ["STILL_CLOCK=1 FAIL=launch:24"] |kind| {
        let ctx = Context::new().unwrap();
        let name = format!("{}:0", kind.prefix());
        let place = ctx.place_builder(&name).streams(1).driver_graphs(false).open().unwrap();
        let data = [0; 2].map(|value: u32| ctx.data(vec![value]));
        let graph = additions(&ctx, &place, &data, 10).unwrap();
        assert_eq!(replay_until_planned(&ctx, &graph, 10), 2);
        let error = graph.replay().wait().unwrap_err();
        assert_eq!((error.kind(), error.count()), (ErrorKind::Device, 4));
        assert_eq!((data[0].to_vec().unwrap(), data[1].to_vec().is_err()), (vec![15], true));
        assert_eq!(double::count("graph_create"), 0);
        ctx.close().unwrap();
    }

    graphs_go_with_their_recording_or_else_with_the_context ["STILL_CLOCK=1 JITTER=0"] |kind| {
        let mut kept = None;
        with_place(kind, |ctx, place| {
            let [first, second] = [tangle(ctx, place, 10)?, tangle(ctx, place, 10)?];
            replay_until_planned(ctx, &first.graph, 10);
            let replays = replay_until_planned(ctx, &second.graph, 10);
            first.graph.replay();
            drop(first);
            ctx.wait_all()?;
            eventually(|| double::count("graph_destroy") == 2);
            second.graph.replay();
            kept = Some((second, replays + 1));
            Ok(())
        });
        assert_eq!(double::count("graph_destroy"), 4);
        let (tangle, replays) = kept.unwrap();
        assert_eq!(tangle.graph.replay().wait().unwrap_err().kind(), ErrorKind::Closed);
        tangle.assert_replayed(replays).unwrap();
    }
}
