//! A recorded stencil beside the same tasks submitted afresh: `cargo bench -p taskweft --bench replay`.

mod common;

use common::{compare, mix};
use taskweft::access::{Read, Write};
use taskweft::{Context, Data, Result};

const WIDTH: usize = 16;

/// Two rows of cells. Each step writes every cell of one from its neighbours in the other.
struct Stencil([Vec<Data<u64>>; 2]);

impl Stencil {
    fn new(ctx: &Context) -> Self {
        Self([0, 1].map(|_| (0..WIDTH).map(|cell| ctx.value(cell as u64)).collect()))
    }

    fn tasks(&self, steps: usize) -> impl Iterator<Item = ([Read<u64>; 3], Write<u64>)> {
        (0..steps * WIDTH).map(|task| {
            let (step, cell) = (task / WIDTH, task % WIDTH);
            let near = [cell.saturating_sub(1), cell, (cell + 1).min(WIDTH - 1)];
            let reads = near.map(|cell| self.0[step % 2][cell].read());
            (reads, self.0[1 - step % 2][cell].write())
        })
    }

    fn cells(&self) -> Result<Vec<u64>> {
        self.0.iter().flatten().map(Data::get).collect()
    }
}

fn measure(ctx: &Context, steps: usize, repeats: usize, grain: usize) -> Result<()> {
    let body = move |(near, own): ([&u64; 3], &mut u64)| {
        let sum = near
            .into_iter()
            .fold(1, |x, cell| mix(cell.wrapping_add(x)));
        *own = (0..grain).fold(sum, |x, _| mix(x));
    };
    let (fresh, recorded) = (Stencil::new(ctx), Stencil::new(ctx));
    let mut graph = ctx.graph_builder();
    for accesses in recorded.tasks(steps) {
        ctx.task(accesses).record(&mut graph, body);
    }
    let graph = graph.build()?;
    let mut afresh = || {
        for accesses in fresh.tasks(steps * repeats) {
            ctx.task(accesses).run(body);
        }
        ctx.wait_all().expect("no task fails");
    };
    let mut replayed = || {
        for _ in 0..repeats {
            graph.replay();
        }
        ctx.wait_all().expect("no task fails");
    };
    compare(
        &format!("{WIDTH} x {steps} stencil, {repeats} times, grain {grain}"),
        WIDTH * steps * repeats,
        "task",
        &mut [("afresh", &mut afresh), ("replayed", &mut replayed)],
    );
    assert_eq!(fresh.cells()?, recorded.cells()?);
    Ok(())
}

fn main() -> Result<()> {
    let ctx = Context::new()?;
    measure(&ctx, 2, 1000, 0)?;
    measure(&ctx, 100, 20, 0)?;
    measure(&ctx, 2000, 1, 0)?;
    measure(&ctx, 100, 4, 200)?;
    measure(&ctx, 100, 2, 1000)?;
    measure(&ctx, 20, 2, 10_000)
}
