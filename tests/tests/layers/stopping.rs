//! Loops that end before their last index.

use std::time::{Duration, Instant};

use taskweft::{Context, ErrorKind, Group, Kernel, Reduction, Spread};
use taskweft_tests::{Gate, eventually, watchdog};

use crate::graphs::context;
use crate::spread::places;

/// A group, and what stops it: a call of `cancel` once so many are at the gate, or its deadline.
fn stoppable(ctx: &Context, by_deadline: bool) -> (Group, impl Fn(&Group, &Gate, usize) + use<>) {
    let deadline = Instant::now() + Duration::from_millis(100);
    let group = match by_deadline {
        true => ctx.group_builder().deadline(deadline).build().unwrap(),
        false => ctx.group(),
    };
    let stop = move |group: &Group, gate: &Gate, arrivals| {
        if by_deadline {
            eventually(|| Instant::now() > deadline);
        } else {
            gate.await_arrivals(arrivals);
            group.cancel();
        }
        gate.open();
    };
    (group, stop)
}

fn held(gate: &Gate) -> Kernel {
    let latch = gate.latch();
    Kernel::new("held").rust(move |_| {
        latch.pass();
        Ok(())
    })
}

#[test]
fn a_host_loop_stops_between_chunks() {
    let sum = Reduction::<u64>::sum;
    for (by_deadline, sum) in [(false, sum()), (true, sum()), (false, sum().ordered())] {
        watchdog(move || {
            let ctx = context(2)?;
            let (total, gate) = (ctx.value(0), Gate::new());
            let ((group, stop), latch) = (stoppable(&ctx, by_deadline), gate.latch());
            let task = (group.task(total.reduce(&sum).intact_if_skipped()))
                .parallel_for(0..100_000, move |_, _| latch.pass());
            stop(&group, &gate, 2);
            assert_eq!(task.wait().unwrap_err().kind(), ErrorKind::Cancelled);
            assert!(gate.arrivals() <= 2, "{} indices ran", gate.arrivals());
            assert_eq!(total.get().is_err(), gate.arrivals() > 0);
            group.wait()
        });
    }
}

#[test]
fn a_host_loop_whose_indices_have_all_started_succeeds() {
    watchdog(|| {
        let ctx = context(2)?;
        let (group, gate) = (ctx.group(), Gate::new());
        let latch = gate.latch();
        (group.task(())).parallel_for(0..2, move |_, ()| latch.pass());
        gate.await_arrivals(2);
        group.cancel();
        gate.open();
        group.wait()
    });
}

#[test]
fn a_loop_over_places_stops_between_blocks_and_marks_those_that_never_ran() {
    for by_deadline in [false, true] {
        watchdog(move || {
            let ctx = context(2)?;
            let place = ctx.place_builder("cpu:0").streams(1).open()?;
            let (x, gate) = (ctx.data(vec![0u8; 100]), Gate::new());
            let (group, stop) = stoppable(&ctx, by_deadline);
            let task = group.task(x.write().intact_if_skipped()).on(&place);
            let task = task.parallel_for(0..100, Spread::Cyclic(1), &held(&gate));
            stop(&group, &gate, 1);
            assert_eq!(task.wait().unwrap_err().kind(), ErrorKind::Cancelled);
            assert!(gate.arrivals() <= 2, "{} blocks ran", gate.arrivals());
            let cells = x.chunks(1)?;
            let good = cells.iter().filter(|cell| cell.to_vec().is_ok());
            match gate.arrivals() {
                0 => assert_eq!(good.count(), 100),
                ran => assert_eq!(good.count(), ran),
            }
            Ok(())
        });
    }
}

