//! Tiled Cholesky beside the one-core rate of its tile multiply, and beside faer's parallel Cholesky.
//!
//! `cargo bench -p taskweft-stress --features faer-parallel --bench cholesky [-- N [TILE]]`

use std::hint::black_box;
use std::time::Instant;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::{Mat, Par};
use taskweft::{BoxError, Context};
use taskweft_stress::cholesky::{Input, Operation, Sizes, Tiles, Tiling};

/// The three take turns, so that a change in the machine's load meets them all.
const ROUNDS: usize = 7;

fn gflops(flops: f64, start: Instant) -> f64 {
    flops / start.elapsed().as_secs_f64() / 1e9
}

/// The same three tiles again and again, so they stay in the cache.
fn tile_multiply(tiling: Tiling, input: &Input) -> f64 {
    let tile = tiling.tile();
    let sizes = Sizes {
        rows: tile,
        columns: tile,
        depth: tile,
    };
    // Aligned as the runtime's tiles are, which the kernel is faster for.
    let mut storage = [(); 3].map(|()| vec![0.0f64; tile * tile + 8]);
    let [a, b, target] = storage.each_mut().map(|values| {
        let skip = values.as_ptr().align_offset(64);
        let values = &mut values[skip..][..tile * tile];
        input.fill(tiling, (0, 0), values);
        values
    });
    let each = 2.0 * (tile as f64).powi(3);
    let repeats = (tiling.flops() / 4.0 / each).ceil();
    let start = Instant::now();
    for _ in 0..repeats as usize {
        let outcome = Operation::Multiply.apply(sizes, &[a, b], black_box(target));
        outcome.expect("a product has no pivot");
    }
    gflops(repeats * each, start)
}

/// The rate, and the log of the determinant.
fn taskweft(context: &Context, tiling: Tiling, input: &Input) -> Result<(f64, f64), BoxError> {
    let tiles = Tiles::new(context, tiling, input)?;
    let start = Instant::now();
    tiles.factor(None)?;
    Ok((gflops(tiling.flops(), start), tiles.log_det()?))
}

/// The rate, and the log of the determinant.
fn faer(cores: usize, tiling: Tiling, input: &Input) -> Result<(f64, f64), BoxError> {
    let (order, par) = (tiling.order(), Par::rayon(cores));
    let mut matrix = Mat::from_fn(order, order, |row, column| input.at(row, column));
    let needs = cholesky_in_place_scratch::<f64>(order, par, Default::default());
    let mut scratch = MemBuffer::new(needs);
    let stack = MemStack::new(&mut scratch);
    let start = Instant::now();
    cholesky_in_place(
        matrix.as_mut(),
        Default::default(),
        par,
        stack,
        Default::default(),
    )?;
    let rate = gflops(tiling.flops(), start);
    Ok((
        rate,
        (0..order).map(|row| 2.0 * matrix[(row, row)].ln()).sum(),
    ))
}

fn main() -> Result<(), BoxError> {
    let numbers = std::env::args().skip(1).filter(|word| word != "--bench");
    let numbers: Vec<usize> = numbers.map(|word| word.parse()).collect::<Result<_, _>>()?;
    let context = Context::new()?;
    let (order, cores) = (numbers.first().copied().unwrap_or(4096), context.workers());
    let tiling = match numbers.get(1) {
        Some(&tile) => Tiling::new(order, tile),
        None => Tiling::for_cores(order, cores),
    };
    let input = Input::Generated { order };

    let mut rates: [Vec<f64>; 3] = Default::default();
    for _ in 0..ROUNDS {
        rates[0].push(tile_multiply(tiling, &input));
        let (ours, theirs) = (
            taskweft(&context, tiling, &input)?,
            faer(cores, tiling, &input)?,
        );
        assert!(
            (ours.1 - theirs.1).abs() <= 1e-12 * theirs.1.abs(),
            "the determinants differ"
        );
        rates[1].push(ours.0);
        rates[2].push(theirs.0);
    }

    println!(
        "n = {order}, tile = {}, {cores} cores, GFLOP/s over {ROUNDS} rounds",
        tiling.tile()
    );
    println!("{:<26}{:>8}{:>8}{:>8}", "", "median", "least", "most");
    let mut medians = [0.0; 3];
    let names = ["tile multiply, one core", "taskweft", "faer, parallel"];
    for ((name, rates), median) in names.iter().zip(&mut rates).zip(&mut medians) {
        rates.sort_by(f64::total_cmp);
        *median = rates[ROUNDS / 2];
        println!(
            "{name:<26}{median:>8.1}{:>8.1}{:>8.1}",
            rates[0],
            rates[ROUNDS - 1]
        );
    }
    let [multiply, ours, theirs] = medians;
    let share = 100.0 * ours / (cores as f64 * multiply);
    println!("taskweft reaches {share:.1}% of cores x the tile multiply (the goal is 90%)");
    println!("taskweft runs at {:.2} times faer's rate", ours / theirs);
    Ok(())
}
