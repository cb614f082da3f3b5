//! Which task is sent first, and to which place.

use taskweft::device::Simulation;
use taskweft::{Context, Kernel};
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
