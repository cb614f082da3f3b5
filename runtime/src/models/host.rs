//! Groups, reductions, commute locks, the throttle and failure, with host tasks alone.

use std::time::Duration;

use taskweft_scheduler::block_on;
use taskweft_scheduler::sync::explore::{explore, race, warm_up, wind_down};

use super::{Exclusive, FEW, MORE, builder, model};
use crate::base::claim::Claim;
use crate::core::membership::Membership;
use crate::{ContextBuilder, ErrorKind, Reduction, TaskBuilder};

#[test]
fn a_group_wait_sees_its_tasks_and_their_children() {
    model(1, MORE + 1, |ctx| {
        let (group, done) = (ctx.group(), Exclusive::shared());
        let (inner, same) = (ctx.clone(), done.clone());
        group
            .task(())
            .run(move |()| drop(inner.task(()).run(move |()| same.add(1))));
        group.wait().unwrap();
        assert_eq!(done.get(), 1);
    });
}

/// Its task holds no reference to it (U1).
#[test]
fn an_abandoned_group_lasts_as_long_as_its_task_and_no_longer() {
    model(1, MORE + 1, |ctx| {
        let group = ctx.group();
        let state = std::sync::Arc::downgrade(&group.state);
        let seen = state.clone();
        let task = group.task(()).run(move |()| seen.strong_count());
        group.detach();
        assert!(task.wait().unwrap() > 0);
        assert_eq!(state.strong_count(), 0);
    });
}

#[test]
fn a_task_that_joins_a_group_as_it_is_abandoned_keeps_it() {
    model(1, MORE, |ctx| {
        let group = ctx.group();
        let (state, weak) = (
            std::sync::Arc::clone(&group.state),
            std::sync::Arc::downgrade(&group.state),
        );
        let (member, ()) = race(
            move || Membership::join(0, Some(&state), None),
            || group.detach(),
        );
        assert_eq!(weak.strong_count(), 1);
        drop(member);
        assert_eq!(weak.strong_count(), 0);
    });
}

/// The third task in a row is the first to share the membership of the one before it.
#[test]
fn a_task_that_joins_a_batch_as_that_ends_is_counted() {
    model(1, MORE, |ctx| {
        let (group, done) = (ctx.group(), Exclusive::shared());
        let join = || Membership::join(0, Some(&group.state), None);
        drop(join());
        let (second, same) = (join(), done.clone());
        let end_second = move || {
            same.add(1);
            drop(second);
        };
        let end_third = || {
            let third = join();
            assert!(group.wait_timeout(Duration::ZERO).is_err());
            drop(third);
            group.wait().unwrap();
            assert_eq!(done.get(), 1);
        };
        race(end_second, end_third);
    });
}

#[test]
fn a_group_limit_admits_one_at_a_time_and_strands_nobody() {
    model(2, MORE, |ctx| {
        let group = ctx.group_builder().max_pending_tasks(1).build().unwrap();
        let done = Exclusive::shared();
        for done in [done.clone(), done.clone()] {
            group.task(()).run(move |()| done.add(1));
        }
        group.wait().unwrap();
        assert_eq!(done.get(), 2);
    });
}

#[test]
fn a_cancelled_task_runs_whole_or_leaves_no_mark() {
    model(1, 2, |ctx| {
        let (group, x) = (ctx.group(), ctx.value(0));
        let task = group.task(x.write().intact_if_skipped()).run(|x| *x += 1);
        let (_group, outcome) = race(
            move || {
                group.cancel();
                group
            },
            || task.wait().map_err(|error| error.kind()),
        );
        let seen = (outcome, x.get().unwrap());
        assert!(matches!(seen, (Ok(()), 1) | (Err(ErrorKind::Cancelled), 0)));
    });
}

