//! Tasks that borrow.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::support::*;

#[test]
fn a_scope_waits_for_forgotten_tasks_and_their_descendants() {
    watchdog(|| {
        let (ctx, count) = (context(2)?, AtomicU64::new(0));
        let slowly_count = || {
            linger();
            count.fetch_add(1, SeqCst);
        };
        ctx.scope(|scope| {
            forget(
                scope
                    .task(())
                    .run(move |()| drop(scope.task(()).run(move |()| slowly_count()))),
            );
            let later = scope.task(()).prepare(move |()| slowly_count());
            scope.task(()).run(move |()| drop(later.submit()));
            let capture = OnDrop(slowly_count);
            scope.task(()).run(move |()| _ = &capture);
            forget(scope.task(()).prepare(move |()| slowly_count()));
        })?;
        assert_eq!(count.into_inner(), 3);
        Ok(())
    });
}

#[test]
fn borrowed_data_holds_the_results_of_any_task_when_the_scope_ends() {
    watchdog(|| {
        let ctx = context(2)?;
        let place = ctx.place("cpu:0")?;
        let (mut slice, mut grid) = ([1u64, 2, 3, 4], [1u64, 2, 3, 4]);
        ctx.scope(|scope| {
            let halves = scope.data(&mut slice).chunks(2)?;
            scope
                .task(halves[0].write())
                .on(&place)
                .launch(&map_kernel(|x| x * 10));
            // Not a task of the scope, but the loan ends after it all the same.
            ctx.task(halves[1].write()).run(|half| {
                linger();
                half.reverse();
            });
            let columns = scope.matrix(2, 2, &mut grid)?.tiles(2, 1)?;
            scope
                .task(columns[0][1].write())
                .on(&place)
                .launch(&map_kernel(|_| 0));
            Ok::<(), Error>(())
        })??;
        assert_eq!((slice, grid), ([10, 20, 4, 3], [1, 0, 3, 0]));
        Ok(())
    });
}

#[test]
fn handles_that_escape_a_scope_no_longer_reach_its_memory() {
    watchdog(|| {
        let ctx = context(2)?;
        let (place, mut slice) = (ctx.place("cpu:0")?, [1u64, 2]);
        let (whole, part) = ctx.scope(|scope| {
            let whole = scope.data(&mut slice);
            expect_error(whole.freeze(), ErrorKind::Invalid, "borrowed");
            expect_error(whole.clone().into_vec(), ErrorKind::Invalid, "borrowed");
            let part = whole.chunks(1).unwrap().remove(0);
            scope.task(part.read()).run(|_| ());
            part.pin(&place);
            (whole, part)
        })?;
        for data in [whole.chunks(2)?.remove(0), whole, part] {
            let uses = [
                data.to_vec().map(drop),
                data.clear_failure().wait().map(drop),
                ctx.task(data.overwrite()).run(|data| data.fill(0)).wait(),
                ctx.task(data.overwrite())
                    .on(&place)
                    .launch(&map_kernel(|_| 0))
                    .wait(),
            ];
            for outcome in uses {
                expect_error(outcome, ErrorKind::Invalid, "gone");
            }
        }
        ctx.close()?;
        assert_eq!(slice, [1, 2]);
        Ok(())
    });
}

#[test]
fn a_panic_in_the_body_unwinds_only_after_the_wait() {
    watchdog(|| {
        let (ctx, mut slice) = (context(2)?, [0]);
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            ctx.scope(|scope| {
                let (data, gate) = (scope.data(&mut slice), Gate::new());
                let latch = gate.latch();
                scope.task(data.write()).run(move |data| {
                    latch.pass();
                    linger();
                    data[0] = 1;
                });
                gate.await_arrivals(1);
                panic!("in the scope");
            })
        }));
        assert_eq!(unwound.unwrap_err().downcast_ref(), Some(&"in the scope"));
        assert_eq!(slice, [1]);
        ctx.wait_all()
    });
}

#[test]
fn a_scope_reports_its_own_failures_once() {
    watchdog(|| {
        let (ctx, mut slice) = (context(2)?, [0u64]);
        let place = ctx.place("cpu:0")?;
        let outcome = ctx.scope(|scope| {
            let data = scope.data(&mut slice);
            scope
                .task(data.write())
                .on(&place)
                .launch(&map_kernel(|_| panic!("boom")));
            scope.task(data.read()).run(|_| ());
        });
        assert_eq!(
            expect_error(outcome, ErrorKind::Panicked, "boom").count(),
            2
        );
        ctx.wait_all()
    });
}

#[test]
fn a_scope_survives_the_closing_of_its_context() {
    watchdog(|| {
        let (ctx, mut slice) = (context(2)?, [1u64]);
        let place = ctx.place("cpu:0")?;
        let outcome = ctx.scope(|scope| {
            let data = scope.data(&mut slice);
            scope
                .task(data.write())
                .on(&place)
                .launch(&map_kernel(|x| x + 1));
            ctx.close().unwrap();
            scope.task(data.write()).run(|data| data.fill(0));
        });
        expect_error(outcome, ErrorKind::Closed, "closed");
        assert_eq!(slice, [2]);
        Ok(())
    });
}

#[test]
fn a_panic_in_the_body_leaves_the_failures_to_the_context() {
    watchdog(|| {
        let ctx = context(1)?;
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            ctx.scope(|scope| {
                let failed = scope.task(()).try_run(|()| Err::<(), _>("disk full"));
                eventually(|| failed.is_finished());
                panic!("in the scope");
            })
        }));
        assert!(unwound.is_err());
        expect_error(ctx.wait_all(), ErrorKind::Failed, "disk full");
        Ok(())
    });
}
