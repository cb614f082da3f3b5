//! A kernel's arguments, as a `cpu` place passes them and as a GPU does.

use std::ptr::{self, NonNull};
use std::slice;

use taskweft::Call;

/// Each buffer is asked for once, with the number of words that the kernel expects it to have.
pub trait Arguments {
    fn scalar(&self, index: usize) -> u64;
    fn read(&self, buffer: usize, len: usize) -> &[u64];
    #[allow(clippy::mut_from_ref)]
    fn write(&self, buffer: usize, len: usize) -> &mut [u64];
}

impl Arguments for Call<'_> {
    fn scalar(&self, index: usize) -> u64 {
        Call::scalar(self, index).expect("a word")
    }

    fn read(&self, buffer: usize, len: usize) -> &[u64] {
        let words = Call::read(self, buffer).expect("words to read");
        assert_eq!(words.len(), len, "a kernel gets just what it reads");
        words
    }

    fn write(&self, buffer: usize, len: usize) -> &mut [u64] {
        let words = Call::write(self, buffer).expect("words to write");
        assert_eq!(words.len(), len, "a kernel gets just what it writes");
        words
    }
}

/// The double's device memory is on the heap.
pub struct Addresses<'a> {
    pub buffers: &'a [u64],
    pub scalars: &'a [u64],
}

impl Addresses<'_> {
    fn start(&self, buffer: usize, len: usize) -> *mut u64 {
        match len {
            0 => NonNull::dangling().as_ptr(),
            _ => ptr::with_exposed_provenance_mut(self.buffers[buffer] as usize),
        }
    }
}

impl Arguments for Addresses<'_> {
    fn scalar(&self, index: usize) -> u64 {
        self.scalars[index]
    }

    fn read(&self, buffer: usize, len: usize) -> &[u64] {
        // SAFETY: the runtime gives a launch its accesses, which is what this test checks.
        unsafe { slice::from_raw_parts(self.start(buffer, len), len) }
    }

    fn write(&self, buffer: usize, len: usize) -> &mut [u64] {
        // SAFETY: as above, and no buffer is asked for twice.
        unsafe { slice::from_raw_parts_mut(self.start(buffer, len), len) }
    }
}
