//! Recycles node memory. Submitters allocate and workers free, which is the worst case for a general
//! allocator, so blocks travel back in batches through a bounded free list.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::cell::RefCell;
use std::ptr::NonNull;
use std::sync::OnceLock;

use crossbeam_queue::ArrayQueue;

use crate::sync::{MODELLED, prefetch_for_writing};

const LINE: usize = 64;
/// Blocks of up to this many lines are recycled.
const CLASSES: usize = 16;
const BATCH: usize = 32;
/// The free list keeps at most this many bytes of each class.
const FREE_LIST_BYTES: usize = 4 << 20;

/// Unused memory of one class.
#[derive(Clone, Copy)]
struct NodeMemory(NonNull<u8>);

// SAFETY: an unused block belongs to whoever holds it.
unsafe impl Send for NodeMemory {}

struct Cache([Vec<NodeMemory>; CLASSES]);

static FREE_LISTS: [OnceLock<ArrayQueue<[NodeMemory; BATCH]>>; CLASSES] =
    [const { OnceLock::new() }; CLASSES];

thread_local! {
    static CACHE: RefCell<Cache> = const { RefCell::new(Cache([const { Vec::new() }; CLASSES])) };
}

/// Checkers must see every allocation and every free.
#[inline]
fn class_of(layout: Layout) -> Option<usize> {
    let class = (layout.size() - 1) / LINE;
    (class < CLASSES && layout.align() <= LINE && !MODELLED && !cfg!(sanitized)).then_some(class)
}

fn layout_of(class: usize) -> Layout {
    Layout::from_size_align((class + 1) * LINE, LINE).expect("a few cache lines")
}

fn free_list(class: usize) -> &'static ArrayQueue<[NodeMemory; BATCH]> {
    FREE_LISTS[class].get_or_init(|| {
        ArrayQueue::new((FREE_LIST_BYTES / BATCH / layout_of(class).size()).min(320))
    })
}

fn fresh(layout: Layout) -> NonNull<u8> {
    // SAFETY: no caller asks for an empty block.
    NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout))
}

#[inline]
pub(super) fn allocate(layout: Layout) -> NonNull<u8> {
    let Some(class) = class_of(layout) else {
        return fresh(layout);
    };
    let cached = CACHE.try_with(|cache| {
        let blocks = &mut cache.borrow_mut().0[class];
        if blocks.len() < 4 {
            refill(blocks, class);
        }
        if let [.., ahead, _, _] = blocks[..] {
            prefetch_for_writing(ahead.0.as_ptr(), (class + 1) * LINE);
        }
        blocks.pop()
    });
    cached
        .ok()
        .flatten()
        .map_or_else(|| fresh(layout_of(class)), |block| block.0)
}

#[cold]
fn refill(blocks: &mut Vec<NodeMemory>, class: usize) {
    if let Some(batch) = free_list(class).pop() {
        blocks.splice(..0, batch);
    }
}

/// # Safety
/// The memory came from [`allocate`] with this layout, and is not used again.
#[inline]
pub(super) unsafe fn free(memory: NonNull<u8>, layout: Layout) {
    let Some(class) = class_of(layout) else {
        // SAFETY: the caller's promise.
        return unsafe { dealloc(memory.as_ptr(), layout) };
    };
    let cached = CACHE.try_with(|cache| {
        let blocks = &mut cache.borrow_mut().0[class];
        blocks.push(NodeMemory(memory));
        if blocks.len() >= 2 * BATCH {
            spill(blocks, class);
        }
    });
    if cached.is_err() {
        deallocate(&[NodeMemory(memory)], class);
    }
}

#[cold]
fn spill(blocks: &mut Vec<NodeMemory>, class: usize) {
    let batch: [NodeMemory; BATCH] = std::array::from_fn(|index| blocks[index]);
    blocks.drain(..BATCH);
    if let Err(batch) = free_list(class).push(batch) {
        deallocate(&batch, class);
    }
}

fn deallocate(blocks: &[NodeMemory], class: usize) {
    for block in blocks {
        // SAFETY: every block of a class has its layout, and the caller has just given these up.
        unsafe { dealloc(block.0.as_ptr(), layout_of(class)) };
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        for (class, blocks) in self.0.iter().enumerate() {
            deallocate(blocks, class);
        }
    }
}
