//! MLIR functions as dependent tasks from several threads, checked against plain Rust.
//!
//! `pip install iree-base-compiler`, then `cargo run -p taskweft --features iree --example mlir`

use std::thread;

use taskweft::{Context, Kernel, Result};

const THREADS: usize = 4;

/// Small whole numbers, whose sums are exact in any order.
fn numbers(count: usize, seed: usize) -> Vec<f32> {
    (0..count)
        .map(|i| ((i * i + seed * i) % 7) as f32 - 3.0)
        .collect()
}

fn matmul(a: &[f32], b: &[f32]) -> Vec<f32> {
    let entry = |at: usize| {
        (0..32)
            .map(|k| a[at / 24 * 32 + k] * b[k * 24 + at % 24])
            .sum()
    };
    (0..16 * 24).map(entry).collect()
}

fn convolve(image: &[f32], window: &[f32]) -> Vec<f32> {
    let term = |at: usize, k: usize| image[(at / 22 + k / 3) * 24 + at % 22 + k % 3] * window[k];
    (0..14 * 22)
        .map(|at| (0..9).map(|k| term(at, k)).sum())
        .collect()
}

fn grow(x: &[f32], steps: u64) -> Vec<f32> {
    let last = |&x: &f32| (0..steps).fold((x, x), |(a, b), _| (b, a + b)).1;
    x.iter().map(last).collect()
}

fn main() -> Result<()> {
    let ctx = Context::new()?;
    let cpu = ctx.place("cpu:0")?;
    // The first launch starts the compile. The tasks wait for it in the graph, and no thread does.
    let [matmul_kernel, convolve_kernel, relu_kernel, grow_kernel] =
        ["matmul", "convolve", "relu", "grow"]
            .map(|name| Kernel::new(name).mlir(include_str!("layers.mlir")));
    let weights = ctx
        .data_with_shape(&[32, 24], numbers(32 * 24, 1))?
        .freeze()?;
    let window = ctx.data_with_shape(&[3, 3], numbers(9, 2))?.freeze()?;

    let pipeline = |seed: usize| -> Result<()> {
        let (values, steps) = (numbers(16 * 32, seed), seed as u64);
        let input = ctx.data_with_shape(&[16, 32], values.clone())?;
        let image = ctx.data_from_shape::<f32>(&[16, 24])?;
        let features = ctx.data_from_shape::<f32>(&[14, 22])?;
        ctx.task((input.read(), weights.read(), image.overwrite()))
            .on(&cpu)
            .launch(&matmul_kernel);
        ctx.task((image.read(), window.read(), features.overwrite()))
            .on(&cpu)
            .launch(&convolve_kernel);
        ctx.task(features.write()).on(&cpu).launch(&relu_kernel);

        let plain_image = matmul(&values, &weights);
        let mut plain_features = convolve(&plain_image, &window);
        plain_features.iter_mut().for_each(|x| *x = x.max(0.0));

        // One compiled function serves both shapes.
        for (data, plain) in [(image, plain_image), (features, plain_features)] {
            let grown = ctx.data_from_shape::<f32>(data.shape())?;
            ctx.task((data.read(), grown.overwrite()))
                .on(&cpu)
                .arg(steps)
                .launch(&grow_kernel);
            assert_eq!(grown.into_vec()?, grow(&plain, steps));
            assert_eq!(data.into_vec()?, plain);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: [_; THREADS] = std::array::from_fn(|seed| scope.spawn(move || pipeline(seed)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("the results match"))
    })?;
    println!("{THREADS} threads ran matmul, convolve, relu and grow, and match plain Rust");
    ctx.close()
}
