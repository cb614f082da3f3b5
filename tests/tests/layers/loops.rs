use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use taskweft::{ErrorKind, Reduction};
use taskweft_tests::{Gate, eventually, linger, watchdog};

use crate::graphs::context;

#[test]
fn every_index_of_a_random_range_gets_its_own_element_once() {
    watchdog(|| {
        let ctx = context(3)?;
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let shape = [0; 3].map(|_| random.usize(1..12));
            let [a, b, c] =
                shape.map(|extent| random.usize(..=extent / 2)..random.usize(..=extent));
            let len = shape.iter().product();
            let (cube, count) = (ctx.data_with_shape(&shape, vec![0; len])?, ctx.value(0u64));
            let place = move |i: usize, j: usize, k: usize| (i * shape[1] + j) * shape[2] + k;
            ctx.task((cube.write(), count.reduce(&Reduction::sum())))
                .parallel_for(
                    (a.clone(), b.clone(), c.clone()),
                    move |(i, j, k), (own, count)| {
                        *own += place(i, j, k) + 1;
                        *count += 1;
                    },
                );
            let mut expected = vec![0; len];
            for (i, j) in a.clone().flat_map(|i| b.clone().map(move |j| (i, j))) {
                c.clone()
                    .for_each(|k| expected[place(i, j, k)] = place(i, j, k) + 1);
            }
            assert_eq!(cube.to_vec()?, expected, "seed {seed}");
            assert_eq!(count.get()? as usize, a.len() * b.len() * c.len());
        }
        Ok(())
    });
}

#[test]
fn a_tile_lends_its_elements_or_its_rows() {
    watchdog(|| {
        let ctx = context(2)?;
        let matrix = ctx.matrix(3, 4, vec![0; 12])?;
        let source = ctx.matrix(2, 2, vec![1, 2, 3, 4])?;
        let plane = ctx.data_with_shape(&[2, 3], vec![0; 6])?;
        let tiles = matrix.tiles(2, 2)?;
        ctx.task((source.read(), tiles[0][1].write(), plane.write()))
            .parallel_for((0..2, 0..2), |(i, j), (source, own, flat)| {
                (*own, *flat) = (source[(j, i)], source[(i, j)]);
            });
        ctx.task([tiles[0][0].write()])
            .parallel_for(1..2, |_, [row]| row.fill(9));
        assert_eq!(matrix.to_vec()?, [0, 0, 1, 3, 9, 9, 2, 4, 0, 0, 0, 0]);
        assert_eq!(plane.to_vec()?, [1, 2, 0, 3, 4, 0]);
        Ok(())
    });
}

#[test]
fn a_loop_borrows_in_a_scope_and_reduces_into_a_slice() {
    watchdog(|| {
        let ctx = context(3)?;
        let samples: Vec<usize> = (0..30_000).map(|n| n % 3).collect();
        let mut histogram = [1u32; 4];
        ctx.scope(|scope| {
            let bins = scope.data(&mut histogram).reduce(&Reduction::sum());
            (scope.task(bins)).parallel_for(0..samples.len(), |i, bins| bins[samples[i]] += 1);
        })?;
        assert_eq!(histogram, [10_001, 10_001, 10_001, 1]);
        Ok(())
    });
}

#[test]
fn a_slow_index_holds_one_worker_and_the_accesses() {
    watchdog(|| {
        static DONE: AtomicUsize = AtomicUsize::new(0);
        let ctx = context(2)?;
        let gate = Gate::new();
        let (x, latch) = (ctx.data(vec![0u32; 1000]), gate.latch());
        ctx.task(x.write()).parallel_for(0..1000, move |i, own| {
            if i == 0 {
                latch.pass();
            }
            *own = 1;
            DONE.fetch_add(1, Ordering::Relaxed);
        });
        let sum = ctx.task(x.read()).run(|x| x.iter().sum::<u32>());
        eventually(|| DONE.load(Ordering::Relaxed) == 999);
        ctx.task(()).run(|()| ()).wait()?;
        assert!(!sum.is_finished());
        gate.open();
        assert_eq!(sum.wait()?, 1000);
        Ok(())
    });
}

/// A chunk that has grown over quick items takes in all the slow ones.
#[test]
fn slow_neighbours_are_shared_and_each_index_runs_once() {
    watchdog(|| {
        const ITEMS: usize = 200_000;
        let ctx = context(4)?;
        for first in [3_000, 120_000] {
            let (runs, takers) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
            let (sum, seen) = (runs.clone(), takers.clone());
            let all = ctx.task(()).parallel_for(0..ITEMS, move |i, ()| {
                sum.fetch_add(i + 1, Ordering::Relaxed);
                if (first..first + 100).contains(&i) {
                    let own = 1 << taskweft::worker_index().unwrap();
                    // They are slow only for as long as one worker has them all.
                    if seen.fetch_or(own, Ordering::Relaxed) | own == own {
                        linger();
                    }
                }
            });
            all.wait()?;
            assert_eq!(runs.load(Ordering::Relaxed), ITEMS * (ITEMS + 1) / 2);
            assert!(takers.load(Ordering::Relaxed).count_ones() > 1);
        }
        Ok(())
    });
}

