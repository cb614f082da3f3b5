//! The results are those of running the tasks one by one, in the order of submission.

use std::sync::Mutex;
use std::time::Duration;

use taskweft::device::Simulation;

use crate::support::*;

#[test]
fn readers_wait_for_the_writer_and_the_next_writer_for_them() {
    on_both(|ctx, site| {
        let [x, before, after] = [0; 3].map(|n| ctx.value(n));
        let gate = Gate::new();
        site.gated(ctx.task(writing(x.write())), &gate);
        site.copy(ctx, &x, &before);
        let last = site.add(ctx, x.write(), 10);
        site.copy(ctx, &x, &after);
        linger();
        assert!(!last.is_finished());
        gate.open();
        assert_eq!((before.get()?, after.get()?), (1, 11));
        Ok(())
    });
}

#[test]
fn readers_of_one_version_run_side_by_side() {
    on_both(|ctx, site| {
        let (x, gate) = (ctx.value(0), Gate::new());
        // Otherwise one stream for both would save a wait for the copy.
        site.run(ctx.task(reading(&x)), |_, _| ()).wait()?;
        for _ in 0..2 {
            site.gated(ctx.task(reading(&x)), &gate);
        }
        gate.await_arrivals(2);
        Ok(())
    });
}

#[test]
fn a_slow_task_delays_only_its_dependents() {
    watchdog(|| {
        let ctx = context(2)?;
        let (slow, fast, gate) = (ctx.value(0), ctx.value(0), Gate::new());
        HOST.gated(ctx.task(writing(slow.write())), &gate);
        for _ in 0..500 {
            HOST.add(&ctx, slow.write(), 1);
            HOST.add(&ctx, fast.write(), 1);
        }
        assert_eq!(fast.get()?, 500);
        Ok(())
    });
}

#[test]
fn random_tasks_of_many_threads_on_host_and_devices_equal_a_sequential_run() {
    watchdog(|| {
        let ctx = context(3)?;
        let jittery = Simulation::new().jitter(Duration::from_micros(30), 1);
        let open = |name, simulation| ctx.place_builder(name).simulate(simulation).open();
        let sites = [
            HOST,
            Site(Some(ctx.place("cpu:0")?)),
            Site(Some(open("cpu:1", jittery.clone())?)),
            Site(Some(open("cpu:2", jittery.separate_driver())?)),
        ];
        let cells = [0; 8].map(|n| ctx.value(n));
        let model = Mutex::new([0; 8]);
        on_threads(4, |thread| {
            let mut dice = Dice(thread);
            for _ in 0..400 {
                let from = dice.below(8);
                let to = (from + 1 + dice.below(7)) % 8;
                // The lock makes the order of submission known.
                let mut model = model.lock().unwrap();
                model[to] = mix(model[to], model[from]);
                let task = ctx.task(from_to(&cells[from], cells[to].write()));
                sites[dice.below(4)].run(task, |from, to| *to[0] = mix(*to[0], from[0]));
            }
            Ok(())
        })?;
        assert_eq!(
            cells.map(|cell| cell.get().unwrap()),
            *model.lock().unwrap()
        );
        ctx.close()
    });
}

#[test]
fn a_submission_takes_effect_on_all_its_data_at_one_instant() {
    on_both(|ctx, site| {
        let pair = [0; 2].map(|n| ctx.value(n));
        on_threads(6, |thread| {
            let first = thread as usize % 2;
            for _ in 0..200 {
                let both = vec![pair[first].write(), pair[1 - first].write()];
                site.run(ctx.task((vec![], both)), move |_, both| {
                    both.iter_mut()
                        .for_each(|cell| **cell = mix(**cell, thread));
                });
            }
            Ok(())
        })?;
        assert_eq!(pair[0].get()?, pair[1].get()?);
        ctx.wait_all()
    });
}

#[test]
fn a_child_takes_its_place_when_it_is_submitted() {
    watchdog(|| {
        let ctx = context(2)?;
        let (log, gate) = (ctx.value(vec![]), Gate::new());
        let (inner, for_child, latch) = (ctx.clone(), log.clone(), gate.latch());
        ctx.task(log.write()).run(move |log| {
            latch.pass();
            inner.task(for_child.write()).run(|log| log.push("child"));
            log.push("parent");
        });
        ctx.task(log.write()).run(|log| log.push("sibling"));
        gate.open();
        ctx.wait_all()?;
        assert_eq!(log.get()?, ["parent", "sibling", "child"]);
        Ok(())
    });
}

#[test]
fn descendants_count_in_a_wait_that_began_before_they_were_submitted() {
    on_both(|ctx, site| {
        let (parent, grandchild) = (Gate::new(), Gate::new());
        let (inner, first, last) = (ctx.clone(), parent.latch(), grandchild.latch());
        site.run(ctx.task(no_data()), move |_, _| {
            first.pass();
            let (innermost, last) = (inner.clone(), last.clone());
            inner
                .task(())
                .run(move |()| drop(innermost.task(()).run(move |()| last.pass())));
        });
        let mut all = Box::pin(ctx.wait_all_async());
        parent.open();
        grandchild.await_arrivals(1);
        linger();
        assert!(poll_once(&mut all).is_pending());
        grandchild.open();
        block_on(all)
    });
}

#[test]
fn wait_all_covers_other_threads_but_not_later_tasks() {
    on_both(|ctx, site| {
        let (x, early, late) = (ctx.value(0), Gate::new(), Gate::new());
        on_threads(1, |_| {
            site.gated(ctx.task(writing(x.write())), &early);
            Ok(())
        })?;
        let mut all = Box::pin(ctx.wait_all_async());
        site.gated(ctx.task(writing(x.write())), &late);
        assert!(poll_once(&mut all).is_pending());
        early.open();
        block_on(all)
    });
}
