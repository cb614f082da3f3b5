//! `y += a * x` from eight threads at once, with no lock: `cargo run --example axpy -- [PLACE]`.

mod common;

use taskweft::{Context, Result};

const N: usize = 10_000;

const SOURCE: &str = r"
__kernel void axpy(__global const float* x, __global float* y, float a, ulong n) {
    ulong i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}
";

fn main() -> Result<()> {
    let ctx = Context::new()?;
    let place = common::place(&ctx, 1)?;
    let axpy = common::kernel("axpy", SOURCE).rust(|call| {
        let (x, y) = (call.read::<f32>(0)?, call.write::<f32>(1)?);
        let a: f32 = call.scalar(0)?;
        y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
        Ok(())
    });

    let x = ctx.data((0..N).map(|i| i as f32).collect());
    let y = ctx.data(vec![1.0f32; N]);
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| {
                for _ in 0..25 {
                    let task = ctx.task((x.read(), y.write())).on(&place);
                    // SAFETY: the kernel takes these parameters, and both buffers have `N` elements.
                    unsafe { task.arg(0.5f32).arg(N as u64).launch_unchecked(&axpy) };
                }
            });
        }
    });

    for (i, y) in y.into_vec()?.into_iter().enumerate() {
        assert_eq!(y, 1.0 + 100.0 * i as f32);
    }
    println!("200 launches from 8 threads on {place}, and no update lost");
    ctx.close()
}
