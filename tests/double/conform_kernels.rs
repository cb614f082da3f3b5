//! The host kernels for `weft conform`, whose own are in `stress/src/conform/kernels.rs`.

use std::thread;
use std::time::Duration;

use crate::host_kernel::Parameter::{Pointer, Value};
use crate::host_kernel::{Call, HostKernel};

pub const KERNELS: &[HostKernel] = &[
    HostKernel {
        name: "conform_fold",
        parameters: &[Pointer, Pointer, Value(4), Value(4)],
        run: fold,
    },
    HostKernel {
        name: "conform_slow",
        parameters: &[Pointer, Value(4), Value(4), Value(4)],
        run: slow,
    },
    HostKernel {
        name: "conform_reverse",
        parameters: &[Pointer, Pointer, Value(4)],
        run: reverse,
    },
    HostKernel {
        name: "conform_grid",
        parameters: &[Pointer, Value(4), Value(4), Value(4)],
        run: grid,
    },
    HostKernel {
        name: "conform_scalars",
        parameters: &[Pointer, Value(1), Value(8), Value(2), Value(4), Value(4)],
        run: scalars,
    },
];

fn count(call: &Call, position: usize) -> usize {
    call.value::<u32>(position) as usize
}

fn fold(call: &Call) {
    let (x, y, factor) = (call.array::<u32>(0), call.array::<u32>(1), call.value(2));
    for i in call.indices(count(call, 3)) {
        y.set(i, y.get(i).wrapping_mul(factor).wrapping_add(x.get(i)));
    }
}

fn slow(call: &Call) {
    thread::sleep(Duration::from_nanos(count(call, 2) as u64));
    for i in 0..count(call, 3) {
        call.array(0).set(i, call.value::<u32>(1) + i as u32);
    }
}

fn reverse(call: &Call) {
    let (x, scratch, len) = (call.array::<u32>(0), call.array::<u32>(1), count(call, 2));
    (0..len).for_each(|i| scratch.set(i, x.get(i)));
    (0..len).for_each(|i| x.set(i, scratch.get(len - 1 - i)));
}

fn grid(call: &Call) {
    let (out, width, height) = (call.array::<u64>(0), count(call, 1), count(call, 2));
    let axis = |axis: usize| 0..count(call, 1 + axis).min(call.threads()[axis]);
    for (z, y) in axis(2).flat_map(|z| axis(1).map(move |y| (z, y))) {
        for x in axis(0) {
            let at = (z * height + y) * width + x;
            out.set(
                at,
                out.get(at) + (1 + (x << 8) + (y << 24) + (z << 40)) as u64,
            );
        }
    }
}

fn scalars(call: &Call) {
    let out = call.array::<u64>(0);
    out.set(0, call.value::<u8>(1).into());
    out.set(1, call.value(2));
    out.set(2, call.value::<i16>(3) as u64);
    out.set(3, (call.value::<f32>(4) * 4.0) as u64);
    out.set(4, call.value::<i32>(5) as u64);
}
