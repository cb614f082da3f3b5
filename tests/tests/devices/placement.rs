//! Which task is sent first, and to which place.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use taskweft::device::Simulation;
use taskweft::{Context, Data, Kernel};
use taskweft_tests::{Gate, watchdog};

use crate::support::*;

#[test]
fn a_higher_priority_is_sent_first() {
    watchdog(|| {
        let ctx = Context::new()?;
        let place = ctx.place_builder("cpu:0").max_in_flight(1).open()?;
        let gate = Gate::new();
        ctx.task(()).on(&place).launch(&gated(&gate));
        place.start_trace(100);
        for (name, priority) in [("low", -1), ("first", 0), ("second", 0), ("high", 5)] {
            ctx.task(())
                .on(&place)
                .name(name)
                .priority(priority)
                .launch(&bump());
        }
        gate.open();
        ctx.wait_all()?;
        assert_eq!(launches(&place), ["high", "first", "second", "low"]);
        Ok(())
    });
}

#[test]
fn short_kernels_take_no_more_streams_than_there_are_cores() {
    watchdog(|| {
        let cores = std::thread::available_parallelism().unwrap().get();
        let (ctx, streams) = (Context::new()?, (cores + 2).min(256));
        let place = ctx.place_builder("cpu:0").streams(streams).open()?;
        let spin = Kernel::new("spin").rust(|_| {
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(20) {}
            Ok(())
        });
        let streams_used = || -> taskweft::Result<usize> {
            place.load(&spin).wait()?;
            place.start_trace(usize::MAX);
            place.hold()?;
            (0..2 * streams).for_each(|_| _ = ctx.task(()).on(&place).launch(&spin));
            ctx.wait_all()?;
            let trace = place.take_trace();
            let used: HashSet<_> = trace
                .operations()
                .iter()
                .map(|each| each.stream())
                .collect();
            Ok(used.len())
        };
        assert_eq!(streams_used()?, streams, "nothing is measured yet");
        // On a busy machine it takes a few rounds to measure the kernel undisturbed.
        while streams_used()? != cores.min(streams) {}
        Ok(())
    });
}

#[test]
fn automatic_placement_follows_large_data() {
    watchdog(|| {
        let ctx = Context::new()?;
        let places = [traced(&ctx, "cpu:0")?, traced(&ctx, "cpu:1")?];
        let gate = Gate::new();
        let large = ctx.data(vec![0u32; 1 << 20]);
        large.prefetch(&places[1]).wait()?;
        for _ in 0..8 {
            ctx.task(large.read()).on_any(&places).launch(&gated(&gate));
        }
        gate.open();
        ctx.wait_all()?;
        assert_eq!(places.each_ref().map(|place| launches(place).len()), [0, 8]);
        Ok(())
    });
}

#[test]
fn automatic_placement_spreads_independent_work() {
    watchdog(|| {
        let ctx = Context::new()?;
        let places = [traced(&ctx, "cpu:0")?, traced(&ctx, "cpu:1")?];
        let gate = Gate::new();
        for _ in 0..40 {
            ctx.task(ctx.data(vec![0u32]).write())
                .on_any(&places)
                .launch(&gated(&gate));
        }
        gate.open();
        ctx.wait_all()?;
        let counts = places.each_ref().map(|place| launches(place).len());
        assert!(
            counts.iter().all(|count| (16..=24).contains(count)),
            "{counts:?}"
        );
        Ok(())
    });
}

#[test]
fn automatic_placement_avoids_a_place_that_is_too_small() {
    watchdog(|| {
        let ctx = Context::new()?;
        let places = [
            simulated(&ctx, "cpu:0", Simulation::new().memory(64))?,
            traced(&ctx, "cpu:1")?,
        ];
        let idle = Kernel::new("idle").rust(|_| Ok(()));
        ctx.task(ctx.data(vec![0u8; 65]).read())
            .on_any(&places)
            .launch(&idle)
            .wait()?;
        ctx.task(())
            .on_any(&places)
            .scratch(65)
            .launch(&idle)
            .wait()?;
        assert_eq!(places.each_ref().map(|place| launches(place).len()), [0, 2]);
        Ok(())
    });
}

#[test]
fn program_order_breaks_ties_even_for_a_task_that_becomes_ready_late() {
    watchdog(|| {
        let ctx = Context::builder().workers(1).build()?;
        let place = ctx.place_builder("cpu:0").max_in_flight(1).open()?;
        let (gate, late, kernel) = (Gate::new(), Gate::new(), bump());
        let [x, y] = [(); 2].map(|()| ctx.data(vec![0u32]));
        ctx.task(()).on(&place).launch(&gated(&gate));
        place.start_trace(100);
        let latch = late.latch();
        ctx.task(x.write()).run(move |_| latch.pass());
        let launch = |name, data: &[&Data<[u32]>], priority| {
            let accesses: Vec<_> = data.iter().map(|data| data.write()).collect();
            let task = ctx.task(accesses).on(&place).priority(priority);
            task.name(name).launch(&kernel)
        };
        launch("after the host", &[&x], 0);
        launch("first of a chain", &[&y], 0);
        launch("second of a chain", &[&y], 0);
        launch("ready at once", &[], 0);
        launch("third of a chain", &[&y], 0);
        launch("urgent", &[], 1);
        late.await_arrivals(1);
        late.open();
        // The one worker plans the successor before it takes anything else.
        ctx.task(()).run(|()| ()).wait()?;
        gate.open();
        ctx.wait_all()?;
        assert_eq!(
            launches(&place),
            [
                "urgent",
                "after the host",
                "first of a chain",
                "second of a chain",
                "ready at once",
                "third of a chain"
            ]
        );
        Ok(())
    });
}
