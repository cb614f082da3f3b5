//! Fork and join with no waiting: `cargo run --example fibonacci`.

use taskweft::{Context, Result, Task};

/// Below this a task would cost more than its work.
const CUTOFF: u32 = 16;

fn serial(n: u32) -> u64 {
    if n < 2 {
        n.into()
    } else {
        serial(n - 1) + serial(n - 2)
    }
}

fn fibonacci(ctx: &Context, n: u32) -> Task<u64> {
    if n < CUTOFF {
        return ctx.task(()).run(move |()| serial(n));
    }
    // A task named as an access hands over its result, so no worker ever blocks.
    let halves = (fibonacci(ctx, n - 1), fibonacci(ctx, n - 2));
    ctx.task(halves).run(|(a, b)| a + b)
}

fn main() -> Result<()> {
    let ctx = Context::new()?;
    let result = fibonacci(&ctx, 32).wait()?;
    assert_eq!(result, 2_178_309);
    println!("F(32) = {result}");
    ctx.close()
}
