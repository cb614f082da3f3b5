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

/// The calls that the double is to fail, each with its turn and its status.
fn failures(settings: &Settings) -> Vec<(&'static str, u64, u32)> {
    let (count, status) = match settings.faults {
        Faults::None => (0, 0),
        Faults::Transient => (3, 999),
        Faults::Loss => (1, 700),
    };
    let mut rng = Rng::with_seed(settings.noise);
    let calls = [("graph_launch", 6), ("graph_update", 20), ("launch", 800)].repeat(count);
    Vec::from_iter((calls.into_iter()).map(|(call, most)| (call, rng.u64(1..most), status)))
}

/// Whether the program launched a graph, updated one and saw one fail, and its [`Coverage::of_graphs`].
fn try_seed_on_the_double(seed: u64, settings: &Settings) -> [usize; 5] {
    let coverage = Arc::default();
    try_seed(seed, Drivers::Double, &coverage);
    let has_fired =
        |&(call, turn, _): &(&str, u64, u32)| call != "launch" && double::count(call) >= turn;
    let [launched, updated] = ["graph_launch", "graph_update"].map(|call| double::count(call) > 0);
    let failed = failures(settings).iter().any(has_fired);
    let [passes, bound_steps] = coverage.lock().unwrap().of_graphs();
    [
        launched.into(),
        updated.into(),
        failed.into(),
        passes,
        bound_steps,
    ]
}

/// Each seed has a process of its own, since a GPU's loss lasts as long as that.
#[test]
fn random_programs_keep_the_contract_in_the_drivers_own_graphs() {
    const COVERED: &str = "covered: ";
    let (seeds, mut sums) = (seeds("0..12"), [0; 5]);
    for seed in seeds.clone() {
        let settings = draw::program(seed, Drivers::Double).settings;
        if is_alone() {
            return println!("{COVERED}{:?}", try_seed_on_the_double(seed, &settings));
        }
        // With none, a graph's nodes would run in their order even if it lacked an edge.
        let jitter = settings.places[0].jitter.as_micros().max(30);
        let failures = failures(&settings).into_iter();
        let failures = failures.map(|(call, turn, status)| format!("{call}:{turn}:{status}"));
        let Some(printed) = run_alone(|command| {
            double::attach(command)
                .env(SEEDS, format!("{seed}..{}", seed + 1))
                .env("TASKWEFT_DOUBLE_STILL_CLOCK", "1")
                .env("TASKWEFT_DOUBLE_JITTER", jitter.to_string())
                .env("TASKWEFT_DOUBLE_FAIL", Vec::from_iter(failures).join(","));
        }) else {
            return;
        };
        let (_, rest) = printed.split_once(COVERED).expect("it has counted");
        for (sum, own) in sums.iter_mut().zip(rest[1..].split([',', ']'])) {
            *sum += own.trim().parse::<usize>().expect("a count");
        }
    }
    println!("{COVERED}{sums:?}");
    let is_enough = sums
        .into_iter()
        .zip([6, 1, 1, 20, 20])
        .all(|(sum, least)| sum >= least);
    assert!(
        seeds.count() < 12 || is_enough,
        "the programs test too little: {sums:?}"
    );
}
