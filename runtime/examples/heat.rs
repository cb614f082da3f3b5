//! Heat in a plate whose halves stay on two places, which exchange one row each step:
//! `cargo run --example heat -- [PLACE] [PLACE]`.

mod common;

use taskweft::{Context, Result};

/// The size of one half.
const ROWS: usize = 24;
const COLS: usize = 64;
const STEPS: usize = 100;

const SOURCE: &str = r"
__kernel void diffuse(__global const float* old, __global const float* halo, __global float* next,
                      __global float* edge, ulong seam, ulong rows, ulong cols) {
    ulong j = get_global_id(0), i = get_global_id(1), at = i * cols + j;
    if (i >= rows || j >= cols) return;
    float beyond = i == seam ? halo[j] : 0;
    float around = (i > 0 ? old[at - cols] : beyond) + (i + 1 < rows ? old[at + cols] : beyond)
                 + (j > 0 ? old[at - 1] : 0) + (j + 1 < cols ? old[at + 1] : 0);
    next[at] = 0.2f * (old[at] + around);
    if (i == seam) edge[j] = next[at];
}
";

/// One step. Row `seam` touches `halo`, and all else around the plate is at zero.
fn diffuse(old: &[f32], halo: &[f32], seam: usize, next: &mut [f32]) {
    for (at, next) in next.iter_mut().enumerate() {
        let (i, j) = (at / COLS, at % COLS);
        let beyond = if i == seam { halo[j] } else { 0.0 };
        let vertical = |at: usize| old.get(at).copied().unwrap_or(beyond);
        let left = if j > 0 { old[at - 1] } else { 0.0 };
        let right = if j + 1 < COLS { old[at + 1] } else { 0.0 };
        let around = vertical(at.wrapping_sub(COLS)) + vertical(at + COLS) + left + right;
        *next = 0.2 * (old[at] + around);
    }
}

fn main() -> Result<()> {
    let ctx = Context::new()?;
    let places = match std::env::args().len() {
        1 => [ctx.place("cpu:0")?, ctx.place("cpu:1")?],
        _ => [common::place(&ctx, 1)?, common::place(&ctx, 2)?],
    };
    let kernel = common::kernel("diffuse", SOURCE).rust(|call| {
        let (seam, next) = (call.scalar::<u64>(0)? as usize, call.write::<f32>(2)?);
        diffuse(call.read(0)?, call.read(1)?, seam, next);
        call.write(3)?.copy_from_slice(&next[seam * COLS..][..COLS]);
        Ok(())
    });

    // A hot spot in the upper half, two rows from the seam.
    let mut plate = vec![0.0f32; 2 * ROWS * COLS];
    plate[(ROWS - 3) * COLS + COLS / 3] = 1000.0;

    // Both are indexed by the step's parity and then by the half.
    let halves =
        || [0, 1].map(|half| ctx.data(plate[half * ROWS * COLS..][..ROWS * COLS].to_vec()));
    let grids = [halves(), halves()];
    let edges = [(); 2].map(|()| [(); 2].map(|()| ctx.data(vec![0.0f32; COLS])));
    for step in 0..STEPS {
        let (old, new) = (step % 2, 1 - step % 2);
        for (half, seam) in [(0, ROWS - 1), (1, 0)] {
            // Reading the other half's edge is the whole halo exchange.
            let inputs = (grids[old][half].read(), edges[old][1 - half].read());
            let outputs = (grids[new][half].overwrite(), edges[new][half].overwrite());
            let task = ctx
                .task((inputs, outputs))
                .on(&places[half])
                .items([COLS, ROWS]);
            let task = task.arg(seam as u64).arg(ROWS as u64).arg(COLS as u64);
            // SAFETY: the kernel takes these parameters, and the scalars describe its buffers.
            unsafe { task.launch_unchecked(&kernel) };
        }
    }
    let [upper, lower] = &grids[STEPS % 2];
    let result = [upper.to_vec()?, lower.to_vec()?].concat();

    // The same plate in one piece, with no seam.
    for _ in 0..STEPS {
        diffuse(&plate.clone(), &[], usize::MAX, &mut plate);
    }
    for (found, expected) in result.iter().zip(&plate) {
        assert!((found - expected).abs() < 1e-4, "{found} is not {expected}");
    }
    let crossed: f32 = result[ROWS * COLS..].iter().sum();
    println!(
        "{crossed:.1} of 1000 units of heat went from {} to {}",
        places[0], places[1]
    );
    ctx.close()
}
