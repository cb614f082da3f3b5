//! What a function with static shapes does on a device: dispatches, copies and fills, in order.

use super::numbers::{Number, Numbers};

/// Bytes of one of the call's buffers. The buffer after the last is the scratch memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Range {
    pub buffer: usize,
    pub offset: usize,
    pub bytes: usize,
}

/// One entry of a device binary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Kernel {
    /// How the name of the binary's file ends, before its extension.
    pub binary: String,
    pub entry: String,
    /// Work items per group.
    pub group: [usize; 3],
    pub shared_bytes: usize,
}

#[derive(Debug)]
pub(super) enum PlanStep {
    /// The kernel's parameters are a pointer to each binding, and then the constants, of 32 bits each.
    Dispatch {
        kernel: usize,
        groups: [usize; 3],
        bindings: Vec<Range>,
        constants: Vec<Number>,
    },
    Copy {
        from: Range,
        to: Range,
    },
    Fill {
        value: Number,
        /// The bytes of one element.
        width: usize,
        to: Range,
    },
}

/// Every range lies inside its buffer, and only results and scratch memory are written.
#[derive(Debug, Default)]
pub(super) struct Plan {
    pub kernels: Vec<Kernel>,
    pub steps: Vec<PlanStep>,
    pub numbers: Numbers,
    pub scratch_bytes: usize,
}
