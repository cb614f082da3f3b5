//! Merges the results of a loop's blocks in pairs, in a tree whose shape depends on their number alone.
//!
//! Nobody waits: the first of a pair is left for the second. As blocks start in order, at most one
//! result is left on each level for each block that is running.

use std::collections::BTreeMap;

use taskweft_scheduler::sync::Mutex;

pub(super) struct MergeTree<T> {
    leaves: usize,
    /// By the width of their level, and their pair's index in it.
    unpaired: Mutex<BTreeMap<(usize, usize), T>>,
}

impl<T> MergeTree<T> {
    pub fn new(leaves: usize) -> Self {
        Self {
            leaves,
            unpaired: Mutex::default(),
        }
    }

    /// Adds a leaf's result. The call that completes the tree gets that of all.
    pub fn add(&self, mut index: usize, mut own: T, merge: impl Fn(&mut T, T)) -> Option<T> {
        let mut width = self.leaves;
        while width > 1 {
            if index ^ 1 < width {
                let mut unpaired = self.unpaired.lock();
                let Some(mut other) = unpaired.remove(&(width, index / 2)) else {
                    unpaired.insert((width, index / 2), own);
                    return None;
                };
                drop(unpaired);
                if index % 2 == 1 {
                    std::mem::swap(&mut own, &mut other);
                }
                merge(&mut own, other);
            }
            (index, width) = (index / 2, width.div_ceil(2));
        }
        Some(own)
    }
}
