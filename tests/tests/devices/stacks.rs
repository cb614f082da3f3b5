//! `stack_size` reaches the threads besides the workers that come to run the user's code.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::{Arc, Mutex};

use taskweft::device::Simulation;
use taskweft::{Context, Result};
use taskweft_tests::{block_on, eventually};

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
