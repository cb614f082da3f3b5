//! A stream's last pinned block, which host callbacks fill and empty in the stream's order.
//!
//! - **H2.** Nothing learns of completion from a host callback. After a fault it may run late or
//!   never, so `abandon` bars it from memory.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::abi::*;
use super::context::{Binding, bound_call};
use super::driver::Vendor;
use super::lock;
use super::piece::Piece;
use super::pinned::PinnedBlock;
use crate::error::Result;

/// The start of the block, or `None` once it is abandoned (H2).
type Access = Arc<Mutex<Option<Address>>>;

/// The callbacks that have not run, by the number that each is given. One may never run (H2), so it
/// cannot own its work.
static CALLBACKS: Mutex<BTreeMap<usize, (Piece, Access)>> = Mutex::new(BTreeMap::new());
static CALLBACKS_MADE: AtomicUsize = AtomicUsize::new(1);

#[derive(Debug)]
pub(super) struct Reserve {
    block: PinnedBlock,
    access: Access,
}

impl Reserve {
    /// `block` is a whole slab.
    pub fn new(block: PinnedBlock) -> Self {
        let access = Arc::new(Mutex::new(Some(block.start().expose_provenance())));
        Self { block, access }
    }

    /// # Safety
    /// D3 and D4 hold for the piece. `stream` is always the same, and is abandoned before this drops.
    pub unsafe fn copy(
        &self,
        binding: &Binding<'_>,
        stream: RawStream,
        piece: Piece,
    ) -> Result<()> {
        // SAFETY: the block holds any piece, and lives as long as the stream, which runs in order.
        let copy = || unsafe { piece.enqueue(binding, stream, self.block.start()) };
        let exchange = || self.enqueue_callback(binding, stream, piece);
        match piece.is_download {
            false => exchange().and_then(|()| copy()),
            true => copy().and_then(|()| exchange()),
        }
    }

    fn enqueue_callback(
        &self,
        binding: &Binding<'_>,
        stream: RawStream,
        piece: Piece,
    ) -> Result<()> {
        let number = CALLBACKS_MADE.fetch_add(1, Ordering::Relaxed);
        lock(&CALLBACKS).insert(number, (piece, Arc::clone(&self.access)));
        let key = ptr::without_provenance_mut(number);
        // SAFETY: each function takes such a number, and the stream is alive.
        unsafe {
            match binding.context.driver.vendor {
                Vendor::Cuda => bound_call!(binding, host_function(stream, run, key)),
                // HIP's host function is marked beta, and missing from 5.2.
                Vendor::Hip => bound_call!(binding, stream_callback(stream, run_if_well, key, 0)),
            }
        }
        .inspect_err(|_| drop(lock(&CALLBACKS).remove(&number)))
    }

    /// Makes sure that no callback touches memory any more.
    pub fn abandon(&self) {
        *lock(&self.access) = None;
        lock(&CALLBACKS).retain(|_, (_, access)| !Arc::ptr_eq(access, &self.access));
    }
}

unsafe extern "C" fn run(key: *mut c_void) {
    // SAFETY: the caller's promise, which is that of `run_if_well`.
    unsafe { run_if_well(ptr::null_mut(), SUCCESS, key) }
}

/// # Safety
/// `key` is the number from `enqueue_callback`, and its stream has reached this point.
unsafe extern "C" fn run_if_well(_: RawStream, status: Status, key: *mut c_void) {
    let Some((piece, access)) = lock(&CALLBACKS).remove(&key.addr()) else {
        return;
    };
    let block = lock(&access);
    if let (SUCCESS, Some(block)) = (status, *block) {
        // SAFETY: the stream is stalled on this function, and D4 holds until `abandon` (H2).
        unsafe { piece.exchange(ptr::with_exposed_provenance_mut(block)) }
    }
}
