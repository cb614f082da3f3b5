//! The host kernels for `weft bench`, `weft replay` and `weft race`.

use crate::host_kernel::{Call, HostKernel, parameters};

macro_rules! kernels {
    ($($name:literal, $pointers:literal, $values:expr, $run:expr;)*) => {
        &[$(HostKernel {
            name: $name,
            parameters: &parameters::<{ $pointers + $values.len() }>(&$values),
            run: $run,
        }),*]
    };
}

pub const KERNELS: &[HostKernel] = kernels! {
    "weft_bench_1", 2, [8, 4, 4, 4], bench;
    "weft_bench_2", 3, [8, 4, 4, 4], bench;
    "weft_bench_3", 4, [8, 4, 4, 4], bench;
    "weft_bench_16", 17, [8, 4, 4, 4], bench;
    "weft_bench_120", 121, [8, 4, 4, 4], bench;
    "weft_replay_4", 5, [8], replay;
    "weft_replay_24", 25, [8], replay;
    "weft_replay_120", 121, [8], replay;
    "weft_race", 4, [8, 8, 4, 4, 4, 4, 4], race;
};

fn scramble(x: u64) -> u64 {
    (x ^ (x >> 32)).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// `(u64* out, slots..., u64 seed, u32 count, u32 grain, u32 resume)`.
fn bench(call: &Call) {
    let (out, scalars) = (call.array::<u64>(0), call.arguments.len() - 4);
    let [count, grain, resume] = [1, 2, 3].map(|index| call.value::<u32>(scalars + index));
    let mut x = match resume {
        0 => call.value(scalars),
        _ => out.get(0),
    };
    for slot in 1..=count as usize {
        x = scramble(x.wrapping_add(call.array(slot).get(0)));
    }
    out.set(0, (0..grain).fold(x, |x, _| scramble(x)));
}

/// `(const u64* table, slots..., u64 offset)`.
fn replay(call: &Call) {
    let table = call.array::<u64>(0);
    let mut positions = call.value::<u64>(call.arguments.len() - 1) as usize..;
    let mut next = || table.get(positions.next().unwrap());
    let file = |slot: u64| call.array::<u64>(1 + slot as usize);
    let mut state = match (next(), next()) {
        (seed, 0) => seed,
        (_, resume) => file(resume - 1).get(0),
    };
    for _ in 0..next() {
        state = (state ^ (state >> 29) ^ file(next()).get(0)).wrapping_mul(0x0100_0000_01B3);
    }
    for _ in 0..next() {
        file(next()).set(0, state ^ next());
    }
}

/// `(u64* receipt, u64* a, u64* b, u64* c, u64 input, u64 seed, u32 operands[3], u32, u32)`.
fn race(call: &Call) {
    let (receipt, input) = (call.array::<u64>(0), call.value::<u64>(4));
    // Each word's buffer, index in it, position in the receipt, mode, and whether it is the target.
    let mut words = Vec::new();
    for slot in 0..3 {
        let operand = call.value::<u32>(6 + slot) as usize;
        let (mode, target) = (operand >> 8 & 7, operand >> 11 & 7);
        for (index, word) in (0..8).filter(|word| operand >> word & 1 != 0).enumerate() {
            let data = call.array::<u64>(1 + slot);
            words.push((data, index, slot * 8 + word, mode, word == target));
        }
    }
    let seen = || words.iter().filter(|word| word.3 <= 1);
    let mut state = scramble(call.value::<u64>(5) ^ input);
    for (data, index, position, ..) in seen() {
        receipt.set(2 + position, data.get(*index));
        state = scramble(state.wrapping_add(receipt.get(2 + position)));
    }
    let torn =
        seen().any(|(data, index, position, ..)| data.get(*index) != receipt.get(2 + position));
    for (data, index, position, mode, is_target) in &words {
        let made = scramble(state.wrapping_add(*position as u64));
        match mode {
            1 | 2 => data.set(*index, made),
            3 | 4 if *is_target => data.set(*index, data.get(*index).wrapping_add(made)),
            _ => {}
        }
    }
    receipt.set(0, input);
    receipt.set(1, torn.into());
}
