//! Makes a leaked node, and a use of freed memory, fail a model.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::host::node::Header;

thread_local! {
    /// The nodes of this run that are not freed. Loom runs all of a model on one real thread.
    pub static LIVE_NODES: Cell<isize> = const { Cell::new(0) };
}

impl Drop for Header {
    fn drop(&mut self) {
        self.overwrite();
        LIVE_NODES.set(LIVE_NODES.get() - 1);
    }
}

/// Loom's atomics and locks are indices, so it refuses one that was overwritten.
struct Scribbler;

#[global_allocator]
static ALLOCATOR: Scribbler = Scribbler;

// SAFETY: it is the system's allocator, and writes only to a block that it is about to free.
unsafe impl GlobalAlloc for Scribbler {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            block.write_bytes(0xdd, layout.size().min(512));
            System.dealloc(std::hint::black_box(block), layout);
        }
    }
}
