//! Solves `A x = b` by replaying one recorded iteration: `cargo run --example conjugate_gradient`.

use taskweft::{Context, Result};

const N: usize = 2_000;

/// `A` is tridiagonal, with 2.1 on its diagonal and -1 beside it.
fn multiply(x: &[f64], product: &mut [f64]) {
    for (i, product) in product.iter_mut().enumerate() {
        let at = |i: usize| x.get(i).copied().unwrap_or(0.0);
        *product = 2.1 * x[i] - at(i.wrapping_sub(1)) - at(i + 1);
    }
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

fn axpy(a: f64, x: &[f64], y: &mut [f64]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
}

fn main() -> Result<()> {
    let solution: Vec<f64> = (0..N).map(|i| (i as f64).sqrt().sin()).collect();
    let mut b = vec![0.0; N];
    multiply(&solution, &mut b);

    let ctx = Context::new()?;
    let [x, ap] = [(); 2].map(|()| ctx.data(vec![0.0; N]));
    let [r, p] = [(); 2].map(|()| ctx.data(b.clone()));
    // Scalars are data too, so they pass from task to task without this thread.
    let (rr, alpha) = (ctx.value(dot(&b, &b)), ctx.value(0.0));

    let mut step = ctx.graph_builder();
    ctx.task((p.read(), ap.overwrite()))
        .record(&mut step, |(p, ap)| multiply(p, ap));
    ctx.task((rr.read(), p.read(), ap.read(), alpha.overwrite()))
        .record(&mut step, |(rr, p, ap, alpha)| *alpha = rr / dot(p, ap));
    // The next two do not conflict, so they may run side by side.
    ctx.task((alpha.read(), p.read(), x.write()))
        .record(&mut step, |(alpha, p, x)| axpy(*alpha, p, x));
    ctx.task((alpha.read(), ap.read(), r.write()))
        .record(&mut step, |(alpha, ap, r)| axpy(-alpha, ap, r));
    ctx.task((r.read(), rr.write(), p.write()))
        .record(&mut step, |(r, rr, p)| {
            let before = std::mem::replace(rr, dot(r, r));
            p.iter_mut()
                .zip(r)
                .for_each(|(p, r)| *p = r + *rr / before * *p);
        });
    let step = step.build()?;

    let mut iterations = 0;
    while rr.get()? > 1e-20 && iterations < N {
        step.replay();
        iterations += 1;
    }

    for (x, expected) in x.into_vec()?.iter().zip(&solution) {
        assert!((x - expected).abs() < 1e-8, "{x} is not {expected}");
    }
    println!("{N} unknowns in {iterations} iterations");
    ctx.close()
}