#[test]
fn skipping_many_blocks_needs_no_stack() {
    watchdog(|| {
        let ctx = Context::builder()
            .workers(2)
            .stack_size(512 << 10)
            .build()?;
        let (place, gate, group) = (ctx.place("cpu:0")?, Gate::new(), ctx.group());
        let task = group.task(()).on(&place);
        task.parallel_for(0..20_000, Spread::Cyclic(1), &held(&gate));
        gate.await_arrivals(1);
        group.cancel();
        gate.open();
        let error = group.wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Cancelled);
        assert_eq!(gate.arrivals() + error.count(), 20_000);
        Ok(())
    });
}

#[test]
fn a_loop_in_a_group_runs_all_its_blocks() {
    watchdog(|| {
        let ctx = context(2)?;
        let count = Kernel::new("count").rust(|call| {
            call.write::<u64>(0)?.fill(1);
            call.write::<u64>(1)?[0] += call.scalar::<u64>(1)?;
            Ok(())
        });
        let (x, total, group) = (ctx.data(vec![0u64; 500]), ctx.value(0u64), ctx.group());
        let task = group.task((x.write(), total.reduce(&Reduction::sum())));
        (task.on_any(&places(&ctx)?)).parallel_for(0..500, Spread::Cyclic(3), &count);
        group.wait()?;
        assert_eq!((x.to_vec()?, total.get()?), (vec![1; 500], 500));
        Ok(())
    });
}

#[test]
fn a_block_that_fails_or_is_skipped_leaves_no_half_result_unmarked() {
    watchdog(|| {
        let ctx = context(2)?;
        let places = places(&ctx)?;
        let first_only = Kernel::new("first only").rust(|call| match call.scalar::<u64>(0)? {
            0 => Ok(()),
            _ => Err("no".into()),
        });
        let total = ctx.value(0u64);
        let task = ctx.task(total.reduce(&Reduction::sum()).intact_if_skipped());
        let task = (task.on_any(&places)).parallel_for(0..4, Spread::Blocked, &first_only);
        assert_eq!(task.wait().unwrap_err().kind(), ErrorKind::Failed);
        let error = total.get().unwrap_err();
        assert_eq!(error.first_cause().kind(), ErrorKind::Failed);

        // The first block is skipped for its own rows of `x`, before the second starts.
        let (x, y) = (ctx.data(vec![0u8; 4]), ctx.data(vec![0u8; 4]));
        let spoil = ctx
            .task(x.chunks(2)?[0].write())
            .try_run(|_| Err::<(), _>("no"));
        spoil.wait().unwrap_err();
        let nothing = Kernel::new("nothing").rust(|_| Ok(()));
        let task = ctx.task((x.write(), y.write().intact_if_skipped()));
        let task = (task.on_any(&places)).parallel_for(0..4, Spread::Blocked, &nothing);
        assert_eq!(task.wait().unwrap_err().kind(), ErrorKind::Skipped);
        let good = y.chunks(2)?.into_iter().map(|half| half.to_vec().is_ok());
        assert!(good.eq([false, true]));
        Ok(())
    });
}

#[test]
fn a_loop_that_never_starts_spares_its_data() {
    watchdog(|| {
        let ctx = Context::builder().workers(2).class("one", 1).build()?;
        let (places, gate) = (places(&ctx)?, Gate::new());
        let latch = gate.latch();
        ctx.task(()).class("one").run(move |()| latch.pass());
        gate.await_arrivals(1);
        let (x, total, group) = (ctx.data(vec![7u8; 50]), ctx.value(7u8), ctx.group());
        let describe = || {
            let total = total.reduce(&Reduction::sum()).intact_if_skipped();
            (group.task((x.write().intact_if_skipped(), total))).class("one")
        };
        (describe().on_any(&places)).parallel_for(0..50, Spread::Cyclic(1), &held(&gate));
        describe().parallel_for(0..50, |_, (x, _)| *x = 0);
        group.cancel();
        assert_eq!(group.wait().unwrap_err().kind(), ErrorKind::Cancelled);
        assert_eq!((x.to_vec()?, total.get()?), (vec![7; 50], 7));
        Ok(())
    });
}
