//! Failed copies and lost devices.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskweft::device::{DriverCall, Fault, Simulation};
use taskweft::{Context, ErrorKind, Kernel, Place};
use taskweft_tests::{Gate, eventually, linger, watchdog};

use crate::support::*;

#[test]
fn a_failed_write_back_loses_nothing() {
    watchdog(|| {
        let (ctx, saboteur) = (Context::new()?, Saboteur::default());
        let simulation = saboteur.simulation(DriverCall::CopyOut, Fault::Failed);
        let place = simulated(&ctx, "cpu:0", simulation.memory(16))?;
        let [x, y] = [(); 2].map(|()| ctx.data(vec![0u32; 4]));
        ctx.task(x.write()).on(&place).launch(&bump());
        saboteur.strike(2);
        assert_eq!(
            y.prefetch(&place).wait().unwrap_err().kind(),
            ErrorKind::Device
        );
        assert_eq!(x.to_vec().unwrap_err().kind(), ErrorKind::Device);
        y.prefetch(&place).wait()?;
        assert_eq!(x.to_vec()?, [1; 4]);
        Ok(())
    });
}

#[test]
fn closing_tries_a_copy_again_and_reports_one_that_keeps_failing() {
    watchdog(|| {
        for (failures, saved) in [(1, Some(vec![1])), (usize::MAX, None)] {
            let (ctx, saboteur) = (Context::new()?, Saboteur::default());
            let place = simulated(
                &ctx,
                "cpu:0",
                saboteur.simulation(DriverCall::CopyOut, Fault::Failed),
            )?;
            let x = ctx.data(vec![0u32]);
            ctx.task(x.write()).on(&place).launch(&bump());
            saboteur.strike(failures);
            assert_eq!(ctx.close().is_ok(), saved.is_some());
            assert_eq!(x.to_vec().ok(), saved);
        }
        Ok(())
    });
}

#[test]
fn a_lost_device_takes_only_the_contents_that_nobody_else_has() {
    watchdog(|| {
        for evict in [false, true] {
            let (ctx, saboteur) = (Context::new()?, Saboteur::default());
            let doomed = simulated(
                &ctx,
                "cpu:0",
                saboteur.simulation(DriverCall::CopyOut, Fault::Lost),
            )?;
            let healthy = simulated(&ctx, "cpu:1", Simulation::new().memory(4))?;
            let [shared, alone, other] = [(); 3].map(|()| ctx.data(vec![0u32]));
            ctx.task((shared.write(), alone.write()))
                .on(&doomed)
                .launch(&bump());
            shared.prefetch(&healthy).wait()?;
            // Whichever copy comes first is tried from the doomed device, and reveals the loss.
            saboteur.strike(1);
            if evict {
                other.prefetch(&healthy).wait()?;
            }
            assert_eq!(shared.to_vec()?, [1]);
            assert_eq!(
                alone.to_vec().unwrap_err().first_cause().kind(),
                ErrorKind::DeviceLost
            );
            let refused = ctx.task(()).on(&doomed).launch(&bump()).wait();
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::DeviceLost);
            ctx.task(alone.overwrite())
                .on_any([&doomed, &healthy])
                .launch(&bump())
                .wait()?;
        }
        Ok(())
    });
}

#[test]
fn two_lost_devices_that_wait_for_each_other_end_their_tasks() {
    watchdog(|| {
        let (ctx, kernels, driver) = (Context::new()?, Gate::new(), Gate::new());
        let (launches, latch) = (Arc::new(AtomicUsize::new(0)), driver.latch());
        let seen = launches.clone();
        let simulation = Simulation::new().faults(move |call| {
            let is_fatal = call == DriverCall::Launch && seen.fetch_add(1, SeqCst) >= 2;
            is_fatal.then(|| latch.pass()).map(|_| Fault::Lost)
        });
        let [first, second] =
            ["cpu:0", "cpu:1"].map(|name| simulated(&ctx, name, simulation.clone()));
        let (places, cells) = ([first?, second?], [(); 2].map(|()| ctx.data(vec![0u32])));
        let (running, kernel) = (Arc::new(AtomicUsize::new(0)), bump());
        for (place, cell) in places.iter().zip(&cells) {
            let (running, latch) = (running.clone(), kernels.latch());
            let stuck = Kernel::new("stuck").rust(move |_| {
                running.fetch_add(1, SeqCst);
                latch.pass();
                Ok(())
            });
            ctx.task(cell.overwrite()).on(place).launch(&stuck);
        }
        eventually(|| running.load(SeqCst) == 2);
        let exchange = std::thread::scope(|scope| {
            for place in &places {
                scope.spawn(|| _ = ctx.task(()).on(place).launch(&kernel));
            }
            eventually(|| launches.load(SeqCst) == 4);
            let exchange = [0, 1].map(|side| {
                places[side].hold().unwrap();
                (ctx.task(cells[1 - side].read()).on(&places[side])).launch(&kernel)
            });
            driver.open();
            exchange
        });
        linger();
        places.iter().for_each(Place::release);
        kernels.open();
        for task in exchange {
            assert!(task.wait().is_err());
        }
        Ok(())
    });
}

