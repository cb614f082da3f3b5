//! The kernels of modules that have no C text, by the entry's name: those of the tests of the driver
//! protocol, which need no compiler, and IREE's for HIP.

use std::thread;
use std::time::Duration;

use crate::host_kernel::Parameter::{Pointer, Value};
use crate::host_kernel::{Call, HostKernel, parameters, trap};

/// Stands for any other, if the settings allow that.
pub const IDLE: HostKernel = HostKernel {
    name: "idle",
    parameters: &[],
    run: |_| {},
};

pub const KERNELS: &[HostKernel] = &[
    HostKernel {
        name: "double_axpy",
        parameters: &[Pointer, Pointer, Value(4), Value(4)],
        run: axpy,
    },
    HostKernel {
        name: "double_shape",
        parameters: &[Pointer],
        run: shape,
    },
    HostKernel {
        name: "double_gate",
        parameters: &[Pointer],
        run: gate,
    },
    HostKernel {
        name: "double_trap",
        parameters: &[],
        run: |_| trap(),
    },
    HostKernel {
        name: "double_add_1",
        parameters: &parameters::<2>(&[4]),
        run: add,
    },
    HostKernel {
        name: "double_add_3",
        parameters: &parameters::<4>(&[4]),
        run: add,
    },
    HostKernel {
        name: "double_add_16",
        parameters: &parameters::<17>(&[4]),
        run: add,
    },
    // The dispatches of `tests/gpu/plans.mlir`.
    HostKernel {
        name: "call0_two_dispatch_0_matmul_64x64x64_i32",
        parameters: &[Pointer, Pointer, Pointer],
        run: |call| matmul(call, 64, 0),
    },
    HostKernel {
        name: "call0_two_dispatch_1_matmul_64x32x64_i32",
        parameters: &[Pointer, Pointer, Pointer, Value(4)],
        run: |call| matmul(call, 32, call.value(3)),
    },
    HostKernel {
        name: "call0_one_dispatch_0_matmul_64x64x64_i32",
        parameters: &[Pointer, Pointer, Pointer],
        run: |call| matmul(call, 64, 0),
    },
];

/// `(const unsigned* x, unsigned* y, unsigned a, unsigned n)`: `y += a * x`.
fn axpy(call: &Call) {
    let (x, y) = (call.array::<u32>(0), call.array::<u32>(1));
    let (a, n) = (call.value::<u32>(2), call.value::<u32>(3));
    for i in call.indices(n as usize) {
        y.set(i, y.get(i).wrapping_add(a.wrapping_mul(x.get(i))));
    }
}

/// `(unsigned* out, ..., unsigned amount)`: adds to its first element, and ignores the other buffers.
fn add(call: &Call) {
    let (out, amount) = (
        call.array::<u32>(0),
        call.value::<u32>(call.arguments.len() - 1),
    );
    out.set(0, out.get(0) + amount);
}

/// `(unsigned* out)`: writes the grid, the block and the size of dynamic shared memory.
fn shape(call: &Call) {
    let values = call
        .grid
        .into_iter()
        .chain(call.block)
        .chain([call.shared_bytes]);
    values
        .enumerate()
        .for_each(|(i, value)| call.array(0).set(i, value));
}

/// `(const volatile unsigned* open)`: waits until it is not zero.
fn gate(call: &Call) {
    while call.array::<u32>(0).get(0) == 0 {
        thread::sleep(Duration::from_micros(200));
    }
}

/// `c = a * b + start`, where `a` is 64 by 64. Traps unless the grid and block are IREE 3.14's.
fn matmul(call: &Call, columns: usize, start: u32) {
    if (call.grid, call.block) != ([columns as u32 / 4, 1, 1], [8, 8, 1]) {
        trap();
    }
    let [a, b, c] = [0, 1, 2].map(|position| call.array::<u32>(position));
    for i in 0..64 * columns {
        let term = |k: usize| a.get(i / columns * 64 + k) * b.get(k * columns + i % columns);
        c.set(i, start + (0..64).map(term).sum::<u32>());
    }
}
