//! Parallel loops beside rayon's: `cargo bench -p taskweft --bench parallel_for`.

mod common;

use std::hint::black_box;

use common::{compare, mix};
use rayon::prelude::*;
use taskweft::{Context, Reduction, Result, Task};

fn beside_rayon(title: &str, len: usize, mut rayon: impl FnMut(), ours: impl Fn() -> Task<()>) {
    let mut ours = || ours().wait().expect("no loop fails");
    let title = format!("{title}, {len} indices");
    compare(
        &title,
        len,
        "index",
        &mut [("rayon", &mut rayon), ("taskweft", &mut ours)],
    );
}

fn axpy(ctx: &Context, len: usize) -> Result<()> {
    let (a, x, mut y) = (black_box(2.0f32), vec![1.5f32; len], vec![1.0f32; len]);
    let (our_x, our_y) = (ctx.data(x.clone()), ctx.data(y.clone()));
    beside_rayon(
        "axpy",
        len,
        || y.par_iter_mut().zip(&x).for_each(|(y, x)| *y += a * x),
        || {
            ctx.task((our_x.read(), our_y.write()))
                .parallel_for(0..len, move |i, (x, y)| *y += a * x[i])
        },
    );
    assert!(our_y.into_vec()? == y);
    Ok(())
}

fn sum(ctx: &Context, len: usize) -> Result<()> {
    let (x, mut total): (Vec<u32>, u64) = ((0..len as u32).collect(), 0);
    let (our_x, our_total) = (ctx.data(x.clone()), ctx.value(0u64));
    beside_rayon(
        "sum",
        len,
        || total += x.par_iter().map(|&x| u64::from(x)).sum::<u64>(),
        || {
            ctx.task((our_x.read(), our_total.reduce(&Reduction::sum())))
                .parallel_for(0..len, |i, (x, total)| *total += u64::from(x[i]))
        },
    );
    assert_eq!(our_total.get()?, total);
    Ok(())
}

fn smooth(ctx: &Context, side: usize) -> Result<()> {
    let old: Vec<f32> = (0..side * side).map(|n| (n % 101) as f32).collect();
    let mut new = old.clone();
    let our_old = ctx.matrix(side, side, old.clone())?;
    let our_new = ctx.matrix(side, side, old.clone())?;
    let smooth_row = |(i, new): (usize, &mut [f32])| {
        let [above, here, below] = [i - 1, i, i + 1].map(|i| &old[i * side..][..side]);
        for j in 1..side - 1 {
            new[j] = 0.25 * (above[j] + below[j] + here[j - 1] + here[j + 1]);
        }
    };
    beside_rayon(
        "five-point stencil",
        (side - 2) * (side - 2),
        || {
            let rows = new.par_chunks_mut(side).enumerate();
            rows.take(side - 1).skip(1).for_each(smooth_row);
        },
        || {
            ctx.task((our_old.read(), our_new.write())).parallel_for(
                (1..side - 1, 1..side - 1),
                |(i, j), (old, new)| {
                    *new = 0.25
                        * (old[(i - 1, j)] + old[(i + 1, j)] + old[(i, j - 1)] + old[(i, j + 1)]);
                },
            )
        },
    );
    assert!(our_new.to_vec()? == new);
    Ok(())
}

/// All the work is in the first hundredth of the indices.
fn uneven(ctx: &Context, len: usize) -> Result<()> {
    let work = move |i: usize, x: &mut u64| {
        *x = (0..if i < len / 100 { 5000 } else { 0 }).fold(*x, |x, _| mix(x));
    };
    let mut x = vec![1u64; len];
    let our_x = ctx.data(x.clone());
    beside_rayon(
        "uneven",
        len,
        || x.par_iter_mut().enumerate().for_each(|(i, x)| work(i, x)),
        || ctx.task(our_x.write()).parallel_for(0..len, work),
    );
    assert!(our_x.into_vec()? == x);
    Ok(())
}

fn main() -> Result<()> {
    let ctx = Context::new()?;
    axpy(&ctx, 1 << 24)?;
    axpy(&ctx, 1 << 20)?;
    sum(&ctx, 1 << 24)?;
    smooth(&ctx, 4096)?;
    uneven(&ctx, 100_000)
}