/// No other worker comes to take their helpers.
#[test]
fn a_chain_of_loops_leaves_no_helpers_behind() {
    watchdog(|| {
        let (ctx, gate) = (context(2)?, Gate::new());
        let latch = gate.latch();
        ctx.task(()).run(move |()| latch.pass());
        gate.await_arrivals(1);
        let (x, mut graph) = (ctx.data(vec![0u32; 4]), ctx.graph_builder());
        let (most, inner) = (Arc::new(AtomicUsize::new(0)), ctx.clone());
        let seen = most.clone();
        ctx.task(x.write())
            .record_parallel_for(&mut graph, 0..4, move |_, _| {
                seen.fetch_max(inner.pending_tasks(), Ordering::Relaxed);
            });
        graph.build()?.repeat(500)?.replay().wait()?;
        gate.open();
        assert!(most.load(Ordering::Relaxed) < 100, "{most:?}");
        Ok(())
    });
}

#[test]
fn panics_fail_the_task_once() {
    watchdog(|| {
        let ctx = context(3)?;
        let (x, read) = (ctx.data(vec![0; 100]), ctx.value(1));
        ctx.task((x.write(), read.read()))
            .name("loop")
            .parallel_for(0..100, |i, _| assert!(i < 50));
        let error = ctx.wait_all().unwrap_err();
        assert_eq!(
            (error.kind(), error.task_name(), error.count()),
            (ErrorKind::Panicked, Some("loop"), 1)
        );
        let skipped = ctx.task(x.read()).parallel_for(0..1, |_, _| unreachable!());
        assert_eq!(skipped.wait().unwrap_err().kind(), ErrorKind::Skipped);
        ctx.task((x.overwrite(), read.read()))
            .prepare_parallel_for(0..100, |_, (own, read)| *own = *read)
            .submit();
        assert_eq!(x.to_vec()?, [1; 100]);
        Ok(())
    });
}

#[test]
fn a_loop_that_could_race_or_overrun_is_refused() {
    watchdog(|| {
        let ctx = context(2)?;
        let x = ctx.data(vec![0; 4]);
        let own = || x.write().intact_if_skipped();
        let (group, huge) = (ctx.group(), 0..usize::MAX);
        group.cancel();
        let attempts = [
            (
                "shape [4]",
                ctx.task(own()).parallel_for(0..5, |_, x| *x = 1),
            ),
            (
                "shape [4]",
                ctx.task(own()).parallel_for((0..2, 0..2), |_, x| *x = 1),
            ),
            (
                "twice",
                ctx.task((own(), x.read()))
                    .parallel_for(0..4, |_, (x, _)| *x = 1),
            ),
            (
                "too many",
                ctx.task(()).parallel_for((huge.clone(), huge), |_, ()| {}),
            ),
            (
                "cancelled",
                group.task(own()).parallel_for(0..4, |_, x| *x = 1),
            ),
        ];
        for (cause, task) in attempts {
            let text = task.wait().unwrap_err().to_string();
            assert!(text.contains(cause), "{text}");
        }
        assert_eq!(x.to_vec()?, [0; 4]);
        Ok(())
    });
}

#[test]
fn a_loop_ends_only_after_the_index_of_each_worker() {
    for last in [0, 1] {
        watchdog(move || {
            let ctx = context(2)?;
            let gates = [Gate::new(), Gate::new()];
            let latches = gates.each_ref().map(Gate::latch);
            let task = ctx
                .task(())
                .parallel_for(0..2, move |i, ()| latches[i].pass());
            gates.iter().for_each(|gate| gate.await_arrivals(1));
            gates[1 - last].open();
            // The other worker is free again once it has run this.
            ctx.task(()).run(|()| ()).wait()?;
            assert!(!task.is_finished());
            gates[last].open();
            task.wait()
        });
    }
}

/// Its helper is queued behind a task that waits for the loop's end.
#[test]
fn a_loop_with_a_priority_ends_without_a_helper_that_has_not_started() {
    watchdog(|| {
        let (ctx, gate) = (context(2)?, Gate::new());
        let (held, inner, same) = (gate.latch(), ctx.clone(), gate.latch());
        ctx.task(()).run(move |()| held.pass());
        gate.await_arrivals(1);
        let task = ctx.task(()).priority(-1).parallel_for(0..2, move |_, ()| {
            let held = same.clone();
            inner.task(()).run(move |()| held.pass());
        });
        task.wait()?;
        gate.open();
        ctx.wait_all()
    });
}
