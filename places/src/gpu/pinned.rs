//! A bounded pool of pinned host memory.

use std::ptr;
use std::sync::{Arc, Mutex};

use super::abi::PINNED_PORTABLE;
use super::context::{Binding, Context, RawHandle, bound_call};
use super::lock;
use crate::error::Result;

/// What the pool takes from the driver at a time, and its largest block.
pub(super) const SLAB_BYTES: usize = 4 << 20;
/// The sizes into which slabs are cut.
const BLOCK_BYTES: [usize; 4] = [4 << 10, 32 << 10, 256 << 10, SLAB_BYTES];
/// The pool stops growing at 128 MiB.
const MAX_SLABS: usize = 32;

/// Slabs are kept until the pool drops, since freeing pinned memory waits for the device.
#[derive(Debug)]
pub(super) struct PinnedPool {
    context: Arc<Context>,
    slabs: Mutex<Vec<RawHandle>>,
    free: [Mutex<Vec<RawHandle>>; BLOCK_BYTES.len()],
}

impl PinnedPool {
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::clone(context),
            slabs: Mutex::default(),
            free: Default::default(),
        })
    }

    /// A block of at least `bytes`, which is at most a slab. `None` if all is in use.
    pub fn take(self: &Arc<Self>, binding: &Binding<'_>, bytes: usize) -> Option<PinnedBlock> {
        let class = BLOCK_BYTES.iter().position(|&size| size >= bytes)?;
        let grow = || {
            let has_room = lock(&self.slabs).len() < MAX_SLABS;
            has_room.then(|| self.grow(binding, class).ok())?
        };
        let larger = || (class + 1..BLOCK_BYTES.len()).find_map(|class| self.reuse(class));
        self.reuse(class).or_else(grow).or_else(larger)
    }

    /// A whole slab, past the bound if need be. Each stream takes at most one.
    pub fn take_reserve(self: &Arc<Self>, binding: &Binding<'_>) -> Result<PinnedBlock> {
        let class = BLOCK_BYTES.len() - 1;
        self.reuse(class)
            .map_or_else(|| self.grow(binding, class), Ok)
    }

    fn reuse(self: &Arc<Self>, class: usize) -> Option<PinnedBlock> {
        let start = lock(&self.free[class]).pop()?;
        Some(PinnedBlock {
            pool: Arc::clone(self),
            class,
            start,
        })
    }

    fn grow(self: &Arc<Self>, binding: &Binding<'_>, class: usize) -> Result<PinnedBlock> {
        let mut slab = ptr::null_mut();
        binding.relax();
        // SAFETY: the pointer is to a local.
        unsafe {
            bound_call!(
                binding,
                pinned_allocate(&mut slab, SLAB_BYTES, PINNED_PORTABLE)
            )
        }?;
        lock(&self.slabs).push(RawHandle(slab));
        let offsets = (0..SLAB_BYTES).step_by(BLOCK_BYTES[class]).skip(1);
        lock(&self.free[class]).extend(offsets.map(|at| RawHandle(slab.wrapping_byte_add(at))));
        Ok(PinnedBlock {
            pool: Arc::clone(self),
            class,
            start: RawHandle(slab),
        })
    }
}

impl Drop for PinnedPool {
    fn drop(&mut self) {
        if self.context.may_still_run() {
            return;
        }
        let Ok(binding) = self.context.bind_even_if_lost() else {
            return;
        };
        for slab in lock(&self.slabs).iter() {
            // SAFETY: every block holds the pool, so none is in use.
            let _ = unsafe { bound_call!(&binding, pinned_free(slab.0)) };
        }
    }
}

/// Pinned memory that returns to its pool when dropped. Its owner keeps it until its copy is over.
#[derive(Debug)]
pub(super) struct PinnedBlock {
    pool: Arc<PinnedPool>,
    class: usize,
    start: RawHandle,
}

impl PinnedBlock {
    pub fn start(&self) -> *mut u8 {
        self.start.0.cast()
    }
}

impl Drop for PinnedBlock {
    fn drop(&mut self) {
        lock(&self.pool.free[self.class]).push(self.start);
    }
}
