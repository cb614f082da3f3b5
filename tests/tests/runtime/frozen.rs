//! Read-only data.

use taskweft::Reduction;
use taskweft::device::OperationKind;

use crate::support::*;

#[test]
fn freezing_follows_earlier_writers_and_refuses_every_later_change() {
    on_both(|ctx, site| {
        let x = ctx.value(1);
        site.add(ctx, x.write(), 1);
        let frozen = x.freeze()?;
        let changes = [
            site.add(ctx, x.write(), 1).wait(),
            site.add(ctx, x.commute(), 1).wait(),
            site.set(ctx, &x, 0).wait(),
            ctx.task(x.reduce(&Reduction::sum()))
                .run(|x| *x += 1)
                .wait(),
            x.clone().into_inner().map(drop),
        ];
        for change in changes {
            expect_error(change, ErrorKind::Invalid, "frozen");
        }
        assert_eq!((*frozen, x.get()?), (2, 2));
        Ok(())
    });
}

#[test]
fn parts_of_frozen_data_are_frozen_too() {
    watchdog(|| {
        let ctx = context(1)?;
        let whole = ctx.data(vec![1u64, 2]);
        let part = whole.chunks(1)?.remove(0);
        ctx.task(part.write())
            .on(&ctx.place("cpu:0")?)
            .launch(&map_kernel(|_| 5));
        expect_error(part.freeze(), ErrorKind::Invalid, "part");
        let frozen = whole.freeze()?;
        expect_error(
            ctx.task(part.write()).run(|_| ()).wait(),
            ErrorKind::Invalid,
            "frozen",
        );
        assert_eq!(*frozen, [5, 2]);
        Ok(())
    });
}

#[test]
fn failed_or_unwritten_data_cannot_be_frozen() {
    on_both(|ctx, site| {
        let x = ctx.value(0);
        site.spoil(ctx, x.write());
        expect_error(x.freeze(), ErrorKind::Skipped, "boom");
        let unwritten = ctx.data_from_shape::<u8>(&[1])?;
        expect_error(unwritten.freeze(), ErrorKind::Invalid, "never written");
        Ok(())
    });
}

#[test]
fn many_threads_kernels_share_one_copy_that_outlives_its_handles() {
    watchdog(|| {
        let ctx = context(2)?;
        let (place, weights) = (ctx.place("cpu:0")?, ctx.data(vec![3u64; 100]).freeze()?);
        let check = Kernel::new("check").rust(|call| {
            assert_eq!(call.read::<u64>(0)?, [3; 100]);
            Ok(())
        });
        place.start_trace(1000);
        place.hold()?;
        on_threads(8, |_| {
            (0..20).for_each(|_| drop(ctx.task(weights.read()).on(&place).launch(&check)));
            Ok(())
        })?;
        drop(weights);
        ctx.wait_all()?;
        let trace = place.take_trace();
        let copies = trace
            .operations()
            .iter()
            .filter(|op| op.kind() == OperationKind::CopyIn);
        assert_eq!(copies.count(), 1);
        Ok(())
    });
}
