//! Random programs that use every feature at once, checked against the same steps done one by one.
//!
//! A seed is [drawn](draw) into a [`program`], which is [`run`] on a real context. What was seen then
//! goes to the [`check`], which allows only what the contract does. `TASKWEFT_SEEDS=FIRST..END` runs other
//! seeds. A seed fixes the program, but not the schedule.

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

use taskweft::Context;
use taskweft_tests::watchdog;

use check::Coverage;

fn seeds() -> Range<u64> {
    let range = env::var("TASKWEFT_SEEDS").unwrap_or_else(|_| "0..60".into());
    let (first, end) = range.split_once("..").expect("FIRST..END");
    first.parse().expect("a number")..end.parse().expect("a number")
}

fn try_seed(seed: u64, coverage: &Arc<Mutex<Coverage>>) {
    let (program, context) = (Arc::new(draw::program(seed)), Arc::new(OnceLock::new()));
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
    let coverage = Arc::default();
    seeds().for_each(|seed| try_seed(seed, &coverage));
    let coverage = coverage.lock().unwrap();
    println!("{coverage:?}");
    assert!(
        seeds().count() < 50 || coverage.is_enough(),
        "the programs test too little: {coverage:?}"
    );
}
