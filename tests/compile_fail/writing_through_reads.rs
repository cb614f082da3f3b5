//! A read lends nothing that can be changed, and a write lends each element once.

use taskweft::{Context, Data, Frozen, Kernel, Matrix};

fn reads(ctx: &Context, x: &Data<u8>, slice: &Data<[u8]>, grid: &Data<Matrix<u8>>) {
    ctx.task(x.write()).run(|x| *x = 1);
    ctx.task(x.read()).run(|x| *x = 1); //~ E0594
    ctx.task(slice.read()).run(|slice| slice.fill(1)); //~ E0596
    ctx.task(vec![x.read()]).run(|mut list| *list[0] = 1); //~ E0594
    ctx.task(grid.read()).run(|grid| grid[(0, 0)] = 1); //~ E0596
    ctx.task(grid.read()).run(|grid| grid.row_mut(0).fill(1)); //~ E0596
    Kernel::new("set").rust(|call| Ok(call.read::<u8>(0)?.fill(1))); //~ E0596
}

fn frozen(ctx: &Context, mut weights: Frozen<u8>) {
    ctx.task(weights.read()).run(|weights| *weights = 1); //~ E0594
    *weights = 1; //~ E0594
}

fn one_row_twice(grid: &mut Matrix<u8>) {
    std::mem::swap(&mut grid.row_mut(0)[0], &mut grid.row_mut(0)[0]); //~ E0499
}
