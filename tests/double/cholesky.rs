//! The host kernels for `weft cholesky`. Each covers only what its launch's grid would.

use crate::host_kernel::Parameter::{Pointer, Value};
use crate::host_kernel::{Call, HostKernel, trap};

pub const KERNELS: &[HostKernel] = &[
    HostKernel {
        name: "cholesky_factor",
        parameters: &[Pointer, Value(4), Value(4), Value(4)],
        run: factor,
    },
    HostKernel {
        name: "cholesky_solve",
        parameters: &[Pointer, Pointer, Value(4), Value(4), Value(4)],
        run: solve,
    },
    HostKernel {
        name: "cholesky_square",
        parameters: &[Pointer, Pointer, Value(4), Value(4), Value(4)],
        run: |call| subtract_product(call, 0),
    },
    HostKernel {
        name: "cholesky_multiply",
        parameters: &[Pointer, Pointer, Pointer, Value(4), Value(4), Value(4)],
        run: |call| subtract_product(call, 1),
    },
];

/// The rows, columns and depth, which follow the target.
fn sizes(call: &Call, target: usize) -> [usize; 3] {
    [1, 2, 3].map(|offset| call.value::<u32>(target + offset) as usize)
}

fn factor(call: &Call) {
    if call.grid != [1; 3] {
        trap();
    }
    let (tile, [n, ..]) = (call.array::<f64>(0), sizes(call, 0));
    for j in 0..n {
        (0..j).for_each(|i| tile.set(j * n + i, 0.0));
        for i in j..n {
            let known: f64 = (0..j)
                .map(|k| tile.get(k * n + i) * tile.get(k * n + j))
                .sum();
            let rest = tile.get(j * n + i) - known;
            let value = if i == j {
                rest.sqrt()
            } else {
                rest / tile.get(j * n + j)
            };
            tile.set(j * n + i, value);
        }
    }
}

fn solve(call: &Call) {
    let (lower, tile) = (call.array::<f64>(0), call.array::<f64>(1));
    let [rows, columns, _] = sizes(call, 1);
    for i in call.indices(rows) {
        for j in 0..columns {
            let term = |k: usize| tile.get(k * rows + i) * lower.get(k * columns + j);
            let rest = tile.get(j * rows + i) - (0..j).map(term).sum::<f64>();
            tile.set(j * rows + i, rest / lower.get(j * columns + j));
        }
    }
}

/// The inputs are the first parameter and the one at `second`. Each thread has 4 by 4 elements.
fn subtract_product(call: &Call, second: usize) {
    if call.block != [16, 16, 1] {
        trap();
    }
    let [a, b, tile] = [0, second, second + 1].map(|position| call.array::<f64>(position));
    let ([rows, columns, depth], [down, across, _]) = (sizes(call, second + 1), call.threads());
    for j in 0..columns.min(4 * across) {
        for i in 0..rows.min(4 * down) {
            let term = |k: usize| a.get(k * rows + i) * b.get(k * columns + j);
            let product: f64 = (0..depth).map(term).sum();
            tile.set(j * rows + i, tile.get(j * rows + i) - product);
        }
    }
}
