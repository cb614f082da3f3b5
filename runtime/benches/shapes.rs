//! What other shapes of host work cost, in units of an empty task from one submitter:
//! `cargo bench -p taskweft --bench shapes`.

mod common;

use std::thread;

use common::{Contender, compare, mix};
use taskweft::{Context, Data, Result};

const TASKS: usize = 1 << 16;
const CELLS: usize = 16;
const SUBMITTERS: usize = 8;
const ELEMENTS: usize = 1000;

fn bump(cell: &mut u64) {
    *cell = mix(*cell);
}

fn submit(ctx: &Context, cells: &[Data<u64>], tasks: usize) {
    for task in 0..tasks {
        ctx.task(cells[task % CELLS].write()).run(bump);
    }
}

fn main() -> Result<()> {
    let ctx = Context::new()?;
    let cells = Vec::from_iter((0..CELLS as u64).map(|cell| ctx.value(cell)));
    let arrays = Vec::from_iter((0..CELLS).map(|_| ctx.data(vec![1.0f32; ELEMENTS])));
    let finish = || ctx.wait_all().expect("no task fails");
    let mut empty = || {
        submit(&ctx, &cells, TASKS);
        finish();
    };
    let mut fresh_datum = || {
        for task in 0..TASKS as u64 {
            ctx.task(ctx.value(task).write()).run(bump);
        }
        finish();
    };
    let mut small_loop = || {
        for task in 0..TASKS {
            (ctx.task(arrays[task % CELLS].write())).parallel_for(0..ELEMENTS, |_, x| *x += 1.0);
        }
        finish();
    };
    let mut child = || {
        let (inner, cells) = (ctx.clone(), cells.clone());
        ctx.task(()).run(move |()| submit(&inner, &cells, TASKS));
        finish();
    };
    let mut named_in_group = || {
        let group = ctx.group();
        for task in 0..TASKS {
            (group.task(cells[task % CELLS].write()).name("bump")).run(bump);
        }
        group.wait().expect("no task fails");
    };
    let mut same_data = || {
        thread::scope(|scope| {
            for _ in 0..SUBMITTERS {
                scope.spawn(|| submit(&ctx, &cells, TASKS / SUBMITTERS));
            }
        });
        finish();
    };
    let contenders: &mut [Contender<'_>] = &mut [
        ("empty", &mut empty),
        ("fresh datum", &mut fresh_datum),
        ("small loop", &mut small_loop),
        ("child", &mut child),
        ("name, group", &mut named_in_group),
        ("8, same data", &mut same_data),
    ];
    compare("Shapes", TASKS, "task", contenders);
    Ok(())
}
