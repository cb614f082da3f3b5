//! A steady stream takes nothing from the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use taskweft_places::*;

use crate::rig::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn launches_across_streams_allocate_nothing(first: Rig) {
    let (second, affine, buffer) = (first.sibling(), first.affine(), first.upload(&[0]));
    let (buffers, scalars) = (&[words(Some(&buffer), 1)], &[scalar(1), scalar(1)]);
    let command = Command::Launch(
        &*affine,
        Launch {
            buffers,
            scalars,
            dimensions: line(1),
        },
    );
    let round = || {
        let own: [_; 31] = std::array::from_fn(|_| first.operation(&[], command));
        let waits = [first.point(own[30].number)];
        let last = second.operation(&waits, command);
        let batch: [_; 32] = std::array::from_fn(|index| *own.get(index).unwrap_or(&last));
        first.submit_batch(&batch).unwrap();
        while !(second.is_complete(last.number) && first.is_complete(own[30].number)) {
            std::thread::yield_now();
        }
    };
    (0..4).for_each(|_| round());
    let before = ALLOCATIONS.get();
    (0..20).for_each(|_| round());
    assert_eq!(ALLOCATIONS.get() - before, 0);
    assert_eq!(first.download(&buffer, 1), [24 * 32]);
}

#[test]
fn on_cpu() {
    launches_across_streams_allocate_nothing(Rig::new(open(Kind::Cpu, 0, None).unwrap()));
}

#[test]
fn on_opencl() {
    crate::opencl::with_device(launches_across_streams_allocate_nothing);
}
