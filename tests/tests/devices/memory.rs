//! The pool, eviction and pins.

use taskweft::device::{OperationKind, Simulation};
use taskweft::{Context, ErrorKind};
use taskweft_tests::{Gate, watchdog};

use crate::support::*;

#[test]
fn the_least_recently_used_goes_unless_it_is_pinned() {
    watchdog(|| {
        let ctx = Context::new()?;
        let place = simulated(&ctx, "cpu:0", Simulation::new().memory(48))?;
        let [pinned, old, recent, new] = [(); 4].map(|()| ctx.data(vec![0u32; 4]));
        pinned.pin(&place).wait()?;
        for data in [&recent, &old, &recent, &new] {
            data.prefetch(&place).wait()?;
        }
        let trace = place.take_trace();
        assert_eq!(sizes(&trace, OperationKind::Allocate), [16; 3]);
        assert!(sizes(&trace, OperationKind::CopyOut).is_empty());
        place.start_trace(100);
        for (data, uploads) in [(&pinned, 0), (&recent, 0), (&new, 0), (&old, 1)] {
            data.prefetch(&place).wait()?;
            assert_eq!(copies(&place)[0].len(), uploads);
        }
        let error = ctx
            .data(vec![0u32; 12])
            .prefetch(&place)
            .wait()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("pinned"), "{error}");
        Ok(())
    });
}

#[test]
fn a_reused_block_waits_for_its_last_owner() {
    watchdog(|| {
        let ctx = Context::new()?;
        let place = simulated(&ctx, "cpu:0", Simulation::new().memory(16))?;
        let gate = Gate::new();
        ctx.task(ctx.data(vec![0u32; 4]).write())
            .on(&place)
            .launch(&gated(&gate));
        let x = ctx.data(vec![1u32; 4]);
        ctx.task(x.write()).on(&place).launch(&bump());
        taskweft_tests::linger();
        gate.open();
        assert_eq!(x.to_vec()?, [2; 4]);
        assert_eq!(sizes(&place.take_trace(), OperationKind::Allocate), [16]);
        Ok(())
    });
}

#[test]
fn an_unpin_does_not_overtake_its_pin() {
    watchdog(|| {
        let ctx = Context::new()?;
        let place = ctx
            .place_builder("cpu:0")
            .memory_budget(16)
            .max_in_flight(1)
            .open()?;
        let gate = Gate::new();
        ctx.task(()).on(&place).launch(&gated(&gate));
        let [x, y] = [(); 2].map(|()| ctx.data(vec![0u32; 4]));
        x.pin(&place);
        x.unpin(&place);
        gate.open();
        ctx.wait_all()?;
        y.prefetch(&place).wait()
    });
}

#[test]
fn a_dropped_part_gives_up_its_pin_but_not_its_contents() {
    watchdog(|| {
        let ctx = Context::new()?;
        let place = simulated(&ctx, "cpu:0", Simulation::new().memory(16))?;
        let whole = ctx.data(vec![0u32; 4]);
        for part in whole.chunks(2)? {
            part.pin(&place);
            ctx.task(part.write()).on(&place).launch(&bump());
        }
        ctx.wait_all()?;
        ctx.data(vec![0u32; 4]).prefetch(&place).wait()?;
        assert_eq!(whole.to_vec()?, [1; 4]);
        Ok(())
    });
}

#[test]
fn absurd_scratch_is_an_error_under_any_budget() {
    watchdog(|| {
        let ctx = Context::new()?;
        let place = ctx
            .place_builder("cpu:0")
            .memory_budget(usize::MAX)
            .open()?;
        let task = ctx
            .task(())
            .on(&place)
            .scratch(usize::MAX)
            .scratch(usize::MAX - 1);
        assert_eq!(
            task.launch(&bump()).wait().unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        ctx.task(()).on(&place).scratch(4).launch(&bump()).wait()
    });
}
