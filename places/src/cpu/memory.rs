//! The memory of a `cpu` device.

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Shared;
use crate::{Buffer, Fault, FaultKind, Result};

const ALIGNMENT: usize = 64;

/// What a [`Buffer`] of a `cpu` device holds.
pub(super) struct Block {
    pub device: Arc<Shared>,
    pub address: *mut u8,
    bytes: usize,
    /// `None` for a caller's memory.
    allocation: Option<(NonNull<u8>, Layout)>,
}

// SAFETY: a block is only an address. The callers of copies and launches order its uses.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

impl Block {
    /// Where an empty buffer is: aligned and not null, so that it makes a valid empty slice.
    pub const EMPTY: *mut u8 = ptr::without_provenance_mut(ALIGNMENT);

    /// Zeroed memory, counted against the device's size.
    pub fn allocate(device: &Arc<Shared>, bytes: usize) -> Result<Self> {
        let refusal = |reason: &str| {
            let name = &device.health.name;
            let message = format!("cannot allocate {bytes} bytes on {name}: {reason}");
            Fault::new(FaultKind::OutOfMemory, message)
        };
        // Aligning by hand lets the allocator hand out fresh zero pages without touching them.
        let layout = Layout::array::<u8>(bytes.saturating_add(ALIGNMENT))
            .map_err(|_| refusal("larger than the address space"))?;
        let size = device.info.memory;
        let reserve = |used: usize| used.checked_add(bytes).filter(|&total| total <= size);
        (device.used_bytes)
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve)
            .map_err(|used| refusal(&format!("{used} of its {size} bytes are in use")))?;
        // SAFETY: the layout is not empty.
        let Some(start) = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }) else {
            device.used_bytes.fetch_sub(bytes, Ordering::Relaxed);
            return Err(refusal("the system refused"));
        };
        Ok(Self {
            device: device.clone(),
            address: (start.as_ptr()).map_addr(|start| start.next_multiple_of(ALIGNMENT)),
            bytes,
            allocation: Some((start, layout)),
        })
    }

    /// A caller's memory, which is neither counted nor freed.
    pub fn adopt(device: &Arc<Shared>, address: *mut u8, bytes: usize) -> Self {
        Self {
            device: device.clone(),
            address,
            bytes,
            allocation: None,
        }
    }

    /// The block behind `buffer`, if it has at least `bytes` bytes.
    pub fn holding(buffer: &Buffer, bytes: usize) -> Result<&Self> {
        let block: &Self = buffer.get()?;
        if bytes > block.bytes {
            let message = format!("{bytes} bytes do not fit a buffer of {}", block.bytes);
            return Err(Fault::new(FaultKind::Invalid, message));
        }
        Ok(block)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some((start, layout)) = self.allocation {
            // SAFETY: allocated with this layout, and no operation uses it any more (D5).
            unsafe { alloc::dealloc(start.as_ptr(), layout) };
            (self.device.used_bytes).fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}
