//! Device memory that was reused or freed too early.

use super::*;

const CELL: usize = size_of::<u64>();

/// Reads at the gate, and fails if the memory has changed by the time that it opens.
fn slow_reader(
    ctx: &Context,
    place: &Place,
    x: &Data<u64>,
    expected: u64,
    gate: &Gate,
) -> Task<()> {
    let latch = gate.latch();
    ctx.task(x.read())
        .on(place)
        .launch(&Kernel::new("slow reader").rust(move |call| {
            latch.pass();
            assert_eq!(call.read::<u64>(0)?, [expected]);
            Ok(())
        }))
}

#[test]
fn no_block_has_two_owners_while_sixteen_threads_make_and_drop_data() {
    watchdog(|| {
        let ctx = context(2)?;
        let (_, place, _) = Trap::open(&ctx, 6 * 32 * CELL)?;
        let stamp = Kernel::new("stamp").rust(|call| {
            call.write::<u64>(0)?.fill(call.scalar(0)?);
            Ok(())
        });
        let check = Kernel::new("check").rust(|call| {
            std::thread::yield_now();
            assert_eq!(call.read::<u64>(0)?, [call.scalar::<u64>(0)?; 32]);
            Ok(())
        });
        on_threads(16, |thread| {
            for round in 0..30 {
                let (own, mark) = (ctx.data_from_shape::<u64>(&[32])?, thread << 32 | round);
                ctx.task(own.overwrite())
                    .on(&place)
                    .arg(mark)
                    .launch(&stamp);
                ctx.task(own.read()).on(&place).arg(mark).launch(&check);
            }
            Ok(())
        })?;
        ctx.close()
    });
}

#[test]
fn a_dropped_or_forgotten_future_does_not_free_its_tasks_memory() {
    watchdog(|| {
        for (abandon, room) in [(drop as fn(Task<()>), 1), (forget, 1), (drop, 100)] {
            let ctx = context(1)?;
            let (_, place, site) = Trap::open(&ctx, room * CELL)?;
            let (x, next, gate) = (ctx.value(7), ctx.value(0), Gate::new());
            let mut task = slow_reader(&ctx, &place, &x, 7, &gate);
            assert!(poll_once(&mut task).is_pending());
            let all = ctx.wait_all_async();
            abandon(task);
            drop((x, all));
            let reuse = site.set(&ctx, &next, 9);
            linger();
            assert!(room > 1 || !reuse.is_finished());
            gate.open();
            assert_eq!(next.get()?, 9);
            ctx.close()?;
        }
        Ok(())
    });
}

#[test]
fn a_free_follows_the_last_use_on_every_stream() {
    watchdog(|| {
        let ctx = context(1)?;
        let (trap, place, site) = Trap::open(&ctx, 2 * CELL)?;
        let (x, readers, free) = (ctx.value(7), [Gate::new(), Gate::new()], Gate::new());
        x.prefetch(&place).wait()?;
        let [first, second] = readers
            .each_ref()
            .map(|gate| slow_reader(&ctx, &place, &x, 7, gate));
        readers.iter().for_each(|gate| gate.await_arrivals(1));
        drop((x, site));
        free.open();
        trap.pause(DriverCall::Free, &free);
        // It needs the whole budget in one block.
        let larger = ctx.data(vec![0u64; 2]).prefetch(&place);
        readers[1].open();
        second.wait()?;
        linger();
        assert_eq!(free.arrivals(), 0);
        readers[0].open();
        first.wait().and(larger.wait())?;
        assert_eq!(free.arrivals(), 1);
        Ok(())
    });
}

#[test]
fn a_writer_or_an_eviction_waits_for_a_slow_reader_as_well_as_a_fast_one() {
    watchdog(|| {
        for next in ["device writer", "host writer", "eviction"] {
            let ctx = context(1)?;
            let (_, place, site) = Trap::open(&ctx, CELL)?;
            let (x, other, gate) = (ctx.value(7), ctx.value(0), Gate::new());
            x.prefetch(&place).wait()?;
            let slow = slow_reader(&ctx, &place, &x, 7, &gate);
            site.run(ctx.task(reading(&x)), |_, _| ()).wait()?;
            let task = match next {
                "device writer" => site.set(&ctx, &x, 0),
                "host writer" => HOST.set(&ctx, &x, 0),
                _ => site.add(&ctx, other.write(), 1),
            };
            linger();
            assert!(!task.is_finished(), "{next}");
            gate.open();
            slow.wait().and(task.wait())?;
        }
        Ok(())
    });
}

#[test]
fn a_block_whose_last_event_is_not_recorded_yet_is_reused_only_after_its_work() {
    watchdog(|| {
        for room in [1, 100] {
            let ctx = context(1)?;
            let (trap, place, site) = Trap::open(&ctx, room * CELL)?;
            let (x, next, record, work) = (ctx.value(7), ctx.value(0), Gate::new(), Gate::new());
            x.prefetch(&place).wait()?;
            trap.pause(DriverCall::Record, &record);
            std::thread::scope(|scope| {
                let owner = scope.spawn(|| {
                    let task = slow_reader(&ctx, &place, &x, 7, &work);
                    drop(x);
                    task.wait()
                });
                record.await_arrivals(1);
                site.set(&ctx, &next, 9);
                linger();
                record.open();
                linger();
                work.open();
                owner.join().unwrap()
            })?;
            assert_eq!(next.get()?, 9);
        }
        Ok(())
    });
}
