//! Replays of recorded graphs: their counters, their runners, the end of serial mode, and passes.
//!
//! Only shuttle runs these. Loom cannot see the ordering of the counters' `OnceLock`, and its own
//! assertions about the order of stores fail on them.

use std::sync::Arc;

use taskweft_scheduler::sync::{Condvar, Mutex};

use super::{Exclusive, FEW, model};
use crate::{Context, Data, ErrorKind, Graph};

/// A node that adds one to `x`, two that add `x` to one side each, and one that adds both sides to `x`.
/// A priority gives the first node a job of its own, so that the replay is shared from the start.
fn diamond(ctx: &Context, x: &Data<Exclusive>, priority: i32) -> Graph {
    let mut graph = ctx.graph_builder();
    let [left, right] = [(); 2].map(|()| ctx.value(Exclusive::default()));
    let first = ctx.task(x.write()).priority(priority);
    first.record(&mut graph, |x| x.add(1));
    for side in [&left, &right] {
        ctx.task((x.read(), side.write()))
            .record(&mut graph, |(x, side)| side.add(x.get()));
    }
    ctx.task((left.read(), right.read(), x.write()))
        .record(&mut graph, |(left, right, x)| {
            x.add(left.get() + right.get());
        });
    graph.build().unwrap()
}

fn read(ctx: &Context, x: &Data<Exclusive>) -> usize {
    ctx.task(x.read()).run(Exclusive::get).wait().unwrap()
}

#[test]
fn a_node_follows_its_predecessors_and_a_later_task_follows_all() {
    model(2, FEW, |ctx| {
        let x = ctx.value(Exclusive::default());
        diamond(ctx, &x, 1).replay();
        assert_eq!(read(ctx, &x), 3);
    });
}

#[test]
fn serial_mode_can_end_at_any_node() {
    model(2, FEW, |ctx| {
        let x = ctx.value(Exclusive::default());
        let graph = diamond(ctx, &x, 0);
        for replay in [graph.replay(), graph.replay()] {
            replay.wait().unwrap();
        }
        assert_eq!(read(ctx, &x), 14);
    });
}

/// Each node of the pair waits for the other to start, so one that is left in a queue shows as a deadlock.
#[test]
fn a_long_node_hides_none_of_the_ready_ones() {
    model(2, FEW, |ctx| {
        let (x, arrived) = (ctx.value(()), Arc::<(Mutex<usize>, Condvar)>::default());
        let mut graph = ctx.graph_builder();
        ctx.task(x.write()).priority(1).record(&mut graph, |()| ());
        for is_of_pair in [true, false, false, true] {
            let arrived = arrived.clone();
            ctx.task(x.read()).record(&mut graph, move |()| {
                let mut count = arrived.0.lock();
                *count += usize::from(is_of_pair);
                arrived.1.notify_all();
                while is_of_pair && *count < 2 {
                    count = arrived.1.wait(count);
                }
            });
        }
        graph.build().unwrap().replay().wait().unwrap();
    });
}

#[test]
fn a_failed_node_skips_its_dependents_alone_and_each_counts_once() {
    model(2, FEW, |ctx| {
        let [x, y] = [(); 2].map(|()| ctx.value(Exclusive::default()));
        let mut graph = ctx.graph_builder();
        let failing = ctx.task(x.write()).priority(1);
        failing.try_record(&mut graph, |_| Err("planned"));
        ctx.task(x.write()).record(&mut graph, |x| x.add(1));
        ctx.task(y.write()).record(&mut graph, |y| y.add(1));
        let error = graph.build().unwrap().replay().wait().unwrap_err();
        assert_eq!((error.kind(), error.count()), (ErrorKind::Failed, 2));
        assert_eq!(read(ctx, &y), 1);
    });
}

#[test]
fn a_pass_follows_the_one_before_it_and_a_later_task_follows_all() {
    model(2, FEW, |ctx| {
        let x = ctx.value(Exclusive::default());
        let twice = diamond(ctx, &x, 1).repeat_while(x.read(), |x| x.get() < 10);
        twice.unwrap().replay();
        assert_eq!(read(ctx, &x), 14);
    });
}

#[test]
fn no_pass_follows_one_that_failed_on_the_host() {
    model(2, FEW, |ctx| {
        let ([x, y], passes) = ([(); 2].map(|()| ctx.value(())), Exclusive::shared());
        let (mut graph, counter) = (ctx.graph_builder(), passes.clone());
        ctx.task(x.write())
            .try_record(&mut graph, |()| Err("planned"));
        ctx.task(y.write())
            .record(&mut graph, move |()| counter.add(1));
        let nested = graph.build().unwrap().repeat(1).unwrap();
        let error = nested.repeat(3).unwrap().replay().wait().unwrap_err();
        assert_eq!((error.kind(), error.count()), (ErrorKind::Failed, 1));
        assert_eq!(passes.get(), 1);
        assert_eq!(y.get().unwrap_err().kind(), ErrorKind::Skipped);
    });
}
