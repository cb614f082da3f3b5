//! Results hold memory until they are consumed, and never deadlock on it.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::support::*;

/// Loads whose results count themselves. Four fit the budget.
struct Loads {
    ctx: Context,
    census: Census,
    start: Instant,
}

impl Loads {
    fn new(workers: usize) -> Result<Self> {
        Ok(Self {
            ctx: Context::builder()
                .workers(workers)
                .memory_budget(40)
                .build()?,
            census: Census::default(),
            start: Instant::now(),
        })
    }

    fn load(&self) -> Task<Counted> {
        let census = self.census.clone();
        let task = self.ctx.task(()).result_memory(10);
        task.run(move |()| census.enter())
    }

    fn many(&self, count: usize) -> Vec<Task<Counted>> {
        (0..count).map(|_| self.load()).collect()
    }

    /// A machine that stalls a test for a second may rightly have the budget exceeded.
    #[track_caller]
    fn expect_peak(&self, most: usize) {
        let peak = self.census.peak();
        assert!(peak <= most || self.took_a_second(), "{peak}");
    }

    fn took_a_second(&self) -> bool {
        self.start.elapsed() >= Duration::from_secs(1)
    }
}

fn consume(_result: Counted) {
    std::thread::sleep(Duration::from_micros(200));
}

#[test]
fn loads_wait_for_their_slower_consumers() {
    watchdog(|| {
        for workers in [1, 4] {
            let loads = Loads::new(workers)?;
            for _ in 0..200 {
                loads.ctx.task(loads.load()).run(consume);
            }
            loads.ctx.wait_all()?;
            loads.expect_peak(4);
        }
        Ok(())
    });
}

/// Later loads may start first and fill the budget, and their consumers then need the earlier ones.
#[test]
fn consumers_that_go_in_order_need_one_more_at_most() {
    watchdog(|| {
        for workers in [1, 4] {
            let loads = Loads::new(workers)?;
            let total = loads.ctx.value(0);
            for _ in 0..200 {
                let task = loads.ctx.task((loads.load(), total.write()));
                task.run(|(result, total)| {
                    consume(result);
                    *total += 1;
                });
            }
            assert_eq!(total.get()?, 200);
            loads.expect_peak(5);
        }
        Ok(())
    });
}

#[test]
fn consumers_that_come_later_and_need_memory_go_before_further_loads() {
    watchdog(|| {
        for priority in [0, -1] {
            let loads = Loads::new(1)?;
            let results = loads.many(100);
            linger();
            for result in results {
                let task = loads.ctx.task(result).memory(25).priority(priority);
                task.run(consume);
            }
            loads.ctx.wait_all()?;
            loads.expect_peak(4);
        }
        Ok(())
    });
}

#[test]
fn a_result_is_given_up_by_a_wait_a_drop_and_a_skipped_consumer() {
    watchdog(|| {
        let loads = Loads::new(1)?;
        let (group, mut results) = (loads.ctx.group(), loads.many(20));
        group.cancel();
        let expect_started = |results: &[Task<Counted>]| {
            eventually(|| results[..4].iter().all(Task::is_finished));
            linger();
            assert!(!results[4].is_finished() || loads.took_a_second());
        };
        expect_started(&results);
        let mut waited = results.remove(0);
        waited.wait_timeout(Duration::MAX)?;
        expect_started(&results);
        drop(results.remove(0));
        expect_started(&results);
        let _skipped = group.task(results.remove(0)).run(consume);
        expect_started(&results);
        Ok(())
    });
}

#[test]
fn a_failed_task_keeps_nothing_and_working_memory_ends_with_its_task() {
    watchdog(|| {
        let loads = Loads::new(1)?;
        let failed = (loads.ctx.task(()).result_memory(40)).try_run(|()| Err::<(), _>("no"));
        let kept = (loads.ctx.task(()).memory(30).result_memory(10)).run(|()| ());
        let results = loads.many(4);
        eventually(|| results[..3].iter().all(Task::is_finished));
        linger();
        assert!(!results[3].is_finished() || loads.took_a_second());
        assert!(failed.wait().is_err());
        kept.wait()
    });
}

/// With an overdraft each second, any of these would outlast the watchdog.
#[test]
fn the_budget_is_exceeded_where_nothing_else_could_run() {
    watchdog(|| {
        let loads = Loads::new(2)?;
        let join = loads.ctx.task(loads.many(300)).memory(40);
        assert_eq!(join.run(|results| results.len()).wait()?, 300);

        let mut held = loads.many(300);
        block_on(held.pop().unwrap())?;
        held.extend(loads.many(300));
        loads.ctx.wait_all()?;
        let huge = || loads.ctx.task(()).memory(1).result_memory(usize::MAX);
        held.extend(loads.many(300));
        let _huge = [huge().run(|()| ()), huge().run(|()| ())];
        loads.ctx.close()
    });
}

