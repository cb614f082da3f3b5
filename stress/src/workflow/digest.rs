//! The digest of a run. Every file is one `u64`, which starts as the hash of its id. A task mixes
//! its inputs into the hash of its own id, and sets each output to that, xor the output's hash.

use super::Workflow;

const FNV_OFFSET: u64 = 0xCBF2_9CE4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01B3;

/// The 64-bit FNV-1a hash of an id.
pub fn fnv1a(id: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
    id.bytes().fold(FNV_OFFSET, step)
}

/// A task's state after one more input.
pub fn mix(state: u64, input: u64) -> u64 {
    (state ^ (state >> 29) ^ input).wrapping_mul(FNV_PRIME)
}

/// The digest of all files' final values. It is shown as 16 hexadecimal digits.
pub fn digest_of(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::wrapping_add)
}

pub(super) fn run_in_order(workflow: &Workflow, order: &[usize]) -> u64 {
    let hashes: Vec<u64> = workflow.files.iter().map(|id| fnv1a(id)).collect();
    let mut values = hashes.clone();
    for task in order.iter().map(|&index| &workflow.tasks[index]) {
        let inputs = task.inputs.iter().map(|&file| values[file]);
        let state = inputs.fold(fnv1a(&task.id), mix);
        for &file in &task.outputs {
            values[file] = state ^ hashes[file];
        }
    }
    digest_of(values)
}
