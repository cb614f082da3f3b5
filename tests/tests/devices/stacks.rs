//! `stack_size` reaches the threads besides the workers that come to run the user's code.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::{Arc, Mutex};

use taskweft::device::Simulation;
use taskweft::{Context, Kernel, Result};
use taskweft_tests::{Gate, block_on, eventually};

use crate::portable::with_double;

/// Takes at least 4 KiB of stack a level.
#[inline(never)]
fn descend(levels: u32) -> u32 {
    let mut frame = [1u8; 4096];
    black_box(&mut frame);
    match levels {
        0 => 0,
        _ => descend(levels - 1) + u32::from(black_box(&frame)[7]),
    }
}

/// A stack that is too small aborts the test.
#[test]
fn a_hook_has_the_stack_on_the_thread_that_closes_and_on_a_places_own() -> Result<()> {
    let ctx = Context::builder().stack_size(64 << 20).build()?;
    let threads = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = threads.clone();
    let deep = Simulation::new().faults(move |_| {
        let name = std::thread::current().name()?.to_owned();
        if name.starts_with("weft-") {
            assert_eq!(descend(1000), 1000);
            seen.lock().unwrap().insert(name);
        }
        None
    });
    let place = ctx.place_builder("cpu:0").simulate(deep).open()?;
    let x = ctx.data(vec![1u8]);
    // Nobody blocks on the copy, so one of the place's threads must see it complete.
    let copy = x.prefetch(&place);
    eventually(|| copy.is_finished());
    copy.wait()?;
    block_on(ctx.close_async())?;

    let threads = threads.lock().unwrap();
    assert!(threads.contains("weft-closer"), "{threads:?}");
    assert!(threads.len() > 1, "{threads:?}");
    Ok(())
}

/// Takes a deep stack when it is dropped.
struct Deep;

impl Drop for Deep {
    fn drop(&mut self) {
        assert_eq!(descend(1000), 1000);
    }
}

/// Nobody blocks here, so all of it runs on the runtime's threads.
#[test]
fn kernels_closures_captures_and_the_failure_hook_have_the_stack() {
    with_double(0, || {
        let builder = Context::builder().stack_size(64 << 20);
        let ctx = builder.on_failure(|_| drop(Deep)).build()?;
        for name in ["cpu:0", "cuda:0"] {
            let place = ctx.place_builder(name).max_in_flight(1).open()?;
            // The host task holds the rest back, and a large copy is sent by a thread of its own.
            let (x, gate) = (ctx.data(vec![0u32; 1 << 16]), Gate::new());
            let latch = gate.latch();
            ctx.task(x.write()).run(move |_| latch.pass());
            for _ in 0..3 {
                // SAFETY: it enqueues nothing.
                unsafe {
                    ctx.task(x.read()).on(&place).enqueue(|_| {
                        drop(Deep);
                        Ok(())
                    })
                };
                let captured = Deep;
                let kernel = Kernel::new("deep").rust(move |_| {
                    drop((Deep, &captured));
                    Err("for the hook".into())
                });
                ctx.task(x.read()).on(&place).launch(&kernel);
            }
            gate.open();
            eventually(|| ctx.pending_tasks() == 0);
        }
        block_on(ctx.close_async())
    });
}
