//! Priorities, and the choice among places.

use taskweft::device::OperationKind;

use crate::support::*;

const SUBMITTED: [i32; 7] = [0, -5, 3, i32::MAX, 1, i32::MIN, 2];
const BY_PRIORITY: [i32; 7] = [i32::MAX, 3, 2, 1, 0, -5, i32::MIN];

#[test]
fn a_worker_takes_the_highest_priority_first() {
    watchdog(|| {
        for behind_a_writer in [false, true] {
            let ctx = context(1)?;
            let ([x, free], log, gate) = ([0; 2].map(|n| ctx.value(n)), Log::new(), Gate::new());
            HOST.gated(ctx.task(writing(x.write())), &gate);
            gate.await_arrivals(1);
            for priority in SUBMITTED {
                let (log, read) = (log.clone(), if behind_a_writer { &x } else { &free });
                ctx.task(read.read())
                    .priority(priority)
                    .run(move |_| log.push(priority));
            }
            gate.open();
            ctx.wait_all()?;
            assert_eq!(log.entries(), BY_PRIORITY);
        }
        Ok(())
    });
}

#[test]
fn a_full_place_is_sent_the_highest_priority_first() {
    watchdog(|| {
        let ctx = context(1)?;
        let place = ctx
            .place_builder("cpu:0")
            .streams(1)
            .max_in_flight(1)
            .open()?;
        let (site, gate) = (Site(Some(place.clone())), Gate::new());
        site.gated(ctx.task(no_data()), &gate);
        gate.await_arrivals(1);
        place.start_trace(100);
        for priority in SUBMITTED {
            let task = ctx.task(no_data()).priority(priority);
            site.run(task.name(priority.to_string()), |_, _| ());
        }
        gate.open();
        ctx.wait_all()?;
        let trace = place.take_trace();
        let sent = trace
            .operations()
            .iter()
            .map(|op| op.task_name().unwrap().parse().unwrap());
        assert_eq!(sent.collect::<Vec<i32>>(), BY_PRIORITY);
        Ok(())
    });
}

#[test]
fn a_priority_never_overtakes_a_dependency() {
    on_both(|ctx, site| {
        let x = ctx.value(0);
        for priority in 0..100 {
            let task = ctx.task(writing(x.write())).priority(priority);
            site.run(task, move |_, x| *x[0] = mix(*x[0], priority as u64));
        }
        assert_eq!(x.get()?, (0..100).fold(0, mix));
        Ok(())
    });
}

#[test]
fn automatic_placement_follows_large_data() {
    watchdog(|| {
        let ctx = context(1)?;
        let (places, add) = (
            [ctx.place("cpu:0")?, ctx.place("cpu:1")?],
            map_kernel(|x| x + 1),
        );
        for (home, away) in [(0, 1), (1, 0)] {
            let (large, small) = (ctx.data(vec![0u64; 1 << 18]), ctx.value(0u64));
            large.prefetch(&places[home]).wait()?;
            ctx.task(small.write())
                .on(&places[away])
                .launch(&add)
                .wait()?;
            places[home].start_trace(100);
            ctx.task((large.read(), small.write()))
                .on_any(&places)
                .launch(&add)
                .wait()?;
            let trace = places[home].take_trace();
            assert!(
                trace
                    .operations()
                    .iter()
                    .any(|op| op.kind() == OperationKind::Launch)
            );
        }
        Ok(())
    });
}
