//! Counts what a rank sends and holds.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::error::Result;
use crate::base::memory::HostMemory;
use crate::core::data::Datum;

/// What one rank has sent, and what it holds in host memory. It counts contents, not headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The bytes sent to other ranks.
    pub bytes_sent: u64,
    /// The bytes of its own data, of copies, and of its contributions to reductions.
    pub bytes_held: u64,
    /// The most that `bytes_held` has been.
    pub peak_bytes_held: u64,
}

#[derive(Default)]
pub(super) struct Meter {
    sent: AtomicU64,
    held: AtomicU64,
    peak: AtomicU64,
}

/// Memory that counts as held until its datum lets go of it.
struct Counted {
    _memory: HostMemory,
    bytes: u64,
    meter: Arc<Meter>,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.meter.held.fetch_sub(self.bytes, Relaxed);
    }
}

impl Meter {
    pub fn usage(&self) -> Usage {
        Usage {
            bytes_sent: self.sent.load(Relaxed),
            bytes_held: self.held.load(Relaxed),
            peak_bytes_held: self.peak.load(Relaxed),
        }
    }

    pub fn note_sent(&self, bytes: usize) {
        self.sent.fetch_add(bytes as u64, Relaxed);
    }

    /// Gives a datum that was made from a shape its zeroed memory, and returns the address.
    pub fn allocate(self: &Arc<Self>, datum: &Datum) -> Result<*mut u8> {
        let (memory, bytes) = (datum.memory()?, datum.bytes() as u64);
        let address = NonNull::new(memory.address()?).expect("an allocation is not null");
        self.peak
            .fetch_max(self.held.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        let counted = Counted {
            _memory: memory,
            bytes,
            meter: self.clone(),
        };
        datum.cold.lock().memory = Some(HostMemory::Owned(address, Arc::new(counted)));
        Ok(address.as_ptr())
    }
}