#[test]
fn it_is_exceeded_by_no_more_than_is_needed() {
    watchdog(|| {
        let loads = Loads::new(1)?;
        for _ in 0..20 {
            loads.ctx.task(loads.many(6)).run(|_| ());
        }
        loads.ctx.wait_all()?;
        loads.expect_peak(6);
        Ok(())
    });
}

#[test]
fn it_holds_while_a_task_runs_that_the_consumers_wait_for() {
    watchdog(|| {
        let (loads, gate) = (Loads::new(3)?, Gate::new());
        let model = loads.ctx.value(0);
        HOST.gated(loads.ctx.task(writing(model.write())), &gate);
        for result in loads.many(50) {
            let task = loads.ctx.task((result, model.read()));
            task.run(|(result, _)| consume(result));
        }
        let early = loads.ctx.wait_all_timeout(Duration::from_millis(30));
        expect_error(early, ErrorKind::TimedOut, "timed out");
        gate.open();
        loads.ctx.wait_all()?;
        loads.expect_peak(4);
        Ok(())
    });
}

#[test]
fn a_wait_that_the_runtime_cannot_see_ends_too() {
    watchdog(|| {
        let loads = Loads::new(2)?;
        let (sender, joined) = mpsc::channel();
        (loads.ctx.task(loads.many(300))).run(move |results| sender.send(results.len()));
        assert_eq!(joined.recv(), Ok(300));
        Ok(())
    });
}

#[test]
fn a_worker_that_is_never_idle_starves_no_join() {
    watchdog(|| {
        let (loads, gate) = (Loads::new(2)?, Gate::new());
        HOST.gated(loads.ctx.task(no_data()), &gate);
        loads.ctx.task(loads.many(5)).run(|_| ()).wait()
    });
}

#[test]
fn a_task_that_holds_memory_may_await_a_join_that_exceeds_the_budget() {
    watchdog(|| {
        let loads = Loads::new(2)?;
        let (ctx, input) = (loads.ctx.clone(), loads.load());
        let parent = ctx.task(input).memory(1).run(move |_input| {
            block_on(loads.ctx.task(loads.many(3)).run(|results| results.len()))
        });
        assert_eq!(parent.wait()??, 3);
        Ok(())
    });
}

#[test]
fn a_task_that_awaits_one_which_cannot_fit_beside_its_input_gets_an_error() {
    watchdog(|| {
        let loads = Loads::new(2)?;
        let (ctx, input) = (loads.ctx.clone(), loads.load());
        let parent = move |_input| block_on(loads.ctx.task(()).memory(40).run(|()| ()));
        let outcome = ctx.task(input).run(parent).wait()?;
        expect_error(outcome, ErrorKind::Deadlock, "deadlock");
        Ok(())
    });
}

#[test]
fn a_consumer_whose_result_is_larger_than_its_input_keeps_to_the_budget() {
    watchdog(|| {
        let (loads, gate) = (Loads::new(2)?, Gate::new());
        let model = loads.ctx.value(0);
        HOST.gated(loads.ctx.task(writing(model.write())), &gate);
        for _ in 0..10 {
            let packed = loads.ctx.task(()).result_memory(1).run(|()| ());
            let (census, unpack) = (loads.census.clone(), loads.ctx.task(packed));
            let unpacked = unpack.result_memory(10).run(move |()| census.enter());
            loads.ctx.task((unpacked, model.read())).run(|_| ());
        }
        linger();
        loads.expect_peak(4);
        gate.open();
        loads.ctx.wait_all()
    });
}

#[test]
fn a_consumer_is_as_urgent_as_its_producer() {
    watchdog(|| {
        let (loads, gate, log) = (Loads::new(1)?, Gate::new(), Log::new());
        let load = loads
            .ctx
            .task(())
            .result_memory(10)
            .priority(2)
            .run(|()| ());
        eventually(|| load.is_finished());
        HOST.gated(loads.ctx.task(no_data()), &gate);
        gate.await_arrivals(1);
        let (first, second) = (log.clone(), log.clone());
        loads.ctx.task(()).priority(1).run(move |()| second.push(1));
        loads.ctx.task(load).run(move |()| first.push(2));
        gate.open();
        loads.ctx.wait_all()?;
        assert_eq!(log.entries(), [2, 1]);
        Ok(())
    });
}
