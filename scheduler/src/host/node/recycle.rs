//! Recycles node memory. Submitters allocate and workers free, which is the worst case for a general
//! allocator, so blocks travel back in batches through a bounded free list.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::cell::RefCell;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_queue::ArrayQueue;

use crate::sync::{MODELLED, prefetch_for_writing};

const LINE: usize = 64;
/// Blocks of up to this many lines are recycled.
const CLASSES: usize = 16;
/// A batch has up to so many blocks, and fewer if they would exceed these bytes. Every thread comes to keep
/// about a batch of each class, however rarely it uses that.
const BATCH: usize = 32;
const BATCH_BYTES: usize = 6 << 10;
/// The free list keeps at most this many bytes and blocks of each class.
const FREE_LIST_BYTES: usize = 4 << 20;
const FREE_LIST_BLOCKS: usize = 10_240;
/// After so many batches have come in, half of those that were never needed meanwhile are freed. Or the
/// list would grow to the largest burst that there ever was.
const REVIEW_EVERY: usize = 512;

/// Unused memory of one class.
#[derive(Clone, Copy)]
struct NodeMemory(NonNull<u8>);

// SAFETY: an unused block belongs to whoever holds it.
unsafe impl Send for NodeMemory {}

struct Cache([Vec<NodeMemory>; CLASSES]);

struct FreeList {
    /// Only the front of each counts, as [`batch_len`] says.
    batches: ArrayQueue<[NodeMemory; BATCH]>,
    spills: AtomicUsize,
    /// The fewest batches that it has had since the last review.
    fewest: AtomicUsize,
}

static FREE_LISTS: [OnceLock<FreeList>; CLASSES] = [const { OnceLock::new() }; CLASSES];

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

#[inline]
fn batch_len(class: usize) -> usize {
    (BATCH_BYTES / (LINE * (class + 1))).min(BATCH)
}

fn free_list(class: usize) -> &'static FreeList {
    FREE_LISTS[class].get_or_init(|| FreeList {
        batches: ArrayQueue::new(
            (FREE_LIST_BYTES / layout_of(class).size()).min(FREE_LIST_BLOCKS) / batch_len(class),
        ),
        spills: AtomicUsize::new(0),
        fewest: AtomicUsize::new(0),
    })
}

pub(super) fn fresh(layout: Layout) -> NonNull<u8> {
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
    let list = free_list(class);
    if let Some(batch) = list.batches.pop() {
        // Those that were left stay on top, since they are prefetched already.
        let (left, len) = (blocks.len(), batch_len(class));
        blocks.extend_from_slice(&batch[..len]);
        (0..left).for_each(|index| blocks.swap(index, len + index));
        list.fewest.fetch_min(list.batches.len(), Relaxed);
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
        if blocks.len() >= 2 * batch_len(class) {
            spill(blocks, class);
        }
    });
    if cached.is_err() {
        deallocate(&[NodeMemory(memory)], class);
    }
}

/// Frees the memory even if the value's drop panics.
///
/// # Safety
/// The value is in memory from [`allocate`], with its own layout, and is not used again.
#[inline]
pub(super) unsafe fn drop_and_free<T: ?Sized>(value: NonNull<T>) {
    struct Memory(NonNull<u8>, Layout);
    impl Drop for Memory {
        #[inline]
        fn drop(&mut self) {
            // SAFETY: the promise of the one function that makes this.
            unsafe { free(self.0, self.1) };
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        let _memory = Memory(value.cast(), Layout::for_value(value.as_ref()));
        value.drop_in_place();
    }
}

#[cold]
fn spill(blocks: &mut Vec<NodeMemory>, class: usize) {
    let (len, mut batch) = (batch_len(class), [blocks[0]; BATCH]);
    batch[..len].copy_from_slice(&blocks[..len]);
    blocks.drain(..len);
    let list = free_list(class);
    if let Err(batch) = list.batches.push(batch) {
        deallocate(&batch[..len], class);
    }
    if list
        .spills
        .fetch_add(1, Relaxed)
        .is_multiple_of(REVIEW_EVERY)
    {
        let needless = list
            .fewest
            .swap(usize::MAX, Relaxed)
            .min(list.batches.len())
            / 2;
        let batches = std::iter::from_fn(|| list.batches.pop()).take(needless);
        batches.for_each(|batch| deallocate(&batch[..len], class));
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
