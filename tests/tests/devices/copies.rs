//! What the trace says about copies and holds.

use taskweft::device::{OperationKind, Simulation};
use taskweft::{Context, Data, Result};
use taskweft_tests::{Gate, linger, watchdog};

use crate::support::*;

const NONE: Vec<usize> = Vec::new();

#[test]
fn a_valid_replica_and_an_overwrite_need_no_copy() {
    watchdog(|| {
        let ctx = Context::new()?;
        let (place, bump) = (traced(&ctx, "cpu:0")?, bump());
        let (x, y, z) = (
            ctx.data(vec![1u32; 10]),
            ctx.data(vec![0u32; 20]),
            ctx.data(vec![0u32; 30]),
        );
        for _ in 0..5 {
            ctx.task((x.read(), y.write(), z.overwrite()))
                .on(&place)
                .launch(&bump);
            assert_eq!(x.to_vec()?, [1; 10]);
        }
        ctx.wait_all()?;
        assert_eq!(copies(&place), [vec![40, 80], NONE, NONE]);

        assert_eq!([y.to_vec()?, y.to_vec()?], [[10; 20]; 2]);
        ctx.task(y.read()).on(&place).launch(&bump);
        ctx.task(z.overwrite()).run(|z| z.fill(3));
        ctx.wait_all()?;
        assert_eq!(copies(&place), [NONE, vec![80], NONE]);

        ctx.task(x.write()).run(|x| x.fill(4));
        ctx.task((x.read(), y.write()))
            .on(&place)
            .launch(&bump)
            .wait()?;
        assert_eq!(copies(&place), [vec![40], NONE, NONE]);
        assert_eq!((y.to_vec()?[0], z.to_vec()?[0]), (15, 3));
        Ok(())
    });
}

#[test]
fn a_copy_does_not_wait_for_an_unrelated_kernel() {
    watchdog(|| {
        let ctx = Context::new()?;
        let place = ctx.place_builder("cpu:0").streams(1).open()?;
        let gate = Gate::new();
        let [slow, outgoing, incoming] = [(); 3].map(|()| ctx.data(vec![1u32; 4]));
        place.start_trace(100);
        ctx.task(outgoing.write()).on(&place).launch(&bump());
        ctx.task(slow.write()).on(&place).launch(&gated(&gate));
        // This copy does wait for the kernel, and must hold up no other.
        let late = slow.to_vec_async();
        assert_eq!(outgoing.to_vec()?, [2; 4]);
        incoming.prefetch(&place).wait()?;
        assert!(!late.is_finished());
        gate.open();
        assert_eq!(late.wait()?, [7; 4]);

        let trace = place.take_trace();
        let kernel = trace
            .operations()
            .iter()
            .find(|op| op.task_name() == Some("gated"));
        let kernel = kernel.unwrap().id().unwrap();
        let waiting = trace
            .operations()
            .iter()
            .filter(|op| op.waits().contains(&kernel));
        let waiting: Vec<_> = waiting.map(|op| op.kind()).collect();
        assert_eq!(waiting, [OperationKind::CopyOut]);
        Ok(())
    });
}

fn pass_between(second: Simulation) -> Result<[[Vec<usize>; 3]; 2]> {
    let ctx = Context::new()?;
    let places = [traced(&ctx, "cpu:0")?, simulated(&ctx, "cpu:1", second)?];
    let x = ctx.data(vec![0u32; 4]);
    for place in &places {
        ctx.task(x.write()).on(place).launch(&bump());
    }
    assert_eq!(x.to_vec()?, [2; 4]);
    Ok(places.each_ref().map(copies))
}

#[test]
fn peers_copy_directly_and_other_drivers_through_the_host() {
    watchdog(|| {
        let one = || vec![16];
        assert_eq!(
            pass_between(Simulation::new())?,
            [[one(), NONE, NONE], [NONE, one(), one()]]
        );
        assert_eq!(
            pass_between(Simulation::new().separate_driver())?,
            [[one(), one(), NONE], [one(), one(), NONE]]
        );
        Ok(())
    });
}

#[test]
fn a_halo_exchange_copies_only_the_halo() {
    watchdog(|| {
        let ctx = Context::new()?;
        let (places, bump) = ([traced(&ctx, "cpu:0")?, traced(&ctx, "cpu:1")?], bump());
        let field = ctx.data(vec![0u32; 2000]);
        let parts = field.split([0..998, 998..1000, 1000..1002, 1002..2000])?;
        let exchange = || {
            for (place, [inner, edge, halo]) in places.iter().zip([[0, 1, 2], [3, 2, 1]]) {
                let accesses = (
                    parts[inner].write(),
                    parts[edge].write(),
                    parts[halo].read(),
                );
                ctx.task(accesses).on(place).launch(&bump);
            }
            ctx.wait_all()
        };
        exchange()?;
        places.iter().for_each(|place| drop(copies(place)));
        (0..3).try_for_each(|_| exchange())?;
        for place in &places {
            assert_eq!(copies(place), [NONE, NONE, vec![8; 3]]);
        }
        // Each half adds one more than the other holds: 1, 2, 4, 7, 12, 20, 33, 54.
        assert_eq!(field.to_vec()?, [[33; 1000], [54; 1000]].concat());
        Ok(())
    });
}

#[test]
fn a_held_place_sends_nothing_until_released_or_awaited() {
    watchdog(|| {
        let ctx = Context::new()?;
        let place = ctx.place_builder("cpu:0").max_in_flight(1).open()?;
        let x: Data<[u32]> = ctx.data(vec![0]);
        let submit = || [(); 3].map(|()| ctx.task(x.write()).on(&place).launch(&bump()));
        place.start_trace(100);
        place.hold()?;
        let tasks = submit();
        linger();
        assert!(place.take_trace().operations().is_empty());
        place.start_trace(100);
        place.release();
        // All were planned, whatever the limit, so releasing alone sends them.
        assert_eq!(launches(&place).len(), 3);
        tasks.into_iter().try_for_each(|task| task.wait())?;

        place.hold()?;
        submit();
        assert_eq!(x.to_vec()?, [6]);
        place.hold()?;
        submit();
        ctx.close()?;
        assert_eq!(x.to_vec()?, [9]);
        assert!(place.hold().is_err());
        Ok(())
    });
}
