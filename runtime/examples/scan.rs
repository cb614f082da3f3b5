//! A prefix sum, as a host task between two kernels: `cargo run --example scan -- [PLACE]`.

mod common;

use taskweft::{Context, Result};

const N: usize = 100_000;
/// The elements that one work item scans.
const RUN: usize = 256;

const SOURCE: &str = r"
__kernel void scan_runs(__global ulong* x, __global ulong* totals, ulong n, ulong run) {
    ulong item = get_global_id(0), first = item * run, sum = 0;
    if (first >= n) return;
    for (ulong i = first; i < first + run && i < n; i++) x[i] = sum += x[i];
    totals[item] = sum;
}

__kernel void add_offsets(__global ulong* x, __global const ulong* offsets, ulong n, ulong run) {
    ulong i = get_global_id(0);
    if (i >= run && i < n) x[i] += offsets[i / run - 1];
}
";

/// Replaces each element by the sum up to it, and returns the last.
fn scan(x: &mut [u64]) -> u64 {
    x.iter_mut().fold(0, |sum, x| {
        *x += sum;
        *x
    })
}

fn main() -> Result<()> {
    let ctx = Context::new()?;
    let place = common::place(&ctx, 1)?;
    let scan_runs = common::kernel("scan_runs", SOURCE).rust(|call| {
        for (run, total) in call.write(0)?.chunks_mut(RUN).zip(call.write(1)?) {
            *total = scan(run);
        }
        Ok(())
    });
    let add_offsets = common::kernel("add_offsets", SOURCE).rust(|call| {
        let later_runs = call.write::<u64>(0)?.chunks_mut(RUN).skip(1);
        for (run, offset) in later_runs.zip(call.read::<u64>(1)?) {
            run.iter_mut().for_each(|x| *x += offset);
        }
        Ok(())
    });

    // `x` stays on the place throughout. Only `totals` goes to the host and back.
    let x = ctx.data((1..=N as u64).collect());
    let totals = ctx.data_from_shape::<u64>(&[N.div_ceil(RUN)])?;

    let task = ctx
        .task((x.write(), totals.overwrite()))
        .on(&place)
        .items(totals.len());
    // SAFETY: the kernel takes these parameters, and `totals` has an element for each run.
    unsafe {
        task.arg(N as u64)
            .arg(RUN as u64)
            .launch_unchecked(&scan_runs)
    };
    ctx.task(totals.write()).run(scan);
    let task = ctx.task((x.write(), totals.read())).on(&place);
    // SAFETY: as above.
    unsafe {
        task.arg(N as u64)
            .arg(RUN as u64)
            .launch_unchecked(&add_offsets)
    };

    for (n, sum) in (1..).zip(x.into_vec()?) {
        assert_eq!(sum, n * (n + 1) / 2);
    }
    println!("{N} prefix sums on {place}");
    ctx.close()
}
