//! Random programs that use every feature at once, checked against the same steps done one by one.
//!
//! A seed is [drawn](draw) into a [`program`], which is [`run`] on a real context. What was seen then
//! goes to the [`check`], which allows only what the contract does. `TASKWEFT_SEEDS=FIRST..END` runs other
//! seeds. A seed fixes the program, but not the schedule.

mod arguments;
mod body;
mod check;
mod draw;
mod program;
mod run;
mod script;
mod submit;

use std::env;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};

use fastrand::Rng;
use taskweft::Context;
use taskweft_tests::{double, is_alone, run_alone, watchdog};

use check::Coverage;
use program::{Drivers, Faults, Settings};

const SEEDS: &str = "TASKWEFT_SEEDS";

fn seeds(usual: &str) -> Range<u64> {
    let range = env::var(SEEDS).unwrap_or_else(|_| usual.into());
    let (first, end) = range.split_once("..").expect("FIRST..END");
    first.parse().expect("a number")..end.parse().expect("a number")
}

fn try_seed(seed: u64, drivers: Drivers, coverage: &Arc<Mutex<Coverage>>) {
    let (program, context) = (
        Arc::new(draw::program(seed, drivers)),
        Arc::new(OnceLock::new()),
    );
    let test = {
        let (program, context, coverage) = (program.clone(), context.clone(), coverage.clone());
        move || {
            let history = run::run(&program, &context)?;
            check::check(&program, &history, &mut coverage.lock().unwrap());
            Ok(())
        }
    };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| watchdog(test))) {
        let why = panic.downcast_ref::<String>().map_or("", String::as_str);
        let pending = context.get().map(Context::dump).unwrap_or_default();
        // Dropping a context that hangs would hang too.
        std::mem::forget(context);
        let end = seed + 1;
        panic!("{program}\n{pending}\nTASKWEFT_SEEDS={seed}..{end} failed: {why}");
    }
}

#[test]
fn random_programs_keep_the_contract() {
    let (seeds, coverage) = (seeds("0..60"), Arc::default());
    (seeds.clone()).for_each(|seed| try_seed(seed, Drivers::Simulated, &coverage));
    let coverage = coverage.lock().unwrap();
    println!("{coverage:?}");
    assert!(
        seeds.count() < 50 || coverage.is_enough(),
        "the programs test too little: {coverage:?}"
    );
}

/// The calls that the double is to fail, as `TASKWEFT_DOUBLE_FAIL` takes them.
fn failures(settings: &Settings) -> String {
    let (count, status) = match settings.faults {
        Faults::None => (0, 0),
        Faults::Transient => (3, 999),
        Faults::Loss => (1, 700),
    };
    let mut rng = Rng::with_seed(settings.noise);
    let calls = [("graph_launch", 12), ("graph_update", 40), ("launch", 400)];
    let failure = |(call, most): (&str, u32)| format!("{call}:{}:{status}", rng.u32(1..most));
    Vec::from_iter(calls.repeat(count).into_iter().map(failure)).join(",")
}

/// Each seed has a process of its own, since a GPU's loss lasts as long as that.
#[test]
fn random_programs_keep_the_contract_in_the_drivers_own_graphs() {
    const LAUNCHED: &str = "graphs launched: ";
    let seeds = seeds("0..12");
    if is_alone() {
        try_seed(seeds.start, Drivers::Double, &Arc::default());
        return println!("{LAUNCHED}{}", double::count("graph_launch"));
    }
    let mut with_graphs = 0;
    for seed in seeds.clone() {
        let settings = draw::program(seed, Drivers::Double).settings;
        let jitter = settings.places[0].jitter.as_micros().to_string();
        let Some(printed) = run_alone(|command| {
            double::attach(command)
                .env(SEEDS, format!("{seed}..{}", seed + 1))
                .env("TASKWEFT_DOUBLE_STILL_CLOCK", "1")
                .env("TASKWEFT_DOUBLE_JITTER", jitter)
                .env("TASKWEFT_DOUBLE_FAIL", failures(&settings));
        }) else {
            return;
        };
        let (_, count) = printed.split_once(LAUNCHED).expect("it has counted");
        with_graphs += usize::from(!count.starts_with('0'));
    }
    let count = seeds.count();
    assert!(
        count < 12 || 2 * with_graphs > count,
        "only {with_graphs} programs launched a driver's graph"
    );
}
