//! Kinds of fault that users of similar runtimes have reported, restated for this one.

mod drivers;
mod failures;
mod memory;
mod threads;

use std::sync::{Arc, Mutex};

use taskweft::device::{DriverCall, Fault, Simulation};
use taskweft_tests::Latch;

use crate::support::*;

enum Action {
    Fail,
    Pause(Latch),
}

/// Makes a simulated place's next call of one kind fail or pause.
#[derive(Clone, Default)]
struct Trap(Arc<Mutex<Option<(DriverCall, Action)>>>);

impl Trap {
    fn open(ctx: &Context, bytes: usize) -> Result<(Self, Place, Site)> {
        let trap = Self::default();
        let armed = trap.0.clone();
        let simulation = Simulation::new().memory(bytes).faults(move |call| {
            let (_, action) = armed
                .lock()
                .unwrap()
                .take_if(|(awaited, _)| *awaited == call)?;
            match action {
                Action::Fail => return Some(Fault::Failed),
                Action::Pause(latch) => latch.pass(),
            }
            None
        });
        let place = ctx.place_builder("cpu:0").simulate(simulation).open()?;
        Ok((trap, place.clone(), Site(Some(place))))
    }

    fn fail(&self, call: DriverCall) {
        *self.0.lock().unwrap() = Some((call, Action::Fail));
    }

    fn pause(&self, call: DriverCall, gate: &Gate) {
        *self.0.lock().unwrap() = Some((call, Action::Pause(gate.latch())));
    }
}