#[test]
fn order_that_passes_through_a_lost_device_still_holds() {
    watchdog(|| {
        let (ctx, saboteur) = (Context::new()?, Saboteur::default());
        let doomed = simulated(
            &ctx,
            "cpu:0",
            saboteur.simulation(DriverCall::Wait, Fault::Lost),
        )?;
        let healthy = ctx.place("cpu:1")?;
        let gate = Gate::new();
        let x = ctx.data(vec![0u32]);
        let producer = ctx.task(x.write()).on(&healthy).launch(&gated(&gate));
        saboteur.strike(1);
        // A lost stream is synchronised in place of an event, which blocks the thread that sends.
        let sender = std::thread::spawn({
            let (ctx, x) = (ctx.clone(), x.clone());
            move || ctx.task(x.read()).on(&doomed).launch(&bump()).wait()
        });
        eventually(|| ctx.pending_tasks() != 1 || sender.is_finished());
        linger();
        let seven = ctx.data(vec![0u32]);
        let consumer = ctx
            .task((x.read(), seven.write()))
            .on(&healthy)
            .launch(&bump());
        linger();
        assert!(!consumer.is_finished() && !sender.is_finished());
        gate.open();
        assert!(sender.join().unwrap().is_err());
        assert_eq!(seven.to_vec()?, [8]);
        producer.wait().and(consumer.wait())
    });
}

#[test]
fn every_driver_call_but_the_loading_of_compiled_code_occurs() {
    use DriverCall::*;
    watchdog(|| {
        let (ctx, seen) = (Context::new()?, Arc::new(Mutex::new(HashSet::new())));
        let calls = seen.clone();
        let watched = Simulation::new().faults(move |call| {
            calls.lock().unwrap().insert(call);
            None
        });
        let (place, peer) = (simulated(&ctx, "cpu:0", watched)?, ctx.place("cpu:1")?);
        let x = ctx.data(vec![0u32]);
        place.hold()?;
        for place in [&place, &peer, &place] {
            ctx.task(x.write()).on(place).launch(&bump());
        }
        assert_eq!(x.to_vec()?, [3]);
        ctx.close()?;
        let all = [
            CreateStream,
            Allocate,
            Free,
            CopyIn,
            CopyOut,
            CopyPeer,
            Launch,
            Wait,
            Record,
            Flush,
            Finish,
        ];
        assert_eq!(*seen.lock().unwrap(), all.into());
        Ok(())
    });
}

#[test]
fn reading_back_beside_a_close_whose_copies_fail_ends() {
    watchdog(|| {
        for _ in 0..20 {
            let (ctx, saboteur) = (Context::new()?, Saboteur::default());
            let simulation = saboteur.simulation(DriverCall::CopyOut, Fault::Failed);
            let place = simulated(
                &ctx,
                "cpu:0",
                simulation.jitter(Duration::from_micros(300), 1),
            )?;
            let data = [(); 4].map(|()| ctx.data(vec![0u32]));
            ctx.task(data.each_ref().map(|x| x.write()))
                .on(&place)
                .launch(&bump())
                .wait()?;
            saboteur.strike(usize::MAX);
            let closed = &AtomicBool::new(false);
            std::thread::scope(|scope| {
                for x in &data {
                    scope.spawn(move || {
                        while !closed.load(SeqCst) {
                            x.to_vec().unwrap_err();
                        }
                    });
                }
                let _ = ctx.close();
                closed.store(true, SeqCst);
            });
            assert_eq!(place.memory_in_use(), 0);
            assert!(data.iter().all(|x| x.to_vec().is_err()));
        }
        Ok(())
    });
}
