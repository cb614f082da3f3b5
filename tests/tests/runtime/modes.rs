//! Overwriting, commuting and reducing.

use taskweft::Reduction;
use taskweft::device::OperationKind;

use crate::support::*;

#[test]
fn an_overwrite_copies_nothing_in_either_direction() {
    watchdog(|| {
        let ctx = context(1)?;
        let (place, x) = (ctx.place("cpu:0")?, ctx.value(1));
        place.start_trace(100);
        Site(Some(place.clone())).set(&ctx, &x, 2);
        HOST.set(&ctx, &x, 3);
        assert_eq!(x.get()?, 3);
        let kinds: Vec<_> = place
            .take_trace()
            .operations()
            .iter()
            .map(|op| op.kind())
            .collect();
        assert_eq!(kinds, [OperationKind::Allocate, OperationKind::Launch]);
        Ok(())
    });
}

#[test]
fn a_commuter_overtakes_one_that_is_not_ready_but_no_reader() {
    watchdog(|| {
        let ctx = context(2)?;
        let (log, slow, gate) = (ctx.value(vec![]), ctx.value(0), Gate::new());
        HOST.gated(ctx.task(writing(slow.write())), &gate);
        ctx.task((log.commute(), slow.read()))
            .run(|(log, _)| log.push(1));
        ctx.task(log.commute()).run(|log| log.push(2)).wait()?;
        let between = log.get_async();
        ctx.task(log.commute()).run(|log| log.push(3));
        linger();
        gate.open();
        assert_eq!((between.wait()?, log.get()?), (vec![2, 1], vec![2, 1, 3]));
        Ok(())
    });
}

#[test]
fn commuters_on_overlapping_pairs_neither_deadlock_nor_lose_updates() {
    on_both(|ctx, site| {
        let forks = [0; 5].map(|n| ctx.value(n));
        on_threads(5, |thread| {
            for round in 0..200 {
                let pair = [0, 1].map(|side| forks[(thread as usize + side) % 5].commute());
                [site, &HOST][round % 2].run(ctx.task((vec![], pair.into())), |_, pair| {
                    pair.iter_mut().for_each(|fork| **fork += 1);
                });
            }
            Ok(())
        })?;
        assert_eq!(forks.map(|fork| fork.get().unwrap()), [400; 5]);
        Ok(())
    });
}

#[test]
fn a_commuter_may_take_an_earlier_commuter_as_its_input() {
    watchdog(|| {
        let ctx = context(2)?;
        let (x, slow, gate) = (ctx.value(1), ctx.value(0), Gate::new());
        HOST.gated(ctx.task(writing(slow.write())), &gate);
        let first = ctx
            .task((x.commute(), slow.read()))
            .run(|(x, slow)| *x + slow);
        ctx.task((x.commute(), first)).run(|(x, first)| *x += first);
        linger();
        gate.open();
        assert_eq!(x.get()?, 3);
        Ok(())
    });
}

#[test]
fn reducers_run_side_by_side_and_combine_before_the_next_access() {
    watchdog(|| {
        let ctx = context(3)?;
        let (total, gate) = (ctx.value(100u64), Gate::new());
        for n in 1..=3 {
            let latch = gate.latch();
            ctx.task(total.reduce(&Reduction::sum())).run(move |total| {
                latch.pass();
                *total += n;
            });
        }
        let seen = total.get_async();
        ctx.task(total.reduce(&Reduction::min()))
            .run(|least| *least = 7.min(*least));
        ctx.task(total.reduce(&Reduction::max()))
            .run(|most| *most = 9.max(*most));
        gate.await_arrivals(3);
        gate.open();
        assert_eq!((seen.wait()?, total.get()?), (106, 9));
        Ok(())
    });
}

#[test]
fn a_reducing_kernel_swaps_with_no_other_reduction_and_no_commuter() {
    watchdog(|| {
        let (ctx, gate) = (context(2)?, Gate::new());
        let (place, slow) = (ctx.place("cpu:0")?, ctx.value(0));
        HOST.gated(ctx.task(writing(slow.write())), &gate);
        let (add, raise) = (map_kernel(|x| x + 5), map_kernel(|x| x.max(10)));
        let totals = [0u64; 2].map(|n| ctx.value(n));
        for total in &totals {
            let held_back = ctx.task((slow.read(), total.reduce(&Reduction::max())));
            held_back.on(&place).launch(&raise);
        }
        let summing = ctx.task(totals[0].reduce(&Reduction::sum()));
        summing.on(&place).launch(&add);
        ctx.task(totals[1].commute()).run(|total| *total += 5);
        linger();
        gate.open();
        assert_eq!((totals[0].get()?, totals[1].get()?), (15, 15));
        Ok(())
    });
}

#[test]
fn hosts_and_devices_reduce_into_one_slice_from_many_threads() {
    watchdog(|| {
        let ctx = context(4)?;
        let places = [ctx.place("cpu:0")?, ctx.place("cpu:1")?];
        let (bins, add) = (ctx.data(vec![5u64; 16]), map_kernel(|x| x + 1));
        on_threads(4, |thread| {
            let mut dice = Dice(thread);
            for _ in 0..250 {
                let task = ctx.task(bins.reduce(&Reduction::sum()));
                match places.get(dice.below(6)) {
                    Some(place) => task.on(place).launch(&add),
                    None => task.run(|bins| bins.iter_mut().for_each(|bin| *bin += 1)),
                };
            }
            Ok(())
        })?;
        assert_eq!(bins.to_vec()?, [1005; 16]);
        Ok(())
    });
}

#[test]
fn a_reduction_of_the_callers_loses_no_contribution() {
    watchdog(|| {
        let ctx = context(4)?;
        let gather = Reduction::new(Vec::new, |all: &mut Vec<u32>, part| {
            std::thread::yield_now();
            all.extend(part);
        });
        let all = ctx.value(vec![]);
        for n in 0..2000 {
            ctx.task(all.reduce(&gather)).run(move |all| all.push(n));
        }
        let mut all = all.into_inner()?;
        all.sort_unstable();
        assert!(all.into_iter().eq(0..2000));
        Ok(())
    });
}

#[test]
fn a_panic_in_a_reducer_or_its_operation_fails_the_data_until_it_is_overwritten() {
    watchdog(|| {
        let ctx = context(2)?;
        for (reduction, words) in [
            (
                Reduction::new(|| panic!("identity"), |_: &mut u64, _| ()),
                "identity",
            ),
            (Reduction::new(|| 1, |_, _| panic!("combine")), "combine"),
            (Reduction::sum(), "body"),
        ] {
            let x = ctx.value(0);
            let task = ctx
                .task(x.reduce(&reduction))
                .run(|x| assert_ne!(*x, 0, "body"));
            expect_error(task.wait(), ErrorKind::Panicked, words);
            expect_error(x.get(), ErrorKind::Skipped, words);
            HOST.set(&ctx, &x, 1);
            ctx.task(x.reduce(&Reduction::sum())).run(|x| *x += 1);
            assert_eq!(x.get()?, 2);
        }
        Ok(())
    });
}
