//! Stops a thread where no hook reaches: in the middle of a copy. It is for one test a process.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;
use std::{ptr, slice, thread};

use crate::watchdog::eventually;

const SIGSEGV: c_int = 11;
const READ_WRITE: c_int = 3;
const PRIVATE_ANONYMOUS: c_int = 0x22;

static MEMORY: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static BYTES: AtomicUsize = AtomicUsize::new(0);
static STALLED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn mmap(
        at: *mut c_void,
        bytes: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn mprotect(at: *mut c_void, bytes: usize, access: c_int) -> c_int;
    fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
}

/// Blocks until [`while_stalled`] has run its code.
pub fn stall() {
    STALLED.store(true, SeqCst);
    while STALLED.load(SeqCst) {
        thread::sleep(Duration::from_micros(200));
    }
}

/// Waits until some thread stalls, runs `code`, and lets that thread go on.
pub fn while_stalled<T>(code: impl FnOnce() -> T) -> T {
    eventually(|| STALLED.load(SeqCst));
    let outcome = code();
    STALLED.store(false, SeqCst);
    outcome
}

/// Zeros whose first touch [stalls](stall), as a page from a slow disk would.
pub fn slow_memory(words: usize) -> &'static mut [u32] {
    extern "C" fn page_in(_: c_int) {
        stall();
        // SAFETY: it is the mapping below.
        unsafe { mprotect(MEMORY.load(SeqCst), BYTES.load(SeqCst), READ_WRITE) };
    }
    BYTES.store(4 * words, SeqCst);
    // SAFETY: the mapping is new and is never unmapped, and the handler makes it accessible.
    unsafe {
        let address = mmap(ptr::null_mut(), 4 * words, 0, PRIVATE_ANONYMOUS, -1, 0);
        assert_ne!(address.addr(), usize::MAX, "there is no memory to map");
        MEMORY.store(address, SeqCst);
        signal(SIGSEGV, page_in);
        slice::from_raw_parts_mut(address.cast(), words)
    }
}