/// The overwrite is ordered after the cancelled task alone, so that must outlast the first writer.
#[test]
fn a_cancelled_task_ends_after_its_predecessors() {
    model(2, FEW, |ctx| {
        let (group, x) = (ctx.group(), ctx.value(Exclusive::default()));
        group.cancel();
        ctx.task(x.write()).run(|x| x.add(1));
        let cancelled = group.task(x.write()).run(|x| x.add(10));
        let last = ctx.task(x.overwrite()).run(|x| x.get());
        assert_eq!(last.wait().unwrap(), 1);
        assert_eq!(cancelled.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    });
}

#[test]
fn one_combiner_at_a_time_folds_every_contribution() {
    model(2, FEW, |ctx| {
        let total = ctx.value(Exclusive::default());
        let sum = Reduction::new(Exclusive::default, |total, part| total.add(part.get()));
        for amount in [1, 10, 100].into_iter().take(FEW + 1) {
            ctx.task(total.reduce(&sum)).run(move |own| own.add(amount));
        }
        let seen = ctx.task(total.read()).run(|total| total.get());
        assert_eq!(seen.wait().unwrap(), if cfg!(loom) { 11 } else { 111 });
    });
}

/// Tasks that share no data, and that only the throttle keeps apart.
fn throttled(
    settings: ContextBuilder,
    declare: for<'a> fn(TaskBuilder<'a, 'static, ()>) -> TaskBuilder<'a, 'static, ()>,
) {
    let ctx = warm_up(|| settings.build().unwrap());
    let done = Exclusive::shared();
    for _ in 0..=FEW {
        let done = done.clone();
        declare(ctx.task(())).run(move |()| done.add(1));
    }
    ctx.wait_all().unwrap();
    assert_eq!(done.get(), FEW + 1);
    wind_down();
}

#[test]
fn a_class_admits_one_at_a_time_and_strands_nobody() {
    explore(MORE, || {
        throttled(builder(2).class("one", 1), |task| task.class("one"))
    });
}

#[test]
fn the_memory_budget_admits_what_fits_and_strands_nobody() {
    explore(MORE, || {
        throttled(builder(2).memory_budget(10), |task| task.memory(6))
    });
}

/// The second task may get the turn first, and must not keep it while it waits for the first.
#[test]
fn a_task_that_awaits_an_input_keeps_no_turn() {
    model(2, FEW, |ctx| {
        let x = ctx.value(0);
        let first = ctx.task(x.commute()).run(|x| *x += 1);
        let second = ctx.task((x.commute(), first)).run(|(x, ())| *x);
        assert_eq!(second.wait().unwrap(), 1);
    });
}

/// Loom would take minutes, and has the claims alone in [`semaphore`](super::semaphore).
#[cfg(shuttle)]
#[test]
fn commuters_on_crossing_data_never_overlap_and_all_run() {
    model(2, FEW, |ctx| {
        let [x, y] = [(); 2].map(|()| ctx.value(Exclusive::default()));
        fn add((a, b): (&mut Exclusive, &mut Exclusive)) {
            a.add(1);
            b.add(1);
        }
        let first = ctx.task((x.commute(), y.commute())).run(add);
        let second = ctx.task((y.commute(), x.commute())).run(add);
        first.wait().and(second.wait()).unwrap();
        assert_eq!(ctx.task(x.read()).run(|x| x.get()).wait().unwrap(), 2);
    });
}

/// The second result does not fit, and the caller may begin to wait before or after that is known.
#[test]
fn a_join_overdraws_the_budget_that_its_results_fill() {
    explore(MORE, || {
        let ctx = warm_up(|| builder(1).memory_budget(10).build().unwrap());
        let loads = [1, 2].map(|n| ctx.task(()).result_memory(6).run(move |()| n));
        let join = ctx.task(loads).run(|[a, b]| a + b);
        assert_eq!(join.wait().unwrap(), 3);
        wind_down();
    });
}

/// The worker may be asleep when another thread finds the budget stalled.
#[test]
fn a_stall_that_begins_outside_the_pool_overdraws_the_budget() {
    explore(MORE, || {
        let ctx = warm_up(|| builder(1).memory_budget(10).build().unwrap());
        let _kept = ctx.task(()).result_memory(6).run(|()| ());
        ctx.wait_all().unwrap();
        ctx.shared().scheduler.set_awaited(true);
        let bytes = ctx.shared().throttle.memory().bytes.clone();
        drop(block_on(Claim::acquire(bytes, 6), None).unwrap());
        wind_down();
    });
}

/// One worker is idle while the other consumes, which is no reason to start the second load.
#[test]
fn the_budget_is_not_overdrawn_while_a_consumer_could_run() {
    explore(FEW, || {
        let (ctx, first) = warm_up(|| {
            let ctx = builder(2).memory_budget(10).build().unwrap();
            let first = ctx.task(()).result_memory(6).run(|()| ());
            ctx.wait_all().unwrap();
            (ctx, first)
        });
        let consumed = Exclusive::shared();
        let seen = consumed.clone();
        let second = ctx.task(()).result_memory(6).run(move |()| seen.get());
        ctx.task(first).run(move |()| consumed.add(1));
        assert_eq!(second.wait().unwrap(), 1);
        wind_down();
    });
}
