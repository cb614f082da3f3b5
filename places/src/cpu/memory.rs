//! The memory of a `cpu` device.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::DeviceState;
use crate::error::{Fault, FaultKind, Result};
use crate::handle::{Buffer, RawBuffer};

const LEAST_ALIGNMENT: usize = 64;

/// Where an empty buffer is: aligned and not null, so that it makes a valid empty slice.
pub(super) const EMPTY: *mut u8 = ptr::without_provenance_mut(4096);

/// What a [`Buffer`] of a `cpu` device holds.
pub(super) struct Allocation {
    pub device: Arc<DeviceState>,
    /// With the bytes that it counts for. `None` for a caller's memory.
    owned: Option<(NonNull<u8>, Layout, usize)>,
}

// SAFETY: it is only an address. The callers of `submit` order its uses.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

/// Zeroed memory, counted against the device's size.
pub(super) fn allocate(device: &Arc<DeviceState>, bytes: usize, align: usize) -> Result<Buffer> {
    let refusal = |reason: &str| {
        let name = &device.health.name;
        let message = format!("cannot allocate {bytes} bytes on {name}: {reason}");
        Fault::new(FaultKind::OutOfMemory, message)
    };
    let align = align.max(LEAST_ALIGNMENT);
    // Aligning by hand lets the allocator hand out fresh zero pages without touching them.
    let layout = Layout::array::<u8>(bytes.saturating_add(align))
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
    let address = (start.as_ptr()).map_addr(|start| start.next_multiple_of(align));
    let (device, owned) = (device.clone(), Some((start, layout, bytes)));
    let allocation = Arc::new(Allocation { device, owned });
    Ok(Buffer::new(RawBuffer(address.cast()), allocation))
}

/// A caller's memory, which is neither counted nor freed.
pub(super) fn adopt(device: &Arc<DeviceState>, address: *mut c_void) -> Buffer {
    let (device, owned) = (device.clone(), None);
    Buffer::new(RawBuffer(address), Arc::new(Allocation { device, owned }))
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some((start, layout, bytes)) = self.owned {
            // SAFETY: allocated with this layout, and no operation uses it any more (D5).
            unsafe { alloc::dealloc(start.as_ptr(), layout) };
            self.device.used_bytes.fetch_sub(bytes, Ordering::Relaxed);
        }
    }
}
