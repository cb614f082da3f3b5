//! Getting data back.

use crate::support::*;

#[test]
fn a_copy_shows_its_own_place_in_the_order() {
    on_both(|ctx, site| {
        let (x, gate) = (ctx.value(0), Gate::new());
        site.gated(ctx.task(writing(x.write())), &gate);
        let copy_and_add = |_| (x.get_async(), site.add(ctx, x.write(), 1)).0;
        let copies = [(); 3].map(copy_and_add);
        gate.open();
        assert_eq!(copies.map(|copy| copy.wait().unwrap()), [1, 2, 3]);
        Ok(())
    });
}

#[test]
fn taking_gives_the_very_vec_back_before_and_after_closing() {
    watchdog(|| {
        for close_first in [false, true] {
            let (ctx, elements) = (context(1)?, vec![1u64; 100]);
            let address = elements.as_ptr();
            let x = ctx.data(elements);
            ctx.task(x.write())
                .on(&ctx.place("cpu:0")?)
                .launch(&map_kernel(|x| x + 1));
            if close_first {
                ctx.close()?;
            }
            let elements = x.into_vec()?;
            assert_eq!((elements.as_ptr(), elements), (address, vec![2; 100]));
        }
        Ok(())
    });
}

#[test]
fn of_threads_that_take_one_value_exactly_one_gets_it() {
    on_both(|ctx, site| {
        for _ in 0..50 {
            let (x, taken) = (ctx.value(1), Log::new());
            site.add(ctx, x.write(), 1);
            on_threads(3, |_| {
                match x.clone().into_inner() {
                    Ok(value) => taken.push(value),
                    gone => drop(expect_error(gone, ErrorKind::Invalid, "gone")),
                }
                Ok(())
            })?;
            assert_eq!(taken.entries(), [2]);
            expect_error(site.set(ctx, &x, 0).wait(), ErrorKind::Invalid, "gone");
        }
        Ok(())
    });
}

#[test]
fn a_refused_take_or_a_panicking_clone_leaves_the_contents_in_place() {
    #[derive(Debug)]
    struct Unique(u8);
    impl Clone for Unique {
        fn clone(&self) -> Self {
            panic!("in a clone")
        }
    }
    watchdog(|| {
        let ctx = context(1)?;
        let x = ctx.data(vec![Unique(7)]);
        expect_error(x.to_vec(), ErrorKind::Panicked, "in a clone");
        expect_error(
            x.chunks(1)?.remove(0).into_vec(),
            ErrorKind::Invalid,
            "part",
        );
        ctx.task(x.write()).run::<(), _>(|_| panic!("boom"));
        expect_error(x.clone().into_vec(), ErrorKind::Skipped, "boom");
        x.clear_failure();
        assert_eq!(x.into_vec()?[0].0, 7);
        Ok(())
    });
}

#[test]
fn getting_data_back_needs_no_worker_and_no_room() {
    watchdog(|| {
        let ctx = Context::builder().workers(1).max_pending_tasks(1).build()?;
        let (x, gate) = (ctx.value(1), Gate::new());
        Site::new(&ctx, true)?.add(&ctx, x.write(), 1);
        HOST.gated(ctx.task(no_data()), &gate);
        assert_eq!((x.get()?, x.into_inner()?), (2, 2));
        Ok(())
    });
}
