//! Memory has its elements' alignment, wherever it comes from.

use taskweft::{Context, Kernel, Pod, Reduction, Result, Spread, Zeroable};
use taskweft_tests::watchdog;

use crate::portable::exists;

macro_rules! aligned {
    ($($name:ident $align:literal)*) => {$(
        #[derive(Clone, Copy)]
        #[repr(C, align($align))]
        struct $name([u8; $align]);

        // SAFETY: it is bytes, with no padding.
        unsafe impl Zeroable for $name {}
        // SAFETY: as for `Zeroable`.
        unsafe impl Pod for $name {}
    )*};
}
aligned!(Line 128 Sector 512 Page 4096 Pages 16384);

fn is_honoured<T: Pod + Send + Sync>() -> Result<()> {
    let ctx = Context::new()?;
    let places = [ctx.place("cpu:0")?, ctx.place("cpu:1")?];
    let check = Kernel::new("check").rust(|call| {
        for buffer in 0..call.buffers() {
            assert!(call.read::<T>(buffer)?.as_ptr().is_aligned());
        }
        Ok(())
    });
    let (nothing, sum) = (
        Kernel::new("nothing").rust(|_| Ok(())),
        Reduction::new(T::zeroed, |total: &mut T, _| {
            assert!(std::ptr::from_mut(total).is_aligned())
        }),
    );
    // Scratch memory has no type, and is aligned for a page at most.
    let scratch = if align_of::<T>() <= 4096 {
        2 * size_of::<T>()
    } else {
        0
    };
    let mut kept = Vec::new();
    for place in places.iter().cycle().take(8) {
        // These leave blocks of the same sizes in the pool, made for a lesser alignment.
        let bytes = [1, 2, 3].map(|count| ctx.data(vec![0u8; count * size_of::<T>()]).read());
        ctx.task(bytes).on(place).launch(&nothing).wait()?;

        let (value, empty) = (ctx.value(T::zeroed()), ctx.data(Vec::<T>::new()));
        let (whole, lazy) = (
            ctx.data(vec![T::zeroed(); 3]),
            ctx.data_from_shape::<T>(&[2])?,
        );
        let (parts, matrix) = (whole.chunks(2)?, ctx.matrix(2, 2, vec![T::zeroed(); 4])?);
        let tile = matrix.tiles(2, 1)?[0][1].write();
        let task = ctx.task((
            value.write(),
            empty.read(),
            lazy.overwrite(),
            parts[1].write(),
            tile,
        ));
        task.on(place).scratch(scratch).launch(&check).wait()?;
        let task = ctx
            .task((whole.write(), value.reduce(&sum)))
            .on_any(&places);
        task.parallel_for(0..3, Spread::Blocked, &check).wait()?;
        let aligned = |element: &T| assert!(std::ptr::from_ref(element).is_aligned());
        let task = ctx.task((lazy.read(), value.reduce(&sum)));
        task.run(move |(lazy, total)| [&lazy[0], &*total].into_iter().for_each(aligned))
            .wait()?;
        kept.push(value);
    }
    ctx.close()
}

#[test]
fn data_parts_scratch_reused_blocks_and_accumulators_are_aligned() {
    watchdog(is_honoured::<Line>);
    watchdog(is_honoured::<Sector>);
    watchdog(is_honoured::<Page>);
    watchdog(is_honoured::<Pages>);
}

#[test]
fn opencl_takes_data_and_scratch_whose_alignment_it_cannot_give() {
    if !exists("opencl:0") {
        return;
    }
    watchdog(|| {
        let ctx = Context::new()?;
        let (place, page) = (ctx.place("opencl:0")?, ctx.data(vec![Page::zeroed()]));
        let source = "__kernel void set(__global uchar* page, __global uchar* scratch) {
            scratch[4095] = 7;
            page[4095] = scratch[4095];
        }";
        let task = ctx.task(page.write()).on(&place).scratch(4096).items(1);
        // SAFETY: these are its parameters, and each has a page.
        unsafe { task.launch_unchecked(&Kernel::new("set").opencl(source)) }.wait()?;
        assert_eq!(page.to_vec()?[0].0[4095], 7);
        ctx.close()
    });
}
