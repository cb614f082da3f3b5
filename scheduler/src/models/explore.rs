//! Runs a model under whichever checker this build has, so that one model serves both.

use super::thread;

/// The stack of a model's threads. Loom counts it in words, and its default is too small.
pub const STACK: usize = 1 << 18;

/// Starts a thread of a model.
pub fn spawn<T: Send + 'static>(
    code: impl FnOnce() -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    let builder = thread::Builder::new().stack_size(STACK);
    builder.spawn(code).expect("a modelled thread")
}

/// Runs `first` on a thread of its own and `second` on this one.
pub fn race<A: Send + 'static, B>(
    first: impl FnOnce() -> A + Send + 'static,
    second: impl FnOnce() -> B,
) -> (A, B) {
    let first = spawn(first);
    let second = second();
    (first.join().expect("the other thread"), second)
}

/// Loom runs `setup` in one schedule only, and lets the threads that it starts go to sleep.
pub fn warm_up<T>(setup: impl FnOnce() -> T) -> T {
    #[cfg(loom)]
    loom::stop_exploring();
    let value = setup();
    #[cfg(loom)]
    {
        thread::yield_now();
        loom::explore();
    }
    value
}

/// Loom runs the rest of the model in one schedule only. It spares every model the races of closing.
pub fn wind_down() {
    #[cfg(loom)]
    loom::stop_exploring();
}

/// Runs every schedule with up to this many preemptions, or with `LOOM_MAX_PREEMPTIONS`.
#[cfg(loom)]
pub fn explore(preemptions: usize, model: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    let schedules = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counter = schedules.clone();
    builder.check(move || {
        counter.fetch_add(1, super::Ordering::Relaxed);
        spawn(model).join().expect("the model");
    });
    println!("{schedules:?} schedules");
}

/// Runs `TASKWEFT_SCHEDULES` schedules drawn from `TASKWEFT_SEED` in each of two ways: uniformly,
/// and by priorities that change this many times, which lets one thread fall far behind.
#[cfg(shuttle)]
pub fn explore(preemptions: usize, model: impl Fn() + Copy + Send + Sync + 'static) {
    use shuttle::scheduler::{PctScheduler, RandomScheduler};
    use shuttle::{Config, Runner};

    let setting = |name: &str, default: usize| {
        std::env::var(name).map_or(default, |text| text.parse().expect(name))
    };
    let schedules = setting("TASKWEFT_SCHEDULES", 400);
    let seed = setting("TASKWEFT_SEED", 1) as u64;
    let mut config = Config::new();
    config.stack_size = STACK;
    config.silence_warnings = true;
    let uniform = RandomScheduler::new_from_seed(seed, schedules);
    Runner::new(uniform, config.clone()).run(model);
    let prioritised = PctScheduler::new_from_seed(seed, preemptions + 1, schedules);
    Runner::new(prioritised, config).run(model);
}
