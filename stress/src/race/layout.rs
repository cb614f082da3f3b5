//! Which blocks serve what.

use std::ops::Range;

/// The mask of a whole block.
pub const ALL_WORDS: u8 = u8::MAX;

/// The blocks that never fail. Host tasks favour the first and kernels the last, so that both build
/// long chains, and they meet in the middle.
pub const ROBUST: Range<usize> = 0..12;
pub const FOR_HOST: Range<usize> = 0..8;
pub const FOR_DEVICE: Range<usize> = 6..12;
/// The blocks that faults may poison.
pub const FRAGILE: Range<usize> = 12..18;
pub const FROZEN: usize = 18;
/// Each submitter's own blocks follow these.
pub const SHARED_BLOCKS: usize = FROZEN + 1;
