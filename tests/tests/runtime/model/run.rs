//! Runs a program on a real context, from opening it to closing it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use fastrand::Rng;
use taskweft::device::{DriverCall, Fault, Simulation};
use taskweft::{Context, Error, Place, Result};

use super::body::{Bodies, Gauges, Visit};
use super::program::{CLASS, Drivers, Faults, MEMORY_BUDGET, PLACES, Program, Settings};
use super::script::{Interpreter, Seen};
use super::submit::Tools;

pub struct History {
    pub scripts: Vec<ScriptHistory>,
    /// The failures that went to the hook or to the last `wait_all`.
    pub reported: usize,
    /// Closing could not bring all contents home.
    pub lost_in_closing: bool,
}

pub struct ScriptHistory {
    /// By statement.
    pub seen: Vec<Seen>,
    /// By step.
    pub visits: Vec<Vec<Visit>>,
}

fn simulation(settings: &Settings, index: usize, rng: &mut Rng) -> Simulation {
    let (own, faults, dice) = (
        &settings.places[index],
        settings.faults,
        Mutex::new(rng.fork()),
    );
    let mut simulation = Simulation::new()
        .memory(settings.place_budget)
        .jitter(own.jitter, rng.u64(..));
    if own.separate_driver {
        simulation = simulation.separate_driver();
    }
    if faults != Faults::None {
        simulation =
            simulation.faults(
                move |call| match (faults, dice.lock().unwrap().u32(..1500)) {
                    _ if matches!(call, DriverCall::CreateStream | DriverCall::Free) => None,
                    (Faults::Transient, 0..15) => Some(Fault::Failed),
                    (Faults::Loss, 0..3) if index > 0 => Some(Fault::Lost),
                    _ => None,
                },
            );
    }
    simulation
}

fn open_place(ctx: &Context, settings: &Settings, index: usize, rng: &mut Rng) -> Result<Place> {
    let own = &settings.places[index];
    // The double has two devices of each vendor.
    let name = match settings.drivers {
        Drivers::Simulated => format!("cpu:{index}"),
        Drivers::Double => {
            let vendor = ["cuda", "hip"][(settings.noise as usize % 2) ^ (index / 2)];
            format!("{vendor}:{}", index % 2)
        }
    };
    let place = ctx.place_builder(&name).streams(own.streams);
    let place = match settings.drivers {
        Drivers::Simulated => place.simulate(simulation(settings, index, rng)),
        Drivers::Double => (place.memory_budget(settings.place_budget)).driver_graphs(true),
    };
    match own.max_in_flight {
        Some(launches) => place.max_in_flight(launches).open(),
        None => place.open(),
    }
}

/// One thread's share. A script's lock fixes the order of its submissions, and what they start races.
fn submit(scripts: &[Mutex<Interpreter>], places: &[Place], mut rng: Rng) -> Result<()> {
    // The runtime cannot see a wait for a lock or a thread, so no place may be held over one.
    let release = || places.iter().for_each(Place::release);
    let mut unfinished: Vec<_> = scripts.iter().collect();
    while !unfinished.is_empty() {
        let at = rng.usize(..unfinished.len());
        let mut script = unfinished[at].try_lock().unwrap_or_else(|_| {
            release();
            unfinished[at].lock().expect("no other thread failed")
        });
        for _ in 0..rng.usize(1..10) {
            if script.awaits_close() {
                unfinished.swap_remove(at);
                break;
            }
            script.advance()?;
        }
    }
    release();
    Ok(())
}

/// The context is left in `context`, so that a program that hangs can be looked at.
pub fn run(program: &Arc<Program>, context: &OnceLock<Context>) -> Result<History> {
    let (settings, reported) = (&program.settings, Arc::new(AtomicUsize::new(0)));
    let report = {
        let reported = reported.clone();
        move |error: &Error| _ = reported.fetch_add(error.count(), SeqCst)
    };
    let mut builder = Context::builder()
        .workers(settings.workers)
        .max_pending_tasks(settings.max_pending_tasks)
        .class(CLASS, settings.class_limit)
        .memory_budget(MEMORY_BUDGET);
    if settings.hook {
        builder = builder.on_failure(report.clone());
    }
    let ctx = builder.build()?;
    let (ctx, mut rng) = (context.get_or_init(|| ctx), Rng::with_seed(settings.noise));
    let places = (0..PLACES).map(|index| open_place(ctx, settings, index, &mut rng));
    let (places, gauges) = (
        places.collect::<Result<Vec<_>>>()?,
        Arc::<Gauges>::default(),
    );
    let interpreter = |number| {
        Interpreter::new(Tools::new(
            ctx,
            &places,
            Bodies::new(program, number, &gauges),
        ))
    };
    let scripts: Vec<_> = (0..program.scripts.len())
        .map(interpreter)
        .map(Mutex::new)
        .collect();

    thread::scope(|threads| {
        for rng in (0..settings.threads).map(|_| rng.fork()) {
            threads.spawn(|| submit(&scripts, &places, rng).expect("no statement is a mistake"));
        }
    });
    // With no faults, all that closing reports is what a wait would have.
    match (settings.drivers, settings.faults) {
        (Drivers::Double, Faults::None) => ctx.close(),
        _ => ctx.wait_all(),
    }
    .unwrap_or_else(|error| report(&error));
    assert_eq!(ctx.pending_tasks(), 0, "tasks outlast the wait");
    let before_closing = reported.load(SeqCst);
    ctx.close().unwrap_or_else(|error| report(&error));
    let lost_in_closing = reported.load(SeqCst) > before_closing;
    assert!(
        !lost_in_closing || settings.faults != Faults::None,
        "closing reported a failure"
    );

    for place in &places {
        assert!(
            place.peak_memory() <= settings.place_budget,
            "{place:?} went over its budget"
        );
        assert_eq!(place.memory_in_use(), 0, "{place:?} keeps memory");
    }
    let (class, memory) = (
        gauges.class.peak.load(SeqCst),
        gauges.memory.peak.load(SeqCst),
    );
    assert!(class <= settings.class_limit, "{class} ran in the class");
    assert!(
        memory <= MEMORY_BUDGET,
        "running tasks declared {memory} bytes"
    );

    let finish = |script: Mutex<Interpreter>| {
        let mut script = script.into_inner().expect("no thread failed");
        script.finish()?;
        Ok(ScriptHistory {
            visits: script.tools.bodies.visits(),
            seen: script.seen,
        })
    };
    Ok(History {
        scripts: scripts.into_iter().map(finish).collect::<Result<_>>()?,
        reported: before_closing,
        lost_in_closing,
    })
}
